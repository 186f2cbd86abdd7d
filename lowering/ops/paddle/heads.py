"""What the heads of RetinaNet, Cascade R-CNN, R-FCN and EAST make of their predictions."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.core.checks import (
    Size,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import types_only
from opcompiler.lowering.core.registry import Array, Float, RaggedFloat
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import detections
from opcompiler.lowering.ops.maths.arithmetic import constant, divide, rounded
from opcompiler.lowering.ops.maths.counted import end_to_end, padded, stand_in
from opcompiler.lowering.ops.paddle.assignment import by_image
from opcompiler.lowering.ops.paddle.detection import box_coder
from opcompiler.lowering.ops.paddle.regions import per_box
from opcompiler.lowering.values.ragged import Ragged


def _moved(boxes: Array, deltas: Array) -> Array:
    """For each of N boxes in pixels, what each of its [N, M, 4] deltas makes of it."""
    return box_coder(boxes, deltas, code_type="decode_center_size", box_normalized=False, axis=1)


@PADDLE.op(
    "retinanet_detection_output", inputs=["BBoxes", "Scores", "Anchors", "ImInfo"], outputs=["Out"]
)
def retinanet_detection_output(
    deltas: Sequence[Float],
    scores: Sequence[Float],
    anchors: Sequence[Float],
    info: Float,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float,
) -> Ragged:
    """Decodes the `nms_top_k` best of each level, and suppresses within each class.

    An image's rows of (class from 1, score, box) are in order of score. The last level has no
    `score_threshold`.
    """
    require(len(deltas) == len(scores) == len(anchors), "the inputs need the same number of levels")
    require(keep_top_k > 0 and nms_top_k != 0, "nms_top_k and keep_top_k must leave some boxes")
    require_same_dtype(*deltas, *scores, *anchors, info)
    require_shape(info, [None, 3], "ImInfo")
    for moves, values, starts in zip(deltas, scores, anchors, strict=True):
        require_shape(values, [info.shape[0], None, *scores[0].shape[-1:]], "Scores")
        require_shape(moves, [*values.shape[:2], 4], "BBoxes")
        require_shape(starts, moves.shape[1:], "Anchors")
    if types_only():
        return stand_in(info.dtype, 6)
    classes, floors = scores[0].shape[2], [*[score_threshold] * (len(scores) - 1), 0]

    def best_of(moves: Array, values: Array, starts: Array, floor: float) -> tuple[Array, ...]:
        count = values.size if nms_top_k < 0 else core.min_dim(values.size, nms_top_k)
        best, places = lax.top_k(values.ravel(), count)
        rows, labels = jnp.divmod(places, classes)
        best = jnp.where(best > constant(floor, best.dtype), best, -jnp.inf)
        return _moved(starts[rows], moves[rows, None])[:, 0], best, labels

    def one(image: Any) -> tuple[Array, Array]:
        *levels, size = image
        columns = zip(*map(best_of, *levels, anchors, floors), strict=True)
        boxes, best, labels = map(jnp.concatenate, columns)
        last = jnp.tile(lax.round(divide(size[1::-1], size[2])) - 1, 2)
        boxes = (boxes / size[2]).clip(max=last).clip(0)
        table = jnp.where(labels == jnp.arange(classes)[:, None], best, -jnp.inf)
        limits = (constant(x, best.dtype) for x in (nms_threshold, nms_eta))
        candidates = detections.Candidates(boxes.T[None], table, -1, 1)
        found = detections.greedy(candidates, core.min_dim(best.size, keep_top_k), *limits)
        labels = (found.labels + 1).astype(best.dtype)
        return jnp.column_stack([labels, found.scores, boxes[found.indices]]), found.filled

    rows, totals = lax.map(one, lax.stop_gradient((deltas, scores, info)))
    return padded(end_to_end(rows, totals), totals, lod=True)


@PADDLE.op(
    "box_decoder_and_assign",
    inputs=["PriorBox", "PriorBoxVar", "TargetBox", "BoxScore"],
    outputs=["DecodeBox", "OutputAssignBox"],
)
def box_decoder_and_assign(
    priors: Float, variances: Float, deltas: Float, scores: Float, *, box_clip: float = 4.135
) -> tuple[Array, Array]:
    """Each prior's box for each class, and that of its best class other than the background."""
    require_same_dtype(priors, variances, deltas, scores)
    require_shape(priors, [None, 4], "PriorBox")
    require_shape(variances, [4], "PriorBoxVar")
    require_shape(scores, [priors.shape[0], None], "BoxScore")
    require_shape(deltas, [priors.shape[0], 4 * scores.shape[1]], "TargetBox")
    shift, growth = jnp.split(deltas.reshape(*scores.shape, 4) * variances, 2, -1)
    growth = jnp.minimum(growth, constant(box_clip, growth.dtype))
    boxes = _moved(priors, jnp.concatenate([shift, growth], -1))
    best = lax.argmax(jnp.where(jnp.arange(scores.shape[1]) > 0, scores, -1), 1, jnp.int32)[:, None]
    chosen = jnp.take_along_axis(boxes, best[..., None], 1)[:, 0]
    return boxes.reshape(deltas.shape), jnp.where(best > 0, chosen, lax.stop_gradient(priors))


