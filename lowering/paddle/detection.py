"""Ops on boxes."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.checks import require, require_same_dtype, require_shape
from opcompiler.lowering.registry import Array, Float, register_op


@register_op("iou_similarity", inputs=["X", "Y"], outputs=["Out"])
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
    overlap = jnp.maximum(width, 0) * jnp.maximum(height, 0)
    area = (right - left + extra) * (bottom - top + extra)
    other_area = (other_right - other_left + extra) * (other_bottom - other_top + extra)
    return overlap / (area + other_area - overlap + 1e-10)


@register_op(
    "rrpn_box_coder", inputs=["PriorBox", "TargetBox", "PriorBoxVar"], outputs=["OutputBox"]
)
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
