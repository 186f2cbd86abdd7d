"""Paddle's optimizers. Each is one op for each parameter, so a file holds the whole step."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.variable import Names, Variable
from opcompiler.optimizer import schedules
from opcompiler.optimizer.base import Optimizer, Update
from opcompiler.optimizer.clipping import Clip
from opcompiler.optimizer.regularizers import L2Decay, Regularizer
from opcompiler.optimizer.schedules import Rate
from opcompiler.optimizer.state import new_state


class Rule(Optimizer):
    """`weight_decay` adds that multiple of a parameter to its gradient, after clipping."""

    learning_rate: Variable
    """After `minimize`, the rate of the step. It can be fetched, or fed."""

    _written_as: Mapping[str, str] = {}  # The outputs that are not named as their input plus "Out".

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        *,
        parameters: Names | None = None,
        weight_decay: float | Regularizer | None = None,
        grad_clip: Clip | None = None,
    ) -> None:
        super().__init__(parameters, grad_clip)
        self._rate = schedules.checked(learning_rate)
        if callable(weight_decay):  # A regularizer, as Paddle 2 also takes.
            self._regularizer = weight_decay
        elif decay := arguments.number(weight_decay or 0, "weight_decay", "[0, inf)"):
            self._regularizer = L2Decay(decay)

    def _update(self, loss: Variable, updates: Sequence[Update]) -> None:
        wide = any(update.value.dtype == "float64" for update in updates)
        rate = schedules.rate_at(self._rate, _count_a_step, "float64" if wide else "float32")
        self.learning_rate = rate
        for update in updates:
            op_type, attrs, state = self._op(update)
            multiple = update.parameter.learning_rate
            inputs = {
                "Grad": update.gradient,
                "LearningRate": rate if multiple == 1 else rate * multiple,
            }
            state = {"Param": update.value, **state}
            stored = {slot: x for slot, x in state.items() if x.persistable}
            outputs = {self._written_as.get(slot, f"{slot}Out"): x for slot, x in stored.items()}
            loss.block.append_op(op_type, inputs | state, outputs, attrs)

    @abc.abstractmethod
    def _op(self, update: Update) -> tuple[str, Mapping[str, Any], dict[str, Variable]]:
        """The type of the op, its attributes, and its other inputs. It overwrites those stored."""


def _count_a_step() -> Variable:
    steps = new_state("learning_rate_step", [], "int64")
    before = layers.assign(steps)
    layers.inplace_add(steps, 1)
    return before


def accumulator(
    update: Update, name: str, value: float = 0, shape: Sequence[int] | None = None
) -> Variable:
    shape = (update.value.shape or ()) if shape is None else shape
    return new_state(f"{update.parameter.name}_{name}", shape, update.value.dtype, value)


class SGD(Rule):
    """Plain gradient descent."""

    def _op(self, update: Update) -> tuple[str, Mapping[str, Any], dict[str, Variable]]:
        return "sgd", {}, {}


class Momentum(Rule):
    """Descent along a velocity, which keeps the share `momentum` of itself at each step."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        *,
        use_nesterov: bool = False,
        parameters: Names | None = None,
        weight_decay: float | Regularizer | None = None,
        grad_clip: Clip | None = None,
    ) -> None:
        super().__init__(
            learning_rate, parameters=parameters, weight_decay=weight_decay, grad_clip=grad_clip
        )
        mu = arguments.number(momentum, "momentum", "[0, 1]")
        self._attrs = {"mu": mu, "use_nesterov": bool(use_nesterov)}

    def _op(self, update: Update) -> tuple[str, Mapping[str, Any], dict[str, Variable]]:
        return "momentum", self._attrs, {"Velocity": accumulator(update, "velocity")}


class Adagrad(Rule):
    """Divides each element's step by `epsilon` plus the root of its summed squared gradients."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        *,
        initial_accumulator_value: float = 0.0,
        parameters: Names | None = None,
        weight_decay: float | Regularizer | None = None,
        grad_clip: Clip | None = None,
    ) -> None:
        super().__init__(
            learning_rate, parameters=parameters, weight_decay=weight_decay, grad_clip=grad_clip
        )
        self._attrs = {"epsilon": arguments.number(epsilon, "epsilon", "[0, inf)")}
        start = initial_accumulator_value
        self._start = arguments.number(start, "initial_accumulator_value", "[0, inf)")

    def _op(self, update: Update) -> tuple[str, Mapping[str, Any], dict[str, Variable]]:
        return "adagrad", self._attrs, {"Moment": accumulator(update, "moment", self._start)}


class Adam(Rule):
    """Steps by the running mean of the gradient over the root of the running mean of its square.

    With `lazy_mode`, a table with `is_sparse` changes only in the rows that the step looked up.
    """

    _power_name = "beta{}_pow"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        parameters: Names | None = None,
        weight_decay: float | Regularizer | None = None,
        grad_clip: Clip | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(
            learning_rate, parameters=parameters, weight_decay=weight_decay, grad_clip=grad_clip
        )
        self._attrs = {
            "beta1": arguments.number(beta1, "beta1", "[0, 1)"),
            "beta2": arguments.number(beta2, "beta2", "[0, 1)"),
            "epsilon": arguments.number(epsilon, "epsilon", "[0, inf)"),
        }
        if lazy_mode:
            self._attrs["lazy_mode"] = True

    def _op(self, update: Update) -> tuple[str, Mapping[str, Any], dict[str, Variable]]:
        state = {}
        for n in (1, 2):
            beta = float(np.float32(self._attrs[f"beta{n}"]))  # As the op rounds it.
            state[f"Moment{n}"] = accumulator(update, f"moment{n}")
            state[f"Beta{n}Pow"] = accumulator(update, self._power_name.format(n), beta, [1])
        return "adam", self._attrs, state


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the parameters themselves.

    If `apply_decay_param_fun` is given, it is asked of each parameter's name whether to do so.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        parameters: Names | None = None,
        weight_decay: float = 0.01,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip | None = None,
    ) -> None:
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameters=parameters, grad_clip=grad_clip
        )
        if not (apply_decay_param_fun is None or callable(apply_decay_param_fun)):
            arguments.refuse("apply_decay_param_fun is not a function of a parameter's name")
        self._attrs["coeff"] = arguments.number(weight_decay, "weight_decay", "[0, inf)")
        self._decays = apply_decay_param_fun or (lambda name: True)

    def _op(self, update: Update) -> tuple[str, Mapping[str, Any], dict[str, Variable]]:
        _, attrs, state = super()._op(update)
        return "adamw", {**attrs, "with_decay": bool(self._decays(update.parameter.name))}, state
