"""Comparing a plan's outputs with XLA's. docs/measurement.md states the rule."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hloenv_gym.hlo.shapes import element_bits

TOLERANCES = {"f64": 1e-10, "c128": 1e-10, "f32": 1e-4, "c64": 1e-4, "f16": 4e-3, "bf16": 2e-2}
_NARROW_FLOAT_TOLERANCE = 0.13  # one step of a three-bit mantissa
_NUDGE_ULPS = 64  # about the backward error of summing a few thousand terms in another order
_NUDGES = 4
_SENSITIVITY_FACTOR = 2
_LOOSEST_USEFUL_CHECK = 0.05

Arrays = Sequence[np.ndarray]


@dataclass(frozen=True)
class Verdict:
    status: str  # "ok", "unverified" or "mismatch"
    message: str = ""
    largest_difference: float = 0.0


def tolerance_for(float_types: Iterable[str]) -> float:
    """A result is no more precise than the narrowest floating-point type on the way to it."""
    narrow = _NARROW_FLOAT_TOLERANCE
    return max((TOLERANCES.get(each, narrow) for each in float_types if element_bits(each)), default=0.0)


def is_inexact(array: np.ndarray) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _numbers(array: np.ndarray) -> np.ndarray:
    flat = array.reshape(-1)
    return (
        flat
        if array.dtype.name in ("float32", "float64") or array.dtype.kind in "biuc"
        else flat.astype("f4")
    )


def finite_share(array: np.ndarray) -> float:
    return float(np.isfinite(_numbers(array)).mean()) if is_inexact(array) and array.size else 1.0


def varies(array: np.ndarray) -> bool:
    """Whether it holds two different finite values."""
    values = _numbers(array)
    values = values[np.isfinite(values)]
    return bool(values.size and (values != values[0]).any())


def errors(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    """For each element, |found - expected| / (|expected| + typical size), and 1 for plainly wrong."""
    is_exact = not is_inexact(expected)
    expected, found = _numbers(expected), _numbers(found)
    if is_exact:
        return (expected != found).astype(np.float32)
    with np.errstate(all="ignore"):
        size = np.abs(expected)
        size += _typical(size)
        error = np.abs(found - expected)
        error /= size
        odd = np.flatnonzero(~(error <= 1))
    error[odd] = (expected[odd] != found[odd]) & ~(np.isnan(expected[odd]) & np.isnan(found[odd]))
    return error


def _typical(sizes: np.ndarray) -> float:
    """The median, which one huge value cannot turn into a licence for errors in all the others."""
    sample = sizes[:: sizes.size // 4096 | 1]
    sample = sample[(sample > 0) & np.isfinite(sample)]
    return float(np.median(sample)) if sample.size else 0.0


class Checker:
    """Holds XLA's outputs for one set of inputs."""

    def __init__(
        self,
        inputs: Arrays,
        expected: Arrays,
        telling: Sequence[bool],
        tolerance: float,
        run_reference: Callable[[Arrays], Arrays],
    ) -> None:
        """`telling` marks the outputs that a wrong plan could not get right by accident."""
        self._inputs, self._expected, self._telling = inputs, expected, telling
        self._tolerance, self._run_reference = tolerance, run_reference

    def check(self, outputs: Arrays) -> Verdict:
        if [(each.shape, each.dtype) for each in outputs] != [(e.shape, e.dtype) for e in self._expected]:
            return Verdict("mismatch", "the outputs have other shapes or types than XLA's")
        largest, is_verified = 0.0, False
        for number, (expected, found) in enumerate(zip(self._expected, outputs)):
            is_checked = self._telling[number]
            if not _same_bits(expected, found):
                error = errors(expected, found)
                largest = max(largest, _largest_difference(expected, found))
                beyond = error[error > self._tolerance]
                if beyond.size and np.linalg.norm(beyond) > self._allowances[number]:
                    message = (
                        f"output {number} differs from XLA's in {beyond.size} of {error.size} elements, "
                        f"by up to {beyond.max():.2g} of their size (tolerance {self._tolerance:g})"
                    )
                    return Verdict("mismatch", message, largest)
                if beyond.size and self._allowances[number] > _LOOSEST_USEFUL_CHECK * np.sqrt(error.size):
                    is_checked = False
            is_verified |= is_checked
        if is_verified:
            return Verdict("ok", "", largest)
        cause = "swing with the inputs' last bits" if any(self._telling) else "are NaN or constant"
        return Verdict(
            "unverified", f"XLA's own outputs {cause} on every input tried, so they prove nothing", largest
        )

    @functools.cached_property
    def _allowances(self) -> list[float]:
        """How far XLA's own outputs leave the tolerance when the inputs change in their last bits.

        A threshold or a cancellation magnifies rounding, whichever way the program is compiled.
        """
        rng = np.random.default_rng(0)
        allowances = [0.0] * len(self._expected)
        for _ in range(_NUDGES):
            outputs = self._run_reference([nudged(array, rng) for array in self._inputs])
            for number, (expected, found) in enumerate(zip(self._expected, outputs)):
                error = _SENSITIVITY_FACTOR * errors(expected, found)
                allowances[number] = max(
                    allowances[number], float(np.linalg.norm(error[error > self._tolerance]))
                )
        return allowances


def _same_bits(expected: np.ndarray, found: np.ndarray) -> bool:
    return np.array_equal(expected.reshape(-1).view(np.uint8), found.reshape(-1).view(np.uint8))


def _largest_difference(expected: np.ndarray, found: np.ndarray) -> float:
    left, right = _numbers(expected), _numbers(found)
    if not is_inexact(expected):
        left, right = left.astype(float), right.astype(float)
    with np.errstate(all="ignore"):
        return float(np.fmax.reduce(np.abs(left - right), initial=0.0))


def nudged(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.name not in ("float32", "float64", "complex64", "complex128"):
        return array
    steps = rng.integers(-_NUDGE_ULPS, _NUDGE_ULPS + 1, array.shape, dtype=np.int8)
    return np.asarray(array * (1 + steps * np.finfo(array.dtype).eps), dtype=array.dtype)
