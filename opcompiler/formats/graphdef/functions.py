"""Writes out the functions that a graph calls, in place of their calls.

If, Case and While become Switch and Merge, as they do inside TensorFlow, so that the control flow
of both its versions is read alike. The nodes of a function are named under the node that calls it.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opcompiler.formats.graphdef import schema, stand_ins
from opcompiler.formats.graphdef.nodes import (
    RESULTS,
    Node,
    ancestors,
    checked,
    node_of,
    output_name,
    reached,
    read_node,
)
from opcompiler.formats.graphdef.rewriting import restated
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import DEEPEST, Attribute
from opcompiler.lowering.core import registry
from opcompiler.lowering.ops.tf.ctc import DECODED

_MOST_NODES = 2**21  # That calls may add. Each function can call the next twice.
_SLOTS = {
    "Merge": ["output", "value_index"],
    "Switch": ["output_false", "output_true"],
    "TensorArrayConcatV3": ["value", "lengths"],
}
"""TensorFlow's names for outputs, where they are not those of an op here."""


def read_nodes(graph: Any) -> dict[str, Node]:
    """A GraphDef's nodes, checked and in order, with no call of its library left among them."""
    inliner = _Inliner(graph)
    for message in graph.node:
        inliner.add(read_node(message, graph.versions.producer, message.input), message, ())
    nodes = checked(part for node in inliner.resolved() for part in restated(node))
    stand_ins.substitute(nodes)
    if len(nodes) == len(graph.node):
        return nodes
    needed = ancestors(nodes, (message.name for message in graph.node))
    return checked(node for node in nodes.values() if node.name in needed)


class _Call(NamedTuple):
    """What stands for a call: its results, and the nodes with effects that those wait for."""

    results: list[str]
    types: list[str]
    effects: list[str]


@dataclasses.dataclass(frozen=True)
class _Site:
    """Where a function is written out."""

    name: str
    pivots: Sequence[str]  # The node that runs if the branch or the turn around it does.
    controls: Sequence[str]
    callers: tuple[str, ...]  # The functions that it is inside.

    def inside(self, name: str, pivot: str) -> "_Site":
        return _Site(f"{self.name}/{name}", [pivot], [], self.callers)


_Branch: TypeAlias = Callable[[Sequence[str], _Site], _Call]


