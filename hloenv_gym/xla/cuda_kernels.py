"""What JAX's CUDA kernels of 2022 compute, in array operations. Factorisations take one matrix.

As in LAPACK: factors packed into one matrix, pivots that count from 1, and an `info` of 0 on success.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def threefry2x32(key0: Array, key1: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Threefry with 20 rounds: a key is added before the first round and after every fourth."""
    keys = key0, key1, key0 ^ key1 ^ np.uint32(_KEY_PARITY)
    left, right = left + key0, right + key1
    for group in range(1, 6):
        for bits in _ROTATIONS[1 - group % 2]:
            left = left + right
            right = left ^ (right << np.uint32(bits) | right >> np.uint32(32 - bits))
        left, right = left + keys[group % 3], right + keys[(group + 1) % 3] + np.uint32(group)
    return left, right


def getrf(matrix: Array) -> tuple[Array, Array, Array]:
    """LU with partial pivoting."""
    rows, columns = (jnp.arange(size, dtype=np.int32) for size in matrix.shape)

    def eliminate(a: Array, k: Array) -> tuple[Array, Array]:
        sizes = abs(a[:, k].real) + abs(a[:, k].imag)  # LAPACK's measure of a complex number
        pivot = jnp.argmax(jnp.where(rows >= k, sizes, -1)).astype(np.int32)
        a = _swapped(a, k, pivot)
        factors = jnp.where(rows > k, a[:, k] / jnp.where(a[k, k] == 0, 1, a[k, k]), 0)
        a = a - jnp.outer(factors, jnp.where(columns > k, a[k], 0))
        return jnp.where((rows > k)[:, None] & (columns == k), factors[:, None], a), pivot + 1

    packed, pivots = lax.scan(eliminate, matrix, _steps(min(matrix.shape)))
    return packed, pivots, _first(jnp.diagonal(packed) == 0)


def pivots_to_permutation(pivots: Array, size: int) -> Array:
    """These pivots count from 0."""

    def swap(order: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        return _swapped(order, *step), None

    return lax.scan(swap, _steps(size), (_steps(len(pivots)), pivots))[0]


def potrf(matrix: Array, lower: bool) -> tuple[Array, Array]:
    """Cholesky. The other triangle is neither read nor changed."""
    index = _steps(len(matrix))

    def eliminate(a: Array, k: Array) -> tuple[Array, Array]:
        column = jnp.where(index >= k, a[:, k] / jnp.sqrt(a[k, k].real), 0)
        return a - jnp.outer(column, column.conj()), column

    transposed = lax.scan(eliminate, matrix if lower else matrix.T, index)[1]
    factor = transposed.T if lower else transposed
    is_inside = index[:, None] >= index if lower else index[:, None] <= index
    return jnp.where(is_inside, factor, matrix), _first(~(jnp.diagonal(factor).real > 0))


def geqrf(matrix: Array) -> tuple[Array, Array, Array]:
    """Householder QR: R, with the reflectors below it, and their scales."""
    rows, columns = (_steps(size) for size in matrix.shape)

    def reflect(a: Array, k: Array) -> tuple[Array, Array]:
        head, tail = a[k, k], jnp.where(rows > k, a[:, k], 0)
        scale = jnp.maximum(abs(head), abs(tail).max())  # so that the squares cannot overflow
        length = scale * jnp.sqrt(abs(head / scale) ** 2 + (abs(tail / scale) ** 2).sum())
        is_done = (tail == 0).all() & (head.imag == 0)
        diagonal = jnp.where(is_done, head.real, -jnp.copysign(length, head.real))
        tau = jnp.where(is_done, 0, (diagonal - head) / diagonal)
        vector = jnp.where(rows == k, 1, jnp.where(is_done, 0, tail / (head - diagonal)))
        a = a - tau.conj() * jnp.outer(vector, jnp.where(columns > k, vector.conj() @ a, 0))
        packed = jnp.where(rows == k, diagonal, vector)
        return jnp.where((rows >= k)[:, None] & (columns == k), packed[:, None], a), tau

    packed, taus = lax.scan(reflect, matrix, _steps(min(matrix.shape)))
    return packed, taus, jnp.int32(0)


def orgqr(packed: Array, taus: Array) -> tuple[Array, Array]:
    """The Q of `geqrf`."""
    rows = _steps(len(packed))

    def reflect(q: Array, k: Array) -> tuple[Array, None]:
        vector = jnp.where(rows > k, packed[:, k], rows == k)
        return q - taus[k] * jnp.outer(vector, vector.conj() @ q), None

    identity = jnp.eye(len(packed), packed.shape[1], dtype=packed.dtype)
    return lax.scan(reflect, identity, _steps(len(taus)), reverse=True)[0], jnp.int32(0)


def _steps(count: int) -> Array:
    return jnp.arange(count, dtype=np.int32)


def _swapped(array: Array, first: Array, second: Array) -> Array:
    index = _steps(len(array)).reshape(-1, *[1] * (array.ndim - 1))
    return jnp.where(index == first, array[second], jnp.where(index == second, array[first], array))


def _first(failed: Array) -> Array:
    return jnp.where(failed.any(), jnp.argmax(failed) + 1, 0).astype(np.int32)
