"""Follows a NaN or an infinity in a result upstream, to the equation that made it.

Going upstream passes by the infinities that do no harm, such as a mask's. A gradient needs nothing
more: its jaxpr has the forward and the backward pass, and each equation knows its site.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.edges import edge_of
from opcompiler.lowering.tracing.blame.graph import Call, Graph, Node, is_float
from opcompiler.lowering.tracing.blame.sites import Site
from opcompiler.lowering.tracing.primitives import Kind

_UNTAKEN = (
    "a where around it does not help, as 0 times an infinite slope is NaN: put one on its argument"
)
_INFINITE_CONSTANT = "mask with where, or with a large constant that is finite in this dtype"
_OVERFLOW = "compute this part in float32"

_Element = tuple[int, ...]


class Culprit(NamedTuple):
    site: Site
    name: str  # The primitive's.
    in_gradient: bool
    makes_nan: bool  # Or else an infinity.
    cure: str

    def __str__(self) -> str:
        text = self.site.describe(self.name)
        return f"the gradient of {text}" if self.in_gradient else text

    def advice(self) -> list[str]:
        """The line itself and its usual cure, as far as they are known."""
        lines = {"the line": self.site.text, "the usual cure": self.cure}
        return [f"{title}: {text}" for title, text in lines.items() if text]


class _Step(NamedTuple):
    """A node on the way, with the element of its result that is not finite."""

    graph: Graph
    values: Sequence[Any]
    node: Node
    is_nan: bool
    is_masked: bool = False  # It is a NaN from 0 times an infinity, or from 0 / 0.


class _Lead(NamedTuple):
    value: int
    element: _Element


def culprit(call: Call) -> Culprit | None:
    """For the first result that is not finite. None if all are, or if an argument is the cause."""
    graph, values, steps = call.graph, call.values(), list[_Step]()
    if (lead := _worst(graph.outputs, values)) is None:
        return None
    end = _follow(graph, values, lead, steps)
    if not steps or (end and end.value in graph.inputs):
        return None
    last, is_constant = steps[-1], end is not None
    if is_constant:  # It is there on purpose, so the fault is with what makes a NaN of it.
        last = next((step for step in reversed(steps) if step.is_nan), last)
    site = last.node.site
    own = [step for step in steps if step.node.site == site]
    forward = (x for x in steps if x.node.site != site and not x.node.is_backward)
    in_gradient = last.node.is_backward or (steps[0].node.is_backward and not any(forward))
    named = last.node if is_constant else _at_its_edge(last, graph)
    if is_constant:
        cure = _INFINITE_CONSTANT
    elif edge := edge_of(named):
        is_hidden = in_gradient and any(x.is_masked for x in own) and _is_selected(named, last)
        cure = f"{edge.cure}; {_UNTAKEN}" if is_hidden else edge.cure
    else:
        is_half = last.graph.types[last.node.outputs[0]].dtype.itemsize < 4
        cure = _OVERFLOW if is_half and not last.is_nan else ""
    return Culprit(site, named.name, in_gradient, own[0].is_nan, cure)


def _follow(graph: Graph, values: Sequence[Any], lead: _Lead, steps: list[_Step]) -> _Lead | None:
    """Adds the nodes on the way to `steps`. Returns the argument or constant at its end, if any."""
    while node := graph.makers.get(lead.value):
        operands = [values[x] for x in node.inputs]
        after: _Lead | None
        if node.bodies:
            follow = _in_a_branch if node.primitive.kind is Kind.BRANCH else _in_a_loop
            after = follow(
                node, operands, lead._replace(value=node.outputs.index(lead.value)), steps
            )
            if after is None or after.value < 0:
                return after
            after = after._replace(value=node.inputs[after.value])
        else:
            after, is_masked = _source(node, values, lead)
            is_nan = bool(np.isnan(values[lead.value][lead.element]))
            steps.append(_Step(graph, values, node, is_nan, is_masked and is_nan))
            if after is None:
                return None
        lead = after
    return lead


def _source(node: Node, values: Sequence[Any], lead: _Lead) -> tuple[_Lead | None, bool]:
    """The operand that an element has its fault from, and whether another operand is 0 there."""
    shape, floats = values[lead.value].shape, [x for x in node.inputs if is_float(values[x])]
    if node.primitive.kind is not Kind.ELEMENTWISE:
        return _worst(floats, values), False
    if node.name == "optimization_barrier":
        return lead._replace(value=node.inputs[node.outputs.index(lead.value)]), False

    def at(value: int) -> _Lead:
        sizes = np.shape(values[value])
        pairs = zip(lead.element[len(shape) - len(sizes) :], sizes, strict=True)
        return _Lead(value, tuple(index % size for index, size in pairs))

    if node.name == "select_n":
        which = values[node.inputs[0]][at(node.inputs[0]).element]
        floats = [node.inputs[1 + int(which)]]
    numbers = {at(x): float(values[x][at(x).element]) for x in floats}
    faults = [x for x, number in numbers.items() if not np.isfinite(number)]
    return max(faults, key=lambda x: np.isnan(numbers[x]), default=None), 0 in numbers.values()


def _worst(candidates: Sequence[int], values: Sequence[Any]) -> _Lead | None:
    """The first NaN of the first value that has a fault, or else its first infinity."""
    for value in candidates:
        if is_float(x := values[value]) and not np.isfinite(x).all():
            faults = np.isnan(x) if np.isnan(x).any() else np.isinf(x)
            return _Lead(value, tuple(np.argwhere(faults)[0].tolist()))
    return None


def _in_a_body(body: Graph, given: Sequence[Any], lead: _Lead, steps: list[_Step]) -> _Lead | None:
    """As `_follow`, with leads that count the body's outputs and inputs. A constant is -1."""
    values = body.values(given)
    start = lead._replace(value=body.outputs[lead.value])
    if (end := _follow(body, values, start, steps)) is None:
        return None
    return end._replace(value=body.inputs.index(end.value) if end.value in body.inputs else -1)


