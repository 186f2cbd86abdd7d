"""What every optimizer does around its update rule."""

import abc
import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.backward import append_backward
from opcompiler.building.block import Block
from opcompiler.building.defaults import (
    default_main_program,
    default_startup_program,
    program_guard,
)
from opcompiler.building.marks import name_scope, training_only
from opcompiler.building.program import Program
from opcompiler.building.variable import Names, Variable, names_of
from opcompiler.ir.dtypes import FREE, as_dtype, is_floating
from opcompiler.ir.errors import Error, InvalidTypeError
from opcompiler.ir.passes import upstream
from opcompiler.ir.program import Operator
from opcompiler.lowering.core.registry import GRADIENTS
from opcompiler.optimizer.clipping import Clip
from opcompiler.optimizer.regularizers import Regularizer
from opcompiler.optimizer.state import new_state

Pairs: TypeAlias = list[tuple[Variable, Variable]]


@dataclasses.dataclass(frozen=True)
class Update:
    """One parameter's part in a step. A rule overwrites `value`, which is float32 or wider."""

    parameter: Variable
    value: Variable
    gradient: Variable


class Optimizer(abc.ABC):
    _regularizer: Regularizer | None = None  # For the parameters that have none of their own.

    def __init__(self, parameters: Names | None, grad_clip: Clip | None) -> None:
        if not isinstance(grad_clip, Clip | None):
            message = f"grad_clip is {grad_clip!r}, expected ClipGradByGlobalNorm or the like"
            arguments.refuse(message, InvalidTypeError)
        self._parameters, self._clip = parameters, grad_clip

    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: Names | None = None,
        no_grad_set: Names | None = None,
    ) -> tuple[list[Operator], Pairs]:
        """Makes each run of the loss's program a step. Returns its ops, and (parameter, gradient)s.

        By default it trains every parameter that the loss depends on.
        """
        block = arguments.variable(loss, "loss").block
        if math.prod(loss.shape or ()) != 1 or FREE in (loss.shape or ()):
            arguments.refuse(f"loss is {loss!r}, expected one number; reduce it with layers.mean")
        if loss._value is not None:
            arguments.refuse("loss is from eager mode, which records no program to train")
        trained = trained_by(loss, self._parameters if parameters is None else parameters)
        with appending_a_step(block, startup_program):
            pairs = self._gradients(loss, trained, no_grad_set)
            self._apply(loss, pairs)
        start = max(op.idx for op in block.ops if op.type == GRADIENTS)
        return block.ops[start:], pairs

    def _gradients(
        self, loss: Variable, trained: Sequence[Variable], no_grad_set: Names | None
    ) -> Pairs:
        pairs = append_backward(loss, trained, no_grad_set)
        if not pairs:
            arguments.refuse("no gradient passes from loss to any of the parameters")
        return pairs

    def _apply(self, loss: Variable, pairs: Pairs) -> None:
        masters = {p: _master_copy(p) for p, _ in pairs if p.dtype in ("float16", "bfloat16")}
        grads = [g.astype("float32") if p in masters else g for p, g in pairs]
        updates = []
        for parameter, grad in self._clipped(dict(zip(dict(pairs), grads, strict=True))).items():
            value = masters.get(parameter, parameter)
            decay = parameter.regularizer or self._regularizer
            updates.append(Update(parameter, value, grad + decay(value) if decay else grad))
        self._update(loss, updates)
        for parameter, master in masters.items():
            layers.assign(master.astype(as_dtype(parameter.dtype)), parameter)

    def _clipped(self, grads: dict[Variable, Variable]) -> dict[Variable, Variable]:
        return grads if self._clip is None else self._clip._limit(grads)

    @abc.abstractmethod
    def _update(self, loss: Variable, updates: Sequence[Update]) -> None:
        """Appends the ops of the rule."""


def trained_by(loss: Variable, parameters: Names | None) -> list[Variable]:
    block = loss.block
    if parameters is None:
        # What the forward pass overwrites, such as running statistics, is not learnt by gradients.
        forward = (op for op in upstream(block.ops, [loss.name]) if not op.training_only)
        written = {name for op in forward for name in op.output_arg_names}
        return [x for x in block.all_parameters() if x.name not in written]
    try:
        chosen = [block.var(name) for name in dict.fromkeys(names_of(parameters))]
    except Error as error:
        arguments.refuse(f"parameters: {error}", type(error))
    for x in chosen:
        if not x.persistable or x.dtype is None or not is_floating(x.dtype):
            arguments.refuse(f"parameters holds {x!r}, expected floating-point state")
    return chosen


@contextlib.contextmanager
def appending_a_step(block: Block, startup: Any) -> Iterator[None]:
    """Builds for training only. After a refusal, the program is left with no part of a step."""
    main = block.program
    if startup is None:  # Outside the program's guard, the default startup program is another's.
        remembered = None if main is default_main_program() else main._startup
        startup = remembered or default_startup_program()
    if not isinstance(startup, Program):
        arguments.refuse(f"startup_program is {startup!r}, expected a Program", InvalidTypeError)
    before, variables = list(block.ops), dict(block.vars)
    try:
        with program_guard(main, startup), name_scope("optimizer"), training_only():
            yield
    except Error:
        block.ops[:], block.vars = before, variables
        raise


def _master_copy(parameter: Variable) -> Variable:
    """State that holds a half-precision parameter in float32, so that small steps add up.

    It follows the parameter whenever that is set from outside, as it is before the first step.
    """
    master = new_state(f"{parameter.name}_master", parameter.shape or (), "float32")
    current = master.astype(as_dtype(parameter.dtype)) == parameter
    return layers.assign(layers.where(current, master, parameter.astype("float32")), master)
