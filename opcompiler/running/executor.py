"""Runs programs on a device."""

import os
from collections.abc import Mapping
from typing import Any

import jax

from opcompiler.building.defaults import default_main_program
from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names, names_of
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.lowering.backends.base import Kernels
from opcompiler.lowering.backends.triton.choosing import Choice
from opcompiler.lowering.core.registry import runs_on_host
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.lowering.runtime import ahead, inspection
from opcompiler.lowering.runtime.ahead import Shapes
from opcompiler.lowering.runtime.buckets import Buckets, frozen
from opcompiler.lowering.runtime.compilation_cache import Compilation
from opcompiler.lowering.runtime.feeds import Feed, fed_names
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Caller, Runner
from opcompiler.lowering.runtime.startup import make_runner
from opcompiler.lowering.runtime.state import Seed
from opcompiler.running import watching
from opcompiler.running.compilation_log import Log
from opcompiler.running.places import device_of
from opcompiler.running.scope import Scope, scope_of


class Executor:
    """Runs programs on `place`, a Place or a JAX device; by default the best device JAX has.

    With `tuned=False`, every op takes its plain lowering. `kernels` is "triton" to use every Triton
    kernel that can be built, "xla" to use none, or "auto" to use those that won in `tune`.

    When the sizes of the inputs change, code is compiled for all sizes up to a bound, and padding
    changes no result. With `dynamic_shapes=False`, it is compiled for each shape.

    `buckets` has sizes to pad inputs' axes to, as in `{"x": {0: [8, 32]}}`. With a JAX `mesh` in
    place of a device, each batch is split along the mesh's first axis, and `shardings` maps
    parameters' names to `jax.P(...)`. One Executor may serve several threads.
    """

    def __init__(
        self,
        place: Any = None,
        *,
        tuned: bool = True,
        kernels: Kernels = "auto",
        dynamic_shapes: bool = True,
        buckets: Buckets | None = None,
        mesh: jax.sharding.Mesh | None = None,
        shardings: Mapping[str, jax.sharding.PartitionSpec] | None = None,
    ) -> None:
        self.place = place
        if mesh is None:
            if shardings:
                raise InvalidValueError("shardings need a mesh")
            options = Options.on(device_of(place), tuned=tuned, kernels=kernels)
        else:
            if place is not None or kernels == "triton":
                raise InvalidValueError("a mesh goes with neither a place nor Triton kernels")
            options = Options.on_mesh(mesh, shardings or {}, tuned=tuned, kernels=kernels)
        self._options = options._replace(
            buckets=frozen(buckets or {}), pads=bool(dynamic_shapes and tuned)
        )
        self._sharded, self._log = set(shardings or ()), Log()

    @property
    def compile_count(self) -> int:
        """How often this Executor has had to compile."""
        return self._log.count

    @property
    def compilations(self) -> list[Compilation]:
        """The last thousand compiles and loads: `cause`, `seconds`, `from_disk` and `bound`."""
        return list(self._log.recent)

    def run(
        self,
        program: Program | None = None,
        feed: Feed | None = None,
        fetch_list: Names | None = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
        check_numerics: bool = False,
        dump_to: str | os.PathLike[str] | None = None,
        watch: Names | None = None,
    ) -> list[Any]:
        """Returns the values of `fetch_list`, and updates the persistable variables in the scope.

        Only the ops that those depend on are run. A run that fails leaves the scope as it was.

        With `check_numerics`, it raises if an op or a gradient makes a NaN or an infinity, and says
        which. `dump_to` is a folder for the run's tensors, which `debug.Dump` opens: all of
        them, or the variables in `watch`, whose names may have the wildcards `*` and `?`.
        """
        if program is None:
            program = default_main_program()
        elif not isinstance(program, Program):
            raise InvalidTypeError(f"expected a Program to run, got {type(program).__name__}")
        feed = {} if feed is None else feed
        names, state = names_of(fetch_list), scope_of(program, scope)._state
        runner = runner_for(program, feed, names, self._options)
        is_watched = check_numerics or dump_to is not None or watch is not None
        if return_numpy and not is_watched:
            fetches = runner.repeat(feed, state, program.random_seed, program._lineage)
            if fetches is not None:
                return fetches
        if runner.plan.state or runner.plan.updates:
            for name in (x for x in self._sharded if x not in state.arrays):
                program.global_block().var(name)  # Refuses a misspelt name.
        caller = _Caller(program, self._log)
        if not is_watched:
            return runner.run(feed, state, caller, return_numpy)

        plain, options = runner, self._options._replace(check_numerics=bool(check_numerics))
        runner = runner_for(program, feed, names, options, watching.patterns(dump_to, watch))
        if dump_to is not None:
            caller.inspect = watching.writer(dump_to, runner.plan.watched)
        with state.lock:
            # A Python function may have effects of its own, so it is not run a second time.
            if not check_numerics or any(map(runs_on_host, runner.plan.ops)):
                return runner.run(feed, state, caller, return_numpy)[: len(names)]
            runs = (plain, _Caller(program, self._log)), (runner, caller)
            with watching.naming_the_culprit(plain, feed, state):
                watching.compare_with_plain(*runs, names, feed, state)
                return runner.run(feed, state, caller, return_numpy)[: len(names)]

    def prepare(
        self,
        program: Program | None = None,
        shapes: Shapes | None = None,
        fetch_list: Names | None = None,
        *,
        scope: Scope | None = None,
    ) -> None:
        """Compiles ahead of time, so that no such run within `shapes` has to wait.

        `shapes` has the sizes of each input, each an int or a `range`, as in
        `{"x": [range(1, 9), 3]}`. Nothing is changed in the scope, which must hold the weights.
        """
        program = default_main_program() if program is None else program
        check_type(program, "program", Program, "prepare")
        shapes = {} if shapes is None else shapes
        check_type(shapes, "shapes", Mapping, "prepare")
        runner = runner_for(program, shapes, names_of(fetch_list), self._options)
        ahead.prepare(runner, shapes, scope_of(program, scope)._state, _Caller(program, self._log))

    def kernels(
        self,
        program: Program | None = None,
        feed: Feed | None = None,
        fetch_list: Names | None = None,
        *,
        scope: Scope | None = None,
    ) -> list[Choice]:
        """For each part of such a run that has a Triton kernel: which engine runs it, and why."""
        program = default_main_program() if program is None else program
        check_type(program, "program", Program, "kernels")
        feed = {} if feed is None else feed
        runner = runner_for(program, feed, names_of(fetch_list), self._options)
        record = inspection.choices(runner, feed, scope_of(program, scope)._state)
        return [decision.choice for decision in record]


def runner_for(
    program: Program,
    feed: Feed,
    names: tuple[str, ...],
    options: Options,
    watch: tuple[str, ...] = (),
) -> Runner:
    """Runners stay with their program, so Executors with equal options share compiled code."""
    cache: dict[Any, Runner] = program._cache()
    key = names, frozenset(feed) if type(feed) is dict else fed_names(feed), options, watch
    if (runner := cache.get(key)) is None:
        plan = make_plan(program.global_block(), feed, names, watch=watch)
        runner = cache.setdefault(key, make_runner(plan, options))
    return runner


class _Caller(Caller):
    def __init__(self, program: Program, log: Log) -> None:
        self._program, self._log = program, log

    def seed(self) -> Seed:
        return Seed(self._program.random_seed, self._program._lineage)

    def report(self, step: int, compilation: Compilation) -> None:
        self._log.add(self._program, step, compilation)
