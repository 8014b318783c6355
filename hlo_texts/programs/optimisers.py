"""Parameter updates and iterative solvers."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from hlo_texts.programs.layers import Arrays, dense, squared_error, standardise
from hlo_texts.programs.registry import program


@program("n,d n,d n,d n,d+ ()<1000", n=768, d=512)
def adamw(w: Array, g: Array, m: Array, v: Array, step: Array) -> Arrays:
    t = jnp.abs(step) + 1
    m, v = 0.9 * m + 0.1 * g, 0.999 * jnp.abs(v) + 0.001 * g * g
    update = m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return w - 1e-2 * (update + 0.1 * w), m, v


@program("n,d n,d n+ d+", n=768, d=384)
def adafactor(w: Array, g: Array, rows: Array, columns: Array) -> Arrays:
    rows = 0.8 * jnp.abs(rows) + 0.2 * jnp.mean(g * g, 1)
    columns = 0.8 * jnp.abs(columns) + 0.2 * jnp.mean(g * g, 0)
    update = g * lax.rsqrt(rows[:, None] / rows.mean()) * lax.rsqrt(columns)
    update /= jnp.maximum(1.0, jnp.sqrt(jnp.mean(update**2)))
    return w - 0.05 * jnp.sqrt(jnp.mean(w * w)) * update, rows, columns


@program("n,d d n,d d n,d d", n=640, d=480)
def clipped_momentum(w: Array, b: Array, gw: Array, gb: Array, mw: Array, mb: Array) -> Arrays:
    norm = jnp.sqrt(jnp.sum(gw * gw) + jnp.sum(gb * gb))

    def update() -> Arrays:
        scale = jnp.minimum(1.0, 100.0 / norm)
        new_mw, new_mb = 0.9 * mw + scale * gw, 0.9 * mb + scale * gb
        return w - 0.1 * new_mw, b - 0.1 * new_mb, new_mw, new_mb

    return lax.cond(jnp.isfinite(norm), update, lambda: (w, b, mw, mb))


@program("n,d n,d n,d", dtype="bf16", n=128, d=256)
def muon_bf16(w: Array, g: Array, m: Array) -> Arrays:
    m = 0.95 * m + g
    x = m / jnp.linalg.norm(m.astype(jnp.float32)).astype(m.dtype)
    for _ in range(3):
        gram = x @ x.T
        x = 1.875 * x + (0.375 * gram @ gram - 1.25 * gram) @ x
    return w - x, m


@program("n,d n", dtype="f64", n=400, d=200)
def conjugate_gradient_f64(a: Array, y: Array) -> Array:
    def step(_: Array, state: Arrays) -> Arrays:
        x, r, p = state
        ap = (a @ p) @ a / len(a) + 0.1 * p
        alpha = (r @ r) / (p @ ap)
        new_r = r - alpha * ap
        return x + alpha * p, new_r, new_r + (new_r @ new_r) / (r @ r) * p

    b = y @ a / len(a)
    return lax.fori_loop(0, 12, step, (jnp.zeros_like(b), b, b))[0]


@program("b,d b,k d,h h h,k", b=256, d=128, h=256, k=10)
def perceptron_sgd(x: Array, y: Array, w1: Array, b1: Array, w2: Array) -> Arrays:
    def loss(w1: Array, b1: Array, w2: Array) -> Array:
        return squared_error(dense(jnp.tanh(dense(x, w1) + b1), w2), y) / len(x)

    return tuple(
        p - 0.5 * g for p, g in zip((w1, b1, w2), jax.grad(loss, (0, 1, 2))(w1, b1, w2), strict=True)
    )


@program("n,d n,d n,d n,d+", bundled=False, n=512, d=400)
def lamb(w: Array, g: Array, m: Array, v: Array) -> Arrays:
    m, v = 0.9 * m + 0.1 * g, 0.99 * jnp.abs(v) + 0.01 * g * g
    update = m / (jnp.sqrt(v) + 1e-6) + 0.01 * w
    return w - 0.1 * jnp.linalg.norm(w) / jnp.linalg.norm(update) * update, m, v


@program("n,d n,k", bundled=False, n=128, d=256, k=48)
def lasso_proximal(a: Array, y: Array) -> Array:
    def step(_: Array, x: Array) -> Array:
        z = x - a.T @ (a @ x - y) / (2 * sum(a.shape))
        return jnp.sign(z) * jnp.maximum(jnp.abs(z) - 1e-3, 0)

    return lax.fori_loop(0, 10, step, jnp.zeros((a.shape[1], y.shape[1])))


@program("d ()<1000 p", bundled=False, d=400, p=256)
def evolution_strategy(mean: Array, seed: Array, baseline: Array) -> Array:
    noise = jax.random.normal(jax.random.key(seed), (len(baseline), len(mean)))
    x = mean + 0.3 * noise
    cost = jnp.sum(100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2, 1)
    return mean - standardise(cost - baseline) @ noise / len(noise)


@program("n,d+ n,k+ k,d+", bundled=False, n=400, d=300, k=12)
def nonnegative_factorisation(x: Array, w: Array, h: Array) -> Arrays:
    x, w, h = jnp.abs(x), jnp.abs(w), jnp.abs(h)
    for _ in range(2):
        h *= w.T @ (x / (w @ h + 1e-3)) / w.sum(0)[:, None]
        w *= (x / (w @ h + 1e-3)) @ h.T / h.sum(1)
    return w, h
