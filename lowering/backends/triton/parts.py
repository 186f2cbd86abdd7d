"""A stage's jaxpr, divided into the parts that have a kernel on offer and the rest."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from opcompiler.ir.dtypes import is_floating
from opcompiler.lowering.backends.triton import generator, primitives
from opcompiler.lowering.backends.triton.canonical import canonical
from opcompiler.lowering.backends.triton.graph import Form, Graph, Node
from opcompiler.lowering.backends.triton.handwritten import Marks
from opcompiler.lowering.backends.triton.kernel import Offer
from opcompiler.lowering.backends.triton.primitives import aval
from opcompiler.lowering.backends.triton.regions import Region, partition
from opcompiler.lowering.tracing import jaxprs

Function: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]


@dataclasses.dataclass(eq=False)
class Part:
    """Equations that a kernel can stand in for. It would read `inputs` and write `outputs`."""

    division: "Division"
    offer: Offer
    nodes: Sequence[Node]
    inputs: Sequence[Any]
    outputs: Sequence[Any]

    @property
    def ops(self) -> tuple[str, ...]:
        labels = (generator.op_label(node.eqn) for node in self.nodes)
        return tuple(dict.fromkeys(filter(None, labels)))

    @property
    def types(self) -> list[jax.ShapeDtypeStruct]:
        """Those of its results."""
        return [jax.ShapeDtypeStruct(aval(x).shape, aval(x).dtype) for x in self.outputs]

    def plain(self, operands: Sequence[Array]) -> list[Array]:
        """Its results, without a kernel."""
        values = {id(x): operand for x, operand in zip(self.inputs, operands, strict=True)}

        def read(x: Any) -> Any:
            if id(x) in values:
                return values[id(x)]
            return jnp.full(aval(x).shape, self.division.graph.constant(x), aval(x).dtype)

        for eqn in (node.eqn for node in self.nodes):
            results = jaxprs.bind(eqn, list(map(read, eqn.invars)))
            values.update(zip(map(id, eqn.outvars), results, strict=True))
        return list(map(read, self.outputs))


class Division:
    def __init__(self, closed: Any, marks: Marks) -> None:
        self._closed = canonical(
            closed, whole=lambda x: jaxprs.is_division(x) or bool(marks.offer(x))
        )
        self.graph = Graph(self._closed.jaxpr)
        steps = partition(self.graph)
        worthwhile = set(_worthwhile(steps))

        def part(step: Region | Node) -> Part | Sequence[Node]:
            if isinstance(step, Node):
                offer, eqn = marks.offer(step.eqn), step.eqn
                return Part(self, offer, [step], eqn.invars, eqn.outvars) if offer else [step]
            if step not in worthwhile:
                return step.nodes
            offer, loads = generator.generate(self.graph, step), generator.loads(self.graph, step)
            return Part(self, offer, step.nodes, loads, step.outputs)

        self._steps = list(map(part, steps))
        self.parts = [step for step in self._steps if isinstance(step, Part)]

    def evaluate(self, replaced: Mapping[Part, Function], arguments: Sequence[Any]) -> list[Any]:
        """The stage's results, with functions in place of some parts."""
        return self._environment(replaced, arguments).read(self._closed.jaxpr.outvars)

    def operands(self, parts: Sequence[Part], arguments: Sequence[Any]) -> list[list[Array]]:
        """What some parts are given, in a run without kernels."""
        values = self._environment({}, arguments)
        return [_operands(part, values) for part in parts]

    def _environment(
        self, replaced: Mapping[Part, Function], arguments: Sequence[Any]
    ) -> jaxprs.Environment:
        values = jaxprs.Environment(self._closed, arguments)
        for step in self._steps:
            if isinstance(step, Part) and step in replaced:
                with jaxprs.named_as(step.nodes[-1].eqn):
                    values.write(step.outputs, replaced[step](_operands(step, values)))
                continue
            for node in step.nodes if isinstance(step, Part) else step:
                with jaxprs.named_as(node.eqn):
                    results = jaxprs.bind(node.eqn, values.read(node.eqn.invars))
                values.write(node.eqn.outvars, results)
        return values


def _operands(part: Part, values: jaxprs.Environment) -> list[Array]:
    return list(map(jnp.asarray, values.read(part.inputs), (aval(x).dtype for x in part.inputs)))


def _worthwhile(steps: Sequence[Region | Node]) -> list[Region]:
    """Leaves out a lone elementwise op, work on integers, and the bookkeeping of others' rows."""

    def has_work(region: Region) -> bool:
        work = [x for x in region.nodes if primitives.elementwise(x.eqn) != "{0}"]
        floats = any(is_floating(aval(node.result).dtype) for node in work)
        return floats and (len(work) > 1 or work[0].form is Form.ACROSS)

    regions = [step for step in steps if isinstance(step, Region) and has_work(step)]
    row_counts = {region.size // region.width for region in regions}
    return [region for region in regions if region.size not in row_counts]
