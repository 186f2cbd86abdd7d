"""Ops on boxes."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.core.checks import require, require_same_dtype, require_shape
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant, divide, rounded
from opcompiler.lowering.ops.paddle.anchors import cells, extent


@PADDLE.op("iou_similarity", inputs=["X", "Y"], outputs=["Out"])
def iou_similarity(x: Float, y: Float, *, box_normalized: bool = True) -> Array:
    """Intersection over union of each pair of (x0, y0, x1, y1). Pixel boxes include both ends."""
    require_same_dtype(x, y)
    require_shape(x, [None, 4], "X")
    require_shape(y, [None, 4], "Y")
    extra = 0 if box_normalized else 1
    left, top, right, bottom = (x[:, i, None] for i in range(4))
    other_left, other_top, other_right, other_bottom = (y[:, i] for i in range(4))
    width = jnp.minimum(right, other_right) - jnp.maximum(left, other_left) + extra
    height = jnp.minimum(bottom, other_bottom) - jnp.maximum(top, other_top) + extra
    # Priors of one size tie for a box inside them, so the last bit decides which is its match.
    overlap = rounded(jnp.maximum(width, 0) * jnp.maximum(height, 0))
    area = rounded((right - left + extra) * (bottom - top + extra))
    other_area = rounded((other_right - other_left + extra) * (other_bottom - other_top + extra))
    return divide(overlap, area + other_area - overlap + 1e-10)


@PADDLE.op("box_coder", inputs=["PriorBox", "TargetBox", "PriorBoxVar"], outputs=["OutputBox"])
def box_coder(
    priors: Float,
    targets: Float,
    variances: Float | None = None,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: Sequence[float] = (),
) -> Array:
    """Encodes N boxes against each of M priors as [N, M, 4], or decodes such offsets into boxes.

    In decoding, `axis` is the one of TargetBox along which the priors repeat.
    """
    require_same_dtype(priors, targets)
    require_shape(priors, [None, 4], "PriorBox")
    if variances is None:
        require(len(variance) in (0, 4), f"variance needs 4 entries, got {len(variance)}")
        variances = jnp.asarray(np.array([variance or [1] * 4], np.float32), priors.dtype)
    else:
        require(not variance, "PriorBoxVar and variance cannot both be given")
        require_same_dtype(priors, variances)
        require_shape(variances, priors.shape, "PriorBoxVar")
    extra = 0 if box_normalized else 1
    size = priors[:, 2:] - priors[:, :2] + extra
    centre = priors[:, :2] + size / 2
    if code_type == "encode_center_size":
        require_shape(targets, [None, 4], "TargetBox")
        low, high = jnp.split(targets[:, None], 2, -1)
        parts = ((low + high) / 2 - centre) / size, jnp.log(jnp.abs((high - low + extra) / size))
        return lax.stop_gradient(jnp.concatenate(parts, -1) / variances)
    count = priors.shape[0]
    require_shape(targets, [count, None, 4] if axis else [None, count, 4], "TargetBox")
    size, centre, variances = (jnp.expand_dims(x, axis) for x in (size, centre, variances))
    shift, growth = jnp.split(targets * variances, 2, -1)
    centre, half = centre + shift * size, jnp.exp(growth) * size / 2
    return lax.stop_gradient(jnp.concatenate([centre - half, centre + half - extra], -1))


@PADDLE.op("yolo_box", inputs=["X", "ImgSize"], outputs=["Boxes", "Scores"])
def yolo_box(
    x: Float,
    image_sizes: Index,
    *,
    anchors: Sequence[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Array, Array]:
    """Decodes a YOLOv3 head into boxes in pixels and scores. Below `conf_thresh`, both are 0."""
    count, odd = divmod(len(anchors), 2)
    require(count and not odd, f"anchors needs pairs of a width and a height, got {anchors}")
    require(min(class_num, downsample_ratio) > 0, "class_num and downsample_ratio must be positive")
    require_shape(x, [None, count * (5 + class_num + iou_aware), None, None], "X")
    n, _, h, w = x.shape
    require_shape(image_sizes, [n, 2], "ImgSize")
    x = lax.stop_gradient(x)
    entries = x[:, count * iou_aware :].reshape(n, count, 5 + class_num, h, w)
    shift, growth, confidence, classes = jnp.split(jnp.moveaxis(entries, 2, -1), [2, 4, 5], -1)
    confidence = lax.logistic(confidence)
    if iou_aware:
        weight = constant(iou_aware_factor, x.dtype)
        confidence = confidence ** (1 - weight) * lax.logistic(x[:, :count, ..., None]) ** weight

    image = image_sizes[:, None, None, None, ::-1].astype(x.dtype)
    cell, scale = image / extent(x, "X").astype(x.dtype), constant(scale_x_y, x.dtype)
    centre = (cells(x)[:, :, 0] + lax.logistic(shift) * scale - (scale - 1) / 2) * cell
    priors = np.array(anchors, x.dtype).reshape(count, 1, 1, 2)
    half = jnp.exp(growth) * priors * cell / (2 * downsample_ratio)
    low, high = centre - half, centre + half
    if clip_bbox:
        low, high = jnp.fmax(low, 0), jnp.fmin(high, image - 1)

    def confident(values: Array) -> Array:
        values = jnp.where(confidence < constant(conf_thresh, x.dtype), 0, values)
        return values.reshape(n, count * h * w, values.shape[-1])

    boxes = jnp.concatenate([low, high], -1)
    return confident(boxes), confident(confidence * lax.logistic(classes))


@PADDLE.op("rrpn_box_coder", inputs=["PriorBox", "TargetBox", "PriorBoxVar"], outputs=["OutputBox"])
def rrpn_box_coder(
    priors: Float, deltas: Float, variances: Float | None = None, *, variance: Sequence[float] = ()
) -> Array:
    """Decodes deltas against rotated priors (x, y, w, h, degrees) into four corners, as [N, 8]."""
    require_same_dtype(priors, deltas)
    require_shape(priors, [None, 5], "PriorBox")
    require_shape(deltas, priors.shape, "TargetBox")
    if variances is not None:
        require_same_dtype(priors, variances)
        require_shape(variances, priors.shape, "PriorBoxVar")
        deltas = deltas / variances
    elif variance:
        require(len(variance) == 5, f"variance needs 5 entries, got {len(variance)}")
        deltas = deltas / np.array(variance, np.float32).astype(deltas.dtype)
    x, y, w, h, degrees = (priors[:, i, None] for i in range(5))
    dx, dy, dw, dh, turn = (deltas[:, i, None] for i in range(5))
    u = jnp.exp(dw) * w / 1.4 * jnp.array([-0.5, 0.5, 0.5, -0.5], priors.dtype)
    v = jnp.exp(dh) * h / 1.4 * jnp.array([-0.5, -0.5, 0.5, 0.5], priors.dtype)
    angle = turn + jnp.radians(degrees)
    across = x + dx * w + u * jnp.cos(angle) + v * jnp.sin(angle)
    down = y + dy * h - u * jnp.sin(angle) + v * jnp.cos(angle)
    return lax.stop_gradient(jnp.stack([across, down], axis=-1).reshape(priors.shape[0], 8))
