"""Passes over ops. Each is one loop: linear in the number of ops, recursing only into bodies."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from opcompiler.ir.program import Operator, Program

P = TypeVar("P", bound=Program[Any])

ON_DEMAND = "on_demand"
"""An op with this attribute writes its last output, which is state, only if another is needed."""


def upstream(ops: Sequence[Operator], names: Iterable[str]) -> list[Operator]:
    """The ops that the final values of `names` depend on, in order."""
    wanted, kept = set(names), []
    for op in reversed(ops):
        if not wanted.isdisjoint(op.output_arg_names):
            wanted.difference_update(op.output_arg_names)
            wanted.update(op.input_arg_names)
            kept.append(op)
    return kept[::-1]


def downstream(
    ops: Sequence[Operator], names: Iterable[str], barriers: Collection[str] = ()
) -> list[Operator]:
    """The ops that depend on `names` other than through `barriers`, in order."""
    reached, kept = {name for name in names if name not in barriers}, []
    for op in ops:
        if not reached.isdisjoint(op.input_arg_names):
            reached.update(name for name in op.output_arg_names if name not in barriers)
            kept.append(op)
    return kept


def sources(ops: Iterable[Operator]) -> dict[str, Operator]:
    """The variables that are read before they are written, each with its first reader."""
    found: dict[str, Operator] = {}
    written: set[str] = set()
    for op in ops:
        for name in op.input_arg_names:
            if name not in written:
                found.setdefault(name, op)
        written.update(op.output_arg_names)
    return found


def sinks(ops: Iterable[Operator]) -> list[str]:
    """The first output of each op none of whose results is read afterwards."""
    read: set[str] = set()
    found = []
    for op in reversed(list(ops)):
        if read.isdisjoint(op.output_arg_names):
            found += op.output_arg_names[:1]
        read.update(op.input_arg_names, op.output_arg_names)
    return found[::-1]


def map_bodies(op: Operator, function: Callable[[Operator], Operator]) -> Operator:
    """The op, with `function` applied to each op that is directly in one of its bodies."""
    bodies = {
        name: dataclasses.replace(body, ops=tuple(map(function, body.ops)))
        for name, body in op.bodies.items()
    }
    return dataclasses.replace(op, bodies=bodies) if bodies else op


def with_writes_for(ops: Sequence[Operator], names: Iterable[str]) -> Sequence[Operator]:
    """The ops, less the writes on demand that `names` do not demand."""

    def without_write(op: Operator) -> Operator:
        if not op.attrs.get(ON_DEMAND):
            return op
        return dataclasses.replace(op, outputs={k: xs[:-1] for k, xs in op.outputs.items()})

    pure = list(map(without_write, ops))
    demanded = set(upstream(pure, names)) if pure != ops else ()
    return [op if plain in demanded else plain for op, plain in zip(ops, pure, strict=True)]


def prune(program: P, names: Collection[str]) -> P:
    """A copy with only the ops and variables that `names` depend on.

    Every input stays declared, so that the copy takes the same feed.
    """
    block = program.global_block()
    ops = upstream(with_writes_for(block.ops, names), names)
    used = set(names).union(*(op.input_arg_names + op.output_arg_names for op in ops))
    dropped = [n for n, variable in block.vars.items() if n not in used and not variable.is_data]
    return program.with_ops(ops, dropped)


def strip(program: P, inputs: Collection[str], outputs: Collection[str]) -> P:
    """A copy that is fed `inputs`, and has only what `outputs` need from there on.

    As in a feed, an input takes the place of the first value that is written to its variable.
    """
    program = program.with_ops(program.global_block().ops)
    block, ops = program.global_block(), []
    waiting = {name for name in inputs if not block.vars[name].persistable} - {*sources(block.ops)}

    def written(name: str) -> str:
        if name not in waiting:
            return name
        waiting.remove(name)
        while name in block.vars:
            name += "_unused"
        return str(block.declare(name).name)

    for op in with_writes_for(block.ops, outputs):
        renamed = {slot: tuple(map(written, names)) for slot, names in op.outputs.items()}
        ops.append(dataclasses.replace(op, outputs=renamed))
    for variable in map(block.var, inputs):
        variable.is_data, variable.persistable, variable.is_parameter = True, False, False
    ops = upstream(ops, outputs)
    used = set(outputs).union(*(op.input_arg_names + op.output_arg_names for op in ops))
    return program.with_ops(ops, block.vars.keys() - used)


def without_training(program: P) -> P:
    """A copy without the ops that only training needs, nor those that use their results."""
    block = program.global_block()
    stored = {name for name, variable in block.vars.items() if variable.persistable}
    ops, lost = _forward(block.ops, stored)
    used = {name for op in ops for name in op.input_arg_names + op.output_arg_names}
    return program.with_ops(ops, dropped=lost - used)


def _forward(ops: Iterable[Operator], stored: Collection[str]) -> tuple[list[Operator], set[str]]:
    """The ops that stay, and the variables that are left without a value."""
    lost: set[str] = set()
    kept = []
    for op in ops:
        bodies, stays = {}, not op.training_only and lost.isdisjoint(op.input_arg_names)
        for name, body in op.bodies.items():
            inner, missing = _forward(body.ops, [x for x in body.parameters if x in stored])
            bodies[name] = dataclasses.replace(body, ops=tuple(inner))
            stays &= missing.isdisjoint(body.results)
        if stays:
            lost.difference_update(op.output_arg_names)
            kept.append(dataclasses.replace(op, bodies=bodies) if bodies else op)
        else:  # State outlives the op that updated it, so its readers can stay.
            lost.update(name for name in op.output_arg_names if name not in stored)
    return kept, lost


class SingleAssignment(NamedTuple):
    ops: list[Operator]
    final: Mapping[str, str]  # From a variable to the last value written to it.
    variable: Mapping[str, str]  # From a written value to its variable.


def single_assignment(
    ops: Sequence[Operator], initial: Collection[str], replaced: Collection[str] = ()
) -> SingleAssignment:
    """Renames outputs so that each name stands for one value: `x`, `x#1`, `x#2`.

    The names in `initial` already have a value before the first op. So do those in `replaced`,
    and that value also stands in for the first one written to them.
    """
    mentioned = {name for op in ops for name in op.input_arg_names + op.output_arg_names}
    mentioned.update(initial, replaced)
    versions = dict.fromkeys([*initial, *replaced, *sources(ops)], 0)
    discard = set(replaced)
    final: dict[str, str] = {}
    variable: dict[str, str] = {}

    def write(name: str) -> str:
        value = name
        while value in versions or (value != name and value in mentioned):
            versions[name] += 1
            value = f"{name}#{versions[name]}"
        versions[value] = 0
        if name in discard:
            discard.remove(name)
        else:
            final[name], variable[value] = value, name
        return value

    renamed = []
    for op in ops:
        inputs = {slot: tuple(final.get(n, n) for n in names) for slot, names in op.inputs.items()}
        outputs = {slot: tuple(map(write, names)) for slot, names in op.outputs.items()}
        renamed.append(dataclasses.replace(op, inputs=inputs, outputs=outputs))
    return SingleAssignment(renamed, final, variable)
