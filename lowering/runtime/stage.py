"""A plan as JAX functions: one stage, or several if sizes depend on data.

A stage runs steps until an op needs the host. That is a cut, or graph break: to read a value that
only the data can tell, on which the next stage is specialised, or to apply a Python function, whose
result the next stage is given. What a stage has learnt while tracing is static data in its result,
so it is kept with the compiled code.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from opcompiler.ir.dtypes import DType, Shape
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.lowering.backends import cards, pipeline
from opcompiler.lowering.backends.base import Target
from opcompiler.lowering.backends.cpu.xla_options import compiler_options
from opcompiler.lowering.core import keys, registry
from opcompiler.lowering.core.call import explain
from opcompiler.lowering.core.checks import Size, is_symbolic
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.core.jax_versions import partitioning
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.core.precision import full_products
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.planning.plan import Plan, operators, order_of
from opcompiler.lowering.runtime import collector, stored
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.sharding import OnMesh
from opcompiler.lowering.runtime.transfers import put
from opcompiler.lowering.runtime.tuning import verdicts as recorded
from opcompiler.lowering.tracing.gradient_checks import GradientChecks
from opcompiler.lowering.tracing.hooks import Hook
from opcompiler.lowering.tracing.interpreter import Interpreter
from opcompiler.lowering.tracing.numerics import Numerics
from opcompiler.lowering.tracing.progress import Check, Pause, Question
from opcompiler.lowering.values.sparse import Sparse, dense

_MOST_SIZES = 16


class Answer(NamedTuple):
    """A value that the host has read, in a form that `jax.jit` can hash."""

    question: Question
    dtype: DType
    shape: Shape
    content: bytes | tuple[Size, ...]  # A few integers are sizes, which may come to vary.

    @classmethod
    def of(cls, question: Question, value: HostArray) -> Self:
        are_sizes = value.dtype.kind == "i" and value.size <= _MOST_SIZES
        content = tuple(value.ravel().tolist()) if are_sizes else value.tobytes()
        return cls(question, value.dtype, value.shape, content)

    @property
    def value(self) -> HostArray:
        if isinstance(self.content, bytes):
            return np.frombuffer(self.content, self.dtype).reshape(self.shape)
        dtype = object if any(map(is_symbolic, self.content)) else self.dtype
        return np.array(self.content, dtype).reshape(self.shape)


class Computed(NamedTuple):
    """A function's result, which is among the stage's values under `name`."""

    question: Question
    name: str


class Position(NamedTuple):
    """Where a stage starts: a step, and the answers that this step has had so far."""

    step: int = 0
    answers: tuple[Answer | Computed, ...] = ()


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["written", "live", "outcomes", "asked"],
    meta_fields=["checks", "pause", "stopped_at"],
)
@dataclasses.dataclass
class Effects:
    """What a stage has to say besides its fetches and the state that it carries."""

    written: Values  # Other state, to be stored only if every check passed.
    live: Values  # What later stages need.
    outcomes: jax.Array | None  # A row for each check, so that all cost one transfer.
    asked: Any
    checks: tuple[Check, ...]
    pause: Pause | None
    stopped_at: int

    def describe(self, message: str) -> str:
        """A check's message as the user sees it. Bounded code replaces this, to fill in sizes."""
        return message

    def failure(self) -> Error | None:
        """The error of the first check that failed."""
        if self.outcomes is not None:
            for check, (ok, value) in zip(
                self.checks, np.asarray(self.outcomes).tolist(), strict=True
            ):
                if not ok:
                    return check._replace(message=self.describe(check.message)).error(value)
        return None


Result: TypeAlias = tuple[list[jax.Array], Values, Effects | None]
"""The fetches, the carried state, which is unchanged if a check failed, and the effects.

Empty effects are left out, as small programs feel every pytree.
"""

START = Position()
_LITTLE = 64 << 10  # Bytes


class Arguments(NamedTuple):
    """What a stage takes."""

    position: Position
    values: Values  # It only reads these.
    carried: Values  # The state that it replaces.


