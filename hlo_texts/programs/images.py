"""Image processing and the steps around a vision model."""

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

from hlo_texts.programs.layers import Arrays, squared_error
from hlo_texts.programs.registry import program


@program("b,h,w,3", b=2, h=200, w=240)
def sobel_edges(rgb: Array) -> Arrays:
    grey = jnp.pad(rgb @ jnp.array([0.299, 0.587, 0.114]), ((0, 0), (1, 1), (1, 1)), "edge")
    across, down = grey[:, :, 2:] - grey[:, :, :-2], grey[:, 2:] - grey[:, :-2]
    gx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    gy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    magnitude = jnp.hypot(gx, gy)
    return magnitude, magnitude.max((1, 2))


@program("h,w,c h,w,2 h,w,c", grad=(1,), h=128, w=160, c=3)
def flow_warp_grad(image: Array, flow: Array, target: Array) -> Array:
    h, w, _ = image.shape
    whole = jnp.floor(flow)
    dy, dx = jnp.split(flow - whole, 2, -1)
    y = jnp.clip(jnp.arange(h)[:, None] + whole[..., 0].astype(jnp.int32), 0, h - 2)
    x = jnp.clip(jnp.arange(w) + whole[..., 1].astype(jnp.int32), 0, w - 2)
    top = (1 - dx) * image[y, x] + dx * image[y, x + 1]
    bottom = (1 - dx) * image[y + 1, x] + dx * image[y + 1, x + 1]
    return squared_error((1 - dy) * top + dy * bottom, target)


@program("b,h,w b,h,w", b=2, h=96, w=128)
def structural_similarity(a: Array, b: Array) -> Array:
    def blur(z: Array) -> Array:
        z = lax.reduce_window(z, 0.0, lax.add, (1, 7, 1), (1, 1, 1), "SAME")
        return lax.reduce_window(z, 0.0, lax.add, (1, 1, 7), (1, 1, 1), "SAME") / 49

    a, b = nn.sigmoid(a), nn.sigmoid(a + b)
    ma, mb = blur(a), blur(b)
    luminance = (2 * ma * mb + 1e-4) / (ma**2 + mb**2 + 1e-4)
    structure = (2 * (blur(a * b) - ma * mb) + 9e-4) / (blur(a * a + b * b) - ma**2 - mb**2 + 9e-4)
    return jnp.mean(luminance * structure, (1, 2))


@program("b,h,w,3 b,4", b=8, h=112, w=112)
def colour_augmentation(images: Array, draws: Array) -> Array:
    flip, brightness, contrast, saturation = draws.T[..., None, None, None]
    x = jnp.where(flip > 0, images[:, :, ::-1], images) * 0.2 + 0.5 + 0.1 * brightness
    mean = x.mean((1, 2), keepdims=True)
    x = mean + (x - mean) * (1 + 0.2 * contrast)
    grey = x.mean(-1, keepdims=True)
    x = jnp.clip(grey + (x - grey) * (1 + 0.2 * saturation), 0, 1)
    return (x - jnp.array([0.485, 0.456, 0.406])) / jnp.array([0.229, 0.224, 0.225])


@program("h,w", h=400, w=480)
def histogram_equalisation(image: Array) -> Array:
    levels = jnp.clip(jnp.floor(image * 32).astype(jnp.int32) + 128, 0, 255)
    cumulative = jnp.cumsum(jnp.bincount(levels.ravel(), length=256))
    return (cumulative / image.size)[levels]


@program("n,4 m,4", n=2000, m=100)
def box_matching(anchors: Array, truths: Array) -> Arrays:
    a, b = anchors[:, None], truths[None]
    half_a, half_b = nn.softplus(a[..., 2:]), nn.softplus(b[..., 2:])
    low = jnp.maximum(a[..., :2] - half_a, b[..., :2] - half_b)
    high = jnp.minimum(a[..., :2] + half_a, b[..., :2] + half_b)
    shared = nn.relu(high - low).prod(-1)
    overlap = shared / (4 * half_a.prod(-1) + 4 * half_b.prod(-1) - shared)
    return overlap.max(1), overlap.max(0)


@program("b,3*h,3*w,3", bundled=False, b=4, h=40, w=52)
def antialiased_resize(images: Array) -> Array:
    b, h, w, c = images.shape
    return jax.image.resize(images, (b, 2 * h // 3, 2 * w // 3, c), "cubic")


@program("h,w", bundled=False, h=200, w=256)
def bilateral_filter(image: Array) -> Array:
    (h, w), padded = image.shape, jnp.pad(image, 1, "reflect")
    neighbours = jnp.stack([padded[i : i + h, j : j + w] for i in range(3) for j in range(3)])
    weights = jnp.exp(-0.5 * (neighbours - image) ** 2)
    return jnp.sum(weights * neighbours, 0) / weights.sum(0)


@program("r,s r,s,3 r,3", grad=(0, 1), bundled=False, r=768, s=64)
def volume_rendering_grad(density: Array, colour: Array, target: Array) -> Array:
    depth = nn.softplus(density) * 4 / density.shape[1]
    weights = jnp.exp(depth - jnp.cumsum(depth, 1)) * -jnp.expm1(-depth)
    return squared_error(jnp.sum(weights[..., None] * nn.sigmoid(colour), 1), target)


@program("k,h,w", bundled=False, k=34, h=64, w=96)
def soft_keypoints(heatmaps: Array) -> Arrays:
    _, h, w = heatmaps.shape
    p = nn.softmax(3 * heatmaps, (1, 2))
    y, x = p.sum(2) @ jnp.linspace(0, 1, h), p.sum(1) @ jnp.linspace(0, 1, w)
    return jnp.stack([y, x], -1), heatmaps.reshape(-1, h * w).argmax(1)
