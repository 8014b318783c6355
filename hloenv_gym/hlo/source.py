"""What a user brings: files, folders or text, not yet parsed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import hlo_texts
from hloenv_gym.errors import InvalidInput

SPLITS = ("train", "test", "all")


@dataclass(frozen=True, eq=False)
class Source:
    """A module to load. With no `text`, `name` is a path, which is read when the module is loaded."""

    name: str
    text: str | None = None
    inputs: tuple[np.ndarray, ...] | None = None  # the user's own, in place of generated ones
    barriers: bool = False  # whether optimisation barriers stop fusion, which stock XLA may not do

    def read(self) -> bytes:
        if self.text is not None:
            return self.text.encode()
        try:
            return Path(self.name).read_bytes()
        except OSError as error:
            raise InvalidInput(f"cannot read {self.name}: {error.strerror}") from error


ModuleLike = str | os.PathLike[str] | Source


def find_sources(modules: ModuleLike | Iterable[ModuleLike]) -> list[Source]:
    """Expand folders and corpus splits. A path that cannot be read fails later, on its own."""
    if isinstance(modules, str | os.PathLike | Source):
        modules = [modules]
    return [source for each in modules for source in _expand(each)]


def _expand(module: ModuleLike) -> list[Source]:
    if isinstance(module, Source):
        return [module]
    if isinstance(module, str) and "HloModule" in module and "\n" in module:
        return [Source("<text>", module)]
    if module in SPLITS and not os.path.exists(module):
        return [Source(str(path)) for path in hlo_texts.paths(str(module))]
    if not os.path.isdir(module):
        return [Source(os.fspath(module))]
    found = sorted(path for path in Path(module).rglob("*") if path.suffix in (".hlo", ".txt"))
    return [Source(str(path)) for path in found] or [Source(os.fspath(module))]