def _in_a_branch(
    node: Node, operands: Sequence[Any], lead: _Lead, steps: list[_Step]
) -> _Lead | None:
    body = node.bodies[int(np.clip(operands[0], 0, len(node.bodies) - 1))]
    end = _in_a_body(body, operands[1:], lead, steps)
    return end._replace(value=end.value + 1) if end and end.value >= 0 else end


def _in_a_loop(
    node: Node, operands: Sequence[Any], lead: _Lead, steps: list[_Step]
) -> _Lead | None:
    """Takes the turns again, and goes back through them from the one that gave the element."""
    loop = jaxprs.loop_of(node.eqn)
    turns = list(_turns(node, operands))
    if lead.value >= loop.carried:  # Each turn gives a row of it.
        row, *element = lead.element
        turns = turns[: 1 + [number for number, _ in turns].index(row)]
        lead = lead._replace(element=tuple(element))
    for number, given in reversed(turns):
        end = _in_a_body(node.bodies[0], given, lead, steps)
        if end is None or end.value < 0:
            return end
        if end.value >= loop.constants + loop.carried:
            return _Lead(end.value, (number, *end.element))
        if end.value < loop.constants:
            return end._replace(value=loop.skipped + end.value)
        lead = end._replace(value=end.value - loop.constants)
    return lead._replace(value=loop.skipped + loop.constants + lead.value)


def _turns(node: Node, operands: Sequence[Any]) -> Iterator[tuple[int, list[Any]]]:
    """The number of each turn of a loop, and what its body is given."""
    loop, params = jaxprs.loop_of(node.eqn), node.eqn.params
    constants, carried, rows = loop.split(operands)

    def results(body: Graph, given: Sequence[Any]) -> list[Any]:
        return body.values(given, body.outputs)

    if node.primitive.kind is Kind.SCAN:
        for number in range(params["length"])[:: -1 if params["reverse"] else 1]:
            yield number, (given := [*constants, *carried, *(x[number] for x in rows)])
            carried = results(node.bodies[0], given)[: loop.carried]
    else:
        while np.any(results(node.bodies[1], [*operands[: loop.skipped], *carried])[0]):
            yield 0, (given := [*constants, *carried])
            carried = results(node.bodies[0], given)


def _at_its_edge(step: _Step, whole: Graph) -> Node:
    """The primitive that the user wrote: it is `sqrt`, not the division in its derivative."""

    def written(nodes: Iterator[Node] | Sequence[Node]) -> list[Node]:
        return [x for x in nodes if x.site == step.node.site and not x.is_backward and edge_of(x)]

    for node in (beside := written(step.graph.nodes)):
        edge, operands = edge_of(node), [step.values[x] for x in node.inputs]
        assert edge
        with np.errstate(all="ignore"):
            if np.any(edge.margin(*operands) <= float(jnp.finfo(operands[0].dtype).tiny) ** 0.5):
                return node
    if step.node.is_backward and not beside:  # The backward pass of a loop is another loop.
        return next(iter(written(whole.all_nodes())), step.node)
    return step.node


def _is_selected(node: Node, step: _Step) -> bool:
    """Whether a `where` takes the node's result, perhaps after other elementwise steps."""

    def passes(other: Node) -> bool:
        keeps_elements = other.primitive.kind is Kind.ELEMENTWISE or other.primitive.moves
        return keeps_elements and is_float(step.graph.types[other.outputs[0]])

    reached = step.graph.reached(node.outputs, passes)
    selects = (x for x in step.graph.nodes if x.name == "select_n" and not x.is_backward)
    return any(x.site != node.site and not reached.isdisjoint(x.inputs) for x in selects)
