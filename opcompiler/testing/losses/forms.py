"""Sees through the equations that change a value's shape or dtype, and not its numbers."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from opcompiler.lowering.tracing.blame.graph import Graph, Node
from opcompiler.lowering.tracing.primitives import Kind


def unchanged(graph: Graph, node: Node) -> int | None:
    """The operand whose numbers the node's result has, in the same order, if there is one."""
    if len(node.outputs) == 1 and (node.primitive.keeps_order or node.primitive.converts):
        return node.inputs[0]
    if node.name == "slice" and graph.types[node.inputs[0]] == graph.types[node.outputs[0]]:
        return node.inputs[0]
    test = graph.makers.get(node.inputs[0]) if node.name == "select_n" else None
    if test and test.name == "ne" and test.inputs[0] == test.inputs[1]:  # Only a NaN differs.
        return node.inputs[1]
    return None


def earlier(graph: Graph, value: int) -> Iterator[int]:
    """A value, and then the forms that it had before."""
    form: int | None = value
    while form is not None:
        yield form
        form = unchanged(graph, maker) if (maker := graph.makers.get(form)) else None


def first(graph: Graph, value: int) -> int:
    return list(earlier(graph, value))[-1]


def later(graph: Graph, values: Iterable[int]) -> set[int]:
    """Some values, and the forms that they take afterwards."""
    found = set(values)
    for node in graph.nodes:
        if unchanged(graph, node) in found:
            found.update(node.outputs)
    return found


def are_shifted(graph: Graph, values: Iterable[int], kinds: Collection[Kind]) -> bool:
    """Whether a primitive of these kinds moves the elements of any of the values."""
    own = later(graph, values)
    moves = (x for x in graph.nodes if x.primitive.kind in kinds and x.inputs[0] in own)
    return any(x.outputs[0] not in own for x in moves)


def number(graph: Graph, value: int) -> float | None:
    """The constant that a value is filled with, if it is."""
    constant = np.asarray(graph.constants.get(first(graph, value), ()))
    return float(constant.flat[0]) if constant.size == 1 else None
