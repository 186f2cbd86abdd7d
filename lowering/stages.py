"""The compiled forms of a plan's stages: the most recent ones in memory, and others on disk."""

import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import jax

from opcompiler.ir.dtypes import format_type
from opcompiler.lowering import disk

MOST_KEPT = 128
"""How many compiled stages of one plan stay in memory."""


class Compilation(NamedTuple):
    """Why some code had to be made ready, and how long that took."""

    cause: str
    seconds: float
    from_disk: bool


Report: TypeAlias = Callable[[int, Compilation], None]
"""Is told of each compilation, and of the step at which its stage starts."""

FIRST_RUN = "the first run"


class Signature(NamedTuple):
    """All that differs between the compiled forms of a plan."""

    position: Any
    precision: Hashable
    structure: Any
    types: tuple[Any, ...]


_clock = itertools.count()


@dataclasses.dataclass(slots=True)
class Kept:
    """A compiled stage, or None once it has been let go."""

    compiled: Any
    used: int = 0

    def use(self) -> Any:
        self.used = next(_clock)
        return self.compiled


class Stages:
    """Calls `compile` for the arguments that it has no code for."""

    def __init__(self, compile: Callable[..., Any], store: disk.Store | None) -> None:
        self._compile, self._store = compile, store
        self.kept: dict[Signature, Kept] = {}
        self._latest: dict[int, dict[str, str]] = {}  # For each step, the types of its arguments.
        self._lock = threading.Lock()

    def get(self, position: Any, *arguments: Any, report: Report) -> Any:
        """The compiled stage for these arguments."""
        signature = signature_of(position, *arguments)
        if (kept := self.kept.get(signature)) and (compiled := kept.use()):
            return compiled
        with self._lock:  # Threads that want one stage compile it once.
            if signature in self.kept:
                return self.kept[signature].use()
            start = time.perf_counter()
            stored = compiled = self._store and self._store.read(signature)
            if not stored:
                compiled = self._compile(position, *arguments)
            seconds = time.perf_counter() - start
            if self._store and not stored and seconds >= disk.WORTH_KEEPING:
                self._store.write(signature, compiled)
            self.kept[signature] = Kept(compiled, next(_clock))
            if len(self.kept) > MOST_KEPT:
                self.kept.pop(min(self.kept, key=lambda key: self.kept[key].used)).compiled = None
            cause = self._cause(position, arguments)
        report(position.step, Compilation(cause, seconds, bool(stored)))
        return compiled

    def _cause(self, position: Any, arguments: Any) -> str:
        types = {name: _type(x) for values in arguments for name, x in values.items()}
        earlier = self._latest.get(position.step)
        self._latest[position.step] = types
        if earlier and (changed := [k for k, x in types.items() if earlier.get(k, x) != x]):
            return "; ".join(f"{k} went from {earlier[k]} to {types[k]}" for k in changed[:3])
        if answers := position.answers:
            op = answers[-1].question.op
            return f"the program is cut at {op.type}" + f", built at {op.origin}" * bool(op.origin)
        return FIRST_RUN if earlier is None else "the precision of products changed"


def signature_of(position: Any, *arguments: Any) -> Signature:
    leaves, structure = jax.tree.flatten(arguments)
    types = tuple([(x.shape, x.dtype) for x in leaves])
    return Signature(position, jax.default_matmul_precision.value, structure, types)


def _type(value: Any) -> str:
    return " with ".join(format_type(x.dtype, x.shape) for x in jax.tree.leaves(value)[:2])
