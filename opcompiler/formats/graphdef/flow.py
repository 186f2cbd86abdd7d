"""Turns Switch and Merge into conditionals and loops that have bodies.

A tensor's place is the list of branches and loop frames that it is inside. Switch and Enter go one
deeper, and Merge and Exit come back out. A body is what its results need from inside its place.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from opcompiler.building.control_flow import Part, conditional, loop, written
from opcompiler.formats.graphdef.nodes import RESULTS, Node, index_of, node_of, output_name
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import AFTER, DEEPEST, POSITIONAL, Operator


class Level(NamedTuple):
    key: str  # A conditional's predicate, or a loop's frame.
    branch: bool | None  # None in a loop.


Place: TypeAlias = tuple[Level, ...]


class Structurer:
    """`convert` gives the op for a node that is no part of the control flow, or None for none."""

    def __init__(
        self, nodes: Mapping[str, Node], convert: Callable[[Node], Operator | None]
    ) -> None:
        self._nodes, self._convert = nodes, convert
        self._places: dict[str, Place] = {}  # Of nodes. A Switch is outside what it starts.
        self._preds: dict[str, str] = {}  # Of each Switch that starts a branch.
        self._parents: dict[tuple[str, int], tuple[str, int]] = {}
        self._members: dict[object, list[Node]] = collections.defaultdict(list)
        self._ops: dict[str, Operator | None] = {}  # By the names of their outputs.
        for node in nodes.values():
            self._places[node.name] = self._locate(node)
        self._joins = [node for node in nodes.values() if self._is_join(node)]
        for node in nodes.values():
            self._connect(node)
        for node in self._joins:
            self._members[self._conditional(node)].append(node)

    def is_outermost(self, node: Node) -> bool:
        return not self._places[node.name] and node.op != "Switch"

    def region(self, node: Node) -> str | None:
        """Stands for the outermost conditional or loop that a node is in."""
        return next((level.key for level in self._places[node.name]), None)

    def ops(self) -> list[Operator]:
        """The outermost ops. They include those behind a Switch that no Merge follows."""
        consumed = {node_of(name) for node in self._nodes.values() for name in node.inputs}
        targets: list[str] = []
        for node in self._nodes.values():
            place = self._places[node.name]
            closed = (
                level.branch is None or self._root(node.name, depth) in self._members
                for depth, level in enumerate(place)
            )
            if not any(closed) and not (node.op == "Switch" and node.name in consumed):
                count = {"Switch": 2, RESULTS: len(node.inputs)}.get(node.op, 1)
                targets += (output_name(node.name, index) for index in range(count))
        return self._needed_for(targets, lambda name: True)

    # Where each node is.

    def _place(self, tensor: str) -> Place:
        name = node_of(tensor)
        if name not in self._preds:
            return self._places.get(name, ())
        return (*self._places[name], Level(self._preds[name], tensor != name))

    def _reads(self, node: Node) -> list[str]:
        return node.inputs + self.controls(node)

    def controls(self, node: Node) -> list[str]:
        """To wait for a Switch is to wait for its data, since it has no output that is sure."""
        sources = (self._nodes[name] for name in node.controls)
        return [x.inputs[0] if x.op == "Switch" and x.inputs else x.name for x in sources]

    def _locate(self, node: Node) -> Place:
        if len(node.inputs) < {"Switch": 2, "Enter": 1, "Exit": 1, "LoopCond": 1}.get(node.op, 0):
            raise InvalidValueError(f"{node.name}, a {node.op}, lacks an input")
        place = max(map(self._place, self._reads(node)), key=len, default=())
        if node.op == "Switch" and self._nodes[node_of(node.inputs[1])].op != "LoopCond":
            pred = node.inputs[1]
            while (source := self._nodes[node_of(pred)]).op == "Identity" and source.inputs:
                pred = source.inputs[0]
            self._preds[node.name] = pred
        elif node.op == "Enter":
            place = (*place, Level(str(node.attrs.get("frame_name")), None))
        elif node.op == "Exit" or self._is_join(node):
            place = place[:-1]
        if len(place) + (node.name in self._preds) > DEEPEST:
            raise InvalidValueError(f"at {node.name}, control flow nests more than {DEEPEST} deep")
        return place

    def _is_join(self, node: Node) -> bool:
        """Whether this is a Merge of the two branches of one conditional."""
        if node.op != "Merge" or len(node.inputs) != 2:
            return False
        a, b = map(self._place, node.inputs)
        same = a and b and a[:-1] == b[:-1] and a[-1].key == b[-1].key
        return bool(same) and {a[-1].branch, b[-1].branch} == {False, True}

    # Which Merges belong together. Many conditionals can share a predicate, so it is those whose
    # branches touch.

    def _root(self, name: str, depth: int) -> tuple[str, int]:
        member = name, depth
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = self._parents.get(parent, parent)
            member = parent
        return member

    def _connect(self, node: Node) -> None:
        place = self._places[node.name]
        depths = len(place) + self._is_join(node)
        for source in map(node_of, self._reads(node)):
            for depth in range(min(depths, len(self._places[source]))):
                self._parents[self._root(source, depth)] = self._root(node.name, depth)
        if node.op in ("Enter", "Merge", "Switch", "Exit", "LoopCond"):
            frame = self._place(node.inputs[0]) if node.op == "Exit" else place
            self._members[frame, node.op].append(node)

    def _conditional(self, join: Node) -> tuple[str, int]:
        return self._root(join.name, len(self._places[join.name]))

    # Ops.

    def _needed_for(
        self, results: Iterable[str], is_inside: Callable[[str], bool]
    ) -> list[Operator]:
        """The ops that make `results` from what is not inside, in order."""
        ops: dict[Operator, None] = {}
        pending: list[tuple[Operator | None, Iterator[str]]] = [(None, iter(results))]
        entered: set[Operator] = set()
        while pending:
            op, names = pending[-1]
            if (name := next(names, None)) is None:
                ops |= {op: None} if op else {}
                pending.pop()
            elif is_inside(name) and (source := self._op(name)) and source not in ops:
                if source in entered:
                    raise InvalidValueError(f"the control flow around {name} has a cycle")
                entered.add(source)
                pending.append((source, iter(source.input_arg_names)))
        return list(ops)

    def _op(self, tensor: str) -> Operator | None:
        if tensor not in self._ops:
            node = self._nodes[node_of(tensor)]
            if node.op == "Switch":
                op: Operator | None = self._switch(node, tensor)
            elif self._is_join(node):
                op = self._cond(node) if tensor == node.name else self._which(node)
            elif node.op == RESULTS and index_of(tensor) < len(node.inputs):
                op = self._result(node, tensor)
            else:
                op = self._loop(node) if node.op == "Exit" else self._plain(node)
            count = 1 if op else max(len(node.attr("dtypes")), 1)
            outputs = (
                op.output_arg_names if op else [output_name(node.name, i) for i in range(count)]
            )
            if tensor not in outputs:
                raise InvalidValueError(f"{tensor} is read, and {node.name} has no such output")
            for name in outputs:  # A variable that it assigns is there already.
                self._ops.setdefault(name, op)
        return self._ops[tensor]

    def _plain(self, node: Node) -> Operator | None:
        op = self._convert(node)
        return op and self._after(op, [node])

    def _after(self, op: Operator, nodes: Iterable[Node]) -> Operator:
        names = (name for node in nodes for name in self.controls(node))
        controls = tuple(dict.fromkeys([*op.input(AFTER), *names]))
        return dataclasses.replace(op, inputs={**op.inputs, AFTER: controls}) if controls else op

    def _assigned(self, *parts: Part) -> list[str]:
        """The variables that some parts assign. Each leaves its op as one more result."""
        names = written(op for part in parts for op in part.ops)
        return [name for name in names if self._ops.get(name) is None]

    def _result(self, node: Node, tensor: str) -> Operator:
        index = index_of(tensor)
        inputs, attrs = {POSITIONAL: (node.inputs[index],)}, {"T": node.attr("T")[index]}
        return self._after(Operator("tf.Identity", inputs, {POSITIONAL: (tensor,)}, attrs), [node])

    def _switch(self, node: Node, tensor: str) -> Operator:
        outputs, attrs = {POSITIONAL: (tensor,)}, {"T": node.attrs.get("T", "float32")}
        if node.name not in self._preds:  # In a loop's body, it gives the value for this turn.
            return Operator("tf.Identity", {POSITIONAL: (node.inputs[0],)}, outputs, attrs)
        attrs["branch"] = tensor != node.name
        return self._after(
            Operator("tf.Switch", {POSITIONAL: tuple(node.inputs)}, outputs, attrs), [node]
        )

    def _cond(self, join: Node) -> Operator:
        joins = self._members[self._conditional(join)]
        *outer, (pred, _) = self._place(join.inputs[0])

        def part(branch: bool) -> Part:
            results = [
                x for node in joins for x in node.inputs if self._place(x)[-1].branch is branch
            ]
            return Part(
                self._needed_for(results, lambda x: len(self._place(x)) > len(outer)), results
            )

        parts = part(True), part(False)
        assigned = self._assigned(*parts)
        then, otherwise = (Part(ops, [*results, *assigned]) for ops, results in parts)
        op = conditional(pred, then, otherwise, [*(node.name for node in joins), *assigned])
        return self._after(dataclasses.replace(op, attrs={"types": _types(joins)}), joins)

    def _which(self, join: Node) -> Operator:
        """A Merge's second output: which of its inputs it passed on."""
        pred, branch = self._place(join.inputs[1])[-1]
        outputs = {POSITIONAL: (output_name(join.name, 1),)}
        return Operator("tf.MergeIndex", {POSITIONAL: (pred,)}, outputs, {"second": bool(branch)})

    def _loop(self, exit: Node) -> Operator:
        frame = self._place(exit.inputs[0])
        enters, merges, switches, exits, tests = (
            self._members[frame, op] for op in ("Enter", "Merge", "Switch", "Exit", "LoopCond")
        )
        starts, results = [], []
        merges = [node for node in merges if not self._is_join(node)]
        for merge in merges:
            sources = {(x := self._nodes[node_of(name)]).op: x for name in merge.inputs}
            if sources.keys() == {"Enter", "NextIteration"}:
                starts.append(sources["Enter"])
                results += sources["NextIteration"].inputs[:1]
        if not frame or len(tests) != 1 or not len(merges) == len(results) > 0:
            raise InvalidValueError(
                f"{exit.name} leaves a loop that lacks a part, such as LoopCond"
            )
        constants = [node for node in enters if node not in starts]
        carried = {merge.name: x.inputs[0] for merge, x in zip(merges, starts, strict=True)}
        captured = {node.name: node.inputs[0] for node in constants}

        def part(results: Sequence[str]) -> Part:
            ops = self._needed_for(results, lambda x: x not in carried and x not in captured)
            return Part(ops, results)

        merge_of = {node.name: node.inputs[0] for node in switches}
        leaving = {merge_of.get(node.inputs[0]): node.name for node in exits}
        outputs = [leaving.get(node.name, f"{node.name}/Exit") for node in merges]
        test, turn = part(tests[0].inputs[:1]), part(results)
        if assigned := self._assigned(test):
            raise InvalidValueError(f"the test of a loop, {tests[0].name}, assigns {assigned[0]}")
        assigned = self._assigned(turn)
        turn = Part(turn.ops, [*results, *assigned])
        carried |= {name: name for name in assigned}
        needs = test.needs() + turn.needs()
        captured |= {name: name for name in needs if name not in carried and name not in captured}
        op = loop(carried, test, turn, outputs + assigned, captured=captured)
        op = dataclasses.replace(op, attrs={"types": _types(starts + constants)})
        return self._after(op, enters)


def _types(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(str(node.attrs.get("T", "float32")) for node in nodes)
