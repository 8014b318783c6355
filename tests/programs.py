"""Small modules for tests, and a generator of random programs."""

import jax
import jax.numpy as jnp
import numpy as np

from hloenv_gym.fusion.alternatives import Choice
from hloenv_gym.hlo.source import Source

CHAIN = """HloModule chain
ENTRY main {
  x = f32[16,16] parameter(0)
  a = f32[16,16] tanh(x)
  b = f32[16,16] multiply(a, x)
  ROOT c = f32[16,16] add(b, a)
}
"""
NO_ALTERNATIVES = "HloModule lone\nENTRY main {\n  x = f32[8] parameter(0)\n  ROOT y = f32[8] negate(x)\n}\n"


def source_of(function, *shapes):
    """A shape is a tuple for f32, or a (dtype, dims) pair."""
    pairs = [each if each and isinstance(each[0], str) else ("float32", each) for each in shapes]
    arguments = [jax.ShapeDtypeStruct(dims, dtype) for dtype, dims in pairs]
    return Source("<test>", jax.jit(function).lower(*arguments).as_text("hlo"))


def normalised_rows(x):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(axis=1, keepdims=True) + 1e-3), jnp.tanh(x).sum(axis=0)


def fuse_all(state, alternative):
    return Choice.FUSE if Choice.FUSE in alternative.choices else Choice.KEEP


def random_program(seed):
    """A function of two square matrices and an index vector, and their shapes."""
    size = int(np.random.default_rng(seed).choice([7, 24, 70]))
    steps = [
        lambda a, b, i: a + b,
        lambda a, b, i: jnp.tanh(a * b),
        lambda a, b, i: a / (1 + b * b),
        lambda a, b, i: jnp.maximum(a, 0.5 * b),
        lambda a, b, i: a.T - b,
        lambda a, b, i: a[::-1] + jnp.roll(b, 2, axis=1),
        lambda a, b, i: jnp.concatenate([a[:, 3:], b[:, :3]], axis=1),
        lambda a, b, i: jnp.pad(a[1:, :-2], ((0, 1), (2, 0))) + b,
        lambda a, b, i: a - b.mean(axis=0),
        lambda a, b, i: a * jnp.tanh(b.sum(axis=1, keepdims=True)),
        lambda a, b, i: jax.nn.softmax(a * 3, axis=1) + b,
        lambda a, b, i: a @ b / size,
        lambda a, b, i: a + (a @ b[0])[:, None] / size,
        lambda a, b, i: a[i] + b,
        lambda a, b, i: a.at[i].add(0.1 * (a + b)),
        lambda a, b, i: jax.lax.dynamic_update_slice(a, a[2:5, ::-1] * b[:3], (i[0], 0)),
        lambda a, b, i: jnp.cumsum(a, axis=0) / size + b,
        lambda a, b, i: (a.reshape(-1)[::-1] * b.reshape(-1)).reshape(a.shape),
        lambda a, b, i: jnp.exp(-((a[:, None, :3] - b[None, :, :3]) ** 2).sum(-1)),
        lambda a, b, i: jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x.T + b), a),
        lambda a, b, i: jax.lax.fori_loop(0, 3, lambda n, x: x.at[n].set(x[n + 1] * 0.5 + b[n]), a),
        lambda a, b, i: jax.lax.cond(i[1] % 2 == 0, lambda: (a.T * 2).T + b, lambda: jnp.tanh(a - b.T)),
    ]

    def program(x, y, indices):
        rng = np.random.default_rng(seed)
        values = [x, y]
        for _ in range(8):
            other = values[rng.integers(len(values))]
            values.append(steps[rng.integers(len(steps))](values[-1], other, indices))
        return values[-1], values[rng.integers(2, len(values) - 1)] * 2

    return program, (size, size), (size, size), ("int32", (size,))
