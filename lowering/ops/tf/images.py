"""Resizing and cropping images, and choosing among boxes."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import core, lax

from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    checked_indices,
    integers,
    require,
    require_rank,
    require_shape,
)
from opcompiler.lowering.core.context import check, static_value
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import gathering, resizing, suppression
from opcompiler.lowering.ops.maths.arithmetic import divide
from opcompiler.lowering.ops.tf.conventions import count_from

_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))  # Added, it rounds halves up.


def _new_sizes(images: Array, size: Array) -> list[Size]:
    require_rank(images, 4, "images")
    require(0 not in images.shape[1:3], "the images have no pixels")
    require_shape(size, [2], "size")
    sizes = integers(size, "size")
    require(all(at_least(n, 1) for n in sizes), f"size is {sizes}, expected at least 1")
    return sizes


def _steps(
    images: Array, size: Array, align_corners: bool, half_pixel_centers: bool
) -> list[tuple[int, Size, Array | np.float32]]:
    """For the width and then the height: the axis, its new size, and the step between samples."""
    require(not (align_corners and half_pixel_centers), "align_corners excludes half_pixel_centers")
    steps = []
    for axis, new in enumerate(_new_sizes(images, size), start=1):
        corner = int(align_corners and new != 1)
        steps.append((axis, new, resizing.ratio(images.shape[axis] - corner, new - corner)))
    return steps[::-1]


@TF.op("ResizeBilinear")
def resize_bilinear(
    images: Number, size: Index, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    """Resizes to float32. By default pixel i samples i * old / new, without antialiasing."""
    y = images.astype(jnp.float32)
    for axis, new, step in _steps(images, size, align_corners, half_pixel_centers):
        y = resizing.linear(y, axis, new, step, centre=0.5 * half_pixel_centers)
    return y


@TF.op("ResizeNearestNeighbor")
def resize_nearest(
    images: Number, size: Index, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    """Resizes by copying pixels. By default pixel i is pixel floor(i * old / new)."""
    offset, centre = _BELOW_HALF * align_corners, 0.5 * half_pixel_centers
    for axis, new, step in _steps(images, size, align_corners, half_pixel_centers):
        images = resizing.nearest(images, axis, new, step, offset, centre)
    return images


@TF.op("ResizeBicubic")
def resize_bicubic(
    images: Number, size: Index, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    """As `tf.ResizeBilinear`, through 4 by 4 pixels. Half-pixel centres change the kernel too."""
    y = images.astype(jnp.float32)
    for axis, new, step in _steps(images, size, align_corners, half_pixel_centers):
        y = resizing.tabulated_cubic(y, axis, new, step, centre=0.5 * half_pixel_centers)
    return y


@TF.op("ResizeArea")
def resize_area(images: Number, size: Index, *, align_corners: bool = False) -> Array:
    """Resizes to float32. Each new pixel is the mean of the area that it covers."""
    y = images.astype(jnp.float32)
    for axis, new, step in _steps(images, size, align_corners, False):
        gaps = core.max_dim(new - int(align_corners), 1)
        y = resizing.area(y, axis, new, step, reach=y.shape[axis] // gaps + 2)
    return y


def _samples(start: Array, stop: Array, size: Size, count: Size) -> Array:
    """For each box, `count` positions between two edges, which are fractions of `size` pixels."""
    last = jnp.asarray(size - 1).astype(start.dtype)
    if count == 1:
        return (0.5 * (start + stop) * last)[:, None]
    # Rounding decides if a sample on the border is inside, so each step is rounded on its own.
    step = divide((stop - start) * last, count - 1)
    offsets = jnp.arange(count, dtype=start.dtype) * step[:, None]
    first, offsets = lax.optimization_barrier((start * last, offsets))
    return jnp.add(first[:, None], offsets)


@TF.op("CropAndResize")
def crop_and_resize(
    images: Number,
    boxes: Float,
    box_indices: Index,
    size: Index,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
) -> Array:
    """A float32 crop of one size for each box: (top, left, bottom, right), as fractions."""
    height, width = _new_sizes(images, size)
    if boxes.size == 0 and box_indices.size == 0:
        return jnp.zeros((0, height, width, images.shape[3]), jnp.float32)
    require_shape(boxes, [None, 4], "boxes")
    require_shape(box_indices, boxes.shape[:1], "box_indices")
    members = checked_indices(box_indices, images.shape[0], "box_indices")[:, None, None]
    rows = _samples(boxes[:, 0], boxes[:, 2], images.shape[1], height)[:, :, None]
    columns = _samples(boxes[:, 1], boxes[:, 3], images.shape[2], width)[:, None, :]
    inside = (rows >= 0) & (rows <= images.shape[1] - 1)
    inside &= (columns >= 0) & (columns <= images.shape[2] - 1)
    if method == "nearest":
        crops = resizing.pixels(images, members, lax.round(rows), lax.round(columns))
    else:
        crops = resizing.between_pixels(images, members, rows, columns)
    return jnp.where(inside[..., None], crops, extrapolation_value)


def _suppress(
    boxes: Array,
    scores: Array,
    most: Array,
    iou_threshold: Array,
    score_threshold: Array | None,
    is_too_much: Callable[[Array, Array], Array] = jnp.greater_equal,
) -> tuple[Array, Array]:
    require_shape(boxes, [None, 4], "boxes")
    require_shape(scores, boxes.shape[:1], "scores")
    require_rank(most, 0, "max_output_size")
    require_rank(iou_threshold, 0, "iou_threshold")
    check((iou_threshold >= 0) & (iou_threshold <= 1), "iou_threshold must be within [0, 1]")
    lowest = jnp.finfo(scores.dtype).min if score_threshold is None else score_threshold
    require(np.ndim(lowest) == 0, "score_threshold must be a scalar")
    most = jnp.where(most < 0, scores.size, most)
    return suppression.greedy(
        boxes, scores, scores > lowest, most, lambda overlap: is_too_much(overlap, iou_threshold)
    )


@TF.op("NonMaxSuppressionV2", "NonMaxSuppressionV3", ignores=["T_threshold"])
def non_max_suppression(
    boxes: Float,
    scores: Float,
    max_output_size: Index,
    iou_threshold: Float,
    score_threshold: Float | None = None,
) -> Array:
    """The positions of the best boxes, without those that overlap a better one too much."""
    picks, count = _suppress(boxes, scores, max_output_size, iou_threshold, score_threshold)
    return _first(picks, static_value(count).item() if picks.size != 0 else 0)


def _first(picks: Array, count: Size) -> Array:
    """`picks`, cut or filled with zeros to a length of `count`."""
    return lax.pad(picks, np.int32(0), [(0, count - picks.size, 0)])


@TF.op("NonMaxSuppression")
def oldest_non_max_suppression(
    boxes: Float, scores: Float, max_output_size: Index, *, iou_threshold: float = 0.5
) -> Array:
    """`tf.NonMaxSuppressionV2`, with the threshold as an attribute."""
    threshold = jnp.asarray(iou_threshold, jnp.float32)
    return non_max_suppression(boxes, scores, max_output_size, threshold)


@TF.op(
    "NonMaxSuppressionV4", outputs=["selected_indices", "valid_outputs"], ignores=["T_threshold"]
)
def counted_non_max_suppression(
    boxes: Float,
    scores: Float,
    max_output_size: Index,
    iou_threshold: Float,
    score_threshold: Float,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Array, Array]:
    """`tf.NonMaxSuppressionV3` and the number of boxes. With padding, no size depends on data."""
    picks, count = _suppress(boxes, scores, max_output_size, iou_threshold, score_threshold)
    length = max_output_size if pad_to_max_output_size else count
    return _first(picks, count_from(length, "max_output_size")), count


@TF.op(
    "NonMaxSuppressionV5",
    outputs=["selected_indices", "selected_scores", "valid_outputs"],
    ignores=["T_threshold"],
)
def scored_non_max_suppression(
    boxes: Float,
    scores: Float,
    max_output_size: Index,
    iou_threshold: Float,
    score_threshold: Float,
    soft_nms_sigma: Float,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Array, Array, Array]:
    """`tf.NonMaxSuppressionV4` with the scores of the boxes. Soft suppression is refused.

    As in TensorFlow 2, a box that overlaps by just the threshold stays.
    """
    check(soft_nms_sigma == 0, "soft suppression is not implemented, so soft_nms_sigma must be 0")
    scores = lax.stop_gradient(scores)
    picks, count = _suppress(
        boxes, scores, max_output_size, iou_threshold, score_threshold, jnp.greater
    )
    length = max_output_size if pad_to_max_output_size else count
    picks = _first(picks, count_from(length, "max_output_size"))
    return picks, jnp.where(jnp.arange(picks.size) < count, gathering.take(scores, picks), 0), count
