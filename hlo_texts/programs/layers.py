"""Building blocks that several families share. Weights are standard normal, and scaled at their use."""

import math

import jax.numpy as jnp
from jax import Array, lax

Arrays = tuple[Array, ...]


def dense(x: Array, w: Array) -> Array:
    return x @ w * w.shape[0] ** -0.5


def conv(x: Array, w: Array, stride: int = 1, groups: int = 1) -> Array:
    """A same-padded convolution of NHWC images with an HWIO kernel."""
    y = lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), feature_group_count=groups
    )
    return y * math.prod(w.shape[:-1]) ** -0.5


def standardise(x: Array, axis: int | tuple[int, ...] = -1) -> Array:
    return (x - x.mean(axis, keepdims=True)) * lax.rsqrt(x.var(axis, keepdims=True) + 1e-5)


def unit(x: Array) -> Array:
    return x * lax.rsqrt(jnp.sum(x * x, -1, keepdims=True) + 1e-6)


def squared_distances(x: Array, y: Array) -> Array:
    return jnp.sum((x[:, None] - y[None]) ** 2, -1)


def squared_error(y: Array, target: Array) -> Array:
    return 0.5 * jnp.sum((y - target) ** 2)
