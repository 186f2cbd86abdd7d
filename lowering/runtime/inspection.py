"""The stages of a run, traced as its runner traces them, for HLO, the profiler and the checks."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.backends import cards
from opcompiler.lowering.backends.triton.choosing import Record
from opcompiler.lowering.backends.triton.generator import op_label
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.runtime import feeds, transfers
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.stage import START, Arguments, Effects, Result, Stages
from opcompiler.lowering.runtime.state import State
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.graph import Call
from opcompiler.lowering.tracing.blame.sites import Marks
from opcompiler.lowering.tracing.primitives import Kind, known

T = TypeVar("T")


@dataclasses.dataclass(eq=False)
class Traced:
    """One stage for one signature. Some of its arguments may be only types."""

    stages: Stages
    arguments: Arguments
    traced: Any
    trace_seconds: float  # With lowering, once it is compiled.
    compile_seconds: float = 0.0

    @classmethod
    def of(cls, stages: Stages, arguments: Arguments) -> Self:
        if cards.stood_for(stages.options.device):
            arguments = Arguments(arguments.position, *types_of(arguments[1:]))
        seconds, traced = _timed(stages.trace, arguments)
        return cls(stages, arguments, traced, seconds)

    @property
    def effects(self) -> Effects | None:
        """With types in place of arrays."""
        effects: Effects | None = self.traced.out_info[2]
        return effects

    @functools.cached_property
    @entry_point
    def compiled(self) -> Any:
        self._refuse_callbacks_for_a_stand_in()
        seconds, lowered = _timed(self.stages.lower, self.traced)
        self.trace_seconds += seconds
        self.compile_seconds, compiled = _timed(self.stages.compile, lowered)
        return compiled

    @property
    def memory(self) -> dict[str, int]:
        """The bytes that it holds at its peak, by what they are for, if XLA says."""
        if not (memory := self.compiled.memory_analysis()):
            return {}
        return {
            "inputs": memory.argument_size_in_bytes,
            "outputs": memory.output_size_in_bytes - memory.alias_size_in_bytes,
            "temporaries": memory.temp_size_in_bytes,
        }

    @entry_point
    def run(self) -> tuple[float, Result]:
        """The seconds of a run on a copy of the state, and its result. A failed check raises."""
        values, carried = self.arrays
        spare = jax.block_until_ready(transfers.copies(carried))
        seconds, result = _timed(self.compiled, values, spare)
        if result[2] and (error := result[2].failure()):
            raise error
        return seconds, result

    def repeater(self) -> Callable[[], object]:
        """A function that starts a run without waiting for it. Its state is a copy, carried on."""
        values, carried = self.arrays
        spare = transfers.copies(carried)

        def start() -> object:
            nonlocal spare
            fetches, spare, effects = self.compiled(values, spare)
            return fetches, spare, effects

        return start

    @entry_point
    def resume(self, effects: Effects) -> tuple[float, Arguments]:
        """The seconds that the host works after this stage, and the arguments of the next."""
        position, values, carried = self.arguments
        seconds, (position, values) = _timed(self.stages.resume, position, values, effects)
        return seconds, Arguments(position, values, carried)

    def _refuse_callbacks_for_a_stand_in(self) -> None:
        if cards.stood_for(self.stages.options.device):
            for eqn in jaxprs.equations(self.traced.jaxpr):
                if known(eqn).kind is Kind.CALLBACK:
                    raise InvalidValueError(
                        f"{op_label(eqn)} calls back into Python with {eqn.primitive.name}, "
                        "which JAX cannot compile for a card that is not here"
                    )

    @functools.cached_property
    def arrays(self) -> Any:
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
        found.append(stage := Traced.of(used, arguments))
        each(stage)
        if stage.effects is None or stage.effects.pause is None:
            return found
        if cards.stood_for(used.options.device):
            here = used.options._replace(device=used.options.placement, kernels="xla")
            stage = Traced.of(Stages(used.plan, here), arguments)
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


def choices(runner: Runner, feed: Feed, state: State, options: Options | None = None) -> Record:
    """The kernels on offer in a run, with what is chosen for each, perhaps under other options."""
    record: Record = []
    trace(runner, feed, state, stages=Stages(runner.plan, options or runner.options, record))
    return record


def types_of(arrays: T) -> T:
    """Their shapes and dtypes, on no device."""

    def type_of(x: Any) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(x)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)

    types: T = jax.tree.map(type_of, arrays)
    return types


def platform_of(device: Any) -> str:
    """The name that JAX lowers for."""
    if cards.is_nvidia(device):
        return "cuda"
    return "rocm" if device.platform == "gpu" else str(device.platform)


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
