"""Estimation, likelihoods and resampling."""

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import Arrays, dense
from hlo_texts.programs.registry import program


@program("n,d k,d k,d k", n=2000, d=12, k=10)
def mixture_em_step(x: Array, means: Array, log_scales: Array, logits: Array) -> Arrays:
    z = (x[:, None] - means) * jnp.exp(-0.2 * log_scales)
    responsibility = nn.softmax(logits - jnp.sum(0.5 * z * z + 0.2 * log_scales, -1))
    count = responsibility.sum(0)[:, None] + 1e-3
    means = responsibility.T @ x / count
    return means, jnp.sum(responsibility[..., None] * (x[:, None] - means) ** 2, 0) / count, count / len(x)


@program("d g n,d n<g n<20", grad=(0, 1), dtype="f64", n=16000, d=24, g=50)
def poisson_regression_grad_f64(w: Array, effects: Array, x: Array, group: Array, counts: Array) -> Array:
    log_rate = 0.5 * (dense(x, w) + effects[group])
    log_likelihood = counts * log_rate - jnp.exp(log_rate) - lax.lgamma(jnp.abs(counts) + 1.0)
    return 0.5 * (w @ w + effects @ effects) - log_likelihood.sum()


@program("n ()<1000", n=500)
def bootstrap_interval(x: Array, seed: Array) -> Array:
    samples = x[jax.random.randint(jax.random.key(seed), (200, len(x)), 0, len(x))]
    return jnp.quantile(samples.std(1), jnp.array([0.025, 0.5, 0.975]))


@program("n,d n+", n=3000, d=64)
def weighted_moments(x: Array, weights: Array) -> Arrays:
    weights = (jnp.abs(weights) / jnp.abs(weights).sum())[:, None]
    centred = x - jnp.sum(weights * x, 0)
    z = centred * lax.rsqrt(jnp.sum(weights * centred**2, 0))
    return (weights * z).T @ z, jnp.sum(weights * z**3, 0), jnp.sum(weights * z**4, 0)


@program("n,d n n<2 d", grad=(3,), n=6000, d=32)
def cox_survival_grad(x: Array, times: Array, censored: Array, w: Array) -> Array:
    order = jnp.argsort(-times)
    risk = dense(x, w)[order]
    return -jnp.sum((censored[order] == 0) * (risk - jnp.log(jnp.cumsum(jnp.exp(risk)))))


@program("n,k n,k ()<3", n=600, k=300)
def link_function_residuals(eta: Array, y: Array, link: Array) -> Arrays:
    inverse_links = [nn.sigmoid, jax.scipy.special.ndtr, lambda z: -jnp.expm1(-jnp.exp(z))]
    p = jnp.clip(lax.switch(link, inverse_links, eta), 0.01, 0.99)
    pearson = ((y > 0) - p) * lax.rsqrt(p * (1 - p))
    return pearson, jnp.mean(pearson**2, 0)


@program("n,2 n", bundled=False, n=60000)
def binned_mean(points: Array, values: Array) -> Arrays:
    row, column = jnp.clip(jnp.floor(points * 8).astype(jnp.int32) + 24, 0, 47).T
    counts = jnp.zeros((48, 48)).at[row, column].add(1)
    return counts, jnp.zeros((48, 48)).at[row, column].add(values) / jnp.maximum(counts, 1)


@program("n,d", bundled=False, n=3000, d=80)
def masked_summary(x: Array) -> Arrays:
    x = jnp.where(jnp.abs(x) > 2.5, jnp.nan, x)
    mean = jnp.nanmean(x, 0)
    return jnp.nan_to_num((jnp.where(jnp.isnan(x), mean, x) - mean) / jnp.nanstd(x, 0)), jnp.nanmax(x, 0)


@program("c,n,d", dtype="f64", bundled=False, c=4, n=1000, d=60)
def chain_diagnostics_f64(draws: Array) -> Arrays:
    within, between = draws.var(1, ddof=1).mean(0), draws.mean(1).var(0, ddof=1)
    centred = draws - draws.mean(1, keepdims=True)
    return jnp.sqrt(1 + between / within), jnp.mean(centred[:, 1:] * centred[:, :-1], (0, 1)) / within


@program("p q q p,q", grad=(0, 1, 2), bundled=False, p=1200, q=120)
def item_response_grad(ability: Array, difficulty: Array, slope: Array, answers: Array) -> Array:
    logits = nn.softplus(slope) * (ability[:, None] - difficulty)
    return -jnp.sum(nn.log_sigmoid(jnp.where(answers > 0, logits, -logits)))


@program("s+ t+ s,t", grad=(0,), bundled=False, s=400, t=200)
def option_sensitivities(spot: Array, maturity: Array, surface: Array) -> Array:
    price, years = 0.5 + jnp.abs(spot)[:, None], 0.1 + jnp.abs(maturity)
    spread = (0.1 + 0.4 * nn.sigmoid(surface)) * jnp.sqrt(years)
    d = (jnp.log(price) + 0.03 * years) / spread + spread / 2
    return jnp.sum(
        price * jax.scipy.special.ndtr(d) - jnp.exp(-0.03 * years) * jax.scipy.special.ndtr(d - spread)
    )


@program("n,f,k n,f", grad=(0,), bundled=False, n=512, f=26, k=16)
def factorisation_machine_grad(factors: Array, x: Array) -> Array:
    terms = factors * x[..., None] / x.shape[1] ** 0.5
    return jnp.sum(nn.softplus(0.5 * jnp.mean(terms.sum(1) ** 2 - jnp.sum(terms**2, 1), -1)))
