"""What losses and metrics need beyond arithmetic. A refusal names the caller's argument."""

from collections.abc import Sequence

import jax.numpy as jnp

from opcompiler.lowering.core.checks import (
    checked_indices,
    normalize_axis,
    require,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.registry import Array, Index
from opcompiler.lowering.ops.dialects import OC
from opcompiler.lowering.ops.maths.entropy import at_classes


@OC.op("match_shape", inputs=["X", "Like"], outputs=["Out"])
def match_shape(x: Array, like: Array, *, name: str, like_name: str) -> Array:
    """X, which must have the shape of Like."""
    require_shape(x, like.shape, f"{name}, which needs the shape of {like_name},")
    return x


@OC.op("require_shape", inputs=["X"], outputs=["Out"])
def with_shape(x: Array, *, name: str, shape: Sequence[str]) -> Array:
    """X, which must have `shape`. A word allows any size, and a first "..." any leading axes."""
    sizes = [int(size) if size.isdigit() else None for size in shape if size != "..."]
    leading = max(x.ndim - len(sizes), 0) if "..." in shape else 0
    name = f"{name}, which needs the shape [{', '.join(shape)}],"
    require_shape(x, [*[None] * leading, *sizes], name)
    return x


@OC.op("as_column", inputs=["X"], outputs=["Out"])
def as_column(x: Array, *, name: str) -> Array:
    """An X of [batch] or [batch, 1], as [batch, 1]."""
    require(x.ndim in (1, 2), f"{name} has rank {x.ndim}, expected [batch_size, 1] or [batch_size]")
    require_shape(x, [None, 1][: x.ndim], name)
    return x.reshape(x.shape[0], 1)


@OC.op("broadcast_weights", inputs=["Weights", "Losses"], outputs=["Out"])
def broadcast_weights(weights: Array, losses: Array) -> Array:
    """Weights in the shape of Losses. The two line up at their first axes, not their last."""
    require(
        weights.ndim <= losses.ndim,
        f"weights has rank {weights.ndim}, expected at most {losses.ndim}, the rank of the losses",
    )
    for axis, (size, full) in enumerate(zip(weights.shape, losses.shape, strict=False)):
        if size != 1:
            require_size(size, full, f"axis {axis} of weights")
    return jnp.broadcast_to(
        jnp.expand_dims(weights, range(weights.ndim, losses.ndim)), losses.shape
    )


@OC.op("pick", inputs=["X", "Label"], outputs=["Out"])
def pick(x: Array, label: Index, *, axis: int) -> Array:
    """The element of X along `axis` that each label names. Label has the other axes of X."""
    require(x.ndim > 0, "X has rank 0, expected an axis of classes")
    axis = normalize_axis(axis, x.ndim)
    require_shape(label, x.shape[:axis] + x.shape[axis + 1 :], "label")
    label = jnp.expand_dims(checked_indices(label, x.shape[axis], "label"), axis)
    return at_classes(x, label, axis).squeeze(axis)


@OC.op("collect", inputs=["X"], outputs=["Out"])
def collect(x: Array, *, collection: str) -> Array:
    """X, marked as a member of a collection. As an op, the mark is cloned and saved with it."""
    return x
