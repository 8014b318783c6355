"""The JAX programs behind the corpus. Importing a family's module registers its programs."""

from importlib import import_module

from hlo_texts import SPLITS
from hlo_texts.programs.registry import PROGRAMS, Program

__all__ = ["PROGRAMS", "Program"]

for _family in sorted(SPLITS["train"] + SPLITS["test"]):
    import_module(f"{__name__}.{_family}")
