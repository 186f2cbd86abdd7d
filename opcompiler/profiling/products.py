"""Finds the op of a matrix product or a convolution whose name XLA dropped in rewriting it."""

import collections
from collections.abc import Iterable
from typing import Any

from jax.extend.core import Var, jaxprs_in_params

from opcompiler.lowering.tracing import work
from opcompiler.lowering.tracing.primitives import Kind, known
from opcompiler.profiling.catalogue import Catalogue, Owner


class Products:
    """Those in the jaxpr that XLA was given, each of which can be claimed once."""

    def __init__(self, jaxpr: Any, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._unclaimed: collections.Counter[tuple[Owner | None, int]] = collections.Counter()
        self._sources: dict[Owner | None, list[Owner | None]] = collections.defaultdict(list)
        self._add(jaxpr, "")

    def _add(self, jaxpr: Any, prefix: str) -> None:
        makers: dict[Var, Owner | None] = {}
        for eqn in jaxpr.eqns:
            path = f"{prefix}/{eqn.source_info.name_stack}"
            owner = self._catalogue.owner(path)
            read = (x for x in eqn.invars if isinstance(x, Var) and x in makers)
            self._sources[owner] += [makers[x] for x in read]
            makers.update(dict.fromkeys(eqn.outvars, owner))
            if known(eqn).kind in (Kind.PRODUCT, Kind.CONVOLUTION):
                self._unclaimed[owner, work.elements(eqn.outvars[0].aval)] += 1
            for inner in jaxprs_in_params(eqn.params):
                self._add(inner, path)

    def claim(self, owner: Owner, elements: int) -> None:
        self._unclaimed[owner, elements] -= 1

    def claim_nearest(self, readers: Iterable[Owner], elements: int) -> list[Owner]:
        """The first op upstream of `readers` with a product of so many elements, if any has one."""
        queue: list[Owner | None] = [*readers]
        seen = set(queue)
        for owner in queue:
            if owner and self._unclaimed[owner, elements] > 0:
                self.claim(owner, elements)
                return [owner]
            further = [x for x in dict.fromkeys(self._sources[owner]) if x not in seen]
            queue += further
            seen.update(further)
        return []
