"""Losses and accuracy. Labels and weights get no gradient."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    checked_indices,
    require,
    require_alike,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import check
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.caffe2.conventions import as_matrix, axis_of
from opcompiler.lowering.ops.dialects import CAFFE2
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.entropy import (
    at_classes,
    below_peak,
    log_softmax,
    sigmoid_cross_entropy,
    softmax,
    softmax_cross_entropy,
)
from opcompiler.lowering.ops.maths.kinks import with_gradient_of

_LEAST_PROBABILITY = 1e-20


def _classes(rows: Array, labels: Array) -> Array:
    require(labels.dtype.kind == "i", f"Label is {labels.dtype}, expected integers")
    require_size(labels.size, rows.shape[0], "the number of labels")
    return checked_indices(labels.reshape(labels.size, 1), rows.shape[1], "Label")


def _at_labels(rows: Array, labels: Array) -> Array:
    return at_classes(rows, _classes(rows, labels), 1)[:, 0]


def _floored_log(p: Array) -> Array:
    return jnp.log(with_gradient_of(p, jnp.maximum(p, _LEAST_PROBABILITY)))


def _examples(x: Array) -> Array:
    """A row for each example. A vector is one example."""
    require_min_rank(x, 1, "X")
    return as_matrix(x, min(x.ndim - 1, 1))


@CAFFE2.op("LabelCrossEntropy", inputs=["X", "Label"])
def label_cross_entropy(x: Float, labels: Index) -> Array:
    """-log of each row's probability at its label, which counts as at least 1e-20."""
    require(labels.ndim in (1, 2), f"Label has rank {labels.ndim}, expected a vector or a column")
    return -_floored_log(_at_labels(_examples(x), labels))


@CAFFE2.op("CrossEntropy", inputs=["X", "Label"])
def cross_entropy(x: Float, labels: Float) -> Array:
    """The sum of -Label * log(X) over each row, where X counts as at least 1e-20."""
    require_alike(x, labels)
    check((labels >= 0) & (labels <= 1), "Label holds a probability outside [0, 1]")
    return -_examples(lax.stop_gradient(labels) * _floored_log(x)).sum(axis=1)


@CAFFE2.op(
    "SoftmaxWithLoss",
    inputs=["X", "Label", "Weights"],
    outputs=["Probabilities", "Loss"],
    ignores=["only_loss"],
)
def softmax_with_loss(
    x: Float,
    labels: Number,
    weights: Float | None = None,
    *,
    axis: int = 1,
    scale: float = 1.0,
    label_prob: bool = False,
    average_by_batch_size: bool = False,
) -> tuple[Array, Array]:
    """Softmax, and the weighted mean of its cross entropy with classes or with probabilities."""
    logits = as_matrix(x, axis_of(x, axis))
    if label_prob:
        logs = log_softmax(logits)
        require_alike(x, labels)
        targets = lax.stop_gradient(labels).reshape(logits.shape)
        check(targets >= 0, "Label holds a negative probability")
        check(abs(targets.sum(axis=1) - 1) < 1e-5, "a row of Label does not add up to 1")
        floored = with_gradient_of(logs, jnp.maximum(logs, math.log(_LEAST_PROBABILITY)))
        losses = -(targets * floored).sum(axis=1)
    else:
        losses = softmax_cross_entropy(below_peak(logits, 1), _classes(logits, labels), 1)[:, 0]
    weights = jnp.ones_like(losses) if weights is None else lax.stop_gradient(weights).ravel()
    require_shape(weights, losses.shape, "Weights")
    total = weights.sum()
    divisor = jnp.asarray(losses.size).astype(x.dtype) if average_by_batch_size else total
    factor = jnp.where(total == 0, 0, constant(scale, x.dtype) / divisor)
    return softmax(logits).reshape(x.shape), (losses * weights).sum() * factor


def _last_mean(losses: Array) -> Array:
    return jnp.atleast_1d(losses).mean(axis=-1)


