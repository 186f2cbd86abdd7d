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
from opcompiler.ir.dtypes import is_inexact
from opcompiler.ir.errors import InvalidValueError, require_one_of, suggestion
from opcompiler.ir.program import Operator
from opcompiler.lowering.backends.base import Kernels
from opcompiler.lowering.backends.triton.choosing import Choice
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.core.registry import runs_on_host
from opcompiler.lowering.planning.pipeline import make_plan
from opcompiler.lowering.planning.plan import Plan
from opcompiler.lowering.runtime import export, feeds, inspection, stored
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.state import Seed
from opcompiler.lowering.runtime.text import hlo
from opcompiler.running.places import Place
from opcompiler.running.scope import Scope, scope_of

State = dict[str, jax.Array]

_PLATFORMS = {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}  # As their devices say.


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

    @property
    def parameters(self) -> State:
        """The part of `state` to differentiate: the trainable parameters that the program reads."""
        variables = {name: source.variable for name, source in self._plan.state.items()}
        trained = {name for name, x in variables.items() if x.is_parameter and not x.stop_gradient}
        return {k: x for k, x in self.state.items() if k in trained and is_inexact(x.dtype)}

    def fn(self, state: Mapping[str, Any], feed: feeds.Feed) -> tuple[list[jax.Array], State]:
        """Returns the fetches and the next state. It is pure, so jit, vmap and grad apply.

        A failed check, such as a bad index, raises. Under jit and vmap, where nothing can raise, it
        makes every floating-point fetch NaN and leaves the state as it was.
        """
        return self._runner(feed, self._options.pure()).call(state, feed)

    def hlo(
        self,
        feed: feeds.Feed,
        stage: hlo.Stage = "stablehlo",
        *,
        platform: str | None = None,
        target: str | None = None,
        stable: bool = False,
    ) -> str:
        """The "stablehlo", "hlo" or "optimized" HLO for a feed of arrays or `ShapeDtypeStruct`s.

        It is the code that an Executor runs. "triton" gives the source of every kernel that the
        program has for a GPU, on any machine.

        `platform` is "cpu", "cuda", "rocm" or "tpu". It need not be here, except to optimize for.
        `target` is a card to compile for, which need not be here at all: "a100", "h100" or
        "rtx4090". A summary then follows the optimized HLO. With `stable`, the text has no
        locations, and names that a change elsewhere in the program leaves alone.
        """
        if stage not in (stages := typing.get_args(hlo.Stage)):
            hint = suggestion(str(stage), stages)
            raise InvalidValueError(f"no stage {stage!r}{hint}; the stages are {list(stages)}")
        options = self._options_for(platform, target, optimized=stage == "optimized")
        runner, state = self._runner(feed, options), self._scope._state
        return hlo.text(runner, feed, state, stage, platform, is_stable=stable)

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
        *,
        vjp_order: int = 0,
    ) -> None:
        """Writes a `jax.export` file of the function from a feed to the fetches, weights included.

        A free first axis is the size `batch`, which all inputs share, and any other free axis is a
        size of its own. `shapes` overrides that for an input, with sizes as in `[None, 3, 48, 320]`
        or with JAX's symbolic ones as in `"batch, 3, 32 * h, 32 * w"`. `platforms` are names such
        as "cpu", "cuda" and "tpu", by default the one in use. The file holds the plain lowering.

        With a `vjp_order` of 1, `jax.grad` applies to the function, and with 2 twice.
        """
        check_type(vjp_order, "vjp_order", int, "export")
        if vjp_order < 0:
            raise InvalidValueError(f"vjp_order is {vjp_order}, expected at least 0")
        shapes = shapes or {}
        plan = self._make_plan(tuple(shapes), update_state=False)
        tuned_for = "tpu" if "tpu" in (platforms or ()) else None  # That only leaves out float64.
        runner = Runner(plan, Options.on(tuned=False).pure()._replace(tuned_for=tuned_for))
        content = export.serialize(runner, self._state(plan), shapes, platforms, vjp_order)
        files.write_atomically(Path(path), content)

    def _options_for(self, platform: str | None, target: str | None, *, optimized: bool) -> Options:
        if platform is None:
            return self._options.for_target(target)
        require_one_of(platform, _PLATFORMS, "platform")
        if target is not None and platform != "cuda":
            raise InvalidValueError(f"a target is for the platform 'cuda', not {platform!r}")
        if target is not None or platform == inspection.platform_of(self._options.device):
            return self._options.for_target(target)
        options = self._options.for_platform(_PLATFORMS[platform])._replace(kernels="xla")
        if not optimized:
            return options
        try:
            device = Place(platform).device()
        except InvalidValueError as error:
            hint = "; give a target, such as 'h100'" if platform == "cuda" else ""
            raise InvalidValueError(f"XLA optimizes for a device, and {error}{hint}") from None
        return options._replace(device=device, placement=device)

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
