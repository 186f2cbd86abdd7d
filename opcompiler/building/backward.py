"""Gradients. One op in the program stands for the whole backward pass, which JAX derives."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from opcompiler.building import unique_name
from opcompiler.building.block import Block
from opcompiler.building.marks import new_operator
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names, Variable, names_of
from opcompiler.ir.dtypes import FREE, fits, is_inexact
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.ir.passes import downstream, upstream
from opcompiler.lowering.core.call import explain
from opcompiler.lowering.core.registry import GRADIENTS


def gradients(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Names | None = None,
) -> list[Variable]:
    """The gradient of the sum of `targets` with respect to each of `inputs`.

    `target_gradients` are the cotangents, by default all ones. An input that the targets do not
    depend on gets zeros. No gradient passes a variable in `no_grad_set`, or one whose
    `stop_gradient` is set at the time of this call.
    """
    targets, inputs = _variables(targets, "targets"), _variables(inputs, "inputs")
    if not targets:
        raise InvalidValueError("gradients: there are no targets")
    block = targets[0].block
    inputs = [block.var(variable.name) for variable in inputs]
    for variable in inputs:
        if variable.stop_gradient and _may_be_floating(variable):
            message = f"the gradient of {variable.name} is zero, because its stop_gradient is set"
            warnings.warn(message, stacklevel=2)
    cotangents = []
    if target_gradients is not None:
        given = target_gradients if isinstance(target_gradients, Sequence) else [target_gradients]
        if len(given) != len(targets):
            raise InvalidValueError(
                f"gradients: {len(targets)} targets but {len(given)} cotangents"
            )
        cotangents = [_cotangent(block, *pair) for pair in zip(targets, given, strict=True)]
    return _append(block, targets, inputs, cotangents, _stopped(block, no_grad_set))


def append_backward(
    loss: Variable, parameter_list: Names | None = None, no_grad_set: Names | None = None
) -> list[tuple[Variable, Variable]]:
    """Differentiates `loss`, and returns (parameter, gradient) for each parameter it depends on.

    Every other variable on the way that has a gradient gets one too, under its `grad_name`. Only
    those that a run uses are computed.
    """
    check_type(loss, "loss", Variable, "append_backward")
    block, is_stopped = loss.block, _stopped(loss.block, no_grad_set)
    reached = set() if is_stopped(loss.name) else {loss.name}
    for op in reversed(block.ops):
        if not reached.isdisjoint(op.output_arg_names):
            reached.update(
                name
                for name in op.input_arg_names
                if not is_stopped(name) and _may_be_floating(block.vars[name])
            )
    inputs = [variable for name, variable in block.vars.items() if name in reached]
    grads = dict(zip(inputs, _append(block, [loss], inputs, [], is_stopped), strict=True))
    chosen = block.all_parameters()
    if parameter_list is not None:
        chosen = [block.var(name) for name in names_of(parameter_list)]
    return [(parameter, grads[parameter]) for parameter in chosen if parameter in grads]


def _may_be_floating(variable: Variable) -> bool:
    return variable.dtype is None or is_inexact(variable.dtype)


def _variables(given: Any, name: str) -> list[Variable]:
    variables = list(given) if isinstance(given, list | tuple) else [given]
    for variable in variables:
        check_type(variable, name, Variable, GRADIENTS)
    return variables


def _stopped(block: Block, no_grad_set: Names | None) -> Callable[[str], bool]:
    listed = {block.var(name).name for name in names_of(no_grad_set)}
    return lambda name: name in listed or block.vars[name].stop_gradient


def _cotangent(block: Block, target: Variable, given: Variable | None) -> Variable:
    if given is None:
        return block.emit("fill_any_like", {"X": target}, {"value": 1})
    check_type(given, "target_gradients", Variable, GRADIENTS)
    cause = f"the cotangent {given!r} does not match its target {target!r}"
    op = dataclasses.replace(new_operator(GRADIENTS), outputs={"Grads": ("gradients",)})
    if given.dtype is not None and target.dtype is not None and given.dtype != target.dtype:
        raise explain(InvalidTypeError(cause), op, {})
    fixed = target.shape is not None and FREE not in target.shape
    if fixed and not fits(target.shape or (), given.shape):
        raise explain(InvalidValueError(cause), op, {})
    return given


def _append(
    block: Block,
    targets: Sequence[Variable],
    inputs: Sequence[Variable],
    cotangents: Sequence[Variable],
    is_stopped: Callable[[str], bool],
) -> list[Variable]:
    if targets[0]._value is not None:
        raise InvalidValueError("eager mode records no program, so it has no gradients")
    grads = []
    for variable in inputs:
        name = variable.grad_name
        name = unique_name.generate(name, block.vars) if block.has_var(name) else name
        grads.append(block.create_var(name, variable.shape, variable.dtype))
    if not inputs:
        return grads
    slots = {"Targets": targets, "Inputs": inputs, "Cotangents": cotangents}
    between = downstream(
        upstream(block._ops_from(names_of(inputs)), names_of(targets)), names_of(inputs)
    )
    on_the_way = [*names_of(inputs), *(name for op in between for name in op.output_arg_names)]
    barriers = tuple(name for name in dict.fromkeys(on_the_way) if is_stopped(name))
    op = dataclasses.replace(
        new_operator(GRADIENTS),
        inputs={slot: names_of(members) for slot, members in slots.items() if members},
        outputs={"Grads": names_of(grads)},
        attrs={"stopped": barriers} if barriers else {},
        training_only=True,
    )
    block.append(op)
    return grads
