"""A program as a pure JAX function, as HLO, and as a file that JAX runs on its own."""

import itertools
import os
import typing
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names, names_of
from opcompiler.ir import files
from opcompiler.ir.errors import InvalidValueError, suggestion
from opcompiler.ir.program import Operator
from opcompiler.lowering.backends.base import Kernels
from opcompiler.lowering.backends.triton.choosing import Choice, Record
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.core.registry import runs_on_host
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.lowering.planning.plan import Plan
from opcompiler.lowering.runtime import export, feeds, hlo, inspection, reports, stored
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.stage import Stages
from opcompiler.lowering.runtime.state import Seed
from opcompiler.running.scope import Scope, scope_of

State = dict[str, jax.Array]


def compile(
    program: Program,
    fetch_list: Names,
    *,
    scope: Scope | None = None,
    tuned: bool = True,
    kernels: Kernels = "auto",
) -> "Compiled":
    """Compiles the program as it is now. `tuned` and `kernels` are as for an Executor."""
    check_type(program, "program", Program, "compile")
    return Compiled(program, fetch_list, scope, tuned, kernels)


class Compiled:
    """What `compile` returns."""

    def __init__(
        self,
        program: Program,
        fetches: Names,
        scope: Scope | None,
        tuned: bool,
        kernels: Kernels = "auto",
    ) -> None:
        self._program, self._scope = program.clone(), scope_of(program, scope)
        self._fetches = names_of(fetches)
        self._options = Options.on(tuned=tuned, kernels=kernels)
        self._plan = self._make_plan(())
        self._runners: dict[tuple[frozenset[str], Options], Runner] = {}

    @property
    def feed_names(self) -> list[str]:
        """The inputs that the function needs."""
        return list(self._plan.feeds)

    @property
    def state(self) -> State:
        """The values that the scope now holds for the program's persistable variables."""
        self._scope._state.settle(self._options.placement)
        return self._state(self._plan)

    def fn(self, state: Mapping[str, Any], feed: feeds.Feed) -> tuple[list[jax.Array], State]:
        """Returns the fetches and the next state. It is pure, so jit, vmap and grad apply.

        A failed check, such as a bad index, raises. Under jit and vmap, where nothing can raise, it
        makes every floating-point fetch NaN and leaves the state as it was.
        """
        return self._runner(feed, self._options.pure()).call(state, feed)

    def hlo(
        self, feed: feeds.Feed, stage: hlo.Stage = "stablehlo", *, target: str | None = None
    ) -> str:
        """The "stablehlo", "hlo" or "optimized" HLO for a feed of arrays or `ShapeDtypeStruct`s.

        It is the code that an Executor runs. "triton" gives the source of every kernel that the
        program has for a GPU, on any machine.

        `target` is a card to compile for, which need not be here: "a100", "h100" or "rtx4090". A
        summary then follows the optimized HLO.
        """
        if stage not in (stages := typing.get_args(hlo.Stage)):
            hint = suggestion(str(stage), stages)
            raise InvalidValueError(f"no stage {stage!r}{hint}; the stages are {list(stages)}")
        options = self._options.for_target(target)
        runner, state = self._runner(feed, options), self._scope._state
        if stage == "triton":
            plain = options if target else options.for_platform("gpu")._replace(kernels="xla")
            return hlo.triton_text(inspection.choices(runner, feed, state, plain), options.device)
        record: Record = []
        has_summary = stage == "optimized" and target is not None
        recorder = Stages(runner.plan, options, record) if has_summary else None
        traced = inspection.trace(runner, feed, state, stages=recorder)
        texts = [hlo.module(x, stage) for x in traced]
        if has_summary:
            texts.append(reports.for_target(traced, record))
        return "\n".join(texts)

    def engines(self) -> list[list[Operator]]:
        """The ops that compile together, in the fewest groups that NumPy ops leave room for."""
        ops = self._program.global_block().ops
        runs = itertools.groupby(dict.fromkeys(self._plan.ops), runs_on_host)
        return [[ops[op.idx] for op in members] for on_host, members in runs if not on_host]

    def kernels(self, feed: feeds.Feed) -> list[Choice]:
        """For each part of the program that has a Triton kernel: which engine runs it, and why."""
        runner = self._runner(feed, self._options)
        return [x.choice for x in inspection.choices(runner, feed, self._scope._state)]

    def export(
        self,
        path: str | os.PathLike[str],
        shapes: Mapping[str, str | Sequence[int | None]] | None = None,
        platforms: Sequence[str] | None = None,
    ) -> None:
        """Writes a `jax.export` file of the function from a feed to the fetches, weights included.

        A free first axis is the size `batch`, which all inputs share, and any other free axis is a
        size of its own. `shapes` overrides that for an input, with sizes as in `[None, 3, 48, 320]`
        or with JAX's symbolic ones as in `"batch, 3, 32 * h, 32 * w"`. `platforms` are names such
        as "cpu", "cuda" and "tpu", by default the one in use. The file holds the plain lowering.
        """
        shapes = shapes or {}
        plan = self._make_plan(tuple(shapes), update_state=False)
        tuned_for = "tpu" if "tpu" in (platforms or ()) else None  # That only leaves out float64.
        runner = Runner(plan, Options.on(tuned=False).pure()._replace(tuned_for=tuned_for))
        content = export.serialize(runner, self._state(plan), shapes, platforms)
        files.write_atomically(Path(path), content)

    def _make_plan(self, fed: Collection[str], update_state: bool = True) -> Plan:
        block = self._program.global_block()
        return make_plan(block, fed, self._fetches, update_state=update_state, detach=True)

    def _runner(self, feed: feeds.Feed, options: Options) -> Runner:
        others = feeds.fed_names(feed).difference(self._plan.feeds)  # Only these change the plan.
        if (key := (others, options)) not in self._runners:
            self._runners[key] = Runner(self._make_plan(feed) if others else self._plan, options)
        return self._runners[key]

    def _state(self, plan: Plan) -> State:
        names, state = [*plan.state, *plan.updates], self._scope._state
        with state.lock:
            stored.require(plan, state.arrays)
            state.start_run(plan, Seed(self._program.random_seed, self._program._lineage))
            return self._scope._snapshot([*names, RANDOM_STATE] if plan.is_random else names)
