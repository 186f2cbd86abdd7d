"""Counts each op's arithmetic, and the bytes that enter and leave it, before any fusion."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from jax.extend.core import Var, jaxprs_in_params

from opcompiler.lowering.runtime.inspection import Traced
from opcompiler.lowering.tracing import work
from opcompiler.lowering.tracing.primitives import known
from opcompiler.profiling.catalogue import Catalogue, Owner


@dataclasses.dataclass
class Cost:
    flops: int = 0
    bytes: int = 0
    results: list[Any] = dataclasses.field(default_factory=list)  # The types that leave it.


def of_run(stages: Sequence[Traced], catalogue: Catalogue) -> dict[Owner, Cost]:
    """The forward pass of a gradient with cuts is traced in each of its stages, and counts once."""
    totals: dict[Owner, Cost] = {}
    for stage in stages:
        for owner, cost in _of_jaxpr(stage.traced.jaxpr, catalogue).items():
            seen = totals.get(owner, cost)
            results = max(seen.results, cost.results, key=len)
            totals[owner] = Cost(max(seen.flops, cost.flops), max(seen.bytes, cost.bytes), results)
    return totals


def _of_jaxpr(jaxpr: Any, catalogue: Catalogue) -> dict[Owner, Cost]:
    """A loop whose length only the data can tell counts as one turn."""
    totals: dict[Owner, Cost] = collections.defaultdict(Cost)

    def walk(jaxpr: Any, prefix: str, enclosing: Owner | None, turns: int) -> None:
        makers: dict[Var, Owner | None] = {}
        crossings: dict[tuple[Owner | None, Var], None] = {}

        def read(atoms: Any, reader: Owner | None) -> None:
            for atom in atoms:
                if isinstance(atom, Var) and (maker := makers.get(atom, enclosing)) != reader:
                    crossings[reader, atom] = crossings[maker, atom] = None

        for eqn in jaxpr.eqns:
            path = f"{prefix}/{eqn.source_info.name_stack}"
            owner = catalogue.owner(path)
            read(eqn.invars, owner)
            makers.update(dict.fromkeys(eqn.outvars, owner))
            if known(eqn).has_bodies:
                for inner in jaxprs_in_params(eqn.params):
                    walk(inner, path, owner, turns * eqn.params.get("length", 1))
            elif owner:
                totals[owner].flops += turns * work.flops(eqn)
        read(jaxpr.outvars, enclosing)
        for owner, var in crossings:
            if owner and owner != enclosing:
                totals[owner].bytes += turns * _bytes(var.aval)
                totals[owner].results += [var.aval] * (makers.get(var) == owner)

    walk(jaxpr, "", None, 1)
    return totals


def _bytes(aval: Any) -> int:
    return work.elements(aval) * aval.dtype.itemsize if hasattr(aval, "dtype") else 0
