"""Turns what Paddle saves for a StaticRNN or a DynamicRNN into a scan.

The first is one op, `recurrent`. The second is a `while`, with ops around and inside it that sort
the sequences by length and move them through tensor arrays.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opcompiler.building.control_flow import Part, mixes_rows, scan, written
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import Operator, Variable

REPLACED = {
    *("recurrent", "rnn_memory_helper", "lod_rank_table", "max_sequence_len", "shrink_rnn_memory"),
    *("lod_tensor_to_array", "array_to_lod_tensor", "reorder_lod_tensor_by_rank"),
}


class Recurrence(NamedTuple):
    """A scan but for its body. `given` is as for `scan`, and `results` are names in the body."""

    type: str
    given: Mapping[str, Mapping[str, str]]
    outputs: Sequence[str]
    results: Sequence[str]
    attrs: Mapping[str, Any]

    def finished(self, place: Operator, body: Sequence[Operator], outer: Sequence[str]) -> Operator:
        """The op, whose `body` writes the variables `outer` that are at home around it."""
        own = {name for names in self.given.values() for name in names}
        body = [op for op in body if op.type != "oc.unset" or own.isdisjoint(op.output_arg_names)]
        state = {name: name for name in outer if name not in self.results}
        given, outputs = dict(self.given), {"Out": self.outputs}
        if self.type == "oc.scan":
            outputs["Last"] = [*(f"{name}@last" for name in given["Memories"]), *state]
            given["Memories"] = {**given["Memories"], **state}
        else:
            given["State"], outputs["StateOut"] = state, list(state)
        place = dataclasses.replace(place, type=self.type, attrs=self.attrs)
        return scan(place, given, Part(body, [*self.results, *state]), outputs)


def found_in(
    blocks: Sequence[Sequence[Operator]], variables: Mapping[str, Variable]
) -> tuple[list[list[Operator]], dict[Operator, Recurrence]]:
    """The blocks without the ops that only steer a recurrence, and what each op of one means."""
    left, found = [list(ops) for ops in blocks], {}
    for ops in left:
        for op in list(ops):
            index = op.attrs.get("sub_block")
            if not (isinstance(index, int) and 0 < index < len(left)):
                continue
            if op.type == "recurrent":
                found[op] = _static(op, left[index])
            elif op.type == "while" and (loop := _Loop(ops, left[index])).steps:
                recurrence = loop.recurrence(variables)
                given = [name for names in recurrence.given.values() for name in names.values()]
                slots = {"inputs": {"X": tuple(given)}, "outputs": {"Out": recurrence.outputs}}
                ops[ops.index(op)] = new = dataclasses.replace(op, type="recurrent", **slots)  # type: ignore[arg-type]
                found[new] = recurrence
                loop.drop_steering()
    return left, found


def _static(op: Operator, body: Sequence[Operator]) -> Recurrence:
    """A step input or an output has one name, inside the step and outside."""
    attrs: Mapping[str, Any] = op.attrs
    before, after = (list(attrs.get(name) or ()) for name in ("ex_states", "states"))
    first = op.input("initial_states")
    if op.attrs.get("reverse") or not len(before) == len(after) == len(first):
        raise InvalidValueError("recurrent: it is reversed, or its states do not pair up")
    outputs = [name for name in op.output("outputs") if name in written(body)]
    memories = dict(zip(before, first, strict=True))
    given = {"X": {name: name for name in op.input("inputs")}, "Memories": memories}
    return Recurrence("oc.scan", given, outputs, outputs + after, {})


class _Loop:
    """A `while` that may be a DynamicRNN. `steps` are the ops that read its step inputs."""

    def __init__(self, around: list[Operator], body: list[Operator]) -> None:
        self._around, self._body, self._steering = around, body, set[Operator]()
        arrays = _made_by(around, "lod_tensor_to_array")
        self.steps = [x for x in body if x.type == "read_from_array" and _x(x) in arrays]

    def recurrence(self, variables: Mapping[str, Variable]) -> Recurrence:
        around, body = self._around, self._body
        splits = [self._take(around, "lod_tensor_to_array", _x(op)) for op in self.steps]
        table = self._take(around, "lod_rank_table", splits[0].input("RankTable")[0])
        inputs = {_out(table): _x(table)}
        inputs |= {_out(op): _x(split) for op, split in zip(self.steps, splits, strict=True)}
        self._steering.update(self.steps)
        self._steering.add(self._take(body, "increment", self.steps[0].input("I")[0]))

        memories, static, updates, starts = {}, {}, [], []
        for op in _made_by(body, "shrink_rnn_memory").values():
            self._steering.add(op)
            if _x(op) not in _made_by(body, "read_from_array"):
                static[_out(op)] = _x(self._take(around, "reorder_lod_tensor_by_rank", _x(op)))
                continue
            array = _x(self._take(body, "read_from_array", _x(op)))
            memories[_out(op)], start = self._start(_x(self._take(around, "write_to_array", array)))
            updates.append(_x(self._take(body, "write_to_array", array)))
            starts.append(start)

        outputs, results = [], []
        for op in around:
            if _out(table) in op.input("RankTable"):
                self._steering.add(op)
                if op.type == "array_to_lod_tensor":
                    outputs.append(_out(op))
                    results.append(_x(self._take(body, "write_to_array", _x(op))))
                elif op.type == "max_sequence_len":  # It is read only by the loop's tests.
                    self._steering.update(x for x in around + body if _out(op) in x.input("Y"))
        step = Part([op for op in body if op not in self._steering], results + updates)
        attrs = {"starts": tuple(starts), "level": table.attrs.get("level", 0)}
        attrs["mixes_sequences"] = mixes_rows(step, [*inputs, *memories, *static], variables)
        given = {"X": inputs, "Memories": memories, "State": {}, "Static": static}
        return Recurrence("oc.ragged_scan", given, tuple(outputs), step.results, attrs)

    def drop_steering(self) -> None:
        for ops in self._around, self._body:
            ops[:] = [op for op in ops if op not in self._steering]

    def _start(self, name: str) -> tuple[str, str]:
        """What a memory starts from, and how that is shared among the sequences."""
        around = self._around
        if name in _made_by(around, "reorder_lod_tensor_by_rank"):
            return _x(self._take(around, "reorder_lod_tensor_by_rank", name)), "by_sequence"
        fill = _made_by(around, "fill_constant_batch_size_like").get(name)
        first = fill and _made_by(around, "read_from_array").get(fill.input("Input")[0])
        if not (fill and first and _x(first) in _made_by(around, "lod_tensor_to_array")):
            return name, "by_rank"
        self._steering.add(first)
        attrs = {k: fill.attrs[k] for k in ("dtype", "value") if k in fill.attrs}
        attrs["shape"] = (1, *fill.attr("shape")[1:])
        constant = dataclasses.replace(fill, type="fill_constant", inputs={}, attrs=attrs)
        around[around.index(fill)] = constant
        return name, "shared"

    def _take(self, ops: Iterable[Operator], op_type: str, name: str) -> Operator:
        """The op of that type that writes `name`. It only steers the loop."""
        if (op := _made_by(ops, op_type).get(name)) is None:
            raise InvalidValueError(f"a DynamicRNN has no {op_type} that writes {name}")
        self._steering.add(op)
        return op


def _made_by(ops: Iterable[Operator], op_type: str) -> dict[str, Operator]:
    return {name: op for op in ops if op.type == op_type for name in op.output("Out")}


def _x(op: Operator) -> str:
    return next(iter(op.input("X")), "")


def _out(op: Operator) -> str:
    return next(iter(op.output("Out")), "")
