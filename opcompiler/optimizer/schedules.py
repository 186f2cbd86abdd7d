"""Learning rates that follow the number of steps taken. These are ops, so a file holds them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.variable import Variable
from opcompiler.lowering.core.handles import hold


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Builds a rate from the step, a float64 scalar that is 0 on the first run."""

    _build: Callable[[Variable], Variable]


Rate: TypeAlias = float | Variable | Schedule | Callable[[Any], Any]
"""A number, a Variable, a Schedule, or a JAX function of the step such as optax's schedules."""


def checked(rate: Rate, name: str = "learning_rate") -> Rate:
    if isinstance(rate, Variable) and math.prod(rate.shape or ()) != 1:
        arguments.refuse(f"{name} is {rate!r}, expected one number")
    if isinstance(rate, Variable | Schedule) or callable(rate):
        return rate
    return arguments.number(rate, name, "[0, inf)")


def rate_at(rate: Rate, step: Callable[[], Variable]) -> Variable:
    """The rate as a float64 scalar. `step` is called only if the rate depends on it."""
    if isinstance(rate, Schedule):
        return rate._build(step())
    if isinstance(rate, Variable):
        return layers.reshape(arguments.tensor(rate, "learning_rate", "float64"), [])
    if not callable(rate):
        return layers.fill_constant([], "float64", rate)
    handle = hold(lambda x: [jnp.asarray(rate(x.astype(jnp.int32)), jnp.float64).reshape(())])
    count = step()
    return count.block.emit("oc.python_function", {"X": count}, {"handle": handle})


def exponential_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Schedule:
    """learning_rate * decay_rate ** (step / decay_steps). A staircase rounds the power down."""
    start = arguments.number(learning_rate, "learning_rate", "[0, inf)")
    steps = arguments.count(decay_steps, "decay_steps")
    factor = arguments.number(decay_rate, "decay_rate", "(0, inf)")
    return Schedule(lambda step: start * factor ** (step // steps if staircase else step / steps))


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Schedule:
    """values[0] before the step boundaries[0], then values[1] before boundaries[1], and so on."""
    steps = [arguments.count(step, "each of boundaries", 0) for step in boundaries]
    rates = [arguments.number(value, "each of values", "[0, inf)") for value in values]
    if len(rates) != len(steps) + 1:
        arguments.refuse(f"values has {len(rates)} entries, expected one more than boundaries")
    if any(a >= b for a, b in itertools.pairwise(steps)):
        arguments.refuse(f"boundaries is {steps}, expected steps that increase")

    def build(step: Variable) -> Variable:
        rate, *later = (layers.fill_constant([], "float64", value) for value in rates)
        for boundary, following in zip(steps, later, strict=True):
            rate = layers.where(step < boundary, rate, following)
        return rate

    return Schedule(build)


def cosine_decay(learning_rate: float, decay_steps: int, end_lr: float = 0.0) -> Schedule:
    """Half a cosine wave from `learning_rate` down to `end_lr`, where it stays."""
    start = arguments.number(learning_rate, "learning_rate", "[0, inf)")
    steps = arguments.count(decay_steps, "decay_steps")
    end = arguments.number(end_lr, "end_lr", "[0, inf)")

    def build(step: Variable) -> Variable:
        wave = step.block.emit("cos", {"X": layers.clip(step / steps, 0, 1) * math.pi})
        return end + (start - end) / 2 * (1 + wave)

    return Schedule(build)


def linear_warmup(learning_rate: Rate, warmup_steps: int, start_lr: float = 0.0) -> Schedule:
    """A line from `start_lr` up to the first value of `learning_rate`, which then starts."""
    following, steps = checked(learning_rate), arguments.count(warmup_steps, "warmup_steps")
    start = arguments.number(start_lr, "start_lr", "[0, inf)")

    def build(step: Variable) -> Variable:
        rate = rate_at(following, lambda: layers.relu(step - steps))
        return layers.where(step < steps, start + (rate - start) * step / steps, rate)

    return Schedule(build)
