"""Finds the code for a call whose exact sizes have none: a bound that fits, or a new compile."""

import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opcompiler.lowering.core import registry
from opcompiler.lowering.runtime import compilation_cache, demand, disk_cache, terminal
from opcompiler.lowering.runtime.bounding import NeedsExactSizesError, Template
from opcompiler.lowering.runtime.bounds import Bound, Call, Fit, resized
from opcompiler.lowering.runtime.compilation_cache import (
    Code,
    Compilation,
    CompilationCache,
    signature_of,
)
from opcompiler.lowering.runtime.demand import Demand, Seen
from opcompiler.lowering.runtime.stage import Arguments, Result, Stages
from opcompiler.lowering.runtime.varying import Grouping, Guess
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.primitives import Kind, known

K = TypeVar("K")
V = TypeVar("V")

_REMEMBERED = 256  # Signatures with their fit, and kinds of call with their demand.
_TEMPLATES = 32
_log = logging.getLogger("opcompiler")


class Request(NamedTuple):
    """A call of a stage. `own` names the values that are not state."""

    signature: Hashable
    arguments: Arguments
    own: Sequence[str]
    state_types: str
    report: Callable[[int, Compilation], None]

    def call(self) -> Call:
        position, values, _ = self.arguments
        return Call.of(position, {name: values[name] for name in self.own}, self.state_types)


class Found(NamedTuple):
    """`call` runs `code` on the request's arguments. Loaded code has been tried, with `result`."""

    code: Code
    call: Callable[..., Result]
    result: Result | None = None


class _Served(NamedTuple):
    demand: Demand
    fit: Fit
    found: Found


