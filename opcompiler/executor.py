"""Runs programs on a device."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from opcompiler import feeds
from opcompiler.compiler import Compiled
from opcompiler.debug.watcher import Watcher
from opcompiler.framework import Names, Program, default_main_program, names_of
from opcompiler.ir.errors import Error, InvalidTypeError, InvalidValueError, RunError
from opcompiler.lod import from_ragged
from opcompiler.lowering.call import first_line
from opcompiler.lowering.executable import START, Executable, Result
from opcompiler.lowering.plan import Plan, make_plan
from opcompiler.lowering.ragged import Ragged
from opcompiler.lowering.triton.choosing import Choice, Chooser, Mode
from opcompiler.scope import Scope
from opcompiler.validation import check_type


@dataclasses.dataclass(frozen=True)
class Place:
    """A device, by its platform and its number there."""

    platform: str
    index: int = 0

    def device(self) -> Any:
        try:
            return jax.local_devices(backend=self.platform)[self.index]
        except (RuntimeError, IndexError):
            raise InvalidValueError(
                f"JAX has no {self.platform} device {self.index}; it has {jax.local_devices()}"
            ) from None


def CPUPlace() -> Place:
    return Place("cpu")


def CUDAPlace(index: int = 0) -> Place:
    return Place("cuda", index)


def TPUPlace(index: int = 0) -> Place:
    return Place("tpu", index)


class Executor:
    """Runs programs on `place`, a Place or a JAX device; by default the best device JAX has.

    With `tuned=False`, every op takes its plain lowering. `kernels` is "triton" to use every Triton
    kernel that can be built, "xla" to use none, or "auto" to use those that are known to win.
    """

    def __init__(self, place: Any = None, *, tuned: bool = True, kernels: Mode = "auto") -> None:
        if place is None:
            place = jax.local_devices()[0]
        self._device = place.device() if isinstance(place, Place) else place
        if not isinstance(self._device, jax.Device):
            raise InvalidTypeError(f"an Executor takes a place or a JAX device, got {place!r}")
        self._tuned_for: str | None = self._device.platform if tuned else None
        self._chooser = Chooser(kernels, self._device, tuned=tuned)

    def run(
        self,
        program: Program | None = None,
        feed: feeds.Feed | None = None,
        fetch_list: Names | None = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
        check_numerics: bool = False,
        dump_to: str | os.PathLike[str] | None = None,
        watch: Names | None = None,
    ) -> list[Any]:
        """Returns the values of `fetch_list`, and updates the persistable variables in the scope.

        Only the ops that those depend on are run. A run that raises leaves the scope as it was.

        With `check_numerics`, it raises at the first op or gradient that makes a NaN or an
        infinity. `dump_to` is a folder for the run's tensors, which `debug.Dump` opens: all of
        them, or the variables in `watch`, whose names may have the wildcards `*` and `?`.
        """
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise InvalidTypeError(f"expected a Program to run, got {type(program).__name__}")
        feed = {} if feed is None else feed
        try:
            if check_numerics or dump_to is not None or watch is not None:
                watcher = Watcher(bool(check_numerics), dump_to, watch)
                fetches = self._watch(program, feed, names_of(fetch_list), scope, watcher)
            else:
                fetches = self._fetch(program, feed, names_of(fetch_list), scope)
            return [
                from_ragged(x) if type(x) is Ragged else np.array(x) if return_numpy else x
                for x in fetches
            ]
        except RuntimeError as error:
            if isinstance(error, Error):
                raise
            raise RunError(f"XLA could not run the program: {first_line(error)}") from error

    def kernels(
        self,
        program: Program | None = None,
        feed: feeds.Feed | None = None,
        fetch_list: Names | None = None,
        *,
        scope: Scope | None = None,
    ) -> list[Choice]:
        """For each part of such a run that has a Triton kernel: which engine runs it, and why."""
        program = default_main_program() if program is None else program
        check_type(program, "program", Program, "kernels")
        compiled = Compiled(program, list(names_of(fetch_list)), scope, tuned=True)
        compiled._tuned_for, compiled._chooser = self._tuned_for, self._chooser
        return compiled.kernels(feed or {})

    def _fetch(
        self, program: Program, feed: feeds.Feed, names: tuple[str, ...], scope: Scope | None
    ) -> list[jax.Array]:
        cache, request = program._cache(), self._request(names)
        signature = request, jax.default_matmul_precision.value, feeds.signature(feed)
        if compiled := cache.get(signature):
            fetches: list[jax.Array] = compiled(feed, {})[0]
            return fetches
        key = request, feeds.fed_names(feed)
        if key not in cache:
            plan = make_plan(program.global_block(), feed, names)
            cache[key] = Executable(plan, self._tuned_for, self._device, self._chooser)
        with jax.enable_x64(True):
            fetches, effects = self._run(cache[key], program, feed, program._scope(scope))
            if effects is None and signature[-1] and _takes_feed_as_it_is(cache[key].plan, feed):
                # On a small program, checking the feed and entering 64-bit mode take a fifth of
                # the time. This feed passed, so one like it can go straight to the same code.
                first = cache[key].stage.trace(START, feed, {})
                if first.out_info[1] is None:  # It is the only stage.
                    cache[signature] = first.lower().compile()
        return fetches

    def _watch(
        self,
        program: Program,
        feed: feeds.Feed,
        names: tuple[str, ...],
        scope: Scope | None,
        watcher: Watcher,
    ) -> list[jax.Array]:
        cache = program._cache()
        key = self._request(names), feeds.fed_names(feed), watcher.key
        if key not in cache:
            plan, watched = watcher.extend(make_plan(program.global_block(), feed, names))
            cache[key] = Executable(plan, self._tuned_for, self._device, self._chooser), watched
        executable, watched = cache[key]
        write = watcher.writer(watched)
        with jax.enable_x64(True):
            fetches, _ = self._run(executable, program, feed, program._scope(scope), write)
        return fetches[: len(names)]

    def _request(self, names: tuple[str, ...]) -> tuple[Any, ...]:
        return names, self._device, self._tuned_for, self._chooser.mode

    def _run(
        self,
        executable: Executable,
        program: Program,
        feed: feeds.Feed,
        scope: Scope,
        before_checks: Callable[[list[jax.Array]], None] | None = None,
    ) -> Result:
        values = feeds.gather(executable.plan, feed, self._device, padded=bool(self._tuned_for))
        scope._prepare(executable.plan, program.random_seed, program._lineage)
        values |= scope._read(executable.constant, self._device)
        carried = scope._surrender(executable.carried, self._device)
        fetches, effects = executable.run(values, carried, scope._store)
        if before_checks:
            before_checks(fetches)
        if effects is not None:
            if error := effects.failure():
                raise error
            scope._store(effects.written)
        return fetches, effects


def _takes_feed_as_it_is(plan: Plan, feed: feeds.Feed) -> bool:
    narrow = all(x.dtype.isnative and x.dtype.itemsize < 8 for x in feed.values())
    return narrow and not plan.state and feed.keys() == plan.feeds.keys()
