"""Compiles on which LLVM need not spend its usual effort. XLA's own passes and kernels stay the same."""

import copy
import math
import sys
import traceback
from typing import Any

from jax.extend.mlir import ir

# At the usual level, most of a small draw's compile goes into unrolling short loops whole, for no gain.
FOR_A_DRAW, NEVER_TIMED, _USUAL = 2, 1, 3
_OWNERS_OF_DRAWS = ("jax._src.random", "jax._src.prng")
_MOST_ELEMENTS = 2**14


def is_a_small_draw(module: Any) -> bool:
    """Whether `jax.random` is compiling it, and its arguments and results are small."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    if not any(str(frame.f_globals.get("__name__")).startswith(_OWNERS_OF_DRAWS) for frame in frames):
        return False
    signature = ir.SymbolTable(module.operation)["main"].type
    arrays = *signature.inputs, *signature.results
    return all(math.prod(getattr(each, "shape", ())) <= _MOST_ELEMENTS for each in arrays)


def at_level(options: Any, level: int) -> Any:
    """A level that the user has chosen stays."""
    if options.executable_build_options.debug_options.xla_backend_optimization_level != _USUAL:
        return options
    lower = copy.deepcopy(options)
    lower.executable_build_options.debug_options.xla_backend_optimization_level = level
    return lower
