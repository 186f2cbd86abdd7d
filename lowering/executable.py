"""A plan under `jax.jit`: one stage, or several if sizes depend on data.

A stage runs steps until an op needs a value that only the data can tell. The host reads that value,
and the next stage is specialised on it. What a stage has learnt while tracing is static data in its
result, so `jax.jit`'s own cache is the only one.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from opcompiler.ir.dtypes import DType, Shape, format_type
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.lowering.call import call, explain
from opcompiler.lowering.context import Context
from opcompiler.lowering.interpreter import Check, Interpreter, Question, Values
from opcompiler.lowering.plan import RANDOM_STATE, Plan
from opcompiler.lowering.schedule import operators


class Answer(NamedTuple):
    """A value that the host has read, in a form that `jax.jit` can hash."""

    question: Question
    dtype: DType
    shape: Shape
    content: bytes


class Position(NamedTuple):
    """Where a stage starts: a step, and the answers that this step has had so far."""

    step: int = 0
    answers: tuple[Answer, ...] = ()


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["fetches", "carried", "written", "live", "outcomes", "asked"],
    meta_fields=["checks", "question", "stopped_at"],
)
@dataclasses.dataclass
class Result:
    """What one stage returns."""

    fetches: list[jax.Array]
    carried: Values  # Replaces the state that was handed in, and is unchanged if a check failed.
    written: Values  # Other state, to be stored only if every check passed.
    live: Values  # What later stages need.
    outcomes: jax.Array | None  # A row for each check, so that all cost one transfer.
    asked: jax.Array | None
    checks: tuple[Check, ...]
    question: Question | None
    stopped_at: int

    def failure(self) -> Error | None:
        """The error of the first check that failed."""
        if self.outcomes is not None:
            return _first_failure(self.checks, np.asarray(self.outcomes))
        return None


def _first_failure(checks: Iterable[Check], outcomes: Iterable[Any]) -> Error | None:
    for (op, kind, message), (ok, value) in zip(checks, outcomes, strict=True):
        if not ok:
            return explain(kind(message.replace("{}", str(value))), op, {})
    return None


def _full_precision() -> Any:
    """A GPU would otherwise multiply float32 at lower precision, unasked."""
    return jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest")


def run_one(op: Operator, inputs: Values, new_key: Callable[[], jax.Array]) -> Values:
    """Runs one op on arrays at once, with no program around it."""
    context = Context(np.asarray, new_key)
    with _full_precision():
        outputs = call(op, inputs, context)
    checks = [Check(op, type(error), str(error)) for error, _ in context.checks]
    if error := _first_failure(checks, (outcome for _, outcome in context.checks)):
        raise error
    return outputs


class Arguments(NamedTuple):
    """The arguments of one stage."""

    position: Position
    values: Values
    carried: Values


class Executable:
    """Runs a plan. Call it with 64-bit types enabled.

    With a `device`, it runs there and updates the state in place. Without one it is a pure
    function, which follows its arguments and can be transformed.
    """

    def __init__(self, plan: Plan, tuned_for: str | None, device: Any = None) -> None:
        self.plan, self._tuned_for = plan, tuned_for
        self.carried = [name for name in plan.state if name in plan.updates]
        self.carried += [RANDOM_STATE] * plan.is_random
        self.constant = [name for name in plan.state if name not in plan.updates]
        placement: dict[str, Any] = {}
        if device is not None:
            sharding = jax.sharding.SingleDeviceSharding(device)
            placement = {"donate_argnums": 2, "out_shardings": sharding}

        def program(position: Position, values: Values, carried: Values) -> Result:
            with _full_precision():
                return self._trace(position, values, carried)

        self.stage = jax.jit(program, static_argnums=0, **placement)

    def stages(self, values: Values, carried: Values) -> Iterator[Result]:
        """Runs the stages one by one. The last result has the fetches."""
        arguments: Arguments | None = Arguments(Position(), values, carried)
        while arguments:
            result: Result = self.stage(*arguments)
            yield result
            arguments = self.next_arguments(arguments, result)

    def next_arguments(self, arguments: Arguments, result: Result) -> Arguments | None:
        """Reads the value that a stage stopped for, and returns the next stage's arguments."""
        if result.question is None:
            return None
        if isinstance(result.asked, jax.core.Tracer):
            cause = (
                "a size depends on the data here, which jax.jit, jax.vmap and export cannot "
                "follow; use an Executor, or call compiled.fn on arrays"
            )
            raise explain(InvalidValueError(cause), result.question.op, {})
        if error := result.failure():
            raise error
        value = np.asarray(result.asked)
        earlier = arguments.position.answers if result.stopped_at == arguments.position.step else ()
        answer = Answer(result.question, value.dtype, value.shape, value.tobytes())
        position = Position(result.stopped_at, (*earlier, answer))
        return Arguments(position, arguments.values | result.live, result.carried)

    def _trace(self, position: Position, values: Values, carried: Values) -> Result:
        plan = self.plan
        self._check_state(values)
        key = next_key = None
        if plan.is_random:
            with jax.named_scope("random_state"):
                key, next_key = jax.random.split(jax.random.wrap_key_data(carried[RANDOM_STATE]))
        answers = {
            answer.question: np.frombuffer(answer.content, answer.dtype).reshape(answer.shape)
            for answer in position.answers
        }
        interpreter = Interpreter(plan, values | carried, answers, key, self._tuned_for)
        end = position.step + interpreter.run(plan.steps[position.step :])
        progress = interpreter.progress
        with jax.named_scope("checks"):
            outcomes = jnp.stack(progress.outcomes) if progress.outcomes else None
        result = Result(
            [], carried, {}, {}, outcomes, progress.asked, progress.checks, progress.question, end
        )

        if progress.question:
            later = {*plan.fetches, *plan.updates.values()}
            later.update(*(op.input_arg_names for op in operators(plan.steps[end:])))
            result.live = {name: x for name, x in progress.values.items() if name in later}
            return result

        result.fetches = [interpreter.values[name] for name in plan.fetches]
        result.written = {name: interpreter.values[value] for name, value in plan.updates.items()}
        with jax.named_scope("state"):
            if next_key is not None:
                result.written[RANDOM_STATE] = jax.random.key_data(next_key)
            result.carried = dict(carried)
            for name, old in carried.items():
                if (old.shape, old.dtype) == (
                    result.written[name].shape,
                    result.written[name].dtype,
                ):
                    new = result.written.pop(name)
                    ok = True if outcomes is None else outcomes[:, 0].all()
                    result.carried[name] = new if ok is True else jnp.where(ok, new, old)
        return result

    def _check_state(self, values: Mapping[str, jax.Array]) -> None:
        for name in self.constant:
            source, value = self.plan.state[name], values[name]
            if not source.variable.admits(value):
                raise InvalidValueError(
                    f"the stored value of {name} is {format_type(value.dtype, value.shape)}, "
                    f"expected {source.expected()}{source.describe()}"
                )
