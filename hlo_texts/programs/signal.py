"""Filters, transforms and features of sampled signals."""

import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import squared_distances, squared_error, standardise, unit
from hlo_texts.programs.registry import program


@program("b,t,64 m,65", b=4, t=250, m=40)
def log_filterbank(hops: Array, bank: Array) -> Array:
    frames = jnp.concatenate([hops[:, :-1], hops[:, 1:]], -1) * jnp.hanning(128)
    spectrum = jnp.fft.rfft(frames)
    energy = (spectrum.real**2 + spectrum.imag**2) @ nn.softmax(bank).T
    return standardise(jnp.log(energy + 1e-3), 1)


@program("c,2*n k", c=8, n=4000, k=31)
def fir_decimation(x: Array, taps: Array) -> Array:
    kernel = (taps * jnp.hamming(len(taps)) * len(taps) ** -0.5)[None, None]
    y = lax.conv_general_dilated(x[:, None], kernel, (2,), "SAME")[:, 0]
    return y / jnp.abs(y).max(1, keepdims=True)


@program("b,8*n", b=32, n=1024)
def wavelet_denoise(x: Array) -> Array:
    details = []
    for _ in range(3):
        x, detail = (x[:, ::2] + x[:, 1::2]) / 2**0.5, (x[:, ::2] - x[:, 1::2]) / 2**0.5
        details.append(jnp.sign(detail) * nn.relu(jnp.abs(detail) - 0.5))
    for detail in reversed(details):
        x = jnp.stack([x + detail, x - detail], -1).reshape(len(x), -1) / 2**0.5
    return x


@program("f,h h n n", grad=(0, 1), f=4, h=40, n=1000)
def sinusoid_fit_grad(amplitudes: Array, phases: Array, times: Array, target: Array) -> Array:
    angles = times[:, None] * jnp.linspace(1, 8, len(phases)) + phases
    envelopes = jnp.exp(-jnp.abs(times)[:, None] * jnp.arange(len(amplitudes))) @ amplitudes
    return squared_error(jnp.mean(envelopes * jnp.sin(angles), 1), target)


@program("n n f", dtype="f64", n=400, f=200)
def uneven_periodogram_f64(times: Array, x: Array, frequencies: Array) -> Array:
    angles = (1 + 5 * jnp.abs(frequencies))[:, None] * times
    cos, sin, x = jnp.cos(angles), jnp.sin(angles), x - x.mean()
    return jnp.sum(x * cos, 1) ** 2 / jnp.sum(cos**2, 1) + jnp.sum(x * sin, 1) ** 2 / jnp.sum(sin**2, 1)


@program("c,n", c=12, n=6000)
def dynamic_range_compressor(x: Array) -> Array:
    energy = jnp.cumsum(jnp.pad(x * x, ((0, 0), (128, 0))), 1)
    decibels = 10 * jnp.log10((energy[:, 128:] - energy[:, :-128]) / 128 + 0.1)
    return jnp.tanh(x * 10 ** (-0.75 * nn.relu(decibels + 3) / 20))


@program("b,n 12", bundled=False, b=16, n=12000)
def chebyshev_waveshaper(x: Array, coefficients: Array) -> Array:
    x = jnp.tanh(x)
    current = later = jnp.zeros_like(x)
    for k in range(11, 0, -1):
        current, later = coefficients[k] / k + 2 * x * current - later, current
    return coefficients[0] + x * current - later


@program("n,2 m,2", bundled=False, n=8000, m=16)
def soft_demodulation(received: Array, constellation: Array) -> Array:
    log_p = -squared_distances(received, constellation)
    return nn.logsumexp(log_p[:, ::2], 1) - nn.logsumexp(log_p[:, 1::2], 1)


@program("c,k c,n", bundled=False, c=32, k=200, n=4000)
def table_interpolation(table: Array, x: Array) -> Array:
    position = nn.sigmoid(x) * (table.shape[1] - 1)
    index = jnp.minimum(position.astype(jnp.int32), table.shape[1] - 2)
    left, right = jnp.take_along_axis(table, index, 1), jnp.take_along_axis(table, index + 1, 1)
    return left + (position - index) * (right - left)


@program("c,n c,c", bundled=False, c=12, n=12000)
def independent_components_step(x: Array, w: Array) -> Array:
    w = unit(w)
    g = jnp.tanh(w @ x)
    return g @ x.T / x.shape[1] + w * (1 - jnp.mean(1 - g * g, 1, keepdims=True))
