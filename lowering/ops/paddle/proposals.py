"""The boxes that a two-stage detector proposes, and their way through a feature pyramid."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.core.checks import (
    require,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import any_size, types_only
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import detections
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.boxes import decoded, pyramid_levels
from opcompiler.lowering.ops.maths.counted import end_to_end, padded
from opcompiler.lowering.ops.paddle.regions import image_offsets
from opcompiler.lowering.ops.paddle.suppression import trimmed_lod
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged


def _define_generate_proposals(version: str, slot: str, columns: int) -> None:
    inputs = ["Scores", "BboxDeltas", slot, "Anchors", "Variances"]
    outputs = ["RpnRois", "RpnRoiProbs", "RpnRoisNum", "RpnRoisLod"]

    @PADDLE.op(f"generate_proposals{version}", inputs=inputs, outputs=outputs)
    def generate_proposals(
        scores: Float,
        deltas: Float,
        sizes: Float,
        anchors: Float,
        variances: Float,
        *,
        pre_nms_topN: int,
        post_nms_topN: int,
        nms_thresh: float,
        min_size: float,
        eta: float,
        pixel_offset: bool = True,
    ) -> tuple[Ragged, Ragged, Array, Array]:
        """Decodes the best anchors of each image, clips them, and drops small and overlapping ones.

        An image with no box left gets one of zeros. ImInfo's scale divides a box's size.
        """
        require_same_dtype(scores, deltas, sizes, anchors, variances)
        require_rank(scores, 4, "Scores")
        images, kinds, height, width = scores.shape
        total, margin = height * width * kinds, int(pixel_offset)
        require_shape(deltas, [images, 4 * kinds, height, width], "BboxDeltas")
        require_shape(sizes, [images, columns], slot)
        require(nms_thresh > 0, f"nms_thresh is {nms_thresh}, expected more than 0")
        if types_only():
            totals = jnp.zeros(images, jnp.int32)
            return _proposals(jnp.zeros((1, 5), scores.dtype), totals)
        require(total * images, "Scores is empty")
        for name, table in [("Anchors", anchors), ("Variances", variances)]:
            require_size(table.size, 4 * total, f"the number of elements of {name}")
        tried = core.min_dim(total, pre_nms_topN) if pre_nms_topN > 0 else total
        room = core.min_dim(tried, post_nms_topN) if post_nms_topN > 0 else tried
        limit, decay, least = (constant(x, scores.dtype) for x in (nms_thresh, eta, min_size))

        def one(image: Any) -> tuple[Array, Array]:
            values, moves, size = image
            best, places = lax.top_k(values.ravel(), tried)
            starts, moves, units = (
                x.reshape(total, 4)[places] for x in (anchors, moves, variances)
            )
            corners = decoded(starts, moves * units, margin)
            low, high = (x.clip(max=size[1::-1] - margin).clip(0) for x in corners)
            extent = (high - low) / (size[2] if columns == 3 else 1) + margin
            best = jnp.where((extent >= jnp.maximum(least, 1)).all(1), best, -jnp.inf)
            boxes = jnp.concatenate([low, high], 1)
            candidates = detections.Candidates(boxes.T[None], best[None], -1, margin)
            found = detections.greedy(candidates, room, limit, decay)
            rows = jnp.column_stack([boxes[found.indices], found.scores])
            return ragged.masked(rows, found.filled), jnp.maximum(found.filled, 1)

        batch = jnp.moveaxis(scores, 1, -1), jnp.moveaxis(deltas, 1, -1), sizes
        rows, totals = lax.stop_gradient(lax.map(one, lax.stop_gradient(batch)))
        return _proposals(end_to_end(rows, totals), totals)


def _proposals(rows: Array, totals: Array) -> tuple[Ragged, Ragged, Array, Array]:
    found = padded(rows, totals, lod=True)
    boxes, scores = (ragged.like(found, x) for x in jnp.split(found.rows, [4], 1))
    return boxes, scores, totals, totals.cumsum(dtype=jnp.int64)


_define_generate_proposals("", "ImInfo", 3)
_define_generate_proposals("_v2", "ImShape", 2)


def _by_image(boxes: Ragged | Array, counts: Array | None, slot: str) -> tuple[Array, Array, Any]:
    """The boxes, the image of each, and the number of images, which padding has for its image."""
    rows = lax.stop_gradient(ragged.rows_of(boxes))
    require_shape(rows, [None, 4], slot)
    offsets = image_offsets(boxes if counts is not None else trimmed_lod(boxes), counts)
    if offsets is None:
        require(types_only(), f"{slot} needs a LoD, or the number of boxes in each image")
        offsets = jnp.zeros(any_size() + 1, jnp.int32)
    return rows, ragged.owners(offsets, rows.shape[0]), offsets.size - 1


def _grouped(rows: Array, members: Array, images: Any) -> tuple[Ragged, Array]:
    """The rows image after image, and the number in each."""
    totals = jnp.zeros(images, jnp.int32).at[members].add(1, mode="drop")
    return padded(rows[jnp.argsort(members)], totals, lod=True), totals


@PADDLE.op(
    "collect_fpn_proposals",
    inputs=["MultiLevelRois", "MultiLevelScores", "MultiLevelRoIsNum"],
    outputs=["FpnRois", "RoisNum"],
)
def collect_fpn_proposals(
    boxes: Sequence[Ragged | Float],
    scores: Sequence[Ragged | Float],
    counts: Sequence[Index] = (),
    *,
    post_nms_topN: int,
) -> tuple[Ragged, Array]:
    """The best boxes of all levels and images together, in order of image and then of score."""
    alike = len(scores) == len(boxes) and len(counts) in (0, len(boxes))
    require(alike, "the inputs need the same number of levels")
    require(post_nms_topN >= 0, f"post_nms_topN is {post_nms_topN}, expected at least 0")
    divisions: Sequence[Array | None] = counts or [None] * len(boxes)
    levels = [_by_image(x, n, "MultiLevelRois") for x, n in zip(boxes, divisions, strict=True)]
    images, keys = levels[0][2], []
    if types_only():
        return _grouped(*levels[0])
    for (rows, _, count), values in zip(levels, scores, strict=True):
        require_size(count, images, "the number of images at a level")
        require_shape(ragged.rows_of(values), [None, 1], "MultiLevelScores")
        keys.append(ragged.resized(ragged.rows_of(values)[:, 0], rows.shape[0]))
    rows, members = (jnp.concatenate([level[i] for level in levels]) for i in range(2))
    best = jnp.lexsort([-lax.stop_gradient(jnp.concatenate(keys)), members == images])
    return _grouped(rows[best[:post_nms_topN]], members[best[:post_nms_topN]], images)


@PADDLE.op(
    "distribute_fpn_proposals",
    inputs=["FpnRois", "RoisNum"],
    outputs=["MultiFpnRois", "RestoreIndex", "MultiLevelRoIsNum"],
)
def distribute_fpn_proposals(
    boxes: Ragged | Float,
    counts: Index | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Ragged], Ragged, list[Array]]:
    """Sends each box to the level for its size, which rises by one as its sides double.

    RestoreIndex is where each box is once the levels are joined.
    """
    require(0 <= max_level - min_level < 64, f"the levels are from {min_level} to {max_level}")
    require(refer_scale > 0, f"refer_scale is {refer_scale}, expected more than 0")
    rows, members, images = _by_image(boxes, counts, "FpnRois")
    sides = rows[:, 2:] - rows[:, :2]
    area = jnp.where((sides < 0).any(1), 0, (sides + pixel_offset).prod(1))
    levels = pyramid_levels(area, refer_scale, refer_level)
    levels = jnp.where(members < images, levels.clip(min_level, max_level), jnp.inf)
    groups = [
        _grouped(rows, jnp.where(levels == level, members, images), images)
        for level in range(min_level, max_level + 1)
    ]
    places = jnp.argsort(jnp.argsort(levels)).astype(jnp.int32)[:, None]
    restore = padded(places, (members < images).astype(jnp.int32))
    return [x for x, _ in groups], restore, [totals for _, totals in groups]
