"""Turns Paddle's blocks into conditionals, loops and scans that have bodies.

A block reads and writes the variables of those around it. A variable's home is the innermost block
that holds every mention of it, so what a body gives back is what it writes away from home.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from opcompiler.building.control_flow import conditional_in_place, derived, loop_in_place, written
from opcompiler.formats.paddle import recurrences
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.passes import sources
from opcompiler.ir.program import DEEPEST, Operator, Variable
from opcompiler.lowering.core import registry

_Path: TypeAlias = tuple[int, ...]  # A block, after those around it.

_BLOCKS = ("while", "conditional_block", "conditional_block_infer", "recurrent")
_ARRAY_READERS = ("read_from_array", "lod_array_length", "tensor_array_to_tensor")
_UNDEFINED = 1.77113e27  # What `to_static` puts in a variable that Python has not assigned yet.


def structured(
    blocks: Sequence[Sequence[Operator]], variables: Mapping[str, Variable]
) -> list[Operator]:
    """The ops of the first block, with the others as their bodies.

    An op's `sub_block` is an index into `blocks`. Inputs are known by `is_data` or a `feed` op.
    """
    return _Structurer(blocks, variables).ops((0,))


@dataclasses.dataclass
class _Choice:
    """A conditional that may yet take in the blocks and selections that follow it."""

    place: Operator
    pred: str
    negated: bool  # Whether `pred` is the opposite of `test`.
    test: object  # The same for all choices that one value decides.
    sides: dict[bool, list[Operator]]  # By the value of `test`.
    taken_in: list[Operator]  # The ops that it stands for.

    def reads(self) -> set[str]:
        return {self.pred, *sources(self.sides[True]), *sources(self.sides[False])}

    def writes(self) -> list[str]:
        return written([*self.sides[True], *self.sides[False]])


class _Structurer:
    def __init__(
        self, blocks: Sequence[Sequence[Operator]], variables: Mapping[str, Variable]
    ) -> None:
        self._blocks, self._recurrences = recurrences.found_in(blocks, variables)
        self._variables = variables
        self._homes: dict[str, _Path] = {}
        self._users: dict[str, set[Operator]] = {}
        self._entered: set[int] = set()
        placed = list(self._walk((0,)))
        for op, path in placed:
            for name in op.input_arg_names + op.output_arg_names:
                self._homes[name] = _common(self._homes.get(name, path), path)
                self._users.setdefault(name, set()).add(op)
        self._homes |= {name: (0,) for name, x in variables.items() if x.persistable or x.is_data}
        self._every = [op for op, _ in placed if op.type not in _BLOCKS]
        self._arrays = _arrays(self._every)
        self._inputs = set(sources(self._every)) - self._arrays
        self._inputs.update(name for name, x in variables.items() if x.is_data)
        self._inputs.update(x for x, v in variables.items() if v.persistable)

    def _walk(self, path: _Path) -> Iterator[tuple[Operator, _Path]]:
        for op in self._blocks[path[-1]]:
            yield op, path
            if op.type in _BLOCKS:
                index = op.attrs.get("sub_block")
                if not isinstance(index, int) or not 0 < index < len(self._blocks):
                    raise InvalidValueError(f"{op.type} names the block {index}, which is missing")
                if index in self._entered:
                    raise InvalidValueError(f"more than one op runs the block {index}")
                if len(path) > DEEPEST:
                    raise InvalidValueError(f"blocks nest more than {DEEPEST} deep")
                self._entered.add(index)
                yield from self._walk((*path, index))

    def ops(self, path: _Path) -> list[Operator]:
        """The ops of a block, after those that make its own variables, if they are read unset."""
        items: list[Operator | _Choice] = []
        tests: dict[str, tuple[object, bool]] = {}  # What each flag equals, or is the opposite of.
        for op in self._blocks[path[-1]]:
            if op.type in ("while", "recurrent"):
                body = self._body(op, path)
                outer = {name for name, home in self._homes.items() if len(home) <= len(path)}
                outputs = [name for name in written(body) if name in outer]
                if op in self._recurrences:
                    items.append(self._recurrences[op].finished(op, body, outputs))
                else:
                    items.append(loop_in_place(op, _only(op, "Condition"), body, outputs))
            elif op.type in (*_BLOCKS, "select_input"):
                self._choose(op, path, tests, items)
            else:
                items.append(self._plain(op))
            follows = op.type == "logical_not" or (op.type == "cast" and _only(op, "X") in tests)
            source = tests.setdefault(_only(op, "X"), (object(), False)) if follows else None
            for name in op.output_arg_names + written(self._inner(op)):
                tests.pop(name, None)
            if source:
                tests[_output(op)] = source[0], source[1] ^ (op.type == "logical_not")
        ops = [x for item in items for x in self._finished(item, path)]
        unset = [
            derived(reader, "create_array" if name in self._arrays else "oc.unset", None, name)
            for name, reader in sources(ops).items()
            if self._homes.get(name) == path and (len(path) > 1 or name not in self._inputs)
        ]
        return [dataclasses.replace(op, training_only=False) for op in unset] + ops

    def _inner(self, op: Operator) -> Iterator[Operator]:
        for member in self._blocks[op.attr("sub_block")] if op.type in _BLOCKS else ():
            yield from [member, *self._inner(member)]

    def _body(self, op: Operator, path: _Path) -> list[Operator]:
        return self.ops((*path, op.attr("sub_block")))

    def _plain(self, op: Operator) -> Operator:
        if op.type == "rnn_memory_helper":
            return derived(op, "assign", _only(op, "X"), _output(op))
        if op.type == "write_to_array":
            return dataclasses.replace(op, inputs={**op.inputs, "Array": (_output(op),)})
        if op.type == "slice" and _only(op, "Input") in self._arrays:
            return dataclasses.replace(op, type="slice_array")
        return derived(op, "oc.unset", None, _output(op)) if _is_undefined(op) else op

    def _choose(
        self,
        op: Operator,
        path: _Path,
        tests: dict[str, tuple[object, bool]],
        items: list[Operator | _Choice],
    ) -> None:
        """Adds a block or a selection, to the last choice on the same test if it can go there."""
        pred = _only(op, "Mask" if op.type == "select_input" else "Cond")
        test, negated = tests.setdefault(pred, (object(), False))
        if op.type == "select_input":
            if len(op.input("X")) != 2:
                raise InvalidValueError(f"select_input takes 2 inputs X, got {len(op.input('X'))}")
            otherwise, then = ([derived(op, "assign", x, _output(op))] for x in op.input("X"))
        elif op.attrs.get("is_scalar_condition"):
            otherwise, then = [], self._body(op, path)
        else:
            registry.require_registered(x for x in self._every if x.type not in ("feed", "fetch"))
            raise InvalidValueError(f"{op.type}: is_scalar_condition=False is not supported")
        sides = {not negated: then, negated: otherwise}

        last = next((i for i in reversed(range(len(items))) if isinstance(items[i], _Choice)), 0)
        choice, between = (items[last], items[last + 1 :]) if items else (None, [])
        if (
            isinstance(choice, _Choice)
            and (choice.test, choice.place.training_only) == (test, op.training_only)
            and _commute(choice, [x for x in between if isinstance(x, Operator)])
        ):
            items.append(items.pop(last))
            choice.taken_in.append(op)
            for side, ops in sides.items():
                choice.sides[side] += ops
        else:
            items.append(_Choice(op, pred, negated, test, sides, [op]))

    def _finished(self, item: Operator | _Choice, path: _Path) -> list[Operator]:
        if isinstance(item, Operator):
            return [item]
        own = {x for op in item.taken_in for x in [op, *self._inner(op)]}
        selected = {_output(op) for op in item.taken_in if op.type == "select_input"}
        consumed = {x for op in item.taken_in if op.type == "select_input" for x in op.input("X")}
        outputs = [
            name
            for name in item.writes()
            if len(self._homes[name]) <= len(path)
            and (name in selected or name not in consumed or not self._is_private(name, own))
        ]
        sides = item.sides[not item.negated], item.sides[item.negated]
        pred, before = item.pred, []
        if item.place.type == "select_input":
            pred = f"{item.pred}@bool"
            self._homes[pred] = path
            cast = derived(item.place, "cast", item.pred, pred)
            before = [dataclasses.replace(cast, attrs={"out_dtype": "bool"})]
        return [*before, conditional_in_place(item.place, pred, *sides, outputs)] if outputs else []

    def _is_private(self, name: str, ops: set[Operator]) -> bool:
        return name not in self._inputs and self._users[name] <= ops


def _commute(choice: _Choice, ops: Sequence[Operator]) -> bool:
    """Whether `ops` can run before the choice, and not after it."""
    reads, writes = choice.reads(), set(choice.writes())
    return writes.isdisjoint(sources(ops)) and (reads | writes).isdisjoint(written(ops))


def _arrays(ops: Sequence[Operator]) -> set[str]:
    """The variables that are used as tensor arrays, and their copies and slices."""
    found = {_output(op) for op in ops if op.type == "write_to_array"}
    found.update(_only(op, "X") for op in ops if op.type in _ARRAY_READERS)
    undefined = {_output(op) for op in ops if _is_undefined(op)}
    alike = [
        {*op.input("X"), *op.input("Input"), *op.output("Out")}
        for op in ops
        if op.type in ("assign", "select_input")
        or (op.type == "slice" and not op.attrs.get("decrease_axis"))
    ]
    while reached := [x for x in alike if x & (found - undefined) and not x <= found]:
        found.update(*reached)
    return found


def _is_undefined(op: Operator) -> bool:
    if op.type != "assign_value":
        return False
    values = op.attrs.get("fp32_values") or op.attrs.get("fp64_values")
    value = values[0] if isinstance(values, tuple) and len(values) == 1 else None
    return isinstance(value, float) and math.isclose(value, _UNDEFINED, rel_tol=1e-6)


def _common(a: _Path, b: Iterable[int]) -> _Path:
    return tuple(x for x, y in zip(a, b, strict=False) if x == y)


def _only(op: Operator, slot: str) -> str:
    names = op.input(slot) or op.output(slot)
    if len(names) != 1:
        raise InvalidValueError(f"{op.type} needs one variable as {slot}, got {len(names)}")
    return names[0]


def _output(op: Operator) -> str:
    return _only(op, "Out")
