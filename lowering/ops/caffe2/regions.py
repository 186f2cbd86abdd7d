"""Ops on regions of interest: boxes, each with the index of its image in front."""

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    at_least,
    checked_indices,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.caffe2.conventions import Order, real_rows, rows_like, with_images
from opcompiler.lowering.ops.dialects import CAFFE2
from opcompiler.lowering.ops.maths import gathering, regions
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged

_FLAT = 1e-4  # A peak whose Hessian has a smaller determinant is not refined.
_MOST_SHIFT = 1.5  # Pixels.


def _regions(x: Array, rois: Ragged | Array, scale: float, *grid: int) -> tuple[Array, Array]:
    """The image of each RoI, and its box in the pixels of X. Padding becomes a box of no size."""
    require_rank(x, 4, "X")
    require(min(grid) > 0, f"pooled_h and pooled_w are {grid}, expected at least 1")
    rows = with_images(lax.stop_gradient(ragged.rows_of(rois)))
    require_same_dtype(x, rows)
    rows = ragged.masked(rows, ragged.count_of(rois))
    members = checked_indices(rows[:, 0].astype(jnp.int32), x.shape[0], "the first column of RoIs")
    return members, rows[:, 1:] * constant(scale, x.dtype)


@CAFFE2.op("RoIAlign", inputs=["X", "RoIs"])
def roi_align(
    x: Float,
    rois: Ragged | Float,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: Order = "NCHW",
) -> Ragged | Array:
    """Divides each RoI into bins, and averages bilinear samples in each.

    A bin has `sampling_ratio` samples each way, or if that is not positive, one for each pixel.
    The mean of no samples, in an `aligned` RoI of no width or height, is NaN.
    """
    members, boxes = _regions(x, rois, spatial_scale, pooled_h, pooled_w)
    moved = boxes - 0.5  # If aligned. It rounds a tiny size away, as in Caffe2.
    if aligned:
        check(moved[:, 2:] >= moved[:, :2], "with aligned, no RoI may have a negative size")
    images = jnp.moveaxis(x, 1, -1) if order == "NCHW" else x
    count, grid = ragged.count_of(rois), (pooled_h, pooled_w)
    means = regions.means(images, members, boxes, count, grid, sampling_ratio, aligned)
    if aligned and sampling_ratio <= 0:
        # The NaN matters: it is what keeps a proposal of no size from becoming a detection.
        flat = (moved[:, 2:] == moved[:, :2]).any(1) & real_rows(rois)
        means = jnp.where(flat[:, None, None, None], jnp.nan, means)
    return ragged.like(rois, jnp.moveaxis(means, -1, 1) if order == "NCHW" else means)


@CAFFE2.op("RoIPool", inputs=["X", "RoIs"], outputs=["Y", "Argmax"])
@CAFFE2.op("RoIPoolF", inputs=["X", "RoIs"], outputs=["Y", "Argmax"], ignores=["sampling_ratio"])
def roi_pool(
    x: Float,
    rois: Ragged | Float,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    order: Order = "NCHW",
) -> tuple[Ragged | Array, Ragged | Array]:
    """Rounds each RoI to pixels, and takes the maximum of each bin: 0, at -1, if it is empty."""
    require(order == "NCHW", f"order is {order}, and only NCHW is implemented, as in Caffe2")
    require_shape(ragged.rows_of(rois), [None, 5], "RoIs")
    members, boxes = _regions(x, rois, spatial_scale, pooled_h, pooled_w)
    maxima, places = regions.maxima(x, members, boxes, (pooled_h, pooled_w))
    return ragged.like(rois, maxima), ragged.like(rois, places)


@CAFFE2.op("BatchPermutation", inputs=["X", "Indices"])
def batch_permutation(x: Ragged | Float, indices: Ragged | Index) -> Ragged | Array:
    """The rows of X in the order Indices."""
    order = ragged.rows_of(indices)
    require_rank(order, 1, "Indices")
    rows = rows_like(x, indices, "X")
    order = ragged.masked(order, ragged.count_of(indices))
    check(order < jnp.maximum(ragged.count_of(x), 1), "Indices holds an index beyond the rows of X")
    return ragged.like(indices, gathering.gather(rows, order, 0, "Indices"))


def _peak(heatmap: Array) -> Array:
    """The column, row and height of the summit of a quadratic through the greatest pixel."""
    side = heatmap.shape[0]
    row, column = jnp.divmod(lax.argmax(heatmap.ravel(), 0, jnp.int32), side)
    near = lax.dynamic_slice(jnp.pad(heatmap, 1, "reflect"), (row, column), (3, 3))
    top = near[1, 1]
    dx, dy = (near[1, 2] - near[1, 0]) / 2, (near[2, 1] - near[0, 1]) / 2
    xx, yy = near[1, 0] - 2 * top + near[1, 2], near[0, 1] - 2 * top + near[2, 1]
    xy = (near[2, 2] - near[2, 0] - near[0, 2] + near[0, 0]) / 4
    determinant = xx * yy - xy * xy
    shift = jnp.stack([xy * dy - yy * dx, xy * dx - xx * dy]) / determinant
    u, v = shift / jnp.maximum(jnp.abs(shift).max() / _MOST_SHIFT, 1)
    rise = dx * u + dy * v + (xx * u * u + 2 * xy * u * v + yy * v * v) / 2
    refinement = jnp.where(jnp.abs(determinant) < _FLAT, 0, jnp.stack([u, v, rise]))
    return jnp.stack([column.astype(top.dtype), row.astype(top.dtype), top]) + refinement


@CAFFE2.op("HeatmapMaxKeypoint", inputs=["Heatmaps", "Boxes"])
def heatmap_max_keypoint(
    heatmaps: Float, boxes: Float, *, should_output_softmax: bool = False
) -> Array:
    """The peak of each square heatmap over a box, between its pixels, as [boxes, 4, keypoints].

    The four are x, y, the score, and the greatest pixel's softmax or else 0. It has no gradient.
    """
    require_same_dtype(heatmaps, boxes)
    require_rank(heatmaps, 4, "Heatmaps")
    count, _, side, _ = heatmaps.shape
    require_shape(heatmaps, [None, None, side, side], "Heatmaps")
    require(at_least(side, 2), f"the heatmaps are {side} pixels wide, expected at least 2")
    require_shape(boxes, [count, None], "Boxes")
    require(at_least(boxes.shape[1], 4), f"Boxes has {boxes.shape[1]} columns, expected at least 4")
    heatmaps, boxes = lax.stop_gradient((heatmaps, boxes[..., None]))
    peaks = jax.vmap(jax.vmap(_peak, out_axes=1))(heatmaps)
    sides = jnp.maximum(boxes[:, 2:4] - boxes[:, :2], 1)
    places = boxes[:, :2] + (peaks[:, :2] + 0.5) * sides / jnp.asarray(side).astype(sides.dtype)
    share = jnp.zeros_like(peaks[:, 2])
    if should_output_softmax:
        share = 1 / jnp.exp(heatmaps - heatmaps.max((2, 3), keepdims=True)).sum((2, 3))
    return jnp.concatenate([places, peaks[:, 2:], share[:, None]], 1)
