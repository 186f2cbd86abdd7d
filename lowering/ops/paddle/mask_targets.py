"""The targets that train Mask R-CNN, drawn from polygons as COCO's tools draw them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.core.checks import require, require_same_dtype, require_shape, require_size
from opcompiler.lowering.core.context import check, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, RaggedFloat
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import divide, rounded, widest_float
from opcompiler.lowering.ops.maths.counted import padded, stand_in
from opcompiler.lowering.ops.maths.sequences import lined_up, pick, positions
from opcompiler.lowering.ops.paddle.assignment import by_image
from opcompiler.lowering.ops.paddle.detection import iou_similarity
from opcompiler.lowering.ops.paddle.region_targets import column_of
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged

_FINE = 5  # An outline is followed on a grid that is this many times as fine as the mask.


def _nearest(x: Array) -> Array:
    """As in COCO's tools, which below 0 is one too many."""
    return jnp.trunc(x + 0.5)


def _crossings(start: Array, end: Array, size: int) -> tuple[Array, Array]:
    """For each edge and column, whether it crosses the column's middle, and the first row below."""
    middle = (np.arange(size) * _FINE + _FINE / 2).astype(start.dtype)
    across, down = jnp.abs(end - start).T[..., None]
    is_steep = across < down
    is_backward = jnp.where(is_steep, start[:, 1:] > end[:, 1:], start[:, :1] > end[:, :1])
    x0, y0 = jnp.where(is_backward, end, start).T[..., None]
    x1, y1 = jnp.where(is_backward, start, end).T[..., None]
    slope = divide(jnp.where(is_steep, x1 - x0, y1 - y0), jnp.maximum(across, down).clip(min=1))

    # A shallow edge moves a fine column at a time, and a steep one a fine row.
    sides = (_nearest(y0 + rounded(slope * (middle + side - x0))) for side in (-0.5, 0.5))
    rows = jnp.round(divide(middle - x0, jnp.where(slope == 0, 1, slope)))
    is_past = (_nearest(x0 + rounded(slope * rows)) > middle) == (slope > 0)
    height = jnp.where(is_steep, y0 + rows - is_past, jnp.minimum(*sides))
    row = (height.clip(0, size * _FINE).astype(jnp.int32) + _FINE // 2) // _FINE
    return (x0 < middle) != (x1 < middle), row


def _filled(polygons: Ragged, box: Array, size: int) -> Array:
    """For each polygon, the pixels inside it, where `box` is `size` of them across."""
    extent = jnp.maximum(box[2:] - box[:2], 1)
    points = divide((polygons.rows - box[:2]) * size, extent)
    points = points.astype(jnp.promote_types(points.dtype, widest_float()))
    points, owners = _nearest(points * _FINE), polygons.owners
    following = (positions(polygons) + 1) % pick(polygons.lengths, owners).clip(min=1)
    crosses, rows = _crossings(
        points, pick(points, pick(polygons.starts, owners) + following), size
    )
    counts = jnp.zeros((polygons.starts.size, size, size), jnp.int32)
    counts = counts.at[owners[:, None], rows, np.arange(size)].add(crosses, mode="drop")
    return counts.cumsum(1) % 2 == 1


@PADDLE.op(
    "generate_mask_labels",
    inputs=["ImInfo", "GtClasses", "IsCrowd", "GtSegms", "Rois", "LabelsInt32"],
    outputs=["MaskRois", "RoiHasMaskInt32", "MaskInt32"],
)
def generate_mask_labels(
    info: Float,
    classes: Ragged | Index,
    crowd: Ragged | Index,
    polygons: RaggedFloat,
    rois: RaggedFloat,
    labels: Ragged | Index,
    *,
    num_classes: int,
    resolution: int,
) -> tuple[Ragged, Ragged, Ragged]:
    """The regions with a label above 0, their places in their images, and their masks.

    GtSegms has points in polygons, in objects, in images. A region's mask is that of the object
    whose bounds overlap it most, in the columns of its class, and the other columns are -1. An
    image with no such region gives its first, with only -1.
    """
    require(min(num_classes, resolution) > 0, "num_classes and resolution must be positive")
    require_shape(rois.rows, [None, 4], "Rois")
    require_shape(polygons.rows, [None, 2], "GtSegms")
    require_shape(info, [None, 3], "ImInfo")
    require_same_dtype(rois.rows, polygons.rows, info)
    pixels = resolution**2
    if types_only():
        width = num_classes * pixels
        return stand_in(info.dtype, 4), stand_in(jnp.int32, 1), stand_in(jnp.int32, width)
    require(len(polygons.lod) == 3, f"GtSegms has {len(polygons.lod)} levels of LoD, expected 3")
    polygons = jax.tree.map(lax.stop_gradient, polygons)
    parts = polygons.per_sequence(polygons.starts)
    assert isinstance(parts, Ragged)
    objects = parts.per_sequence(parts.starts)
    assert isinstance(objects, Ragged)
    is_usable = column_of(classes, objects, "GtClasses") > 0
    is_usable &= column_of(crowd, objects, "IsCrowd") == 0
    labels, rois = column_of(labels, rois, "LabelsInt32"), by_image(rois)
    scales, images = lax.stop_gradient(lined_up(info, rois, "ImInfo")[:, 2:]), rois.starts.size
    require_size(by_image(objects).starts.size, images, "the number of images in GtSegms")
    check(labels < num_classes, "LabelsInt32 is not below num_classes")

    has_objects = jax.ops.segment_max((labels > 0).astype(jnp.int32), rois.owners, images) > 0
    is_taken = (labels > 0) | ((positions(rois) == 0) & ~pick(has_objects, rois.owners))
    is_taken &= rois.owners < images
    totals = jax.ops.segment_sum(is_taken.astype(jnp.int32), rois.owners, images)
    order = jnp.argsort(~is_taken, stable=True)
    labels, owners, places = labels[order], rois.owners[order], positions(rois)[order]
    boxes = divide(rois.rows[order], pick(scales, owners))

    of_points = jnp.where(polygons.owners < parts.shape[0], pick(parts.owners, polygons.owners), -1)
    ends = (jax.ops.segment_min, jax.ops.segment_max)
    bounds = jnp.hstack([end(polygons.rows, of_points, objects.shape[0]) for end in ends])
    overlaps = iou_similarity(boxes, bounds, box_normalized=False)
    is_candidate = is_usable & (owners[:, None] == objects.owners)
    check((labels <= 0) | is_candidate.any(1), "a region has a label, and its image has no object")
    overlaps = jnp.where(is_candidate, jnp.where(overlaps > 0, overlaps, 0), -1)
    matches = lax.argmax(jnp.pad(overlaps, [(0, 0), (0, 1)], constant_values=-1), 1, jnp.int32)

    def mask(region: tuple[Array, Array]) -> Array:
        box, match = region
        inside = _filled(polygons, box, resolution) & (parts.owners == match)[:, None, None]
        return inside.any(0).ravel().astype(jnp.int32)

    is_own = (labels[:, None] > 0) & (labels[:, None] == np.arange(num_classes * pixels) // pixels)
    masks = jnp.where(is_own, jnp.tile(lax.map(mask, (boxes, matches)), num_classes), -1)
    taken = padded(boxes * pick(scales, owners), totals, lod=True)
    return taken, ragged.like(taken, places[:, None]), ragged.like(taken, masks)
