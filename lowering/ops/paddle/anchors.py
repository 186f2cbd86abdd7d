"""The boxes that a detector starts from, at each cell of a feature map. Pairs are (x, y)."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from opcompiler.lowering.core.checks import require, require_rank
from opcompiler.lowering.core.registry import Array, Float
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import divide, rounded

Floats: TypeAlias = Sequence[float]


def extent(x: Array, name: str) -> Array:
    """The width and the height."""
    require_rank(x, 4, name)
    return jnp.stack([jnp.asarray(size) for size in x.shape[:1:-1]]).astype(jnp.float32)


def cells(x: Array) -> Array:
    """The column and the row of each cell, as [H, W, 1, 2]."""
    require_rank(x, 4, "Input")
    columns, rows = (jnp.arange(size).astype(x.dtype) for size in x.shape[:1:-1])
    return jnp.stack(jnp.meshgrid(columns, rows), -1)[:, :, None]


def _steps(x: Array, image: Array, step_w: float, step_h: float) -> Array:
    if step_w and step_h:
        return jnp.array([step_w, step_h], jnp.float32)
    return divide(extent(image, "Image"), extent(x, "Input"))


def _around(centres: Array, sizes: ArrayLike) -> Array:
    half = jnp.asarray(sizes, centres.dtype) / 2
    return jnp.concatenate([centres - half, centres + half], -1)


def _in_fractions(boxes: Array, image: Array) -> Array:
    """Rounded as in Paddle, since the last bit decides between priors that tie for a match."""
    return divide(boxes, jnp.tile(extent(image, "Image"), 2).astype(boxes.dtype))


def _with_variances(boxes: Array, variances: Floats) -> tuple[Array, Array]:
    require(len(variances) == 4, f"variances needs 4 entries, got {len(variances)}")
    return boxes, jnp.broadcast_to(np.array(variances, np.float32).astype(boxes.dtype), boxes.shape)


def _require_positive(values: Floats, name: str) -> None:
    require(values and min(values) > 0, f"{name} needs positive entries, got {values}")


def _stretched(size: float, ratio: float) -> tuple[float, float]:
    size, ratio = float(np.float32(size)), float(np.float32(ratio))  # As Paddle holds them.
    return size * math.sqrt(ratio), size / math.sqrt(ratio)


@PADDLE.op("prior_box", inputs=["Input", "Image"], outputs=["Boxes", "Variances"])
def prior_box(
    x: Float,
    image: Array,
    *,
    min_sizes: Floats,
    variances: Floats,
    max_sizes: Floats = (),
    aspect_ratios: Floats = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Array, Array]:
    """SSD's boxes, in fractions of the image, as [H, W, boxes, 4]."""
    _require_positive(min_sizes, "min_sizes")
    _require_positive(aspect_ratios or [1], "aspect_ratios")
    require(len(max_sizes) in (0, len(min_sizes)), "max_sizes needs an entry for each of min_sizes")
    require(all(map(float.__gt__, max_sizes, min_sizes)), "max_sizes must exceed min_sizes")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, least in enumerate(min_sizes):
        shapes = [_stretched(least, ratio) for ratio in ratios]
        if max_sizes:
            square = _stretched(math.sqrt(np.float32(least) * np.float32(max_sizes[index])), 1)
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), square)
        sizes += shapes
    centres = rounded((cells(x) + offset) * _steps(x, image, step_w, step_h))
    boxes = _in_fractions(_around(centres, np.array(sizes)), image)
    return _with_variances(boxes.clip(0, 1) if clip else boxes, variances)


@PADDLE.op("density_prior_box", inputs=["Input", "Image"], outputs=["Boxes", "Variances"])
def density_prior_box(
    x: Float,
    image: Array,
    *,
    variances: Floats,
    fixed_sizes: Floats,
    fixed_ratios: Floats,
    densities: Sequence[int],
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Array, Array]:
    """Boxes of each size and ratio, repeated in each cell on a square grid of the size's density.

    As in Paddle, a box is cut at the image's edge even without `clip`.
    """
    _require_positive(fixed_sizes, "fixed_sizes")
    _require_positive(fixed_ratios, "fixed_ratios")
    _require_positive(densities, "densities")
    require(len(densities) == len(fixed_sizes), "densities needs an entry for each of fixed_sizes")
    priors = [
        (*_stretched(size, ratio), column, row, density)
        for size, density in zip(fixed_sizes, densities, strict=True)
        for ratio in fixed_ratios
        for row, column in np.ndindex(density, density)
    ]
    sizes, places, counts = np.split(np.array(priors, x.dtype), [2, 4], axis=1)
    steps = _steps(x, image, step_w, step_h)
    pitch = jnp.floor(steps.sum() / 2)
    shifts = jnp.floor(divide(pitch, jnp.asarray(counts)))
    centres = (cells(x) + offset) * steps + (places + 0.5) * shifts - pitch / 2
    low, high = jnp.split(_in_fractions(_around(centres, sizes), image), 2, -1)
    boxes = jnp.concatenate([low.clip(min=0), high.clip(max=1)], -1)
    boxes = boxes.clip(0, 1) if clip else boxes
    return _with_variances(boxes.reshape(-1, 4) if flatten_to_2d else boxes, variances)


@PADDLE.op("anchor_generator", inputs=["Input"], outputs=["Anchors", "Variances"])
def anchor_generator(
    x: Float,
    *,
    anchor_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    stride: Floats = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Array, Array]:
    """Faster R-CNN's anchors, in pixels, as [H, W, anchors, 4]."""
    _require_positive(anchor_sizes, "anchor_sizes")
    _require_positive(aspect_ratios, "aspect_ratios")
    require(len(stride) == 2 and min(stride) > 0, f"stride needs 2 positive entries, got {stride}")
    steps, sizes = np.array(stride, x.dtype), []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(steps.prod() / ratio) + 0.5)
        base = np.array([width, math.floor(width * ratio + 0.5)])
        sizes += [size / steps * base - 1 for size in anchor_sizes]
    centres = cells(x) * steps + offset * (steps - 1)
    return _with_variances(_around(centres, np.array(sizes)), variances)
