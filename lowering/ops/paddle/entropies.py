"""Cross entropies and their kin. Labels get no gradient."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.ir.errors import InvalidTypeError
from opcompiler.lowering.core.checks import (
    checked_indices,
    from_front,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index, Number, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import entropy, kinks
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.paddle.activations import LOWEST_LOGIT, log_softmax
from opcompiler.lowering.ops.paddle.losses import label_like


def _classes(labels: Array, x: Array, axis: int, ignore_index: int) -> tuple[Array, Array]:
    """Class numbers to pick along `axis` of `x`, with 0 for those ignored, and which ones count."""
    if labels.dtype.kind not in "iu":
        raise InvalidTypeError(f"input Label is {labels.dtype}, expected integers or soft_label")
    shape = [1 if index == axis else size for index, size in enumerate(x.shape)]
    require_shape(
        labels, shape if labels.ndim == x.ndim else shape[:axis] + shape[axis + 1 :], "Label"
    )
    labels = labels.reshape(shape).astype(jnp.int64)
    counts = labels != ignore_index
    return checked_indices(jnp.where(counts, labels, 0), x.shape[axis], "Label"), counts


def _finite_log(p: Array) -> Array:
    """log(p), with -1e20 for minus infinity."""
    lowest = max(-1e20, float(jnp.finfo(p.dtype).min))
    return kinks.with_gradient_of(jnp.log(p), jnp.maximum(jnp.log(p), lowest))


@PADDLE.op("cross_entropy", inputs=["X", "Label"], outputs=["Y"])
def cross_entropy(
    x: Float, labels: Number, *, soft_label: bool = False, ignore_index: int = -100
) -> Array:
    """-log of the probability that the last axis of X gives to Label. Infinity becomes 1e20.

    Label holds class numbers, or with `soft_label` a distribution for each row.
    """
    require_min_rank(x, 1, "X")
    if soft_label:
        targets = label_like(x, labels)
        return -(targets * _finite_log(jnp.where(targets == 0, 1, x))).sum(-1, keepdims=True)
    return hard_cross_entropy(x, labels, ignore_index=ignore_index)[0]


@PADDLE.op("cross_entropy2", inputs=["X", "Label"], outputs=["Y", "MatchX", "XShape"])
def hard_cross_entropy(
    x: Float, labels: Index, *, ignore_index: int = -100
) -> tuple[Array, Array, Array]:
    """`cross_entropy` for class numbers. MatchX is the probability of each label."""
    require_min_rank(x, 1, "X")
    classes, counts = _classes(labels, x, x.ndim - 1, ignore_index)
    match = entropy.at_classes(x, classes, x.ndim - 1)
    loss = -_finite_log(jnp.where(counts, match, 1))
    match = lax.stop_gradient(jnp.where(counts, match, 0))
    return loss.reshape(labels.shape), match, jnp.zeros((*x.shape, 0), x.dtype)


@PADDLE.op(
    "softmax_with_cross_entropy",
    inputs=["Logits", "Label"],
    outputs=["Loss", "Softmax"],
    ignores=["numeric_stable_mode"],
)
def softmax_with_cross_entropy(
    logits: Float,
    labels: Number,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Array, Array]:
    """`cross_entropy` of the softmax along `axis`, or without `use_softmax` of Logits themselves.

    Logits are clipped as in `log_softmax`. The gradient is Softmax - Label, even for a soft Label
    that does not sum to 1, and none passes through the output Softmax.
    """
    axis = from_front(axis, logits.ndim)
    require_rank(labels, logits.ndim, "Label")
    if not use_softmax:
        last = (jnp.moveaxis(x, axis, -1) for x in (logits, labels))
        loss = cross_entropy(*last, soft_label=soft_label, ignore_index=ignore_index)
        return jnp.moveaxis(loss, -1, axis), lax.stop_gradient(logits)
    logs = log_softmax(logits, axis=axis)
    if soft_label:
        targets = label_like(logits, labels)
        surrogate = entropy.log_sum_exp(logits, axis) - (targets * logits).sum(axis)
        loss = jnp.expand_dims(kinks.with_gradient_of(surrogate, -(targets * logs).sum(axis)), axis)
    else:
        classes, counts = _classes(labels, logits, axis, ignore_index)
        shifted = entropy.below_peak(logits, axis, LOWEST_LOGIT)
        loss = jnp.where(counts, entropy.softmax_cross_entropy(shifted, classes, axis), 0)
    return loss, lax.stop_gradient(jnp.exp(logs))


@PADDLE.op("nll_loss", inputs=["X", "Label", "Weight"], outputs=["Out", "Total_weight"])
def nll_loss(
    x: Float,
    labels: Index,
    weight: Float | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> tuple[Array, Array]:
    """Minus the entry for Label along axis 1 of X, times its Weight. A mean is over the weights."""
    require_min_rank(x, 2, "X")
    classes, counts = _classes(labels, x, 1, ignore_index)
    weights = counts.astype(x.dtype)
    if weight is not None:
        require_same_dtype(x, weight)
        require_size(weight.size, x.shape[1], "the number of elements of Weight")
        weights *= lax.stop_gradient(weight).ravel()[classes]
    losses = jnp.where(counts, -entropy.at_classes(x, classes, 1), 0) * weights
    if reduction == "none":
        return losses.squeeze(1), jnp.zeros((), x.dtype)
    total = weights.sum()
    return losses.sum() / (jnp.where(total == 0, 1, total) if reduction == "mean" else 1), total


@register_version("sigmoid_cross_entropy_with_logits", "3.3")
@PADDLE.op(
    "sigmoid_cross_entropy_with_logits", inputs=["X", "Label", "pos_weight"], outputs=["Out"]
)
def sigmoid_cross_entropy_with_logits(
    x: Float,
    labels: Float,
    pos_weight: Float | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    paddle_version: Version = "2.6",
) -> Array:
    """`bce_loss` of sigmoid(X), for any X. `normalize` divides by how many labels count.

    As in Paddle 2.6, `pos_weight` scales only the term log(1 + exp(-|X|)) of the loss, and only
    the term sigmoid(X) of its gradient.
    """
    labels = label_like(x, labels)
    losses = entropy.sigmoid_cross_entropy(x, labels)
    if pos_weight is not None and paddle_version == "3.3":  # It scales softplus(-X).
        losses += (label_like(x, pos_weight, "pos_weight") - 1) * jax.nn.softplus(-x)
    elif pos_weight is not None:
        weights, tail = label_like(x, pos_weight, "pos_weight"), jax.nn.softplus(-jnp.abs(x))
        surrogate = weights * jax.nn.softplus(x) - x * labels
        losses = kinks.with_gradient_of(surrogate, losses + (weights - 1) * tail)
    losses = jnp.where(jnp.trunc(labels) == ignore_index, 0, losses)
    if not normalize:
        return losses
    return losses / jnp.maximum((jnp.abs(labels - ignore_index) > 1e-5).sum(), 1).astype(x.dtype)


@PADDLE.op("bce_loss", inputs=["X", "Label"], outputs=["Out"])
def bce_loss(x: Float, labels: Float) -> Array:
    """-Label * log(X) - (1 - Label) * log(1 - X), for X in [0, 1]. Each log is at least -100."""
    labels = label_like(x, labels)
    check((x >= 0) & (x <= 1), "X holds a value outside [0, 1]")
    loss = (labels - 1) * jnp.maximum(jnp.log1p(-x), -100) - labels * jnp.maximum(jnp.log(x), -100)
    return kinks.with_gradient_of(
        x * lax.stop_gradient((x - labels) / jnp.maximum(x * (1 - x), 1e-12)), loss
    )


@PADDLE.op("kldiv_loss", inputs=["X", "Target"], outputs=["Loss"])
def kldiv_loss(
    x: Float, target: Float, *, reduction: Literal["none", "mean", "batchmean", "sum"] = "mean"
) -> Array:
    """Target * (log(Target) - X), and 0 where Target is not positive."""
    target = label_like(x, target, "Target")
    losses = jnp.where(target <= 0, 0, target * (jnp.log(target) - x))
    if reduction == "batchmean" and x.ndim:
        return losses.sum() / jnp.maximum(x.shape[0], 1).astype(x.dtype)
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


@PADDLE.op("label_smooth", inputs=["X", "PriorDist"], outputs=["Out"])
def label_smooth(x: Float, prior: Float | None = None, *, epsilon: float = 0.0) -> Array:
    """(1 - epsilon) * X + epsilon * PriorDist, which by default is uniform over the last axis."""
    require_min_rank(x, 1, "X")
    if prior is None:
        prior = 1 / jnp.full(x.shape[-1], x.shape[-1], x.dtype)
    require_same_dtype(x, prior)
    require_size(prior.size, x.shape[-1], "the number of elements of PriorDist")
    share = constant(epsilon, x.dtype)
    return (1 - share) * x + share * lax.stop_gradient(prior).ravel()


@PADDLE.op("sigmoid_focal_loss", inputs=["X", "Label", "FgNum"], outputs=["Out"])
def sigmoid_focal_loss(
    x: Float, labels: Index, foreground: Index, *, gamma: float = 2.0, alpha: float = 0.25
) -> Array:
    """The focal loss of each logit of [N, classes], over FgNum or at least 1.

    Label counts the classes from 1. A row with the label 0 is background, and with -1 is ignored.
    """
    require_rank(x, 2, "X")
    require_shape(labels, [x.shape[0], 1], "Label")
    is_label = labels == jnp.arange(1, x.shape[1] + 1)
    margin, share = jnp.where(is_label, x, -x), constant(alpha, x.dtype)
    surprise, most = jax.nn.softplus(-margin), -math.log(jnp.finfo(jnp.float32).tiny)
    capped = jnp.where(is_label, surprise.clip(max=most), surprise)
    surprise = kinks.with_gradient_of(surprise, capped)
    focus = jnp.exp(-constant(gamma, x.dtype) * jax.nn.softplus(margin))
    weight = jnp.where(is_label, share, 1 - share)
    weight /= scalar(foreground, "FgNum").clip(1).astype(x.dtype)
    return jnp.where(labels == -1, 0, weight * focus * surprise)