class Dispatcher:
    """The compiled code of one plan. `is_steered` if it is a body that runs from the host."""

    def __init__(self, stages: Stages, is_steered: bool = False) -> None:
        self._stages, self._options, self._is_steered = stages, stages.options, is_steered
        self._store = disk_cache.store_for(stages.plan, stages.options, stages.target.winners)
        self.cache = CompilationCache(self._store)
        self.lock = threading.RLock()  # Threads that want one stage compile it once.
        self._demands: dict[Hashable, Demand] = {}
        self._templates: dict[Hashable, Template] = {}
        self._served: dict[Hashable, _Served] = {}

    def find(self, request: Request) -> Found:
        if code := self.cache.kept.get(request.signature):
            return Found(code, code.call)
        served = self._served.get(request.signature)
        if served and not self._is_due(served.demand, served.fit):
            return served.found
        with self.lock:
            if served:
                return self._tighter(request, served.demand, served.fit) or served.found
            if self._options.pads or self._options.buckets:
                return self._first_time(request)
            return self.exact(request)

    def demand_for(self, call: Call) -> Demand:
        if (wants := self._demands.pop(call.kind, None)) is None:
            notes = self._store.notes(call.kind) if self._store else ()
            wants = Demand(map(Bound.parse, notes))
        _remember(self._demands, call.kind, wants)
        return wants

    def has_stated(self, request: Request) -> bool:
        """Whether code from ahead of time serves a call. It is in memory afterwards."""
        call = request.call()
        wants = self.demand_for(call)
        while fit := wants.best(call.sizes, lambda bound: bound.is_stated):
            if self._load(
                request, _key(request, call, fit.bound), self._through(request, fit), fit.bound
            ):
                return True
            del wants.bounds[fit.bound.name]
        return request.signature in self.cache.kept

    def _first_time(self, request: Request) -> Found:
        """For a signature that is not in memory."""
        call = request.call()
        wants = self.demand_for(call)
        seen = Seen.of(call, wants.seen)
        guess = self._guess(request, call, seen)
        # Looking on disk takes longer than a small run, so a bound in memory comes first.
        found = self._loaded(request) if wants.seen is None else None
        found = found or self._fitting(request, guess, wants) or self._loaded(request)
        traced = None
        if found is None and not guess.varying:
            # The trace tells whether the host steers a loop, in which sizes change at once.
            traced = self._traced(request)
            guess = self._guess(request, call, seen)
        tries = found is None and bool(guess.varying) and wants.is_worth_trying()
        if tries:
            found = self.bounded(request, wants, guess.groupings(), guess.wanted)
        if found is None:
            found = self.exact(request, wants.reason if guess.varying else "", traced)
            wants.failures += tries  # Only now, as a call that raises says nothing of bounds.
        wants.seen = seen
        return found

    def _guess(self, request: Request, call: Call, seen: Seen) -> Guess:
        values = request.arguments.values
        return Guess.of(self._stages.plan, self._options, call, values, seen, self._is_steered)

    # Code that there is already.

    def _loaded(self, request: Request) -> Found | None:
        return self._load(request, request.signature, lambda call: call)

    def _fitting(self, request: Request, guess: Guess, wants: Demand) -> Found | None:
        def allowed(bound: Bound) -> bool:
            if self._options.buckets and guess.rooms:
                return all(bound.rooms[i] <= room for i, room in guess.rooms.items())
            return self._options.pads

        while fit := wants.best(guess.call.sizes, allowed):
            if self._is_due(wants, fit) and (found := self._tighter(request, wants, fit)):
                return found
            key, through = _key(request, guess.call, fit.bound), self._through(request, fit)
            if found := self._load(request, key, through, fit.bound):
                return self._serve(request, wants, fit, found)
            del wants.bounds[fit.bound.name]  # Its code has been evicted.
        return None

    def _load(
        self, request: Request, key: Hashable, through: Any, bound: Bound | None = None
    ) -> Found | None:
        if code := self.cache.kept.get(key):
            return Found(code, through(code.call))
        start = time.perf_counter()
        if (loaded := self.cache.load(key, request.arguments, through)) is None:
            return None
        self._report(request, start, bound, from_disk=True)
        return Found(loaded[0], through(loaded[0].call), loaded[1])

    def _through(self, request: Request, fit: Fit) -> Callable[[Any], Callable[..., Result]]:
        own, placement = request.own, self._options.placement
        return lambda call: functools.partial(fit.call, call, own, placement)

    def _serve(self, request: Request, wants: Demand, fit: Fit, found: Found) -> Found:
        _remember(self._served, request.signature, _Served(wants, fit, found._replace(result=None)))
        return found

    # New code.

    def _is_due(self, wants: Demand, fit: Fit) -> bool:
        """Counts a padded call, and says whether to think of tighter code."""
        return not (wants.is_stated or self._options.buckets) and wants.charge(fit)

    def _tighter(self, request: Request, wants: Demand, fit: Fit) -> Found | None:
        """Compiles code that wastes less, if that pays and serves this call."""
        if (better := wants.review(fit)) is None:
            return None
        if better is demand.EXACT:
            return self.exact(request, "these sizes are common")
        call = request.call()
        guess = self._guess(request, call, Seen.of(call, wants.seen).including(better))
        return self.bounded(request, wants, guess.groupings()[:1], lambda _: better)

    def _traced(self, request: Request) -> tuple[Any, float]:
        """The stage for its exact sizes, and when work on it began."""
        start = time.perf_counter()
        with terminal.progress("Tracing"):
            traced = self._stages.trace(request.arguments)
        if (effects := traced.out_info[2]) and effects.pause:
            question = effects.pause.question
            self._is_steered |= bool(question.op.bodies or question.within)
        return traced, start

    def exact(
        self, request: Request, reason: str = "", traced: Any = None, is_stated: bool = False
    ) -> Found:
        if traced is None and (found := self._loaded(request)):
            return found
        traced, start = traced or self._traced(request)
        with terminal.progress("Compiling", start):
            code, _ = self._compiled(request, request.signature, traced, start, is_stated)
        self._served.pop(request.signature, None)
        self._report(request, start, remark=reason)
        return Found(code, code.call)

    def bounded(
        self,
        request: Request,
        wants: Demand,
        groupings: Sequence[Grouping],
        wanted: Callable[[Template], Sequence[int]],
        is_stated: bool = False,
    ) -> Found | None:
        """Compiles a bound from the first template that serves the call, if any does."""
        call, start = request.call(), time.perf_counter()
        reason = "these sizes are a special case"
        for make in self._templates_for(request, call, groupings):
            try:
                with terminal.progress("Compiling", start):
                    if not (template := make()).serves(call.sizes):
                        continue
                    rooms = wanted(template)
                    bound, traced = template.trace(request.arguments, call.sizes, rooms, is_stated)
                    is_shared = self._can_share(request, call, bound)
                    bound = bound.on_exact_code() if is_shared else bound
                    if (fit := bound.fit(call.sizes)) is None:
                        continue
                    key = _key(request, call, bound)
                    if is_shared:
                        code, is_saved = self.cache.kept[key], True
                    else:
                        code, is_saved = self._compiled(request, key, traced, start, is_stated)
            except Exception as error:  # If the call is at fault, its exact trace says so.
                _log.debug("a stage is compiled for its exact sizes", exc_info=True)
                reason = _reason(error)
                continue
            if self._store and is_saved:
                self._store.note(call.kind, bound.name, bound.text)
            _remember(self._templates, call.kind, template, _TEMPLATES)
            wants.add(bound)
            self._served = {k: x for k, x in self._served.items() if x.demand is not wants}
            if not is_shared:
                remark = template.remark(Seen.of(call, wants.seen).varied)
                self._report(request, start, bound, remark)
            found = Found(code, self._through(request, fit)(code.call))
            return self._serve(request, wants, fit, found)
        wants.reason = reason
        return None

    def _can_share(self, request: Request, call: Call, bound: Bound) -> bool:
        """Whether code that there is serves as the bound's, as a full batch's does for the last."""
        is_plain = not (
            bound.masks or bound.rows or bound.is_stated or request.arguments.position.answers
        )
        return is_plain and _key(request, call, bound.on_exact_code()) in self.cache.kept

    def _templates_for(
        self, request: Request, call: Call, groupings: Sequence[Grouping]
    ) -> Iterator[Callable[[], Template]]:
        kept = self._templates.get(call.kind)
        if kept and groupings[0][1].items() <= kept.groups.items():
            yield lambda: kept
        for number, grouping in enumerate(groupings):
            if grouping[1] and grouping not in groupings[:number]:
                yield functools.partial(Template, self._stages, request.arguments, call, *grouping)

    def _compiled(
        self, request: Request, key: Hashable, traced: Any, start: float, is_stated: bool
    ) -> tuple[Code, bool]:
        """The code, and whether it is on disk. If `is_stated`, it goes there however quick."""
        stages = self._stages
        compile = functools.partial(stages.compile, stages.lower(traced))
        code, is_saved = self.cache.add(
            key, compile, request.arguments, -math.inf if is_stated else start
        )
        if any(x.calls_users_code for x in registry.definitions(stages.plan.ops)):
            kinds = (known(eqn).kind for eqn in jaxprs.equations(traced.jaxpr))
            code.calls_back = Kind.CALLBACK in kinds
        if code.donates:
            code.is_trusted = compilation_cache.is_too_large_to_copy(code, self._options.device)
        return code, is_saved

    def _report(
        self,
        request: Request,
        start: float,
        bound: Bound | None = None,
        remark: str = "",
        from_disk: bool = False,
    ) -> None:
        cause = "; ".join(filter(None, [self.cache.cause(request.arguments), remark]))
        compilation = Compilation(cause, time.perf_counter() - start, from_disk)
        served = bound.described(request.call()) if bound else ""
        request.report(request.arguments.position.step, compilation.up_to(served))


def _key(request: Request, call: Call, bound: Bound) -> Hashable:
    """That of a bound's code in the cache."""
    if bound.passed:
        return call.kind, bound.name
    position, values, _ = request.arguments
    own = {name: values[name] for name in request.own}
    padded = resized(own, iter(bound.rooms), lambda x, shape: np.empty(shape, x.dtype))
    return signature_of(position, {name: padded[name] for name in own}, request.state_types)


def _remember(memory: dict[K, V], key: K, value: V, most: int = _REMEMBERED) -> None:
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]


def _reason(error: Exception) -> str:
    if isinstance(error, NeedsExactSizesError):
        return str(error)
    return f"{getattr(error, 'op_type', None) or 'the program'} needs exact sizes"
