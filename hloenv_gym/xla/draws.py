"""Compiling the small programs of `jax.random` sooner.

At LLVM's highest level most of their compile goes into unrolling short loops whole, which gains nothing.
"""

import copy
import math
import sys
import traceback
from typing import Any

from jax.extend.mlir import ir

_OWNERS = ("jax._src.random", "jax._src.prng")
_USUAL_LEVEL, _LOWER_LEVEL = 3, 2
_MOST_ELEMENTS = 2**14


def options_for(module: Any, options: Any) -> Any:
    """`options` themselves, unless `jax.random` is compiling a small program with the usual ones."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    if not any(str(frame.f_globals.get("__name__")).startswith(_OWNERS) for frame in frames):
        return options
    level = options.executable_build_options.debug_options.xla_backend_optimization_level
    signature = ir.SymbolTable(module.operation)["main"].type
    sizes = [math.prod(getattr(each, "shape", ())) for each in (*signature.inputs, *signature.results)]
    if level != _USUAL_LEVEL or max(sizes, default=0) > _MOST_ELEMENTS:
        return options
    lower = copy.deepcopy(options)
    lower.executable_build_options.debug_options.xla_backend_optimization_level = _LOWER_LEVEL
    return lower
