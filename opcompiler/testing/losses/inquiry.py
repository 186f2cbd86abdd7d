"""What the parts of `check_loss` share: the loss, the roles of its inputs, and the runs so far."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opcompiler.ir.errors import Error
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.tracing.blame.graph import Call, Graph, is_float
from opcompiler.lowering.tracing.primitives import Kind
from opcompiler.testing.losses import forms
from opcompiler.testing.losses.batches import Batch
from opcompiler.testing.losses.roles import WEIGHTS, Role
from opcompiler.testing.rewriting import in_float64
from opcompiler.testing.sequences import Arrays
from opcompiler.testing.subjects import Outcome, Subject

HALVES = ("bfloat16", "float16")

_LAYERS = (Kind.PRODUCT, Kind.CONVOLUTION, Kind.GATHER)
_MOST_KEPT = 10**8  # Elements of inputs, over all runs.
_WORK = 10**9  # The elements that the optional runs of one part may compute, all together.


class Trial(NamedTuple):
    name: str
    inputs: Arrays
    is_listed: bool = False  # True for the few that a report always names.


class Run(NamedTuple):
    trial: Trial
    outcome: Outcome


class Remark(str):
    """A finding that is only a note, however strict the check."""


@dataclasses.dataclass
class Inquiry:
    subject: Subject
    roles: Mapping[str, Role]
    batch: Batch
    wrt: Sequence[str]
    must_learn: Sequence[str]  # Those of them that the caller has named.
    runs: list[Run] = dataclasses.field(default_factory=list)  # Finite, and of the feed's types.
    _in_float64: dict[Graph, Any] = dataclasses.field(default_factory=dict)

    @property
    def feed(self) -> Arrays:
        return self.subject.inputs

    @functools.cached_property
    def base(self) -> Outcome:
        return self.subject.differentiate(self.feed, self.wrt)

    @functools.cached_property
    def call(self) -> Call:
        """The loss without its gradient, on the feed."""
        return self.subject.call(self.feed)

    @property
    def graph(self) -> Graph:
        return self.call.graph

    @functools.cached_property
    def sources(self) -> list[frozenset[str]]:
        """For each value of the graph, the inputs that it is computed from."""
        sources = [frozenset[str]()] * len(self.graph.types)
        for name, value in self.call.named.items():
            sources[value] = frozenset([name])
        for node in self.graph.nodes:
            same = forms.unchanged(self.graph, node)
            union = frozenset[str]().union(*(sources[x] for x in node.inputs if same in (None, x)))
            for value in node.outputs:
                sources[value] = union
        return sources

    @property
    def targets(self) -> list[str]:
        """The data that the learning inputs are held against."""
        roles = self.roles.items()
        return [k for k, x in roles if not (x.learns or x.kind == WEIGHTS) and k in self.batch]

    @functools.cached_property
    def halves(self) -> list[str]:
        """The half-precision dtypes that the loss itself uses."""
        graphs = [self.graph, *(body for node in self.graph.all_nodes() for body in node.bodies)]
        dtypes = {x.dtype.name for graph in graphs for x in graph.types if is_float(x)}
        return [name for name in HALVES if name in dtypes]

    @functools.cached_property
    def affordable(self) -> int:
        """How many runs a part may take. It is a count and no time, so that results repeat."""
        sizes = (math.prod(getattr(x, "shape", ())) for x in self.graph.types)
        return _WORK // (sum(sizes) + 1)

    def keep(self, run: Run) -> None:
        """Adds to `runs`, as far as memory allows."""
        if len(self.runs) * sum(x.size for x in self.feed.values()) < _MOST_KEPT:
            self.runs.append(run)

    @functools.cached_property
    def scale(self) -> float:
        """A size for the loss, of which an error is a share. The feed's own loss may be near 0."""
        rng, sizes = np.random.default_rng(0), [norm(self.base.value)]
        shuffled = {k: rng.permutation(self.feed[k]) for k in self.wrt if k in self.batch}
        if outcome := self.attempt(shuffled):
            sizes.append(norm(outcome.value) / 10)
        return max(sizes)

    def enters_a_model(self, name: str) -> bool:
        """Whether an input is multiplied by weights, or picks some. It is then no prediction."""
        for node in self.graph.nodes:
            sources = [self.sources[x] for x in node.inputs]
            if node.primitive.kind in _LAYERS and any(name in x for x in sources):
                own = [x for x in sources if x and not any(k in self.batch for k in x)]
                if own and (node.primitive.kind is not Kind.GATHER or self._learn(own[0])):
                    return True
        return False

    def _learn(self, names: Iterable[str]) -> bool:
        return any(name in self.wrt for name in names)

    def exact(self, inputs: Arrays, wrt: Sequence[str] = ()) -> Outcome:
        """The outcome of the same equations in float64."""
        call = self.subject.call(inputs, wrt)
        if call.graph not in self._in_float64:
            self._in_float64[call.graph] = in_float64(call.graph.closed)
        return self.subject.outcome(self._in_float64[call.graph](call.arguments), wrt)

    def attempt(self, changes: Arrays) -> Outcome | None:
        """The outcome with some inputs changed, unless it is refused or is not finite."""
        try:
            outcome = self.subject.differentiate(self.feed | changes, self.wrt)
        except Error:
            return None
        return None if outcome.fault else outcome

    def draw(
        self, rng: np.random.Generator, names: Iterable[str] | None = None, spread: float = 1.0
    ) -> Arrays:
        names = self.roles if names is None else names
        return {name: self.roles[name].draw(rng, spread) for name in names}


def norm(x: HostArray) -> float:
    return float(np.linalg.norm(x.astype(np.float64).ravel()))


def distance(a: HostArray, b: HostArray) -> float:
    return norm(a.astype(np.float64) - b.astype(np.float64))


def total(outcome: Outcome) -> float:
    return float(outcome.value.sum(dtype=np.float64))
