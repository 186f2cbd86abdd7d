"""Broadcasts that pair each example with every other, where nobody asked for pairs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opcompiler.lowering.tracing.blame.graph import Graph, Node
from opcompiler.lowering.tracing.primitives import Kind
from opcompiler.testing.losses import forms
from opcompiler.testing.losses.inquiry import Inquiry

_CHOOSING = ("reduce_max", "reduce_min", "argmax", "argmin", "sort", "top_k")


class _Promotion(NamedTuple):
    """An elementwise call that has added axes to the front of one operand, `row`, by itself."""

    node: Node
    other: int
    row: int


def accidental_broadcasts(inquiry: Inquiry) -> Iterator[str]:
    """Only an axis that nobody wrote can be an accident: `y[None, :]` says what it means."""
    graph, promotions = inquiry.graph, list(_promotions(inquiry))
    outer = [x for x in promotions if _makes_pairs(graph, x)]
    if accident := next((x for x in outer if not _is_meant(inquiry, x, outer)), None):
        node, column, row = accident
        a, b, result = (list(graph.types[x].shape) for x in (column, row, node.outputs[0]))
        yield (
            f"{node} broadcasts {a} and {b} to {result}, pairing each example with every other; "
            "give both one shape, or add the missing axis yourself if that is meant"
        )
    if accident := next((x for x in promotions if _lacks_keepdims(graph, x)), None):
        yield (
            f"{accident.node} lines up a value for each row of a square matrix with its columns; "
            "the reduction needs keepdims=True"
        )


def _promotions(inquiry: Inquiry) -> Iterator[_Promotion]:
    graph = inquiry.graph
    for node in graph.behind(graph.outputs):
        if node.primitive.kind is not Kind.ELEMENTWISE:
            continue
        given = {x: y for x in node.inputs if inquiry.sources[x] if (y := _given(graph, node, x))}
        for (_, other), (_, row) in itertools.permutations(given.items(), 2):
            added = len(graph.types[other[-1]].shape) - len(shape := graph.types[row[-1]].shape)
            if (
                added > 0
                and shape
                and all(graph.types[x].shape[-len(shape) :] == shape for x in row)
            ):
                yield _Promotion(node, other[-1], row[-1])


def _given(graph: Graph, node: Node, value: int) -> list[int]:
    """An operand's forms, back to the one that the call was given. Empty if the call made it."""
    found = []
    for form in forms.earlier(graph, value):
        found.append(form)
        if form not in graph.makers or graph.makers[form].site != node.site:
            return found
    return []


def _makes_pairs(graph: Graph, promotion: _Promotion) -> bool:
    """As [N, 1] and [N] do, or [N, 1, H, W] and [N, H, W]."""
    column, row = (graph.types[x].shape for x in promotion[1:])
    return bool(column[0] == row[0] > 1 and column[len(column) - len(row)] == 1)


def _is_meant(inquiry: Inquiry, promotion: _Promotion, outer: Sequence[_Promotion]) -> bool:
    graph, (node, column, row) = inquiry.graph, promotion
    if forms.first(graph, column) == forms.first(graph, row):  # As in s[:, None] - s.
        return True
    names = inquiry.sources[column] | inquiry.sources[row]
    roles = [inquiry.roles[name] for name in names if name in inquiry.roles]
    if len({x.learns for x in roles}) == 1 and _has_an_added_axis(graph, column):
        return True
    # Pairs are wanted if the best of them is chosen, or if they meet a matrix that was made as one.
    size = math.prod(graph.types[node.outputs[0]].shape)

    def is_matrix(value: int) -> bool:
        return math.prod(getattr(graph.types[value], "shape", ())) == size

    after = graph.reached(node.outputs, lambda x: is_matrix(x.outputs[0]))
    accidental = graph.reached(x.node.outputs[0] for x in outer)
    for other in (x for x in graph.behind(graph.outputs) if not after.isdisjoint(x.inputs)):
        operands = (forms.first(graph, x) for x in other.inputs)
        if other.name in _CHOOSING or any(is_matrix(x) and x not in accidental for x in operands):
            return True
    return False


def _has_an_added_axis(graph: Graph, column: int) -> bool:
    """Whether the code made a column of a vector itself, and not through `keepdims`."""
    rank = len(graph.types[column].shape)
    for after, before in itertools.pairwise(forms.earlier(graph, column)):
        if len(graph.types[before].shape) < rank:
            return (
                before not in graph.makers or graph.makers[before].site != graph.makers[after].site
            )
    return False


def _lacks_keepdims(graph: Graph, promotion: _Promotion) -> bool:
    """As in `m / m.sum(1)`, which runs only because `m` is square."""
    _, matrix, vector = promotion
    shape = graph.types[vector].shape
    if len(shape) != 1 or shape[0] < 2 or graph.types[matrix].shape != shape * 2:
        return False
    if any(graph.types[x].shape == (*shape, 1) for x in forms.later(graph, [vector])):
        return False  # It scales both rows and columns.

    def keeps_elements(node: Node) -> bool:
        return node.primitive.kind is Kind.ELEMENTWISE

    derived = graph.reached([matrix], keeps_elements)
    return any(
        node.eqn.params["axes"] == (1,) and vector in graph.reached(node.outputs, keeps_elements)
        for node in graph.behind([vector])
        if node.primitive.kind is Kind.REDUCTION and node.inputs[0] in derived
    )
