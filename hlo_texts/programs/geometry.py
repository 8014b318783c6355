"""Point sets, kernel methods and clustering."""

import jax
import jax.numpy as jnp
from jax import Array, lax, nn
from jax.ops import segment_sum

from hlo_texts.programs.layers import Arrays, dense, squared_distances, squared_error, unit
from hlo_texts.programs.registry import program


@program("n,d k,d", n=2000, d=16, k=24)
def kmeans_step(x: Array, centres: Array) -> Arrays:
    distances = squared_distances(x, centres)
    nearest = distances.argmin(1)
    counts = segment_sum(jnp.ones((len(x), 1)), nearest, len(centres))
    return (segment_sum(x, nearest, len(centres)) + centres) / (counts + 1), distances.min(1).mean()


@program("q,d n,d n", q=128, n=2000, d=48)
def nearest_neighbours(queries: Array, points: Array, values: Array) -> Array:
    distances = jnp.sum(queries**2, 1)[:, None] + jnp.sum(points**2, 1) - 2 * queries @ points.T
    closeness, chosen = lax.top_k(-distances, min(8, len(points)))
    return jnp.sum(nn.softmax(closeness) * values[chosen], 1)


@program("d m n,d m,d n", grad=(0, 1), n=400, m=160, d=6)
def matern_regression_grad(log_lengths: Array, weights: Array, x: Array, basis: Array, y: Array) -> Array:
    scale = jnp.exp(-0.3 * log_lengths) * x.shape[1] ** -0.5
    r = jnp.sqrt(5 * squared_distances(x * scale, basis * scale) + 1e-6)
    return squared_error(dense((1 + r + r * r / 3) * jnp.exp(-r), weights), y)


@program("n,d m,d", n=200, m=240, d=3)
def sinkhorn(x: Array, y: Array) -> Arrays:
    cost = squared_distances(x, y) / x.shape[1]

    def step(_: Array, potentials: Arrays) -> Arrays:
        f = -nn.logsumexp(potentials[1] - cost, 1) - jnp.log(len(x))
        return f, -nn.logsumexp(f[:, None] - cost, 0) - jnp.log(len(y))

    f, g = lax.fori_loop(0, 8, step, (jnp.zeros(len(x)), jnp.zeros(len(y))))
    return f, g, jnp.sum(jnp.exp(f[:, None] + g - cost) * cost)


@program("n,3 n,j j,4 j,3", n=4000, j=16)
def quaternion_skinning(vertices: Array, weights: Array, rotations: Array, shifts: Array) -> Array:
    q, v = unit(rotations), vertices[:, None]
    twist = 2 * jnp.cross(q[:, 1:], v)
    moved = v + q[:, :1] * twist + jnp.cross(q[:, 1:], twist) + shifts
    return jnp.sum(nn.softmax(weights)[..., None] * moved, 1)


@program("n,2 n,n", grad=(0,), n=400)
def neighbour_embedding_grad(y: Array, affinity: Array) -> Array:
    others = 1 - jnp.eye(len(y))
    kernel = 1 / (1 + squared_distances(y, y))
    return -jnp.sum(others * nn.softmax(affinity) * jnp.log(kernel / jnp.sum(others * kernel)))


@program("b,n,3 b,m,3", bundled=False, b=4, n=300, m=256)
def chamfer_distance(x: Array, y: Array) -> Array:
    distances = jax.vmap(squared_distances)(x, y)
    return distances.min(1).mean(1) + distances.min(2).mean(1)


@program("n,d m,d", bundled=False, n=600, m=400, d=4)
def mean_shift(x: Array, seeds: Array) -> Array:
    return nn.softmax(-squared_distances(seeds, x) / x.shape[1]) @ x


@program("n,d d,f f n", bundled=False, n=600, d=20, f=256)
def random_fourier_features(x: Array, w: Array, phase: Array, y: Array) -> Arrays:
    features = jnp.cos(dense(x, w) + phase)
    return features.T @ features / len(x), y @ features


@program("c,3,4 n,3 c,n,2", grad=(0, 1), bundled=False, c=24, n=2500)
def reprojection_grad(cameras: Array, points: Array, observed: Array) -> Array:
    seen = jnp.einsum("cij,nj->cni", cameras, jnp.pad(points, ((0, 0), (0, 1)), constant_values=1))
    pixels = seen[..., :2] / (1 + nn.softplus(seen[..., 2:]))
    return jnp.sum(jnp.log1p(jnp.sum((pixels - observed) ** 2, -1)))


@program("n,d", bundled=False, n=4000, d=6)
def farthest_point_sampling(x: Array) -> Array:
    def step(distances: Array, _: None) -> tuple[Array, Array]:
        point = x[distances.argmax()]
        return jnp.minimum(distances, jnp.sum((x - point) ** 2, 1)), point

    return lax.scan(step, jnp.sum(x * x, 1), length=32)[1]