class _Inliner:
    def __init__(self, graph: Any) -> None:
        self._functions = {x.signature.name: x for x in graph.library.function}
        self._producer, self._most = graph.versions.producer, len(graph.node) + _MOST_NODES
        self._nodes: list[Node] = []
        self._copies: dict[str, str] = {}  # From the output of an Identity to its input.
        self._inner: dict[str, str] = {}  # From the output of a call in a function to its result.

    def resolved(self) -> list[Node]:
        """The nodes, which read the results of inner calls directly, so that unread ones can go."""
        for node in self._nodes:
            node.inputs = [self._inner.get(name, name) for name in node.inputs]
        return self._nodes

    def add(self, node: Node, message: Any, callers: tuple[str, ...], *pivots: str) -> None:
        def named(attr: str) -> Any:
            return message.attr[attr].func.name if attr in message.attr else None

        site, kind = _Site(node.name, pivots, node.controls, callers), node.op
        kind = kind.removeprefix("Stateless").removeprefix("Stateful")
        if len(self._nodes) > self._most:
            raise InvalidValueError(f"with {node.name}, the functions come to over 2^21 nodes")
        if node.op in self._functions or kind == "PartitionedCall":
            call = self._call(named("f") or node.op, node.inputs, site)
        elif kind == "If" and node.inputs:
            then, otherwise = (
                functools.partial(self._call, named(x)) for x in ("then_branch", "else_branch")
            )
            call = self._if(
                node.inputs[0], node.inputs[1:], node.attr("Tin"), then, otherwise, site
            )
        elif kind == "Case" and node.inputs and message.attr["branches"].list.func:
            branches = [function.name for function in message.attr["branches"].list.func]
            call = self._case(branches, 0, ("int32", *node.attr("Tin")), node.inputs, site)
        elif kind == "While" and len(node.inputs) == len(node.attr("T")) > 0:
            call = self._while(named("cond"), named("body"), node.inputs, node.attr("T"), site)
        else:
            if node.op == "Identity" and node.inputs:
                self._copies[node.name] = node.inputs[0]
            return self._nodes.append(node)
        if not callers and call.results:
            attrs: dict[str, Attribute] = {"T": tuple(call.types)}
            outputs = Node(node.name, RESULTS, call.results, call.effects, attrs)
            return self._nodes.append(dataclasses.replace(outputs, shapes=node.shapes))
        self._new(node.name, "NoOp", [], [*call.effects, *pivots, *node.controls])
        for index, (result, dtype) in enumerate(zip(call.results, call.types, strict=True)):
            copy = self._new(f"{node.name}/_{index}", "Identity", [result], call.effects, T=dtype)
            self._nodes[-1].shapes = node.shapes[index : index + 1]
            self._inner[output_name(node.name, index)] = copy
            self._copies[output_name(node.name, index)] = result

    def _new(
        self, name: str, op: str, inputs: Iterable[str], controls: Iterable[str] = (), **attrs: Any
    ) -> str:
        is_reference = op in ("Switch", "Enter") or attrs.get("T") == "resource"
        node = Node(name, op, list(inputs), list(controls), attrs, is_reference=is_reference)
        self._nodes.append(node)
        return name

    def _call(self, name: str, arguments: Sequence[str], site: _Site) -> _Call:
        if (function := self._functions.get(name)) is None:
            raise InvalidValueError(f"{site.name} calls {name!r}, which the graph's library lacks")
        if name in site.callers or len(site.callers) > 2 * DEEPEST:
            raise InvalidValueError(f"the function {name} calls itself, or is nested too deeply")
        parameters, results = function.signature.input_arg, function.signature.output_arg
        if len(arguments) != len(parameters):
            raise InvalidValueError(f"{site.name} does not give {name} {len(parameters)} inputs")
        given = {x.name: argument for x, argument in zip(parameters, arguments, strict=True)}
        messages, unknown = {x.name: x for x in function.node_def}, dict[str, list[str]]()

        def tensor(text: str) -> str:
            """In a function, a tensor is a parameter, or else "node:output:index"."""
            source, _, output = text.removeprefix("^").partition(":")
            if source in given:
                return f"^{node_of(given[source])}" if text[0] == "^" else given[source]
            if text.startswith("^") or source not in messages:
                return text.replace(source, f"{site.name}/{source}", 1)
            slot, _, index = output.partition(":")
            first = self._first(messages[source], slot, unknown.setdefault(source, []))
            return output_name(
                f"{site.name}/{source}", first + int(index if index.isdigit() else 0)
            )

        for message in function.node_def:
            node = read_node(message, self._producer, map(tensor, message.input))
            node.name = f"{site.name}/{node.name}"
            if all(text in given for text in message.input):  # Nothing else puts it in its place.
                node.controls += [*site.pivots, *([] if node.op == "Const" else site.controls)]
            self.add(node, message, (*site.callers, name), *site.pivots)
        effects = [f"{site.name}/{node}" for node in sorted(function.control_ret.values())]
        types = [schema.type_name(x.type) for x in results]
        return _Call([tensor(function.ret[x.name]) for x in results], types, effects)

    def _first(self, message: Any, slot: str, seen: list[str]) -> int:
        """The position among a node's outputs at which a slot starts."""
        if message.op in self._functions:
            slots = [x.name.lower() for x in self._functions[message.op].signature.output_arg]
        elif message.op == "CTCBeamSearchDecoder" and slot in DECODED:
            return DECODED.index(slot) * int(message.attr["top_paths"].i)
        elif message.op in _SLOTS:
            slots = _SLOTS[message.op]
        elif definition := registry.registered().get(f"tf.{message.op}"):
            slots = [name.lower() for name in definition.outputs]
        elif message.op == "ParseExampleV2" and slot == "dense_values":
            return 3 * int(message.attr["num_sparse"].i)
        else:  # An op that cannot run needs only a place for each.
            slots = seen
            seen += {slot.lower()} - {*seen}
        if len(slots) > 1 and slot.lower() not in slots:
            raise InvalidValueError(f"{message.name} has no output {slot!r}, only {slots}")
        return slots.index(slot.lower()) if len(slots) > 1 else 0

    def _if(
        self,
        pred: str,
        arguments: Sequence[str],
        types: Sequence[str],
        then: _Branch,
        otherwise: _Branch,
        site: _Site,
    ) -> _Call:
        name, waits = site.name, [*site.pivots, *site.controls]
        if len(arguments) != len(types):
            raise InvalidValueError(f"{name} does not have a type for each of its inputs")
        choice = self._new(f"{name}/_pred", "Switch", [pred, pred], waits, T="bool")
        switches = [
            self._new(f"{name}/_switch_{index}", "Switch", [x, pred], T=dtype)
            for index, (x, dtype) in enumerate(zip(arguments, types, strict=True))
        ]
        sides = []
        for index, (label, branch) in enumerate([("else", otherwise), ("then", then)]):
            taken = output_name(choice, index)
            pivot = self._new(f"{name}/_{label}", "Identity", [taken], T="bool")
            call = branch([output_name(x, index) for x in switches], site.inside(label, pivot))
            outputs = zip([*call.results, pivot], [*call.types, "bool"], strict=True)
            waits = [pivot, *call.effects]
            sides.append(
                [
                    self._new(f"{name}/_{label}_{number}", "Identity", [x], waits, T=dtype)
                    for number, (x, dtype) in enumerate(outputs)
                ]
            )
        if len(sides[0]) != len(sides[1]):
            raise InvalidValueError(f"the branches of {name} differ in their number of results")
        *merges, done = (
            self._new(f"{name}/_merge_{number}", "Merge", pair, N=2, T=dtype)
            for number, (dtype, *pair) in enumerate(zip([*call.types, "bool"], *sides, strict=True))
        )
        return _Call(merges, call.types, [done])

    def _case(
        self,
        branches: Sequence[str],
        number: int,
        types: Sequence[str],
        inputs: Sequence[str],
        site: _Site,
    ) -> _Call:
        """The branches from `number` on, as nested conditionals. The last takes any other index."""
        if number == len(branches) - 1:
            return self._call(branches[number], inputs[1:], site)
        if number > DEEPEST:
            raise InvalidValueError(f"{site.name} has more than {DEEPEST} branches")
        constant = schema.NodeDef(name=f"{site.name}/_number", op="Const")
        schema.set_attr(constant, "value", np.array(number, np.int32))
        self._nodes.append(read_node(constant, self._producer, (f"^{x}" for x in site.pivots)))
        pred = self._new(f"{site.name}/_chosen", "Equal", [inputs[0], constant.name], T="int32")
        then = functools.partial(self._case, branches[: number + 1], number, types)
        otherwise = functools.partial(self._case, branches, number + 1, types)
        return self._if(pred, inputs, types, then, otherwise, site)

    def _while(
        self, test: str, turn: str, starts: Sequence[str], types: Sequence[str], site: _Site
    ) -> _Call:
        """A value that a turn passes on as it is, such as a weight, enters as a constant."""

        def named(part: str) -> list[str]:
            return [f"{site.name}/_{part}_{index}" for index in range(len(starts))]

        values, merges, switches = named("value"), named("merge"), named("switch")
        body = self._call(turn, values, site.inside("body", values[0]))
        if len(body.results) != len(starts):
            raise InvalidValueError(f"the body of {site.name} does not give {len(starts)} results")
        varies = [i == 0 or not self._is_copy(body.results[i], x) for i, x in enumerate(values)]
        tested = [merges[i] if varies[i] else x for i, x in enumerate(values)]
        answer = self._call(test, tested, site.inside("cond", merges[0]))
        go = self._new(f"{site.name}/_go", "LoopCond", answer.results, answer.effects)
        outputs, waits = list(starts), [*site.pivots, *site.controls]
        parts = named("enter"), named("next"), named("exit")
        for i, (enter, after, leave) in enumerate(zip(*parts, strict=True)):
            settings = {"T": types[i], "frame_name": site.name, "is_constant": not varies[i]}
            self._new(enter if varies[i] else values[i], "Enter", [starts[i]], waits, **settings)
            if varies[i]:
                self._new(merges[i], "Merge", [enter, after], N=2, T=types[i])
                self._new(switches[i], "Switch", [merges[i], go], T=types[i])
                self._new(values[i], "Identity", [f"{switches[i]}:1"], T=types[i])
                waiting = [values[0], *body.effects]
                result = self._new(
                    f"{after}/value", "Identity", [body.results[i]], waiting, T=types[i]
                )
                self._new(after, "NextIteration", [result], T=types[i])
                outputs[i] = self._new(leave, "Exit", [switches[i]], T=types[i])
        return _Call(outputs, list(types), outputs[:1])

    def _is_copy(self, tensor: str, original: str) -> bool:
        return original in reached([tensor], lambda x: [self._copies.get(x, x)])