@PADDLE.op("psroi_pool", inputs=["X", "ROIs"], outputs=["Out"])
def psroi_pool(
    x: Float,
    rois: RaggedFloat,
    *,
    output_channels: int,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Ragged | Array:
    """Rounds each box to pixels, and takes the mean of each bin from channels of its own."""
    bins = output_channels, pooled_height, pooled_width
    require(min(bins) > 0, f"the size of the output is {bins}, expected positive numbers")
    require_same_dtype(x, rois.rows)
    require_shape(x, [None, output_channels * pooled_height * pooled_width, None, None], "X")
    require_shape(rois.rows, [None, 4], "ROIs")
    boxes = by_image(rois)
    if not types_only():
        require_size(boxes.starts.size, x.shape[0], "the number of images in ROIs")
    planes = x.reshape(x.shape[0], *bins, *x.shape[2:])

    def shares(first: Array, stop: Array, count: int, size: Size) -> Array:
        """The weight of each pixel in each bin."""
        length = divide(jnp.maximum(stop - first, 0.1), jnp.asarray(count, x.dtype))
        edges = rounded(jnp.arange(count + 1, dtype=x.dtype)[:, None] * length) + first
        pixels = jnp.arange(size).astype(x.dtype)
        inside = ((pixels >= jnp.floor(edges[:-1])) & (pixels < edges[1:])).astype(x.dtype)
        return inside / inside.sum(1, keepdims=True).clip(1)

    def pool(region: Any) -> Array:
        (left, top, right, bottom), member = region
        rows = shares(top, bottom, pooled_height, x.shape[2])
        columns = shares(left, right, pooled_width, x.shape[3])
        return jnp.einsum("cijhw,ih,jw->cij", planes[member], rows, columns, optimize=False)

    corners = lax.round(boxes.rows) + jnp.array([0, 0, 1, 1], x.dtype)
    means: Array = lax.map(
        pool, (rounded(corners * constant(spatial_scale, x.dtype)), boxes.owners)
    )
    return per_box(rois, means)


@PADDLE.op("polygon_box_transform", inputs=["Input"], outputs=["Output"])
def polygon_box_transform(x: Float) -> Array:
    """Turns channels of offsets, x and y in turn, into places: 4 times the cell's, less Input."""
    require_rank(x, 4, "Input")
    require_size(x.shape[1] % 2, 0, "the number of channels, modulo 2,")
    channels, rows, columns = (lax.broadcasted_iota(jnp.int32, x.shape, axis) for axis in (1, 2, 3))
    return 4 * jnp.where(channels % 2, rows, columns).astype(x.dtype) - lax.stop_gradient(x)