def is_worth_donating(carried: Values) -> bool:
    """Whether to update state in place. For a little, new memory is cheaper and safer."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in carried.values()) > _LITTLE


class Stages:
    """The stages of a plan, under some options. The rest is as for the back ends' Target."""

    def __init__(
        self,
        plan: Plan,
        options: Options,
        choices: list[Any] | None = None,
        verdicts: Mapping[str, Any] | None = None,
    ) -> None:
        self.plan, self.options = plan, options
        if verdicts is None:
            verdicts = {} if options.kernels == "xla" else recorded.read(options.device)
        self.target = Target(
            options.device,
            options.tuned_for,
            options.kernels,
            transformable=options.placement is None,
            convolves=any(x.convolves for x in registry.definitions(plan.ops)),
            order=order_of(plan.steps),
            choices=choices,
            verdicts=verdicts,
        )
        self.passes = pipeline.passes_for(self.target)

    @functools.cached_property
    def function(self) -> Any:
        """A function of Arguments, for a plan with no placement. JAX keeps its compiled forms."""
        return self._jitted(self.interpret, donate=False) if self.options.jit else self.interpret

    def trace(self, arguments: Arguments, stage: Callable[..., Result] | None = None) -> Any:
        """Traces `interpret`, or a `stage` that stands for it.

        Each trace has a `jax.jit` function of its own, so that JAX's caches let go with ours.
        """
        donate = is_worth_donating(arguments.carried)
        with self._partitioning(), collector.paused():
            return self._jitted(stage or self.interpret, donate=donate).trace(*arguments)

    def type_of(self, x: Any, shape: Shape) -> jax.ShapeDtypeStruct:
        """The type of a stage's argument `x`, were it of another shape."""
        placement = self.options.placement
        sharding = placement.of_feed(shape) if isinstance(placement, OnMesh) else None
        return jax.ShapeDtypeStruct(shape, x.dtype, sharding=sharding)

    def lower(self, traced: Any) -> Any:
        with self._partitioning(), collector.paused():
            return traced.lower()

    def compile(self, lowered: Any) -> Any:
        with self._partitioning():
            return lowered.compile()

    def resume(
        self, position: Position, values: Values, effects: Effects
    ) -> tuple[Position, Values]:
        """Does what a stage stopped for, and returns where the next starts and what it reads."""
        assert effects.pause
        question, function = effects.pause
        if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(effects.asked)):
            cause = (
                f"{'this runs on the host' if function else 'a size depends on the data here'}, "
                "which jax.jit, jax.vmap and export cannot follow; use an Executor, or call "
                "compiled.fn on arrays"
            )
            raise explain(InvalidValueError(cause), question.op, {})
        earlier = position.answers if effects.stopped_at == position.step else ()
        values = values | effects.live
        answer: Answer | Computed
        if function is None:
            answer = Answer.of(question, np.asarray(effects.asked))
        else:
            answer = Computed(question, f"@computed {len(earlier)}")
            try:
                result = function(*effects.asked)
            except Exception as error:
                raise explain(error, question.op, {}) from error
            if isinstance(placement := self.options.placement, OnMesh):
                result = jax.tree.map(lambda x: put(x, placement.whole), result)
            values[answer.name] = result
        return Position(effects.stopped_at, (*earlier, answer)), values

    def _partitioning(self) -> contextlib.AbstractContextManager[None]:
        is_on_a_mesh = isinstance(self.options.placement, OnMesh)
        return partitioning() if is_on_a_mesh else contextlib.nullcontext()

    def _jitted(self, stage: Callable[..., Result], *, donate: bool) -> Any:
        placement, device = self.options.placement, self.options.device

        def program(position: Position, values: Values, carried: Values) -> Result:
            def placed(values: Values, carried: Values) -> Result:
                result = stage(position, values, carried)
                return _sharded(result, placement) if isinstance(placement, OnMesh) else result

            return pipeline.with_passes(placed, self.passes)(values, carried)

        settings: dict[str, Any] = {"donate_argnums": 2} if donate else {}
        if isinstance(placement, jax.Device):
            settings["out_shardings"] = jax.sharding.make_single_device_sharding(device)
        if for_xla := compiler_options(self.target) | cards.compiler_options(device):
            settings["compiler_options"] = for_xla
        return jax.jit(program, static_argnums=0, **settings)

    def interpret(
        self, position: Position, values: Values, carried: Values, hooks: Sequence[Hook] = ()
    ) -> Result:
        """The stage that starts at `position`, before any pass."""
        with full_products():
            return self._interpret(position, values, carried, [GradientChecks(), *hooks])

    def _interpret(
        self, position: Position, values: Values, carried: Values, hooks: list[Hook]
    ) -> Result:
        plan = self.plan
        stored.check(plan, values | carried)
        key = next_state = None
        if plan.is_random:
            with jax.named_scope("random_state"):
                key, next_state = keys.advance(carried[RANDOM_STATE])
        answers = {
            answer.question: values[answer.name] if isinstance(answer, Computed) else answer.value
            for answer in position.answers
        }
        if self.options.check_numerics:
            hooks.append(Numerics(outside={*plan.feeds, *plan.state}))
        interpreter = Interpreter(plan, values | carried, answers, key, self.options, hooks)
        end = position.step + interpreter.run(plan.steps[position.step :])
        progress = interpreter.progress
        with jax.named_scope("checks"):
            outcomes = jnp.stack(progress.outcomes) if progress.outcomes else None
        pause = progress.pause
        effects = Effects({}, {}, outcomes, progress.asked, progress.checks, pause, end)

        if pause:
            later = set(plan.results)
            later.update(*(op.input_arg_names for op in operators(plan.steps[end:])))
            effects.live = {name: x for name, x in progress.values.items() if name in later}
            return [], carried, effects

        written = {name: interpreter.values[value] for name, value in plan.updates.items()}
        if next_state is not None:
            written[RANDOM_STATE] = next_state
        with jax.named_scope("state"):
            carried, effects.written = _in_place(carried, written, outcomes)
        fetches = [dense(interpreter.values[name]) for name in plan.fetches]
        return fetches, carried, effects if jax.tree.leaves(effects) else None


def _sharded(result: Result, mesh: OnMesh) -> Result:
    """State goes where it is kept, and all else to every device."""

    def kept(state: Values) -> Values:
        constrain: Any = jax.lax.with_sharding_constraint
        return {name: constrain(x, mesh.of_state(name, x.shape)) for name, x in state.items()}

    fetches, carried, effects = result
    fetches, others = jax.lax.with_sharding_constraint((fetches, effects), mesh.whole)
    if effects:
        others.written = kept(effects.written)
    return fetches, kept(carried), others


def _in_place(
    old: Values, new: dict[str, Any], outcomes: jax.Array | None
) -> tuple[Values, Values]:
    """Splits new state into what takes the old state's memory, and the rest."""
    carried, rest = dict(old), dict(new)
    ok = None if outcomes is None else outcomes[:, 0].all()
    for name, before in old.items():
        if (before.shape, before.dtype) == (new[name].shape, new[name].dtype):
            after = rest.pop(name)
            if ok is None:
                carried[name] = dense(after)
            elif isinstance(after, Sparse) and after.base is before:  # Only its rows are touched.
                carried[name] = dense(after.only_if(ok))
            else:
                carried[name] = jnp.where(ok, dense(after), before)
    return carried, {name: dense(x) for name, x in rest.items()}
