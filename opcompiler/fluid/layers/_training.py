"""Losses, metrics and learning rates."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.initializer import Constant
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.marks import training_only
from opcompiler.building.variable import Variable
from opcompiler.fluid.layers._building import size_of
from opcompiler.ir.dtypes import DTypeLike
from opcompiler.layers._base import append, op
from opcompiler.losses.overlap import dice
from opcompiler.optimizer import schedules

__all__ = [
    "auc",
    "autoincreased_step_counter",
    "cosine_decay",
    "dice_loss",
    "exponential_decay",
    "inverse_time_decay",
    "label_smooth",
    "linear_lr_warmup",
    "mean_iou",
    "mse_loss",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
    "softmax_with_cross_entropy",
    "square_error_cost",
]


def square_error_cost(input: Variable, label: Variable) -> Variable:
    """(input - label) ** 2, for each element."""
    return layers.square(layers.elementwise_sub(input, label))


def mse_loss(input: Variable, label: Variable) -> Variable:
    """The mean of `square_error_cost`."""
    return layers.reduce_mean(square_error_cost(input, label))


def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """The cross entropy of softmax(logits), and with `return_softmax` that too."""
    helper = LayerHelper("softmax_with_cross_entropy")
    attrs = {"soft_label": soft_label, "ignore_index": ignore_index, "axis": axis}
    results = ["Loss", "Softmax"] if return_softmax else ["Loss"]
    return append(helper, helper.layer_type, {"Logits": logits, "Label": label}, attrs, results)


def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Any:
    """One-hot labels, with the share `epsilon` spread evenly or by `prior_dist`."""
    epsilon = arguments.number(epsilon, "epsilon", "[0, 1]")
    return op("label_smooth", {"X": label, "PriorDist": prior_dist}, name, epsilon=epsilon)


def dice_loss(
    input: Variable, label: Variable, epsilon: float = 1e-5, name: str | None = None
) -> Variable:
    """1 less the mean Dice coefficient of probabilities and labels of shape [..., 1]."""
    truth = op("one_hot", {"X": label}, depth=size_of(input, -1))
    return layers.reduce_mean(dice(input, truth, epsilon), name=name)


def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Variable, Variable, list[Variable]]:
    """The area under the curve of all batches, that of the last `slide_steps`, and the counters."""
    if topk != 1:
        arguments.refuse(f"topk is {topk}, expected 1")
    helper, bins = LayerHelper("auc"), num_thresholds + 1
    areas: list[Variable] = []
    counters: list[Variable] = []
    for steps in slide_steps, 0:
        shape = [(steps + 1) * bins + 1] if steps else [1, bins]
        hits, misses = (layers.create_global_var(shape, 0, "int64") for _ in range(2))
        inputs = {"Predict": input, "Label": label, "StatPos": hits, "StatNeg": misses}
        attrs = {"curve": curve, "num_thresholds": num_thresholds, "slide_steps": steps}
        areas.append(helper.create_variable_for_type_inference("float64"))
        outputs = {"AUC": areas[-1], "StatPosOut": hits, "StatNegOut": misses}
        helper.append_op("auc", inputs, outputs, attrs)
        counters += hits, misses
    return areas[1], areas[0], counters


def mean_iou(input: Variable, label: Variable, num_classes: int) -> tuple[Variable, ...]:
    """The mean intersection over union of the classes that occur, and their misses and hits."""
    found, true = (layers.reshape(x, [-1, 1]) for x in (input, label))
    is_right = (found == true)[:, 0].astype("int32")
    zeros = layers.fill_constant([num_classes], "int32", 0)
    hits = layers.scatter_nd_add(zeros, true, is_right)
    misses = layers.scatter_nd_add(zeros, found, 1 - is_right)
    misses = layers.scatter_nd_add(misses, true, 1 - is_right)
    unions = (hits + misses).astype("float32")
    total = layers.reduce_sum(hits.astype("float32") / layers.clip(unions, 1, math.inf))
    return total / layers.reduce_sum((unions > 0).astype("float32")), misses, hits


def autoincreased_step_counter(
    counter_name: str | None = None, begin: int = 1, step: int = 1
) -> Variable:
    """An int64 that starts at `begin` - 1, and to which each run first adds `step`."""
    helper = LayerHelper("global_step_counter")
    name = counter_name or "@STEP_COUNTER@"
    counter, is_new = helper.create_or_get_global_variable(name, [1], "int64", stop_gradient=True)
    if is_new:
        helper.set_variable_initializer(counter, Constant(begin - 1))
        helper.append_op("increment", {"X": counter}, {"Out": counter}, {"step": step})
    return counter


def _decay_step_counter(begin: int = 0) -> Variable:
    """The step that all of a program's learning rates follow, as float32."""
    with training_only():
        return autoincreased_step_counter("@LR_DECAY_COUNTER@", begin).astype("float32")


