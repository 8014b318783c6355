"""The `@program` decorator, which gives a JAX function its argument shapes and a place in the corpus."""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from hlo_texts.programs.variants import estimate_work, rescale

Function = TypeVar("Function", bound=Callable[..., Any])

_FLOAT_TYPES = {"f32": np.dtype("float32"), "f64": np.dtype("float64"), "bf16": np.dtype(jnp.bfloat16)}


@dataclass(frozen=True)
class Program:
    """A JAX function with a recipe for its arguments. Trace it under `jax.enable_x64(program.x64)`."""

    family: str
    name: str
    function: Callable[..., Any]
    signature: str
    sizes: Mapping[str, int]
    dtype: str
    bundled: bool

    @property
    def key(self) -> str:
        return f"{self.family}/{self.name}"

    @property
    def x64(self) -> bool:
        return self.dtype == "f64"

    def build(self, variant: int = 0) -> tuple[Callable[..., Any], tuple[np.ndarray, ...]]:
        """Return the function and seeded arguments. Variant 0 has the committed shapes."""
        if variant < 0:
            raise ValueError(f"variant must be 0 or more, not {variant}")
        rng = np.random.default_rng([zlib.crc32(self.key.encode()), variant])
        sizes = rescale(self.sizes, self._work, rng) if variant else self.sizes
        return self.function, tuple(self._sample(word, sizes, rng) for word in self.signature.split())

    def _describe(self, word: str, sizes: Mapping[str, int]) -> jax.ShapeDtypeStruct:
        axes, is_index, _ = word.removesuffix("+").partition("<")
        shape = tuple(_extent(axis, sizes) for axis in axes.split(",") if axis != "()")
        return jax.ShapeDtypeStruct(shape, np.int32 if is_index else _FLOAT_TYPES[self.dtype])

    def _sample(self, word: str, sizes: Mapping[str, int], rng: np.random.Generator) -> np.ndarray:
        array = self._describe(word, sizes)
        if "<" in word:
            return rng.integers(_extent(word.partition("<")[2], sizes), size=array.shape, dtype=np.int32)
        draw = rng.uniform(0.1, 2.0, array.shape) if word.endswith("+") else rng.standard_normal(array.shape)
        return draw.astype(array.dtype)

    def _work(self, sizes: Mapping[str, int]) -> float:
        with jax.enable_x64(self.x64):
            args = [self._describe(word, sizes) for word in self.signature.split()]
            return estimate_work(jax.make_jaxpr(self.function)(*args).jaxpr)


PROGRAMS: dict[str, Program] = {}


def _extent(axis: str, sizes: Mapping[str, int]) -> int:
    return math.prod(int(factor) if factor.isdigit() else sizes[factor] for factor in axis.split("*"))


def program(
    signature: str, *, grad: tuple[int, ...] = (), dtype: str = "f32", bundled: bool = True, **sizes: int
) -> Callable[[Function], Function]:
    """Register a function under its module's family.

    `signature` has one word for each argument: `n,4*d` is a standard normal array of that shape, `n+` a
    positive one, `n<k` holds int32 indices below k, and `()` is a scalar. Variants rescale the named `sizes`
    and keep literal numbers. With `grad`, the program is the value and gradient for those arguments.
    """

    def register(function: Function) -> Function:
        family = function.__module__.rpartition(".")[2]
        traced = jax.value_and_grad(function, grad) if grad else function
        entry = Program(family, function.__name__, traced, signature, sizes, dtype, bundled)
        if entry.key in PROGRAMS:
            raise ValueError(f"two programs are named {entry.key}")
        PROGRAMS[entry.key] = entry
        return function

    return register
