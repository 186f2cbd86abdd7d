"""Learning rates that follow the number of steps taken. These are ops, so a file holds them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.variable import Variable
from opcompiler.lowering.core.handles import hold
from opcompiler.lowering.core.precision import wide_types


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Builds a rate of some dtype from the step, an int64 scalar that is 0 on the first run."""

    _build: Callable[[Variable, str], Variable]


Rate: TypeAlias = float | Variable | Schedule | Callable[[Any], Any]
"""A number, a Variable, a Schedule, or a JAX function of the step such as optax's schedules."""


def checked(rate: Rate, name: str = "learning_rate") -> Rate:
    if isinstance(rate, Variable) and math.prod(rate.shape or ()) != 1:
        arguments.refuse(f"{name} is {rate!r}, expected one number")
    if isinstance(rate, Variable | Schedule) or callable(rate):
        return rate
    return arguments.number(rate, name, "[0, inf)")


def rate_at(rate: Rate, step: Callable[[], Variable], dtype: str) -> Variable:
    """The rate as a scalar. `step` is called only if the rate depends on it."""
    if isinstance(rate, Schedule):
        return rate._build(step(), dtype)
    if isinstance(rate, Variable):
        return layers.reshape(arguments.tensor(rate, "learning_rate", dtype), [])
    if not callable(rate):
        return layers.fill_constant([], dtype, rate)

    def of_step(x: Array) -> list[Array]:
        x = x.astype(jnp.int32)
        with wide_types(dtype == "float64"):  # Else Python's floats would make it all float64.
            return [jnp.asarray(rate(x), dtype).reshape(())]

    count = step()
    return count.block.emit("oc.python_function", {"X": count}, {"handle": hold(of_step)})


def exponential_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Schedule:
    """learning_rate * decay_rate ** (step / decay_steps). A staircase rounds the power down."""
    start = arguments.number(learning_rate, "learning_rate", "[0, inf)")
    steps = arguments.count(decay_steps, "decay_steps")
    factor = arguments.number(decay_rate, "decay_rate", "(0, inf)")

    def build(step: Variable, dtype: str) -> Variable:
        power = (step // steps).astype(dtype) if staircase else step.astype(dtype) / steps
        # A power would magnify the rounding of a factor that is close to 1.
        return start * layers.exp(power * math.log(factor))

    return Schedule(build)


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Schedule:
    """values[0] before the step boundaries[0], then values[1] before boundaries[1], and so on."""
    steps = [arguments.count(step, "each of boundaries", 0) for step in boundaries]
    rates = [arguments.number(value, "each of values", "[0, inf)") for value in values]
    if len(rates) != len(steps) + 1:
        arguments.refuse(f"values has {len(rates)} entries, expected one more than boundaries")
    if any(a >= b for a, b in itertools.pairwise(steps)):
        arguments.refuse(f"boundaries is {steps}, expected steps that increase")

    def build(step: Variable, dtype: str) -> Variable:
        rate, *later = (layers.fill_constant([], dtype, value) for value in rates)
        for boundary, following in zip(steps, later, strict=True):
            rate = layers.where(step < boundary, rate, following)
        return rate

    return Schedule(build)


def cosine_decay(learning_rate: float, decay_steps: int, end_lr: float = 0.0) -> Schedule:
    """Half a cosine wave from `learning_rate` down to `end_lr`, where it stays."""
    start = arguments.number(learning_rate, "learning_rate", "[0, inf)")
    steps = arguments.count(decay_steps, "decay_steps")
    end = arguments.number(end_lr, "end_lr", "[0, inf)")

    def build(step: Variable, dtype: str) -> Variable:
        done = layers.clip(step.astype(dtype) / steps, 0, 1)
        wave = step.block.emit("cos", {"X": done * math.pi})
        return end + (start - end) / 2 * (1 + wave)

    return Schedule(build)


def linear_warmup(learning_rate: Rate, warmup_steps: int, start_lr: float = 0.0) -> Schedule:
    """A line from `start_lr` up to the first value of `learning_rate`, which then starts."""
    following, steps = checked(learning_rate), arguments.count(warmup_steps, "warmup_steps")
    start = arguments.number(start_lr, "start_lr", "[0, inf)")

    def build(step: Variable, dtype: str) -> Variable:
        rate = rate_at(following, lambda: layers.where(step < steps, step * 0, step - steps), dtype)
        return layers.where(step < steps, start + (rate - start) * step.astype(dtype) / steps, rate)

    return Schedule(build)