def _rate(of_step: Callable[[Variable], Variable], begin: int = 0) -> Variable:
    """A float32 rate of shape [1], from a function of the step, which is float32 as in Paddle."""
    with training_only():
        return layers.reshape(of_step(layers.reshape(_decay_step_counter(begin), [])), [1])


def _periods(step: Variable, decay_steps: float, staircase: bool) -> Variable:
    length = arguments.number(decay_steps, "decay_steps", "(0, inf)")
    return step // length if staircase else step / length


def exponential_decay(
    learning_rate: float, decay_steps: float, decay_rate: float, staircase: bool = False
) -> Variable:
    """learning_rate * decay_rate ** (step / decay_steps). A staircase rounds the power down."""
    return _rate(lambda step: learning_rate * decay_rate ** _periods(step, decay_steps, staircase))


def natural_exp_decay(
    learning_rate: float, decay_steps: float, decay_rate: float, staircase: bool = False
) -> Variable:
    """learning_rate * exp(-decay_rate * step / decay_steps)."""
    return _rate(
        lambda x: learning_rate * layers.exp(-decay_rate * _periods(x, decay_steps, staircase))
    )


def inverse_time_decay(
    learning_rate: float, decay_steps: float, decay_rate: float, staircase: bool = False
) -> Variable:
    """learning_rate / (1 + decay_rate * step / decay_steps)."""
    return _rate(
        lambda step: learning_rate / (1 + decay_rate * _periods(step, decay_steps, staircase))
    )


def polynomial_decay(
    learning_rate: float,
    decay_steps: float,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Variable:
    """Falls to `end_learning_rate` by `decay_steps`, or with `cycle` by each multiple of that."""

    def rate(step: Variable) -> Variable:
        done = _periods(step, decay_steps, False)
        if cycle:
            done /= layers.clip(op("ceil", {"X": done}), 1, math.inf)
        left = layers.relu(1 - done) ** power
        return (learning_rate - end_learning_rate) * left + end_learning_rate

    return _rate(rate)


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Variable:
    """values[0] before the step boundaries[0], then values[1] before boundaries[1], and so on."""
    schedule = schedules.piecewise_decay(list(map(math.ceil, boundaries)), values)
    return _rate(lambda step: schedule._build(step.astype("int64"), "float32"))


def cosine_decay(learning_rate: float, step_each_epoch: float, epochs: float) -> Variable:
    """Half a cosine wave from `learning_rate` down to 0, in a step for each epoch."""

    def rate(step: Variable) -> Any:
        angle = _periods(step, step_each_epoch, True) * (math.pi / epochs)
        return learning_rate / 2 * (op("cos", {"X": angle}) + 1)

    return _rate(rate)


def noam_decay(d_model: float, warmup_steps: float, learning_rate: float = 1.0) -> Variable:
    """The Transformer's rate: a line up until `warmup_steps`, then one over the step's root."""
    factor = learning_rate / math.sqrt(d_model)
    return _rate(
        lambda step: factor * layers.elementwise_min(step**-0.5, step * warmup_steps**-1.5), 1
    )


def linear_lr_warmup(
    learning_rate: float | Variable, warmup_steps: float, start_lr: float, end_lr: float
) -> Variable:
    """A line from `start_lr` to `end_lr` over `warmup_steps`, and `learning_rate` after that."""

    def rate(step: Variable) -> Variable:
        rising = start_lr + (end_lr - start_lr) * step / warmup_steps
        following = schedules.checked(learning_rate)
        later = schedules.rate_at(following, lambda: step.astype("int64"), "float32")
        return layers.where(step < warmup_steps, rising, later)

    return _rate(rate)
