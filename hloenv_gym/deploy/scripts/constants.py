"""A program's scalar constants and arguments, by which an edit is judged and named.

Its plan is passed on, so they lie apart.
"""

import contextlib
from dataclasses import replace
from pathlib import Path

from hloenv_gym import caches
from hloenv_gym.deploy.record import Record
from hloenv_gym.errors import InvalidInput
from hloenv_gym.hlo.hashing import checksum
from hloenv_gym.hlo.outline import Outline
from hloenv_gym.measure.differences import Arrays
from hloenv_gym.storage import cache_directory


def keep_constants(record: Record, arguments: Arrays | None) -> None:
    with contextlib.suppress(InvalidInput, OSError):  # only a message and an estimate need them
        _path(record).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if record.outline and record.outline.numbers:
            caches.store(_path(record), record.outline.numbers)
        if arguments is not None:
            caches.store(_path(record, "arguments.txt"), " ".join(scalars_of(arguments)))


def scalars_of(arguments: Arrays) -> list[str]:
    return [repr(float(each)) for each in arguments if not each.ndim and each.dtype.kind in "iuf"]


def kept_scalars(stored: Record) -> list[str] | None:
    with contextlib.suppress(OSError, ValueError):
        return _path(stored, "arguments.txt").read_text().split()
    return None


def with_constants(stored: Record) -> Outline:
    """Its outline, which has none unless this machine's cache does."""
    assert stored.outline
    with contextlib.suppress(OSError, ValueError):
        return replace(stored.outline, numbers=_path(stored).read_text())
    return stored.outline


def _path(record: Record, suffix: str = "txt") -> Path:
    return cache_directory() / "constants" / f"{checksum(['version 1', record.key.program])}.{suffix}"
