"""Recurrent networks and other recursions over a sequence."""

import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import Arrays, dense, squared_error
from hlo_texts.programs.registry import program


@program("t,b,d d,4*h h,4*h 4*h", t=40, b=16, d=48, h=96)
def lstm(xs: Array, w_in: Array, w_state: Array, bias: Array) -> Array:
    def step(state: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
        h, c = state
        i, f, g, o = jnp.split(dense(x, w_in) + dense(h, w_state) + bias, 4, -1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((xs.shape[1], len(w_state)))
    return lax.scan(step, (zeros, zeros), xs)[1]


@program("t,b,d d,3*h h,3*h b,h", grad=(1, 2), t=24, b=16, d=32, h=64)
def gru_grad(xs: Array, w_in: Array, w_state: Array, target: Array) -> Array:
    def step(h: Array, x: Array) -> tuple[Array, None]:
        (xr, xz, xn), (hr, hz, hn) = jnp.split(x, 3, -1), jnp.split(dense(h, w_state), 3, -1)
        keep = nn.sigmoid(xz + hz)
        return keep * h + (1 - keep) * jnp.tanh(xn + nn.sigmoid(xr + hr) * hn), None

    return squared_error(lax.scan(step, jnp.zeros_like(target), dense(xs, w_in))[0], target)


@program("t,b,d 2,d,h 2,h,h b<t", t=48, b=24, d=40, h=80)
def bidirectional_rnn(xs: Array, w_in: Array, w_state: Array, padding: Array) -> Array:
    valid = jnp.arange(len(xs))[:, None] < len(xs) - padding

    def sweep(side: int) -> Array:
        def step(h: Array, inputs: Arrays) -> tuple[Array, Array]:
            x, live = inputs
            h = jnp.where(live[:, None], jnp.tanh(x + 0.5 * dense(h, w_state[side])), h)
            return h, h

        projected = dense(xs, w_in[side])
        return lax.scan(step, jnp.zeros_like(projected[0]), (projected, valid), reverse=side == 1)[1]

    return jnp.concatenate([sweep(0), sweep(1)], -1)


@program("t,d t,d d,n t,n t,n", t=192, d=192, n=16)
def selective_scan(xs: Array, steps: Array, log_decay: Array, into: Array, out: Array) -> Array:
    def step(state: Array, inputs: Arrays) -> tuple[Array, Array]:
        x, dt, b, c = inputs
        state = jnp.exp(-dt[:, None] * jnp.exp(log_decay)) * state + (dt * x)[:, None] * b
        return state, jnp.sum(state * c, -1)

    return lax.scan(step, jnp.zeros_like(log_decay), (xs, nn.softplus(steps), into, out))[1] * nn.silu(xs)


@program("s,s s,v t,b<v", s=32, v=50, t=48, b=16)
def hidden_markov_likelihood(transition: Array, emission: Array, symbols: Array) -> Array:
    def step(belief: Array, evidence: Array) -> tuple[Array, Array]:
        joint = nn.logsumexp(belief[:, :, None] + log_transition, 1) + evidence
        total = nn.logsumexp(joint, 1, keepdims=True)
        return joint - total, total

    log_transition = nn.log_softmax(transition)
    evidence = nn.log_softmax(emission).T[symbols]
    return lax.scan(step, jnp.full_like(evidence[0], -jnp.log(len(transition))), evidence)[1].sum((0, 2))


@program("t,b,s s,s", t=48, b=12, s=32)
def viterbi(emissions: Array, transition: Array) -> Arrays:
    def forward(best: Array, emission: Array) -> tuple[Array, Array]:
        scores = best[:, :, None] + transition
        return scores.max(1) + emission, scores.argmax(1)

    def backward(state: Array, pointers: Array) -> tuple[Array, Array]:
        previous = jnp.take_along_axis(pointers, state[:, None], 1)[:, 0]
        return previous, previous

    best, pointers = lax.scan(forward, emissions[0], emissions[1:])
    last = best.argmax(1)
    return best.max(1), jnp.concatenate([lax.scan(backward, last, pointers, reverse=True)[1], last[None]])
