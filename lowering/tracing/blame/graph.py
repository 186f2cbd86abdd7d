"""A jaxpr with its calls laid flat, in which every value has a number and can be looked at."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from opcompiler.ir.program import Operator
from opcompiler.lowering.core import precision
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.sites import Site, Sites
from opcompiler.lowering.tracing.primitives import Primitive, known

Apply = Callable[[JaxprEqn, Sequence[Any]], list[Any]]

_PRODUCTS = ("mul", "div", "square", "integer_pow")


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """An equation. Its inputs and outputs are the numbers of values."""

    eqn: JaxprEqn
    inputs: Sequence[int]
    outputs: Sequence[int]
    site: Site
    is_backward: bool
    bodies: Sequence[Graph]  # The branches of a conditional, or the turn of a loop.

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    @property
    def primitive(self) -> Primitive:
        return known(self.eqn)

    def __str__(self) -> str:
        return self.site.describe(self.name)


class Graph:
    """A call for which `whole` holds is one node. A body has the site and pass of its `caller`."""

    def __init__(
        self,
        closed: Any,
        sites: Sites,
        whole: Callable[[JaxprEqn], bool] = lambda eqn: False,
        caller: tuple[Site, bool] | None = None,
    ) -> None:
        self.closed, self._sites, self._whole = closed, sites, whole
        self.is_wide = precision.is_wide()
        self._compiled: dict[tuple[int, ...], Any] = {}
        self.types: list[Any] = []
        self.constants: dict[int, Any] = {}
        self.nodes: list[Node] = []
        self.inputs = [self._new(variable) for variable in closed.jaxpr.invars]
        self.outputs = self._add(closed, self.inputs, *(caller or (Site(), False)))
        self.makers = {value: node for node in self.nodes for value in node.outputs}

    def all_nodes(self) -> Iterator[Node]:
        """With those inside branches and loops."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def evaluate(self, arguments: Sequence[Any], apply: Apply = jaxprs.bind) -> list[Any]:
        """Every value, by number. It can be traced."""
        values = self.constants | dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            results = apply(node.eqn, [values[x] for x in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        return [values[number] for number in range(len(self.types))]

    def values(self, arguments: Sequence[Any], only: Sequence[int] | None = None) -> list[Any]:
        """Every value, or `only` some, each rounded to its dtype as if nothing were fused."""
        numbers = tuple(range(len(self.types)) if only is None else only)

        def chosen(arguments: Sequence[Any]) -> list[Any]:
            values = self.evaluate(arguments, _rounded)
            return [values[number] for number in numbers]

        if numbers not in self._compiled:
            self._compiled[numbers] = jit_for_few_runs(chosen)
        with precision.wide_types(self.is_wide):
            return list(map(to_host, self._compiled[numbers](list(arguments))))

    def reached(
        self, start: Iterable[int], passes: Callable[[Node], bool] = lambda node: True
    ) -> set[int]:
        """These values, and those computed from them by nodes for which `passes` holds."""
        found = set(start)
        for node in self.nodes:
            if not found.isdisjoint(node.inputs) and passes(node):
                found.update(node.outputs)
        return found

    def behind(self, ends: Iterable[int]) -> list[Node]:
        """The nodes that these values need, in order."""
        wanted, nodes = set(ends), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def _new(self, atom: Any) -> int:
        self.types.append(atom.aval)
        return len(self.types) - 1

    def _constant(self, atom: Any, value: Any) -> int:
        self.constants[number := self._new(atom)] = value
        return number

    def _add(self, closed: Any, given: Sequence[int], site: Site, is_backward: bool) -> list[int]:
        jaxpr = closed.jaxpr
        numbers = dict(zip(jaxpr.invars, given, strict=True))
        numbers.update(
            (x, self._constant(x, value))
            for x, value in zip(jaxpr.constvars, closed.consts, strict=True)
        )

        def read(atoms: Sequence[Any]) -> list[int]:
            return [
                self._constant(x, x.val) if isinstance(x, Literal) else numbers[x] for x in atoms
            ]

        for eqn in jaxpr.eqns:
            inputs = read(eqn.invars)
            transposed = "transpose(" in str(eqn.source_info.name_stack)
            here = self._sites.of(eqn, site), is_backward or transposed
            if (body := jaxprs.called(eqn)) and not self._whole(eqn):
                outputs = self._add(body, inputs, *here)
            else:
                outputs = list(map(self._new, eqn.outvars))
                bodies = [Graph(x, self._sites, self._whole, here) for x in jaxprs.steered(eqn)]
                self.nodes.append(Node(eqn, inputs, outputs, *here, bodies))
            numbers.update(zip(eqn.outvars, outputs, strict=True))
        return read(jaxpr.outvars)


@dataclasses.dataclass(frozen=True)
class Call:
    """A graph with its arguments, some of which have names."""

    graph: Graph
    arguments: Sequence[Any]
    positions: Mapping[str, int]
    is_general: bool = True  # If not, the graph holds sizes or results that only these values give.

    @classmethod
    def of(
        cls, closed: Any, named: Mapping[str, Any], *rest: Any, ops: Sequence[Operator] = ()
    ) -> Call:
        """For the jaxpr of a function of these arguments. A ragged value's name is its rows'."""
        positions, count = {}, 0
        for name in sorted(named):  # As JAX flattens a dict.
            positions[name] = count
            count += len(jax.tree.leaves(named[name]))
        return cls(Graph(closed, Sites(ops)), jax.tree.leaves((dict(named), rest)), positions)

    @property
    def named(self) -> dict[str, int]:
        """The number of each named value."""
        return {name: self.graph.inputs[position] for name, position in self.positions.items()}

    def at(self, inputs: Mapping[str, Any]) -> Call:
        arguments = list(self.arguments)
        for name in inputs.keys() & self.positions.keys():
            arguments[self.positions[name]] = inputs[name]
        return dataclasses.replace(self, arguments=arguments)

    def values(self) -> list[Any]:
        return self.graph.values(self.arguments)

    def results(self) -> list[Any]:
        return self.graph.values(self.arguments, self.graph.outputs)


def jit_for_few_runs(function: Callable[..., Any]) -> Any:
    """Compiles quickly, and keeps half precision from being computed as float32."""
    options = {"xla_allow_excess_precision": False, "xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=options)


def is_float(x: Any) -> bool:
    """Of an array or a type. A token has no dtype, and that of a random key is not NumPy's."""
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jnp.floating))


def to_host(x: Any) -> Any:
    return np.asarray(x) if isinstance(getattr(x, "dtype", None), np.dtype) else x


def _rounded(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """XLA fuses a product into a sum and skips its rounding, unless a select stands between."""
    results = jaxprs.bind(eqn, operands)
    if eqn.primitive.name in _PRODUCTS and is_float(x := results[0]):
        return [jnp.where(jnp.isnan(x), jnp.nan, x)]
    return results
