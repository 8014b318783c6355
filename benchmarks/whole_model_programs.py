"""Whole training steps in plain JAX, with layers unrolled: ResNet-50 and a model the size of GPT-2 small.

Each function returns the step and the shapes of its arguments. The steps expect standard normal parameters
and scale them where they are used, so that inputs made from shapes alone give finite results.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

Tree = Any
Step = tuple[Callable[..., Tree], tuple[Tree, ...]]

# Width, number of blocks, and stride of the first block.
RESNET_STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))
IMAGE_SIZE, CLASSES = 224, 1000
LAYERS, WIDTH, HEADS, VOCABULARY, CONTEXT = 12, 768, 12, 50257, 1024


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _integers(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def _norm_shapes(width: int) -> Tree:
    return {"scale": _floats(width), "shift": _floats(width)}


def _dense_shapes(inputs: int, outputs: int) -> Tree:
    return {"weight": _floats(inputs, outputs), "bias": _floats(outputs)}


def _conv_shapes(size: int, inputs: int, outputs: int) -> Tree:
    return {"kernel": _floats(size, size, inputs, outputs), **_norm_shapes(outputs)}


def _norm(x: Array, p: Tree, axes: tuple[int, ...] = (-1,)) -> Array:
    x = (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)
    return x * (1 + 0.1 * p["scale"]) + 0.1 * p["shift"]


def _dense(x: Array, p: Tree) -> Array:
    return x @ p["weight"] * x.shape[-1] ** -0.5 + 0.1 * p["bias"]


def _conv_norm(x: Array, p: Tree, stride: int = 1) -> Array:
    kernel = p["kernel"] * math.prod(p["kernel"].shape[:-1]) ** -0.5
    layout = ("NHWC", "HWIO", "NHWC")
    return _norm(
        lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=layout), p, (0, 1, 2)
    )


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(nn.log_softmax(logits), labels[..., None], -1).mean()


def _resnet_shapes() -> Tree:
    stages, inputs = [], 64
    for width, count, _ in RESNET_STAGES:
        blocks = []
        for index in range(count):
            block = {
                "reduce": _conv_shapes(1, inputs, width),
                "spatial": _conv_shapes(3, width, width),
                "expand": _conv_shapes(1, width, 4 * width),
            }
            if index == 0:
                block["shortcut"] = _conv_shapes(1, inputs, 4 * width)
            blocks.append(block)
            inputs = 4 * width
        stages.append(blocks)
    return {"stem": _conv_shapes(7, 3, 64), "stages": stages, "head": _dense_shapes(inputs, CLASSES)}


def _bottleneck(x: Array, p: Tree, stride: int) -> Array:
    y = nn.relu(_conv_norm(x, p["reduce"]))
    y = nn.relu(_conv_norm(y, p["spatial"], stride))
    shortcut = _conv_norm(x, p["shortcut"], stride) if "shortcut" in p else x
    # A small residual branch, as at initialisation: at full size, rounding errors grow with every block.
    return nn.relu(shortcut + 0.2 * _conv_norm(y, p["expand"]))


def _resnet_loss(params: Tree, images: Array, labels: Array) -> Array:
    x = nn.relu(_conv_norm(images, params["stem"], 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for blocks, (_, _, stride) in zip(params["stages"], RESNET_STAGES, strict=True):
        for index, block in enumerate(blocks):
            x = _bottleneck(x, block, stride if index == 0 else 1)
    return _cross_entropy(_dense(x.mean((1, 2)), params["head"]), labels)


def resnet50(batch: int = 2) -> Step:
    """One step of SGD with momentum on ResNet-50, normalising with the batch's own statistics."""

    def resnet50_step(params: Tree, momentum: Tree, images: Array, labels: Array) -> Tree:
        loss, grads = jax.value_and_grad(_resnet_loss)(params, images, labels)
        momentum = jax.tree.map(lambda m, g: 0.9 * m + g, momentum, grads)
        return loss, jax.tree.map(lambda p, m: p - 0.1 * m, params, momentum), momentum

    shapes = _resnet_shapes()
    return resnet50_step, (shapes, shapes, _floats(batch, IMAGE_SIZE, IMAGE_SIZE, 3), _integers(batch))


def _gpt2_shapes() -> Tree:
    block = {
        "attention_norm": _norm_shapes(WIDTH),
        "qkv": _dense_shapes(WIDTH, 3 * WIDTH),
        "out": _dense_shapes(WIDTH, WIDTH),
        "mlp_norm": _norm_shapes(WIDTH),
        "up": _dense_shapes(WIDTH, 4 * WIDTH),
        "down": _dense_shapes(4 * WIDTH, WIDTH),
    }
    return {
        "tokens": _floats(VOCABULARY, WIDTH),
        "positions": _floats(CONTEXT, WIDTH),
        "blocks": [block] * LAYERS,
        "final_norm": _norm_shapes(WIDTH),
    }


def _transformer_block(x: Array, p: Tree) -> Array:
    batch, length, _ = x.shape
    qkv = _dense(_norm(x, p["attention_norm"]), p["qkv"])
    q, k, v = (part.reshape(batch, length, HEADS, -1) for part in jnp.split(qkv, 3, -1))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    weights = nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -1e9))
    x = x + _dense(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape), p["out"])
    return x + _dense(nn.gelu(_dense(_norm(x, p["mlp_norm"]), p["up"])), p["down"])


def _gpt2_loss(params: Tree, tokens: Array) -> Array:
    x = params["tokens"][tokens[:, :-1]] + params["positions"][: tokens.shape[1] - 1]
    for block in params["blocks"]:
        x = _transformer_block(x, block)
    logits = jnp.einsum("btd,vd->btv", _norm(x, params["final_norm"]), params["tokens"]) * WIDTH**-0.5
    return _cross_entropy(logits, tokens[:, 1:])


def gpt2(batch: int = 1, length: int = 128) -> Step:
    """One step of Adam, late in training (no bias correction), on GPT-2 small with tied embeddings."""
    if not 1 <= length <= CONTEXT:
        raise ValueError(f"length must be from 1 to {CONTEXT}, not {length}")

    def gpt2_step(params: Tree, mean: Tree, square: Tree, tokens: Array) -> Tree:
        loss, grads = jax.value_and_grad(_gpt2_loss)(params, tokens)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda v, g: 0.999 * jnp.abs(v) + 0.001 * g * g, square, grads)
        params = jax.tree.map(lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), params, mean, square)
        return loss, params, mean, square

    shapes = _gpt2_shapes()
    return gpt2_step, (shapes, shapes, shapes, _integers(batch, length + 1))
