"""Optimizers with Paddle 1's names and arguments."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from opcompiler.building import arguments
from opcompiler.building.defaults import default_main_program
from opcompiler.building.program import Program
from opcompiler.building.variable import Names, Variable
from opcompiler.building.versions import FLUID
from opcompiler.fluid import clip
from opcompiler.fluid._averaging import ExponentialMovingAverage, ModelAverage
from opcompiler.fluid._modules import explaining
from opcompiler.fluid._wrappers import InHalves, LookaheadOptimizer, RecomputeOptimizer
from opcompiler.ir.errors import InvalidTypeError
from opcompiler.lowering.core.registry import VERSION
from opcompiler.optimizer import rules
from opcompiler.optimizer.base import Update
from opcompiler.optimizer.clipping import Clip
from opcompiler.optimizer.regularizers import Regularizer
from opcompiler.optimizer.rules import accumulator
from opcompiler.optimizer.schedules import Rate

__all__ = [
    "SGD",
    "Adadelta",
    "AdadeltaOptimizer",
    "Adagrad",
    "AdagradOptimizer",
    "Adam",
    "AdamOptimizer",
    "Adamax",
    "AdamaxOptimizer",
    "DecayedAdagrad",
    "DecayedAdagradOptimizer",
    "ExponentialMovingAverage",
    "Ftrl",
    "FtrlOptimizer",
    "Lamb",
    "LambOptimizer",
    "LarsMomentum",
    "LarsMomentumOptimizer",
    "LookaheadOptimizer",
    "ModelAverage",
    "Momentum",
    "MomentumOptimizer",
    "RMSProp",
    "RMSPropOptimizer",
    "RecomputeOptimizer",
    "SGDOptimizer",
]
__getattr__ = explaining(__name__)

_Op: TypeAlias = tuple[str, Mapping[str, Any], dict[str, Variable]]


class Optimizer(InHalves, rules.Rule):
    """What Paddle 1's optimizers share."""

    def __init__(
        self,
        learning_rate: Rate,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
        **own: Any,
    ) -> None:
        super().__init__(learning_rate, parameters=parameter_list, grad_clip=grad_clip, **own)
        if not (regularization is None or callable(regularization)):
            message = f"regularization is {regularization!r}, expected L2Decay or L1Decay"
            arguments.refuse(message, InvalidTypeError)
        self._regularizer = regularization
        self._learning_rate_map: dict[Program, Variable] = {}  # Scripts put a schedule here.

    def _clipped(self, grads: dict[Variable, Variable]) -> dict[Variable, Variable]:
        return super()._clipped(grads) if self._clip else clip._as_set(grads)

    @property
    def _learning_rate(self) -> Rate:
        """The rate as it was given."""
        return self._rate

    def _global_learning_rate(self, program: Program | None = None) -> Variable | None:
        """The rate of the step. A number has no Variable before `minimize`."""
        given = self._learning_rate_map.get(program or default_main_program(), self._rate)
        return given if isinstance(given, Variable) else vars(self).get("learning_rate")

    def _update(self, loss: Variable, updates: Sequence[Update]) -> None:
        self._rate = self._learning_rate_map.get(loss.block.program, self._rate)
        super()._update(loss, updates)


class SGDOptimizer(Optimizer, rules.SGD):
    """Plain gradient descent."""

    def __init__(
        self,
        learning_rate: Rate,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)


class MomentumOptimizer(Optimizer, rules.Momentum):
    """Descent along a velocity, which keeps the share `momentum` of itself at each step."""

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        parameter_list: Names | None = None,
        use_nesterov: bool = False,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        shared = learning_rate, parameter_list, regularization, grad_clip
        super().__init__(*shared, momentum=momentum, use_nesterov=use_nesterov)


