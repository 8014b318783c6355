"""A region as the runtime needs it, with names in place of addresses. Loading one takes no planning."""

import enum
from typing import NamedTuple

import numpy as np


class Place(enum.Enum):
    SLICES = enum.auto()  # the runtime's function
    HEADER = enum.auto()


Word = int | str | Place  # a string names a kernel


class Image(NamedTuple):
    words: list[Word]
    slots: list[int | np.ndarray]  # what each holds at first: a number, or the address of a table
    relative: int  # how many come before the first that is neither given nor in the scratch
    arguments: int
    results: list[tuple[str, tuple[int, ...]]]  # type and dimensions
    aliases: dict[int, int]  # from a result to the argument whose memory it takes
    scratch: dict[int, int]  # bytes, by slot
    scratch_bytes: int
    threads: int
    nests: int
    short_jobs: float  # in one call

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(each for each in self.words if isinstance(each, str)))
