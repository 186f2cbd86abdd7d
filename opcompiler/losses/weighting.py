"""From a loss for each element to one number."""

import numbers

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.arguments import Tensor
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import DType, DTypeLike, as_dtype, is_floating
from opcompiler.losses.collection import LOSSES, add_loss

BY_NONZERO = "sum_by_nonzero_weights"
FLOAT32 = as_dtype("float32")
_REDUCTIONS = ("none", "sum", "mean", "sum_over_batch_size", BY_NONZERO)


def compute_weighted_loss(
    losses: Tensor,
    weights: Tensor = 1.0,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """Weighs and reduces `losses` in float32. The result has their dtype."""
    with arguments.building(scope or "weighted_loss", losses, weights):
        losses = arguments.tensor(losses, "losses")
        return finish(losses.astype(FLOAT32), weights, loss_collection, reduction, losses.dtype)


def float_types(x: Variable) -> tuple[DType, DType]:
    """The dtype of a loss that follows `x`, and the one to work in, which is at least float32."""
    given = x.dtype if x.dtype is not None and is_floating(x.dtype) else FLOAT32
    return given, given if given.itemsize > 4 else FLOAT32


def checked_reduction(reduction: str) -> str:
    if isinstance(reduction, str):  # TensorFlow's constants are "weighted_sum" and so on.
        reduction = reduction.removeprefix("weighted_")
    return arguments.choice(reduction, "reduction", _REDUCTIONS)


def finish(
    losses: Variable,
    weights: Tensor,
    loss_collection: str | None,
    reduction: str,
    dtype: DTypeLike | None = None,
) -> Variable:
    """Weighs and reduces in the dtype of `losses`, casts to `dtype`, and collects a scalar."""
    reduction = checked_reduction(reduction)
    loss = _reduce(losses, weights, reduction)
    loss = loss if dtype is None or loss.dtype == dtype else loss.astype(dtype)
    return add_loss(loss, None if reduction == "none" else loss_collection)


def _reduce(losses: Variable, weights: Tensor, reduction: str) -> Variable:
    block, dtype = losses.block, losses.dtype or FLOAT32
    weight: float | Variable
    if isinstance(weights, numbers.Real):
        weight = float(weights)
        weighted = losses if weight == 1 else losses * weight
    else:
        inputs = {"Weights": arguments.tensor(weights, "weights", dtype), "Losses": losses}
        weight = block.emit("oc.broadcast_weights", inputs)
        weighted = losses * weight
    if reduction == "none":
        return weighted
    total = layers.reduce_sum(weighted)
    if reduction == "sum":
        return total

    if isinstance(weight, Variable) and reduction != "sum_over_batch_size":
        divisor = layers.reduce_sum(weight if reduction == "mean" else weight.astype("bool"))
        return divide_or_zero(total, divisor.astype(dtype))
    size = block.emit("size", {"Input": losses}, dtype=as_dtype("int64")).astype(dtype)
    # A weight of zero needs no care in the count, since the total is zero then.
    return divide_or_zero(total, size * weight if reduction == "mean" else size)


def divide_or_zero(total: Variable, divisor: Variable) -> Variable:
    """A divisor of zero gives zero, with a gradient of zero."""
    zero, one = layers.zeros_like(total), layers.ones_like(total)
    usable = divisor.astype("bool")
    return layers.where(usable, total / layers.where(usable, divisor, one), zero)
