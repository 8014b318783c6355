"""Attention and the other parts of a transformer."""

import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import Arrays, dense, squared_error, standardise
from hlo_texts.programs.registry import program


def _attend(q: Array, k: Array, v: Array, bias: Array | float = 0.0) -> Array:
    scores = jnp.einsum("qhd,khd->hqk", q, k) * q.shape[-1] ** -0.5
    return jnp.einsum("hqk,khd->qhd", nn.softmax(scores + bias), v)


def _offsets(length: int) -> Array:
    return jnp.arange(length)[:, None] - jnp.arange(length)


@program("t,4*d 4*d,12*d 4*d,4*d", t=192, d=32)
def causal_self_attention(x: Array, w_qkv: Array, w_out: Array) -> Array:
    q, k, v = dense(x, w_qkv).reshape(len(x), 3, 4, -1).swapaxes(0, 1)
    mask = jnp.where(_offsets(len(x)) >= 0, 0.0, -1e9)
    return x + dense(_attend(q, k, v, mask).reshape(x.shape), w_out)


@program("q,h,d k,h,d k,h,d q,h,d", grad=(0, 1, 2), q=96, k=200, h=4, d=32)
def cross_attention_grad(q: Array, k: Array, v: Array, target: Array) -> Array:
    return squared_error(_attend(q, k, v), target)


@program("t,h,2*d t,h,2*d t,h,2*d", dtype="bf16", t=128, h=6, d=24)
def rotary_attention_bf16(q: Array, k: Array, v: Array) -> Array:
    half = q.shape[-1] // 2
    angle = jnp.arange(len(q))[:, None, None] * 1e4 ** (-jnp.arange(half) / half)
    cos, sin = jnp.cos(angle).astype(q.dtype), jnp.sin(angle).astype(q.dtype)

    def rotate(x: Array) -> Array:
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    return _attend(rotate(q), rotate(k), v)


@program("b,g,4,d b,g,1,d b,g,1,d b,g,t,d b,g,t,d ()<t", b=4, g=2, t=512, d=64)
def cached_decode(q: Array, k: Array, v: Array, keys: Array, values: Array, age: Array) -> Arrays:
    position = keys.shape[2] - 1 - age
    keys = lax.dynamic_update_slice_in_dim(keys, k, position, 2)
    values = lax.dynamic_update_slice_in_dim(values, v, position, 2)
    scores = jnp.einsum("bgrd,bgtd->bgrt", q, keys) * q.shape[-1] ** -0.5
    weights = nn.softmax(jnp.where(jnp.arange(keys.shape[2]) <= position, scores, -1e9))
    return weights @ values, keys, values


@program("t,h,d t,h,d t,h,d", t=128, h=4, d=16)
def linear_attention(q: Array, k: Array, v: Array) -> Array:
    q, k = nn.elu(q) + 1, nn.elu(k) + 1
    memory = jnp.cumsum(k[..., None] * v[..., None, :], 0)
    return jnp.einsum("thd,thde->the", q, memory) / jnp.sum(q * jnp.cumsum(k, 0), -1, keepdims=True)


@program("t,d d,f d,f f,d t,d", grad=(1, 2, 3), t=128, d=128, f=344)
def swiglu_grad(x: Array, gate: Array, up: Array, down: Array, target: Array) -> Array:
    h = x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
    return squared_error(x + dense(nn.silu(dense(h, gate)) * dense(h, up), down), target)


@program("t,h,d t,h,d t,h,d h,32", bundled=False, t=192, h=6, d=24)
def relative_bias_attention(q: Array, k: Array, v: Array, table: Array) -> Array:
    return _attend(q, k, v, table[:, jnp.clip(_offsets(len(q)), -16, 15) + 16])


@program("b,q,d b,k,d d b,q,d", grad=(0, 1, 2), bundled=False, b=4, q=32, k=40, d=48)
def additive_attention_grad(q: Array, k: Array, w: Array, target: Array) -> Array:
    scores = dense(jnp.tanh(q[:, :, None] + k[:, None]), w)
    return squared_error(nn.softmax(scores) @ k, target)


@program("t,d d,e e,d,f e,f,d", bundled=False, t=160, d=64, e=8, f=96)
def expert_mixture(x: Array, router: Array, up: Array, down: Array) -> Array:
    logits, chosen = lax.top_k(dense(x, router), 2)
    gates = jnp.sum(nn.one_hot(chosen, len(up)) * nn.softmax(logits)[..., None], 1)
    hidden = nn.gelu(jnp.einsum("td,edf->etf", x, up) * x.shape[1] ** -0.5)
    return jnp.einsum("te,etd->td", gates, hidden @ down) * down.shape[1] ** -0.5


@program("v,d t,d b,t<v b,t,d", grad=(0, 1), bundled=False, v=2000, t=128, d=96, b=16)
def embedding_grad(table: Array, positions: Array, tokens: Array, target: Array) -> Array:
    return squared_error(standardise(table[tokens] + positions), target)


@program("b,t,d t,t d,f f,d", bundled=False, b=8, t=49, d=96, f=192)
def mixer_block(x: Array, mix: Array, up: Array, down: Array) -> Array:
    x = x + nn.gelu(dense(standardise(x).swapaxes(1, 2), mix)).swapaxes(1, 2)
    return x + dense(nn.gelu(dense(standardise(x), up)), down)
