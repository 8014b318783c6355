"""Normalisation layers."""

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import Arrays, squared_error, standardise, unit
from hlo_texts.programs.registry import program


@program("n,d d d n,d", grad=(0, 1, 2), n=512, d=384)
def layer_norm_grad(x: Array, scale: Array, bias: Array, target: Array) -> Array:
    return squared_error(standardise(x) * scale + bias, target)


@program("b,t,d b,t,d d", dtype="bf16", b=4, t=128, d=512)
def residual_rms_norm_bf16(x: Array, residual: Array, scale: Array) -> Arrays:
    x = x + residual
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6)).astype(x.dtype) * scale, x


@program("b,h,w,c c c c c+", b=16, h=20, w=20, c=64)
def batch_norm_update(x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> Arrays:
    batch_mean, batch_variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
    y = nn.relu((x - batch_mean) * lax.rsqrt(batch_variance + 1e-5) * scale + bias)
    return y, 0.9 * mean + 0.1 * batch_mean, 0.9 * jnp.abs(variance) + 0.1 * batch_variance


@program("b,n,8*c 8*c 8*c b,n,8*c", grad=(0, 1, 2), b=4, n=400, c=12)
def group_norm_grad(x: Array, scale: Array, bias: Array, target: Array) -> Array:
    y = standardise(x.reshape(*x.shape[:2], 8, -1), (1, 3)).reshape(x.shape)
    return squared_error(nn.silu(y * scale + bias), target)


@program("n,d n", n=640, d=512)
def spectral_norm(w: Array, u: Array) -> Arrays:
    for _ in range(3):
        v = unit(u @ w)
        u = unit(w @ v)
    return w / (u @ w @ v), u


@program("n,d n,d d ()<1000", n=384, d=256)
def dropout_add_norm(x: Array, residual: Array, scale: Array, seed: Array) -> Array:
    keep = jax.random.bernoulli(jax.random.key(seed), 0.9, x.shape)
    return standardise(residual + jnp.where(keep, x / 0.9, 0)) * scale


@program("b,c,n b,c,m", bundled=False, b=4, c=64, n=900, m=600)
def adaptive_instance_norm(content: Array, style: Array) -> Array:
    return standardise(content) * style.std(-1, keepdims=True) + style.mean(-1, keepdims=True)


@program("n,c", bundled=False, n=2000, c=96)
def local_response_norm(x: Array) -> Array:
    return x / (2 + 0.1 * lax.reduce_window(x * x, 0.0, lax.add, (1, 5), (1, 1), "SAME")) ** 0.75


@program("n,g,32", bundled=False, n=512, g=24)
def block_quantise(w: Array) -> Arrays:
    scale = jnp.abs(w).max(-1, keepdims=True) / 127
    return jnp.clip(jnp.round(w / scale), -127, 127) * scale, scale


@program("n,k", bundled=False, n=200, k=60)
def sparsemax(z: Array) -> Array:
    ordered = jnp.sort(z)[:, ::-1]
    threshold = (jnp.cumsum(ordered, 1) - 1) / jnp.arange(1, z.shape[1] + 1)
    return nn.relu(z - threshold.max(1, keepdims=True))
