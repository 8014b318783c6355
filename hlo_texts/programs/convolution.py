"""Layers of convolutional networks."""

import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import conv, dense, squared_error
from hlo_texts.programs.registry import program


@program("b,h,w,c 3,3,c,c 3,3,c,c 4,c", b=2, h=28, w=28, c=32)
def residual_block(x: Array, first: Array, second: Array, affine: Array) -> Array:
    y = nn.relu(conv(x, first) * affine[0] + affine[1])
    return nn.relu(x + conv(y, second) * affine[2] + affine[3])


@program("b,h,w,c c,4*c 3,3,1,4*c 4*c,c", b=2, h=20, w=20, c=16)
def inverted_bottleneck(x: Array, expand: Array, depthwise: Array, project: Array) -> Array:
    y = nn.relu6(dense(x, expand))
    return x + dense(nn.relu6(conv(y, depthwise, groups=y.shape[-1])), project)


@program("b,2*h,2*w,3 3,3,3,c 3,3,c,2*c 2*c,10 b<10", grad=(1, 2, 3), b=4, h=12, w=12, c=16)
def classifier_grad(x: Array, first: Array, second: Array, head: Array, labels: Array) -> Array:
    y = lax.reduce_window(nn.silu(conv(x, first)), 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
    logits = dense(nn.silu(conv(y, second)).mean((1, 2)), head)
    return -jnp.sum(nn.log_softmax(logits) * nn.one_hot(labels, 10))


@program("b,4*h,4*w,3 7,7,3,c c", dtype="bf16", b=2, h=16, w=16, c=32)
def pooled_stem_bf16(x: Array, kernel: Array, bias: Array) -> Array:
    y = nn.relu(conv(x, kernel, stride=2) + bias)
    return lax.reduce_window(y, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


@program("b,h,w,c b,2*h,2*w,c 3,3,2*c,c c", b=2, h=20, w=20, c=16)
def unet_decoder(coarse: Array, skip: Array, kernel: Array, bias: Array) -> Array:
    upsampled = jnp.repeat(jnp.repeat(coarse, 2, 1), 2, 2)
    return nn.leaky_relu(conv(jnp.concatenate([upsampled, skip], -1), kernel) + bias)


@program("b,h,w,c c,r r,c b,h,w,c", grad=(0, 1, 2), b=8, h=28, w=28, c=64, r=16)
def squeeze_excite_grad(x: Array, squeeze: Array, excite: Array, target: Array) -> Array:
    gate = nn.sigmoid(dense(nn.silu(dense(x.mean((1, 2)), squeeze)), excite))
    return squared_error(x * gate[:, None, None], target)


@program("b,h,w,c 3,3,c,4*k", bundled=False, b=2, h=32, w=32, c=24, k=12)
def pixel_shuffle(x: Array, kernel: Array) -> Array:
    b, h, w, _ = x.shape
    return jnp.tanh(conv(x, kernel).reshape(b, h, w, 2, 2, -1).swapaxes(2, 3).reshape(b, 2 * h, 2 * w, -1))


@program("b,h,w,c c,k 3,3,c,k c,k", bundled=False, b=2, h=24, w=24, c=48, k=24)
def inception_block(x: Array, point: Array, kernel: Array, after_pool: Array) -> Array:
    pooled = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
    return nn.relu(jnp.concatenate([dense(x, point), conv(x, kernel), dense(pooled, after_pool)], -1))
