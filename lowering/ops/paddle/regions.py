"""Ops on boxes that each belong to an image of a batch."""

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    Size,
    require,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import check, types_only
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import regions
from opcompiler.lowering.ops.maths.arithmetic import constant, divide
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged


def image_offsets(boxes: Ragged | Array, counts: Array | None) -> Array | None:
    """Where each image's boxes start, by the number that each has or by their LoD, if either."""
    if counts is None:
        return boxes.lod[-1] if isinstance(boxes, Ragged) and boxes.lod else None
    require_rank(counts, 1, "RoisNum")
    offsets = ragged.offsets_of(counts)
    check(counts >= 0, "RoisNum holds the count {}", counts.min(initial=0))
    fine = offsets[-1] == _real_rows(boxes)
    check(fine, "RoisNum adds up to {}, which is not the number of boxes", offsets[-1])
    return offsets


def _real_rows(boxes: Ragged | Array) -> Array:
    if isinstance(boxes, Ragged) and boxes.counts is not None:
        return boxes.counts[-1]
    return jnp.asarray(boxes.shape[0])


def _members(boxes: Ragged | Array, counts: Array | None, images: Size) -> Array:
    """The image of each box. Boxes that are not divided need a batch of one."""
    offsets = image_offsets(boxes, counts)
    if offsets is None:
        if not types_only():  # Until then, a LoD may come with the feed.
            require_size(images, 1, "without RoisNum or a LoD, the number of images")
        return jnp.zeros(boxes.shape[0], jnp.int32)
    found = jnp.asarray(offsets.size - 1)
    if counts is None and isinstance(boxes, Ragged) and boxes.counts is not None:
        found = boxes.counts[-2]
    check(found == images, f"the boxes are for {{}} images, expected {images}", found)
    return jnp.minimum(ragged.owners(offsets, boxes.shape[0]), images - 1)


def _regions(
    x: Array, rois: Ragged | Array, counts: Array | None, offsets: Array | None, *bins: int
) -> tuple[Array, Array]:
    """The boxes, and the image of each."""
    boxes = ragged.rows_of(rois)
    require_same_dtype(x, boxes)
    require_rank(x, 4, "X")
    require_shape(boxes, [None, 4], "ROIs")
    require(min(bins) > 0, f"pooled_height and pooled_width are {bins}, expected at least 1")
    counts = counts if offsets is None else jnp.diff(offsets.ravel())
    return lax.stop_gradient(boxes), _members(rois, counts, x.shape[0])


def per_box(rois: Ragged | Array, rows: Array) -> Ragged | Array:
    """A row for each box, padded as they are but, as in Paddle, without their LoD."""
    if isinstance(rois, Ragged) and rois.counts is not None:
        return Ragged(rows, (), rois.counts[-1:])
    return rows


@PADDLE.op("roi_align", inputs=["X", "ROIs", "RoisNum", "RoisLod"], outputs=["Out"])
def roi_align(
    x: Float,
    rois: Ragged | Float,
    counts: Index | None = None,
    offsets: Index | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Ragged | Array:
    """Divides each box into bins, and averages bilinear samples in each.

    A bin has `sampling_ratio` samples each way, or if that is not positive, one for each pixel.
    """
    boxes, members = _regions(x, rois, counts, offsets, pooled_height, pooled_width)
    boxes, grid = boxes * constant(spatial_scale, x.dtype), (pooled_height, pooled_width)
    images, count = jnp.moveaxis(x, 1, -1), ragged.count_of(rois)
    means = regions.means(images, members, boxes, count, grid, sampling_ratio, aligned)
    return per_box(rois, jnp.moveaxis(means, -1, 1))


@PADDLE.op("roi_pool", inputs=["X", "ROIs", "RoisNum", "RoisLod"], outputs=["Out", "Argmax"])
def roi_pool(
    x: Float,
    rois: Ragged | Float,
    counts: Index | None = None,
    offsets: Index | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Ragged | Array, Ragged | Array]:
    """Rounds each box to pixels, and takes the maximum of each bin: 0, at -1, if it is empty."""
    boxes, members = _regions(x, rois, counts, offsets, pooled_height, pooled_width)
    boxes, grid = boxes * constant(spatial_scale, x.dtype), (pooled_height, pooled_width)
    maxima, places = regions.maxima(x, members, boxes, grid)
    return per_box(rois, maxima), per_box(rois, places.astype(jnp.int64))


@PADDLE.op("box_clip", inputs=["Input", "ImInfo"], outputs=["Output"])
def box_clip(boxes: Ragged | Float, info: Float) -> Ragged | Array:
    """Keeps boxes inside their images as they were before scaling. ImInfo is (h, w, scale)."""
    rows = ragged.rows_of(boxes)
    require_same_dtype(rows, info)
    require_min_rank(rows, 2, "Input")
    require_size(rows.shape[-1] % 4, 0, "the last axis of Input, modulo 4,")
    require_shape(info, [None, 3], "ImInfo")
    sizes = lax.round(divide(info[:, 1::-1], info[:, 2:]))
    last = sizes[_members(boxes, None, info.shape[0])] - 1
    last = jnp.expand_dims(jnp.tile(last, rows.shape[-1] // 2), range(1, rows.ndim - 1))
    clipped: Ragged | Array = ragged.like(boxes, lax.stop_gradient(rows.clip(max=last).clip(0)))
    return clipped
