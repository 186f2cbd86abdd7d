"""The stages of a run, traced as its runner traces them, for HLO, the profiler and the checks."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from opcompiler.lowering.backends.triton.choosing import Record
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.runtime import feeds, transfers
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.stage import START, Arguments, Effects, Result, Stages
from opcompiler.lowering.runtime.state import State
from opcompiler.lowering.tracing.blame.graph import Call
from opcompiler.lowering.tracing.blame.sites import Marks

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Traced:
    """One stage for one signature. Some of its arguments may be only types."""

    stages: Stages
    arguments: Arguments
    traced: Any
    trace_seconds: float  # With lowering, once it is compiled.
    compile_seconds: float = 0.0

    @property
    def effects(self) -> Effects | None:
        """With types in place of arrays."""
        effects: Effects | None = self.traced.out_info[2]
        return effects

    @functools.cached_property
    @entry_point
    def compiled(self) -> Any:
        seconds, lowered = _timed(self.stages.lower, self.traced)
        self.trace_seconds += seconds
        self.compile_seconds, compiled = _timed(self.stages.compile, lowered)
        return compiled

    @entry_point
    def run(self) -> tuple[float, Result]:
        """The seconds of a run on a copy of the state, and its result. A failed check raises."""
        values, carried = self._arrays
        spare = jax.block_until_ready(transfers.copies(carried))
        seconds, result = _timed(self.compiled, values, spare)
        if result[2] and (error := result[2].failure()):
            raise error
        return seconds, result

    @entry_point
    def resume(self, effects: Effects) -> tuple[float, Arguments]:
        """The seconds that the host works after this stage, and the arguments of the next."""
        position, values, carried = self.arguments
        seconds, (position, values) = _timed(self.stages.resume, position, values, effects)
        return seconds, Arguments(position, values, carried)

    @functools.cached_property
    def _arrays(self) -> Any:
        """The arguments on the device, with zeros where only a type is known."""
        arrays = jax.tree.map(_concrete, self.arguments[1:])
        placement = self.stages.options.placement
        return jax.device_put(arrays, placement) if isinstance(placement, jax.Device) else arrays


@entry_point
def trace(
    runner: Runner,
    feed: Feed,
    state: State,
    each: Callable[[Traced], None] = lambda stage: None,
    stages: Stages | None = None,
) -> list[Traced]:
    """Each stage of a run. All but the last are run too, since the data decides what follows them.

    The feed may hold `jax.ShapeDtypeStruct`s, and declared types stand in for missing state.
    """
    used, arguments, found = stages or runner.stages, _first(runner, feed, state), list[Traced]()
    while True:
        seconds, traced = _timed(used.trace, arguments)
        found.append(stage := Traced(used, arguments, traced, seconds))
        each(stage)
        if stage.effects is None or stage.effects.pause is None:
            return found
        effects: Any = stage.run()[1][2]
        arguments = stage.resume(effects)[1]


@entry_point
def whole(runner: Runner, feed: Feed, state: State) -> Call:
    """A run as one jaxpr, before any pass. What the host gives at each cut is built into it."""
    (position, values, carried), marks = _first(runner, feed, state), Marks()
    while True:
        stage = functools.partial(runner.stages.interpret, position, hooks=[marks])
        closed, types = jax.make_jaxpr(stage, return_shape=True)(values, carried)
        call = Call.of(closed, values, carried, ops=marks.ops)
        if types[2] is None or types[2].pause is None:
            return dataclasses.replace(call, is_general=position == START)
        results = jax.jit(jaxpr_as_fun(closed))(*call.arguments)
        effects = jax.tree.unflatten(jax.tree.structure(types), results)[2]
        if error := effects.failure():
            raise error
        from_the_start = dataclasses.replace(effects, stopped_at=0, live={})
        position, values = runner.stages.resume(position, values, from_the_start)


def choices(runner: Runner, feed: Feed, state: State, **changes: Any) -> Record:
    """The kernels on offer in a run, with what is chosen for each, under changed options."""
    record: Record = []
    recorder = Stages(runner.plan, runner.options._replace(**changes), record)
    trace(runner, feed, state, stages=recorder)
    return record


def _first(runner: Runner, feed: Feed, state: State) -> Arguments:
    present = state.snapshot([*runner.constant, *runner.carried])

    def stand_in(name: str) -> Any:
        if name in present:
            return transfers.place(name, present[name], runner.options.placement)
        if name == RANDOM_STATE:
            return jax.ShapeDtypeStruct((2,), "uint32")
        return feeds.declared_type(runner.plan.state[name])

    constant, carried = ({k: stand_in(k) for k in x} for x in (runner.constant, runner.carried))
    values = feeds.gather(runner.plan, feed, runner.options, borrow=True)
    return Arguments(START, values | constant, carried)


def _concrete(x: Any) -> Any:
    return jnp.zeros(x.shape, x.dtype) if isinstance(x, jax.ShapeDtypeStruct) else x


def _timed(function: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result: T = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result
