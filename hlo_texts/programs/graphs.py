"""Graph networks and graph algorithms, on edge lists and dense adjacency matrices."""

import jax
import jax.numpy as jnp
from jax import Array, lax, nn
from jax.ops import segment_sum

from hlo_texts.programs.layers import dense, squared_error
from hlo_texts.programs.registry import program


@program("n,d d,h h,k e<n e<n", n=2000, e=10000, d=64, h=32, k=7)
def graph_convolution(x: Array, w1: Array, w2: Array, source: Array, sink: Array) -> Array:
    scale = lax.rsqrt(1 + segment_sum(jnp.ones(len(sink)), sink, len(x)))[:, None]

    def spread(h: Array) -> Array:
        return scale * (scale * h + segment_sum((scale * h)[source], sink, len(x)))

    return spread(dense(nn.relu(spread(dense(x, w1))), w2))


@program("n,h,d 2,h,d e<n e<n", n=1500, e=8000, h=4, d=12)
def graph_attention(x: Array, a: Array, source: Array, sink: Array) -> Array:
    outgoing, incoming = jnp.einsum("nhd,shd->snh", x, a) * x.shape[-1] ** -0.5
    scores = nn.leaky_relu(outgoing[source] + incoming[sink], 0.2)
    weights = jnp.exp(scores - jax.ops.segment_max(scores, sink, len(x))[sink])
    weights /= segment_sum(weights, sink, len(x))[sink]
    return nn.elu(segment_sum(weights[..., None] * x[source], sink, len(x)))


@program("n,d 2*d,h h,d e<n e<n n,d", grad=(1, 2), n=800, e=3000, d=24, h=48)
def message_passing_grad(x: Array, w1: Array, w2: Array, source: Array, sink: Array, target: Array) -> Array:
    messages = nn.silu(dense(jnp.concatenate([x[source], x[sink]], -1), w1))
    degree = jnp.maximum(segment_sum(jnp.ones((len(sink), 1)), sink, len(x)), 1)
    return squared_error(x + dense(segment_sum(messages, sink, len(x)) / degree, w2), target)


@program("n e+ e<n e<n", dtype="f64", n=5000, e=30000)
def pagerank_f64(preference: Array, weights: Array, source: Array, sink: Array) -> Array:
    restart, weights = nn.softmax(preference), jnp.abs(weights)
    share = weights / segment_sum(weights, source, len(restart))[source]

    def step(_: Array, rank: Array) -> Array:
        flow = 0.85 * segment_sum(share * rank[source], sink, len(rank))
        return flow + (1 - flow.sum()) * restart

    return lax.fori_loop(0, 15, step, restart) * len(restart)


@program("n,n+", n=160)
def all_pairs_shortest_paths(lengths: Array) -> Array:
    def relax(k: Array, d: Array) -> Array:
        return jnp.minimum(d, d[:, k, None] + d[k])

    return lax.fori_loop(0, len(lengths), relax, jnp.abs(lengths) * (1 - jnp.eye(len(lengths))))


@program("n,d e<n e<n e,k<n", grad=(0,), n=3000, d=32, e=1500, k=5)
def link_prediction_grad(nodes: Array, source: Array, sink: Array, negatives: Array) -> Array:
    anchor = nodes[source] * nodes.shape[1] ** -0.5
    linked = nn.log_sigmoid(jnp.sum(anchor * nodes[sink], -1))
    return -linked.sum() - nn.log_sigmoid(-jnp.einsum("ed,ekd->ek", anchor, nodes[negatives])).sum()