@CAFFE2.op("SigmoidCrossEntropyWithLogits", inputs=["X", "Label"])
def sigmoid_cross_entropy_with_logits(
    x: Float, labels: Float, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Array:
    """The cross entropy of sigmoid(X) with Label, averaged over the last axis."""
    require_alike(x, labels)
    require(not (log_D_trick and unjoined_lr_loss), "log_D_trick excludes unjoined_lr_loss")
    labels = lax.stop_gradient(labels)
    if log_D_trick:
        return _last_mean((2 * labels - 1) * jax.nn.softplus(-x))
    if unjoined_lr_loss:
        return _last_mean((1 - labels) * jax.nn.softplus(x) - labels * x)
    return _last_mean(sigmoid_cross_entropy(x, labels))


@CAFFE2.op("WeightedSigmoidCrossEntropyWithLogits", inputs=["X", "Label", "Weights"])
def weighted_sigmoid_cross_entropy(x: Float, labels: Float, weights: Float) -> Array:
    """SigmoidCrossEntropyWithLogits with a weight for each element."""
    require_alike(x, labels, weights)
    labels, weights = lax.stop_gradient((labels, weights))
    return _last_mean(sigmoid_cross_entropy(x, labels) * weights)


def _in_shape_of(x: Array, other: Array, name: str) -> Array:
    require_size(other.size, x.size, f"the number of elements of {name}")
    return lax.stop_gradient(other).reshape(x.shape)


@CAFFE2.op("SigmoidCrossEntropyLoss", inputs=["X", "Label"])
def sigmoid_cross_entropy_loss(
    x: Float, labels: Index, *, scale: float = 1.0, normalize: bool = True
) -> Array:
    """The sum, or with `normalize` the mean, of the cross entropies whose Label is not -1."""
    labels = _in_shape_of(x, labels, "Label")
    counted = labels != -1
    losses = sigmoid_cross_entropy(jnp.where(counted, x, 0), labels.astype(x.dtype))
    total = jnp.where(counted, losses, 0).sum() * constant(scale, x.dtype)
    return total / jnp.maximum(counted.sum(), 1).astype(x.dtype) if normalize else total


@CAFFE2.op("SmoothL1Loss", inputs=["X", "Label", "InsideWeights", "OutsideWeights"])
def smooth_l1_loss(
    x: Float, labels: Float, inside: Float, outside: Float, *, beta: float = 1.0, scale: float = 1.0
) -> Array:
    """The loss of (X - Label) * InsideWeights, times OutsideWeights, as a mean sum per row.

    It is a parabola up to `beta`, and has a slope of 1 beyond.
    """
    require_same_dtype(x, labels, inside, outside)
    require_min_rank(x, 1, "X")
    require_shape(labels, [x.shape[0], *[None] * (labels.ndim - 1)], "Label")
    require(beta > 0, f"beta is {beta}, expected more than 0")
    differences = (x - _in_shape_of(x, labels, "Label")) * _in_shape_of(x, inside, "InsideWeights")
    sizes, bend = jnp.abs(differences), constant(beta, x.dtype)
    near = jnp.where(sizes < bend, sizes, 0)  # So that an infinity's gradient stays finite.
    losses = jnp.where(sizes < bend, near * near / (2 * bend), sizes - bend / 2)
    total = (losses * _in_shape_of(x, outside, "OutsideWeights")).sum()
    return total * constant(scale, x.dtype) / jnp.asarray(x.shape[0]).astype(x.dtype)


@CAFFE2.op("ScaleWithClip", outputs=["Scaler", "Ratio"])
def scale_with_clip(x: Float, *, max_scale: float = 1e4) -> tuple[Array, Array]:
    """Ratio is max|X| / |X|, and Scaler maps its range onto [1, max_scale]. Nothing is clipped."""
    require(max_scale >= 0, f"max_scale is {max_scale}, expected 0 or more")
    sizes = lax.stop_gradient(jnp.abs(x))
    # A true division gives the largest element a ratio of exactly 1, which 0 / 0 below relies on.
    largest = lax.optimization_barrier(jnp.full_like(sizes, sizes.max(initial=0)))
    ratio = largest / sizes
    stretched = (ratio - 1) * (constant(max_scale, x.dtype) - 1) / (ratio.max(initial=1) - 1)
    return stretched + 1, ratio


@CAFFE2.op("Accuracy", inputs=["X", "Label"])
def accuracy(x: Float, labels: Index, *, top_k: int = 1) -> Array:
    """The share of rows whose label is among the `top_k` scores. Ties go to the lower class."""
    require_rank(x, 2, "X")
    require_rank(labels, 1, "Label")
    own = _at_labels(x, labels)[:, None]
    lower = lax.broadcasted_iota(labels.dtype, x.shape, 1) < labels[:, None]
    ahead = ((x > own) | ((x == own) & lower)).sum(axis=1)
    return (ahead < top_k).mean(dtype=jnp.float32)
