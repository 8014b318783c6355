"""Random chains of array idioms, for training. They meet combinations that written programs seldom do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _interleave(a: Array, b: Array, axis: int) -> Array:
    """Combine neighbours at half the resolution, and weave the halves together again."""
    even, odd = (lax.slice_in_dim(a, start, None, 2, axis) for start in (0, 1))
    spread = [[(*edges, 1) if each == axis else (0, 0, 0) for each in range(2)] for edges in ((0, 1), (1, 0))]
    return lax.pad(even * odd + even, 0.0, spread[0]) + lax.pad(even - odd, 0.0, spread[1]) * b


def _tally(a: Array, b: Array, index: Array) -> Array:
    keys = [(index * (3 + 2 * each) + index[::-1] // (each + 1)) % 97 for each in range(3)]
    return a + sum(jnp.zeros(97).at[key].add(b[:, each])[key] for each, key in enumerate(keys))[:, None]  # type: ignore[index]


def _small_loop(a: Array, b: Array) -> Array:
    def step(state: Array, row: Array) -> tuple[Array, Array]:
        state = jnp.tanh(0.5 * state + row - state.mean())
        return state, state * row

    return a + lax.scan(step, b[0, :4], b[:256, :4])[1].sum()


def _pairwise(a: Array, b: Array) -> Array:
    offsets = a[:256, None, :3] - b[None, :256, :3]
    return a + (offsets / (1 + (offsets**2).sum(-1, keepdims=True))).mean(1).sum(0)[0]


_IDIOMS: list[Callable[[Array, Array, Array, int], Array]] = [
    lambda a, b, index, axis: jnp.tanh(a * b) + a,
    lambda a, b, index, axis: a / jnp.sqrt(1 + b * b),
    lambda a, b, index, axis: jnp.where(a > b, a, 0.1 * b),
    lambda a, b, index, axis: a * jnp.cos(b.mean(axis, keepdims=True)),
    lambda a, b, index, axis: a - (a * b).mean(axis, keepdims=True),
    lambda a, b, index, axis: jax.nn.softmax(a, axis),
    lambda a, b, index, axis: a - jax.nn.logsumexp(b, axis, keepdims=True),
    lambda a, b, index, axis: a * b + 0.25 * (jnp.roll(a, 1, axis) + jnp.roll(a, -1, axis)),
    lambda a, b, index, axis: (jnp.roll(a, 1, 0) - a) * (jnp.roll(b, -1, 1) - b) + jnp.roll(a * b, 2, axis),
    lambda a, b, index, axis: jnp.pad(a[2:, 1:-1] + a[:-2, 1:-1] - a[1:-1, 2:] * b[1:-1, :-2], 1),
    lambda a, b, index, axis: jnp.concatenate(jnp.split(a * b, 2, axis)[::-1], axis) + a,
    lambda a, b, index, axis: _interleave(a, b, axis),
    lambda a, b, index, axis: _interleave(_interleave(a, b, axis), a, axis),
    lambda a, b, index, axis: lax.associative_scan(jnp.add, a.reshape(-1, 8, a.shape[1]), axis=1).reshape(
        a.shape
    ),
    lambda a, b, index, axis: jnp.cumsum(a, axis) / a.shape[axis] + b,
    lambda a, b, index, axis: a.T.reshape(a.shape) + b,
    lambda a, b, index, axis: a[index % len(a)] * b,
    lambda a, b, index, axis: a.at[index % len(a)].add(jnp.tanh(b) * a),
    lambda a, b, index, axis: _tally(a, b, index),
    lambda a, b, index, axis: a + (a[:, :32] @ b[:32][: a.shape[1]]) / 8,
    lambda a, b, index, axis: a * jnp.einsum("nk,nk->n", a, b)[:, None] / a.shape[1],
    lambda a, b, index, axis: _small_loop(a, b),
    lambda a, b, index, axis: _pairwise(a, b),
]


def synthetic_text(seed: int) -> str:
    rng = np.random.default_rng(seed)
    columns = int(rng.choice([4, 8, 32, 96, 128, 320, 512, 1024]))
    rows = max(32, int(rng.choice([60_000, 150_000, 400_000, 800_000])) // columns // 8 * 8)
    # A few idioms, repeated, as the stages of real programs are.
    kinds = rng.choice(len(_IDIOMS), rng.integers(1, 4))
    steps = [(_IDIOMS[rng.choice(kinds)], rng.integers(2), rng.random()) for _ in range(rng.integers(2, 5))]

    def program(x: Array, y: Array, index: Array) -> Array:
        values = [y, x]
        for idiom, axis, partner in steps:
            values.append(idiom(values[-1], values[int(partner * len(values))], index, int(axis)))
        return values[-1]

    function: Any = (
        jax.grad(lambda *arguments: (program(*arguments) ** 2).sum()) if rng.random() < 0.2 else program
    )
    matrix = jax.ShapeDtypeStruct((rows, columns), jnp.float32)
    return jax.jit(function).lower(matrix, matrix, jax.ShapeDtypeStruct((rows,), jnp.int32)).as_text("hlo")
