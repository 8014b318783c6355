"""Compiles on which LLVM need not spend its usual effort. XLA's own passes and kernels stay the same."""

import copy
import math
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from jax.extend.mlir import ir

# At the usual level, most of a small draw's compile goes into unrolling short loops whole, for no gain.
FOR_A_DRAW, NEVER_TIMED, _USUAL = 2, 1, 3
_OWNERS_OF_DRAWS = ("jax._src.random", "jax._src.prng")
_MOST_ELEMENTS = 2**14
# The level decides in which order its terms are added.
_SUM = re.compile(r"reduce_window|dot_general|stablehlo\.reduce\b.*[<x](?:b?f\d|complex)")


def is_a_small_draw(module: Any) -> bool:
    """Whether `jax.random` is compiling it, its arguments and results are small, and it has no sum."""
    if not any(str(frame.f_globals.get("__name__")).startswith(_OWNERS_OF_DRAWS) for frame in _frames()):
        return False
    signature = ir.SymbolTable(module.operation)["main"].type
    arrays = *signature.inputs, *signature.results
    is_small = all(math.prod(getattr(each, "shape", ())) <= _MOST_ELEMENTS for each in arrays)
    return is_small and not _SUM.search(module.operation.get_asm(large_elements_limit=8))


def is_for_a_call() -> bool:
    """Whether JAX runs the compile at hand at once, and hands its executable to nobody."""
    return any(frame.f_code.co_name == "_pjit_call_impl_python" for frame in _frames())


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()))


def at_level(options: Any, level: int) -> Any:
    """A level that the user has chosen stays."""
    if options.executable_build_options.debug_options.xla_backend_optimization_level != _USUAL:
        return options
    lower = copy.deepcopy(options)
    lower.executable_build_options.debug_options.xla_backend_optimization_level = level
    return lower
