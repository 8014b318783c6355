"""Training objectives and evaluation metrics."""

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import Arrays, dense, squared_error, standardise, unit
from hlo_texts.programs.registry import program


@program("n,v n<v", grad=(0,), n=256, v=1000)
def smoothed_cross_entropy_grad(logits: Array, labels: Array) -> Array:
    log_p = nn.log_softmax(logits)
    return -jnp.sum(0.9 * jnp.take_along_axis(log_p, labels[:, None], 1)[:, 0] + 0.1 * log_p.mean(1))


@program("n,d n,d", grad=(0, 1), n=320, d=96)
def contrastive_grad(images: Array, texts: Array) -> Array:
    logits = 10 * unit(images) @ unit(texts).T
    return -0.5 * (jnp.trace(nn.log_softmax(logits, 0)) + jnp.trace(nn.log_softmax(logits, 1)))


@program("n,k n<k", grad=(0,), n=1500, k=80)
def focal_grad(logits: Array, labels: Array) -> Array:
    positive = nn.one_hot(labels, logits.shape[1])
    log_p = nn.log_sigmoid(logits * (2 * positive - 1))
    return -jnp.sum((0.75 - 0.5 * positive) * (1 - jnp.exp(log_p)) ** 2 * log_p)


@program("n,v n,v", dtype="bf16", n=192, v=1024)
def distillation_bf16(student: Array, teacher: Array) -> Array:
    log_q, log_p = (nn.log_softmax(z.astype(jnp.float32) / 2) for z in (student, teacher))
    return (4 * jnp.sum(jnp.exp(log_p) * (log_p - log_q), -1)).astype(student.dtype)


@program("n,a n n<a n n n", grad=(0, 1), n=8192, a=18)
def clipped_policy_grad(
    logits: Array, values: Array, actions: Array, old: Array, gain: Array, returns: Array
) -> Array:
    log_p = nn.log_softmax(logits)
    ratio = jnp.exp(jnp.take_along_axis(log_p, actions[:, None], 1)[:, 0] + nn.softplus(old + 3))
    gain = standardise(gain)
    surrogate = jnp.minimum(ratio * gain, jnp.clip(ratio, 0.8, 1.2) * gain)
    return squared_error(values, returns) - surrogate.sum() + 0.01 * jnp.sum(jnp.exp(log_p) * log_p)


@program("n,k n<k", n=1024, k=200)
def classification_metrics(logits: Array, labels: Array) -> Arrays:
    classes = logits.shape[1]
    confusion = jnp.zeros((classes, classes)).at[labels, logits.argmax(1)].add(1)
    in_top = jnp.any(lax.top_k(logits, min(5, classes - 1))[1] == labels[:, None], 1)
    brier = jnp.sum((nn.softmax(logits) - nn.one_hot(labels, classes)) ** 2, 1)
    return confusion, in_top.mean(), brier.mean()


@program("b,z b,z z,d b,d ()<1000", grad=(0, 1, 2), bundled=False, b=192, z=32, d=784)
def variational_bound_grad(mean: Array, log_variance: Array, decoder: Array, x: Array, seed: Array) -> Array:
    latent = mean + jnp.exp(log_variance / 2) * jax.random.normal(jax.random.key(seed), mean.shape)
    logits = dense(latent, decoder)
    divergence = 0.5 * jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1)
    return jnp.sum(nn.softplus(logits) - (x > 0) * logits) + divergence


@program("b,n,k b,n<k", grad=(0,), bundled=False, b=4, n=4096, k=12)
def dice_grad(logits: Array, labels: Array) -> Array:
    p, truth = nn.softmax(logits), nn.one_hot(labels, logits.shape[-1])
    return logits.shape[1] * jnp.sum(1 - (2 * jnp.sum(p * truth, 1) + 1) / (p.sum(1) + truth.sum(1) + 1))


@program("q,n q,n", grad=(0,), bundled=False, q=48, n=64)
def pairwise_ranking_grad(scores: Array, relevance: Array) -> Array:
    better = relevance[:, :, None] > relevance[:, None]
    return jnp.sum(better * nn.softplus(scores[:, None] - scores[:, :, None]))


@program("b,q b,q", grad=(0,), bundled=False, b=128, q=51)
def quantile_huber_grad(predicted: Array, target: Array) -> Array:
    error = target[:, None] - predicted[:, :, None]
    levels = (jnp.arange(predicted.shape[1])[:, None] + 0.5) / predicted.shape[1]
    huber = jnp.where(jnp.abs(error) < 1, 0.5 * error**2, jnp.abs(error) - 0.5)
    return jnp.sum(jnp.abs(levels - (error < 0)) * huber)


@program("n,d n,d", grad=(0, 1), bundled=False, n=384, d=128)
def redundancy_reduction_grad(a: Array, b: Array) -> Array:
    correlation = standardise(a, 0).T @ standardise(b, 0) / len(a)
    identity = jnp.eye(a.shape[1])
    return jnp.sum((0.05 + 0.95 * identity) * (correlation - identity) ** 2)