class AdagradOptimizer(Optimizer, rules.Adagrad):
    """Divides each element's step by `epsilon` plus the root of its summed squared gradients."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        shared = learning_rate, parameter_list, regularization, grad_clip
        start = initial_accumulator_value
        super().__init__(*shared, epsilon=epsilon, initial_accumulator_value=start)


class AdamOptimizer(Optimizer, rules.Adam):
    """Steps by the running mean of the gradient over the root of the running mean of its square."""

    _power_name = "beta{}_pow_acc"  # As in Paddle's checkpoints.

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        shared = learning_rate, parameter_list, regularization, grad_clip
        super().__init__(*shared, beta1=beta1, beta2=beta2, epsilon=epsilon, lazy_mode=lazy_mode)

    def _op(self, update: Update) -> _Op:
        op_type, attrs, state = super()._op(update)
        return op_type, {**attrs, VERSION: FLUID}, state


class LambOptimizer(AdamOptimizer):
    """Adam's direction plus weight decay, scaled to the length of each parameter."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        exclude_from_weight_decay_fn: Callable[[Variable], bool] | None = None,
        name: str | None = None,
    ) -> None:
        shared = parameter_list, regularization, grad_clip
        super().__init__(learning_rate, beta1, beta2, epsilon, *shared)
        self._decay, self._is_spared = lamb_weight_decay, exclude_from_weight_decay_fn

    def _op(self, update: Update) -> _Op:
        _, attrs, state = super()._op(update)
        decay = 0.0 if self._is_spared and self._is_spared(update.parameter) else self._decay
        return "lamb", {**attrs, "weight_decay": decay}, state


class LarsMomentumOptimizer(Optimizer):
    """Momentum, at a rate that grows with the length of a parameter over that of its gradient."""

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)
        own = {"lars_coeff": lars_coeff, "lars_weight_decay": [lars_weight_decay], VERSION: FLUID}
        self._attrs = {"mu": momentum, **own}

    def _op(self, update: Update) -> _Op:
        return "lars_momentum", self._attrs, {"Velocity": accumulator(update, "velocity")}


class RMSPropOptimizer(Optimizer):
    """Divides the gradient by the root of the running mean of its square, or of its variance."""

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)
        self._attrs = {"decay": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}

    def _op(self, update: Update) -> _Op:
        names = {"Moment": "momentum", "MeanSquare": "mean_square", "MeanGrad": "mean_grad"}
        return "rmsprop", self._attrs, {slot: accumulator(update, x) for slot, x in names.items()}


class AdamaxOptimizer(Optimizer):
    """Adam, with a decaying maximum of the gradient's size in place of its root mean square."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)
        self._attrs = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}

    def _op(self, update: Update) -> _Op:
        state = {
            "Moment": accumulator(update, "moment"),
            "InfNorm": accumulator(update, "inf_norm"),
        }
        beta = self._attrs["beta1"]
        stored = accumulator(update, "beta1_pow_acc", beta, [1])
        power = stored.block.emit("assign", {"X": stored})
        stored.block.emit("scale", {"X": power}, {"scale": beta}, out=stored)
        return "adamax", self._attrs, {**state, "Beta1Pow": power}


class AdadeltaOptimizer(Optimizer):
    """Steps by the ratio of past steps to past gradients. As in Paddle 1, it ignores the rate."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)
        self._attrs = {"epsilon": epsilon, "rho": rho}

    def _op(self, update: Update) -> _Op:
        state = {
            "AvgSquaredGrad": accumulator(update, "_avg_squared_grad"),
            "AvgSquaredUpdate": accumulator(update, "_avg_squared_update"),
        }
        one = update.value.block.emit(
            "fill_constant", {}, {"value": 1, "dtype": update.value.dtype}
        )
        return "adadelta", self._attrs, {**state, "LearningRate": one}


class DecayedAdagradOptimizer(Optimizer):
    """Adagrad, with a running mean of the squared gradients in place of their sum."""

    def __init__(
        self,
        learning_rate: Rate,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)
        self._attrs = {"decay": decay, "epsilon": epsilon}

    def _op(self, update: Update) -> _Op:
        return "decayed_adagrad", self._attrs, {"Moment": accumulator(update, "moment")}


class FtrlOptimizer(Optimizer):
    """Follows the regularised leader, which sets weights to exactly 0 under `l1`."""

    _written_as = MappingProxyType(
        {"SquaredAccumulator": "SquaredAccumOut", "LinearAccumulator": "LinearAccumOut"}
    )

    def __init__(
        self,
        learning_rate: Rate,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Names | None = None,
        regularization: Regularizer | None = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)
        self._attrs = {"l1": l1, "l2": l2, "lr_power": lr_power}

    def _op(self, update: Update) -> _Op:
        state = {f"{x.title()}Accumulator": accumulator(update, x) for x in ("squared", "linear")}
        return "ftrl", self._attrs, state


SGD, Momentum, Adagrad, Adam = SGDOptimizer, MomentumOptimizer, AdagradOptimizer, AdamOptimizer
RMSProp, Adamax, Adadelta = RMSPropOptimizer, AdamaxOptimizer, AdadeltaOptimizer
DecayedAdagrad, Ftrl = DecayedAdagradOptimizer, FtrlOptimizer
Lamb, LarsMomentum = LambOptimizer, LarsMomentumOptimizer
