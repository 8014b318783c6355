"""Time stepping of physical systems."""

import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import Arrays, squared_error
from hlo_texts.programs.registry import program


@program("n,3 n,3 n+", dtype="f64", n=200)
def gravity_leapfrog_f64(x: Array, v: Array, mass: Array) -> Arrays:
    def step(_: Array, state: Arrays) -> Arrays:
        x, v = state
        x = x + 0.025 * v
        offset = x[None] - x[:, None]
        r2 = jnp.sum(offset**2, -1) + 0.1
        v = v + 0.05 * jnp.sum(offset * (jnp.abs(mass) / (r2 * jnp.sqrt(r2)))[..., None], 1) / len(x)
        return x + 0.025 * v, v

    return lax.fori_loop(0, 3, step, (x, v))


@program("h,w h,w", h=160, w=200)
def reaction_diffusion(u: Array, v: Array) -> Arrays:
    def laplacian(z: Array) -> Array:
        return jnp.roll(z, 1, 0) + jnp.roll(z, -1, 0) + jnp.roll(z, 1, 1) + jnp.roll(z, -1, 1) - 4 * z

    def step(_: Array, state: Arrays) -> Arrays:
        u, v = state
        reaction = u * v * v
        return u + 0.16 * laplacian(u) - reaction + 0.04 * (1 - u), v + 0.08 * laplacian(
            v
        ) + reaction - 0.1 * v

    return lax.fori_loop(0, 10, step, (nn.sigmoid(u), 0.5 * nn.sigmoid(v)))


@program("h,w h,w t,w", grad=(0,), h=80, w=120, t=16)
def wave_inversion_grad(medium: Array, start: Array, recorded: Array) -> Array:
    def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        before, now = state
        p = jnp.pad(now, 1)
        curvature = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * now
        return (now, 2 * now - before + speed * curvature), now[1]

    speed = 0.4 * nn.sigmoid(medium)
    return squared_error(lax.scan(step, (start, start), length=len(recorded))[1], recorded)


@program("n,3 n+", n=4000)
def epidemic_runge_kutta(start: Array, contact: Array) -> Array:
    def rate(y: Array) -> Array:
        infected, recovered = jnp.abs(contact) * y[:, 0] * y[:, 1], 0.3 * y[:, 1]
        return jnp.stack([-infected, infected - recovered, recovered], -1)

    def step(y: Array, _: None) -> tuple[Array, Array]:
        k1 = rate(y)
        k2 = rate(y + 0.1 * k1)
        k3 = rate(y + 0.1 * k2)
        y = y + 0.2 / 6 * (k1 + 2 * k2 + 2 * k3 + rate(y + 0.2 * k3))
        return y, y[:, 1].mean()

    return lax.scan(step, nn.softmax(start), length=20)[1]


@program("n,3", grad=(0,), n=320)
def morse_forces(x: Array) -> Array:
    offset = x[:, None] - x[None]
    r = jnp.sqrt(jnp.sum((offset - 6 * jnp.round(offset / 6)) ** 2, -1) + 1e-2)
    taper = 0.5 + 0.5 * jnp.cos(jnp.pi * jnp.minimum(r / 2.5, 1))
    return 0.5 * jnp.sum((1 - jnp.eye(len(x))) * taper * ((1 - jnp.exp(1 - r)) ** 2 - 1))


@program("n n g", n=20000, g=256)
def particle_in_cell(x: Array, v: Array, background: Array) -> Arrays:
    cells = len(background)

    def step(_: Array, state: Arrays) -> Arrays:
        x, v = state
        share = x - jnp.floor(x)
        left = jnp.floor(x).astype(jnp.int32) % cells
        right = (left + 1) % cells
        charge = jnp.zeros(cells).at[left].add(1 - share).at[right].add(share) * cells / len(x) + background
        field = jnp.cumsum(charge - charge.mean()) / cells
        v = v + 0.1 * ((1 - share) * field[left] + share * field[right])
        return x + 0.1 * v, v

    return lax.fori_loop(0, 4, step, (x * cells / 4, v))
