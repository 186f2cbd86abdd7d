"""Optimizers that wrap another."""

from collections.abc import Collection, Sequence
from typing import Any

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.defaults import default_main_program
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.program import Program
from opcompiler.building.variable import Names, Variable
from opcompiler.ir.program import Operator
from opcompiler.lowering.core import registry
from opcompiler.optimizer import base
from opcompiler.optimizer.base import Pairs
from opcompiler.optimizer.mixed_precision import MixedPrecision
from opcompiler.optimizer.state import set_if


class InHalves(base.Optimizer):
    """`minimize` with Paddle 1's arguments, and its two halves."""

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Names | None = None,
        no_grad_set: Names | None = None,
    ) -> tuple[list[Operator], Pairs]:
        """`opcompiler.optimizer`'s, with the older name for the parameters."""
        return super().minimize(loss, startup_program, parameter_list, no_grad_set)

    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Names | None = None,
        no_grad_set: Names | None = None,
        callbacks: None = None,
    ) -> Pairs:
        """The first half of `minimize`, which gives (parameter, gradient)s."""
        if callbacks:
            arguments.refuse("callbacks is set, but one op stands for the whole backward pass")
        chosen = self._parameters if parameter_list is None else parameter_list
        trained = base.trained_by(arguments.variable(loss, "loss"), chosen)
        with base.appending_a_step(loss.block, startup_program):
            return self._gradients(loss, trained, no_grad_set)

    def apply_gradients(self, params_grads: Sequence[tuple[Variable, Variable]]) -> list[Operator]:
        """The second half, which clips, regularises and updates. Returns its ops."""
        return self.apply_optimize(None, None, params_grads)

    def apply_optimize(
        self,
        loss: Variable | None,
        startup_program: Program | None,
        params_grads: Sequence[tuple[Variable, Variable]],
    ) -> list[Operator]:
        """`apply_gradients`, in the program of `loss`."""
        pairs = [(parameter, grad) for parameter, grad in params_grads if grad is not None]
        block = default_main_program().global_block() if loss is None else loss.block
        start = len(block.ops)
        if pairs:
            with base.appending_a_step(block, startup_program):
                self._apply(pairs[0][1], pairs)  # Paddle's rules want only the loss's block.
        return block.ops[start:]


class RecomputeOptimizer:
    """The optimizer that it wraps. XLA chooses what to compute again when memory is short."""

    def __init__(self, optimizer: InHalves) -> None:
        self._optimizer = optimizer

    def _set_checkpoints(self, checkpoints: Sequence[Variable]) -> None:
        """Has no effect on the results, and none here."""

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_optimizer"), name)


class LookaheadOptimizer:
    """Every `k` steps, moves slow weights the share `alpha` toward the fast ones, and restarts."""

    def __init__(self, inner_optimizer: base.Optimizer, alpha: float = 0.5, k: int = 5) -> None:
        self.inner_optimizer = inner_optimizer
        self.alpha, self.k = arguments.number(alpha, "alpha", "[0, 1]"), arguments.count(k, "k")

    def minimize(
        self, loss: Variable, startup_program: Program | None = None
    ) -> tuple[list[Operator], Pairs]:
        """The inner optimizer's, followed by the look ahead."""
        result, changes = self.inner_optimizer.minimize(loss, startup_program), {}
        with base.appending_a_step(loss.block, startup_program):
            helper = LayerHelper("lookahead")
            for fast in loss.block.all_parameters():
                slow = helper.create_variable(f"{fast.name}@SLOW", fast.shape, fast.dtype)
                helper.set_variable_initializer(slow, _copy_of(fast))
                changes[fast] = changes[slow] = fast * self.alpha + slow * (1 - self.alpha)
            steps = layers.create_global_var([1], 0, "int32", name="lookahead_step")
            set_if(layers.assign(steps + 1, steps) % self.k == 0, changes)
        return result


def _copy_of(source: Variable) -> Any:
    return lambda x, block: block.emit("assign", {"X": block._clone_variable(source)}, out=x)


class AutoMixedPrecisionLists:
    """Op types to run in float16 besides the products and convolutions, and ones to spare."""

    def __init__(
        self,
        custom_white_list: Collection[str] | None = None,
        custom_black_list: Collection[str] | None = None,
        custom_black_varnames: Collection[str] | None = None,
    ) -> None:
        self.white_list, self.black_list = (
            {*(custom_white_list or ())},
            {*(custom_black_list or ())},
        )
        self.black_varnames = {*(custom_black_varnames or ())}
        if both := self.white_list & self.black_list:
            arguments.refuse(f"{min(both)} is on both custom_white_list and custom_black_list")


class _Decorated(InHalves, MixedPrecision):
    _lists = AutoMixedPrecisionLists()

    def get_loss_scaling(self) -> Variable:
        return self._scale()

    def get_scaled_loss(self) -> Variable | None:
        return self._scaled_loss

    def _is_narrow(self, op: Operator) -> bool:
        names, lists = op.input_arg_names + op.output_arg_names, self._lists
        is_spared = op.type in lists.black_list or not lists.black_varnames.isdisjoint(names)
        return super()._is_narrow(op) and not is_spared


def decorate(
    optimizer: base.Optimizer,
    amp_lists: AutoMixedPrecisionLists | None = None,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool = True,
) -> Any:
    """`oc.optimizer.MixedPrecision` in float16, with `get_loss_scaling` and `get_scaled_loss`."""
    lists = amp_lists or AutoMixedPrecisionLists()
    decorated = _Decorated(
        optimizer._optimizer if isinstance(optimizer, RecomputeOptimizer) else optimizer,
        "float16",
        ops=lists.white_list & registry.registered().keys(),
        init_loss_scaling=init_loss_scaling,
        incr_every_n_steps=incr_every_n_steps,
        decr_every_n_nan_or_inf=decr_every_n_nan_or_inf,
        incr_ratio=incr_ratio,
        decr_ratio=decr_ratio,
    )
    decorated._lists, decorated._attrs["stop_update"] = lists, not use_dynamic_loss_scaling
    return decorated
