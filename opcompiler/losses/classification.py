"""Losses on logits and on probabilities."""

import math

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.arguments import Tensor
from opcompiler.building.variable import Variable
from opcompiler.losses.collection import LOSSES
from opcompiler.losses.weighting import (
    BY_NONZERO,
    FLOAT32,
    checked_reduction,
    divide_or_zero,
    finish,
    float_types,
)


def hinge(labels: Variable, logits: Variable) -> Variable:
    return layers.relu(1 - (2 * labels - 1) * logits)


def logistic(labels: Variable, logits: Variable) -> Variable:
    """The usual form, from max and abs, has the wrong gradient at a logit of 0. This has none."""
    yes, no = layers.logsigmoid(logits), layers.logsigmoid(-logits)
    return (labels - 1) * no - labels * yes


def hinge_loss(
    labels: Tensor,
    logits: Tensor,
    weights: Tensor = 1.0,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """max(0, 1 - y * logits), where y is -1 for a label of 0 and 1 for a label of 1. In float32."""
    with arguments.building(scope or "hinge_loss", logits, labels):
        logits, labels = arguments.alike(FLOAT32, logits=logits, labels=labels)
        return finish(hinge(labels, logits), weights, loss_collection, reduction)


def unreduced_hinge_loss(logits: Tensor, labels: Tensor, scope: str | None = None) -> Variable:
    """The older form of `hinge_loss`, with the logits first and a result for each element."""
    return hinge_loss(labels, logits, scope=scope, reduction="none")


def binary_hinge_loss(logits: Tensor, target: Tensor) -> Variable:
    """The hinge loss of each example, as [batch, 1]. Both arguments are [batch] or [batch, 1]."""
    with arguments.building("binary_hinge_loss", logits, target):
        logits, target = arguments.column(logits, "logits"), arguments.column(target, "target")
        logits, target = arguments.alike(FLOAT32, logits=logits, target=target)
        return hinge(target, logits)


def log_loss(
    labels: Tensor,
    predictions: Tensor,
    weights: Tensor = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """The cross entropy of probabilities, in float32. `epsilon` is added inside both logs."""
    epsilon = arguments.number(epsilon, "epsilon", "[0, inf)")
    with arguments.building(scope or "log_loss", predictions, labels):
        p, labels = arguments.alike(FLOAT32, predictions=predictions, labels=labels)
        losses = (labels - 1) * layers.log(1 - p + epsilon) - labels * layers.log(p + epsilon)
        return finish(losses, weights, loss_collection, reduction)


def sigmoid_cross_entropy(
    labels: Tensor,
    logits: Tensor,
    weights: Tensor = 1.0,
    label_smoothing: float = 0.0,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
    reduction: str = BY_NONZERO,
) -> Variable:
    """The cross entropy of sigmoid(logits). Smoothing moves the labels that far towards 0.5."""
    smoothing = arguments.number(label_smoothing, "label_smoothing", "[0, 1]")
    with arguments.building(scope or "sigmoid_cross_entropy_loss", logits, labels):
        logits = arguments.tensor(logits, "logits")
        dtype, working = float_types(logits)
        logits, labels = arguments.alike(working, logits=logits, labels=labels)
        if smoothing:
            labels = labels * (1 - smoothing) + smoothing / 2
        return finish(logistic(labels, logits), weights, loss_collection, reduction, dtype)


def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    *,
    weights: Tensor = 1.0,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
) -> Variable:
    """The cross entropy of sigmoid(logit), times the chance of a miss to the power `gamma`.

    Labels of 1 weigh `alpha`, and labels of 0 weigh 1 - `alpha`. Each loss is divided by the number
    `normalizer`, or is 0 if that is 0.
    """
    alpha = arguments.number(alpha, "alpha", "[0, 1]")
    gamma = arguments.number(gamma, "gamma", "[0, inf)")
    with arguments.building(scope or "sigmoid_focal_loss", logit, label, normalizer):
        dtype, working = float_types(logit := arguments.tensor(logit, "logit"))
        logit, label = arguments.alike(working, logit=logit, label=label)
        losses = (alpha * label + (1 - alpha) * (1 - label)) * logistic(label, logit)
        if gamma:
            miss = label * layers.sigmoid(-logit) + (1 - label) * layers.sigmoid(logit)
            # A power below 1 is infinitely steep at 0. The loss under this floor is below 1e-30.
            losses *= layers.clip(miss, 1e-30, math.inf) ** gamma
        if normalizer is not None:
            divisor = layers.reshape(arguments.tensor(normalizer, "normalizer", working), [-1])
            divisor = layers.reshape(arguments.shaped(divisor, "normalizer", [1]), [])
            losses *= divide_or_zero(layers.ones_like(divisor), divisor)
        return finish(losses, weights, loss_collection, reduction, dtype)


def cross_entropy(
    pred: Tensor,
    label: Tensor,
    axis: int = 1,
    with_logits: bool = True,
    label_smooth: float = 0.0,
    reduction: str = "mean",
    *,
    weights: Tensor = 1.0,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
) -> Variable:
    """The cross entropy of class numbers. `label` has every axis of `pred` but the class `axis`.

    Without `with_logits`, `pred` holds probabilities, which are not normalised. `label_smooth` is
    the share of the target that is spread evenly over all classes.
    """
    smoothing = arguments.number(label_smooth, "label_smooth", "[0, 1]")
    with arguments.building(scope or "cross_entropy", pred, label):
        pred, label = arguments.tensor(pred, "pred"), arguments.tensor(label, "label")
        dtype, working = float_types(pred)
        pred, block = pred.astype(working), pred.block
        label = label if label.dtype in ("int32", "int64") else label.astype("int64")
        score = block.emit("oc.pick", {"X": pred, "Label": label}, {"axis": axis})
        score = score if with_logits else layers.log(score)
        if smoothing:
            average = layers.reduce_mean(pred if with_logits else layers.log(pred), axis)
            score = (1 - smoothing) * score + smoothing * average
        losses = -score
        if with_logits:
            losses += layers.logsumexp(pred, axis)
        return finish(losses, weights, loss_collection, reduction, dtype)


def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    *,
    weights: Tensor = 1.0,
    scope: str | None = None,
    loss_collection: str | None = LOSSES,
) -> Variable:
    """The connectionist temporal classification loss of each padded sequence.

    `log_probs` is [steps, batch, classes], and may be logits, since softmax is applied to it.
    `labels` is [batch, width]. Labels that need more steps than there are give 0. The reduction
    "mean" first divides each loss by its number of labels, or by 1 if it has none.
    `norm_by_times` divides the gradient, but not the loss, by the number of steps.
    """
    attrs = {"blank": arguments.count(blank, "blank", 0), "norm_by_times": norm_by_times}
    with arguments.building(scope or "ctc_loss", log_probs, labels, input_lengths, label_lengths):
        logits = arguments.shaped(log_probs, "log_probs", ["steps", "batch", "classes"])
        dtype, working = float_types(logits)
        inputs = {"Logits": logits.astype(working)}
        for slot, name, value, shape in (
            ("Label", "labels", labels, ["batch", "width"]),
            ("LogitsLength", "input_lengths", input_lengths, ["batch"]),
            ("LabelLength", "label_lengths", label_lengths, ["batch"]),
        ):
            inputs[slot] = arguments.shaped(arguments.integers(value, name), name, shape)
        losses = layers.reshape(logits.block.emit("warpctc", inputs, attrs), [-1])
        if checked_reduction(reduction) == "mean":
            losses /= layers.clip(inputs["LabelLength"].astype(working), 1, math.inf)
        return finish(losses, weights, loss_collection, reduction, dtype)
