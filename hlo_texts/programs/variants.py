"""Draw other sizes for a program, keeping its total work close to the original's."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

SMALLEST_SIZE = 3
LEAST_WORK, MOST_WORK = 1 / 3, 2.0
# A matrix kernel does many multiply-adds in the time that a loop takes to write one element.
_MULTIPLY_ADDS_PER_ELEMENT = 16
_DRAWS, _CORRECTIONS = 20, 4


def estimate_work(jaxpr: Jaxpr) -> float:
    """Count, roughly, the array elements that a traced function touches."""
    return sum(_equation_work(equation) for equation in jaxpr.eqns)


def _equation_work(equation: JaxprEqn) -> float:
    params = equation.params
    shapes = _shapes(equation)
    if inner := sum(map(estimate_work, jaxprs_in_params(params))):
        # A scatter's or a reduction's body is scalar, so its operands count too.
        return params.get("length", 1) * inner + max(map(math.prod, shapes), default=1)
    terms = 0
    if equation.primitive.name == "dot_general":
        terms = math.prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
    elif equation.primitive.name == "conv_general_dilated":
        terms = math.prod(shapes[1]) // shapes[1][params["dimension_numbers"].rhs_spec[0]]
    elif equation.primitive.name in ("dynamic_slice", "gather"):
        shapes = shapes[-1:]
    multiply_adds = terms * math.prod(shapes[-1]) if terms else 0
    return max(map(math.prod, shapes), default=1) + multiply_adds / _MULTIPLY_ADDS_PER_ELEMENT


def _shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    return [getattr(value.aval, "shape", ()) for value in (*equation.invars, *equation.outvars)]


def rescale(
    sizes: Mapping[str, int], work: Callable[[Mapping[str, int]], float], rng: np.random.Generator
) -> dict[str, int]:
    """Scale each size by a factor of its own, then all together until `work` is back in range."""
    budget = work(sizes)
    for _ in range(_DRAWS):
        drawn = {name: size * 2 ** rng.uniform(-2, 2) for name, size in sizes.items()}
        # Narrow axes (coordinates, a few classes) are common in real code, and compile very differently.
        narrow = {}
        if len(sizes) > 1 and rng.random() < 0.3:
            narrow[list(sizes)[rng.integers(len(sizes))]] = int(rng.integers(SMALLEST_SIZE, 9))
        aligned = rng.random() < 0.4
        for _ in range(_CORRECTIONS):
            candidate = {name: _round(size, aligned) for name, size in drawn.items()} | narrow
            ratio = work(candidate) / budget
            if LEAST_WORK <= ratio <= MOST_WORK and candidate != sizes:
                return candidate
            correction = ratio ** (-1 / (len(sizes) - len(narrow) + 0.5))
            drawn = {name: size * correction for name, size in drawn.items()}
    raise ValueError(f"found no other sizes with about the work of {dict(sizes)}")


def _round(size: float, aligned: bool) -> int:
    step = 8 if aligned and size >= 8 else 1
    return max(SMALLEST_SIZE, step * round(size / step))
