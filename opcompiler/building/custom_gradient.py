"""Gradients written in ops. Each use builds a small program, which runs in the backward pass."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from opcompiler.building import unique_name
from opcompiler.building.defaults import data, program_guard
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import format_type, is_inexact
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError, suggestion
from opcompiler.ir.program import Operator, Slots
from opcompiler.lowering.core import context, registry
from opcompiler.lowering.core.checks import is_free
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Caller, Runner

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class ForwardOp:
    """What a gradient function is told. The variables are in the order of the op's slots."""

    type: str
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    attrs: Mapping[str, Any]  # With the defaults filled in.

    def get_attr(self, name: str) -> Any:
        if name not in self.attrs:
            hint = suggestion(name, self.attrs)
            raise InvalidValueError(f"{self.type} has no attribute {name!r}{hint}")
        return self.attrs[name]


def register_gradient(op_type: str) -> Callable[[F], F]:
    """Replaces an op's gradient, in every program, by the decorated function.

    The function takes the op and the gradient of each of its outputs, and builds the gradient of
    each input from ordinary ops. It returns a list, in which None means no gradient, or for an op
    with one input the Variable alone.
    """
    if not isinstance(op_type, str):
        raise InvalidTypeError(f"register_gradient: op_type is {op_type!r}, expected an op's name")

    def register(function: F) -> F:
        registry.replace_gradient(op_type, functools.partial(_apply, function))
        return function

    return register


def _apply(
    function: Callable[..., Any], op: Operator, inputs: Values, outputs: Values, cotangents: Values
) -> Values:
    definition = registry.definition(op)
    reads = _in_order(op.inputs, [spec.slot for spec in definition.inputs])
    writes = _in_order(op.outputs, definition.outputs)
    attrs = {name: parameter.default for name, parameter in definition.attrs.items()}
    feed: Values = {}

    def declare(role: str, names: Sequence[str], values: Values) -> list[Variable]:
        variables = []
        for index, x in enumerate(values[name] for name in names):
            variable = data(f"{role}{index}", [None if is_free(n) else n for n in x.shape], x.dtype)
            variable.stop_gradient, feed[variable.name] = False, x
            variables.append(variable)
        return variables

    with program_guard(program := Program(), Program()), unique_name.guard():
        ins, outs = declare("input", reads, inputs), declare("output", writes, outputs)
        forward = ForwardOp(op.type, ins, outs, attrs | definition.bind(op))
        result = function(forward, *declare("grad", writes, cotangents))
    grads = list(result) if isinstance(result, list | tuple) else [result]
    if len(grads) != len(reads) or not all(isinstance(x, Variable | None) for x in grads):
        raise InvalidValueError(f"it returned {result!r}, expected a Variable or None for {reads}")

    pairs = [
        (name, grad)
        for name, grad in zip(reads, grads, strict=True)
        if grad is not None and is_inexact(inputs[name].dtype)
    ]
    plan = make_plan(program.global_block(), feed, [grad.name for _, grad in pairs], detach=True)
    caller = Caller()
    caller.checks = context.current.get().checks
    values, _ = Runner(plan, Options.on(tuned=False).pure()).call({}, feed, caller)
    totals: Values = {}
    for (name, _), value in zip(pairs, values, strict=True):
        found, wanted = (format_type(x.dtype, x.shape) for x in (value, inputs[name]))
        if found != wanted:
            raise InvalidValueError(f"it gives {found} for {name}, expected {wanted}")
        totals[name] = totals[name] + value if name in totals else value
    return totals


def _in_order(slots: Slots, order: Sequence[str]) -> list[str]:
    return [name for slot in order for name in slots.get(slot, ())]
