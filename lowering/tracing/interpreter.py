"""The one loop over ops. It is traceable, so it serves running, gradients, HLO and export alike."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from opcompiler.ir.program import Operator
from opcompiler.lowering.core import keys, registry
from opcompiler.lowering.core.call import call, label
from opcompiler.lowering.core.context import Context, HostArray, Lowering, Wait
from opcompiler.lowering.core.registry import Values, draws_random_numbers
from opcompiler.lowering.planning.plan import Backward, Plan, Step
from opcompiler.lowering.tracing import padded_rows
from opcompiler.lowering.tracing.differentiation import Gradients, backward
from opcompiler.lowering.tracing.folding import Folder
from opcompiler.lowering.tracing.hooks import Hook
from opcompiler.lowering.tracing.progress import Check, Pause, Progress, Question
from opcompiler.lowering.tracing.repeats import Repeats
from opcompiler.lowering.values import sparse
from opcompiler.lowering.values.ragged import Ragged
from opcompiler.lowering.values.tensor_array import Joined


class Options(Protocol):
    """What the interpreter needs of the runner's options. It hands them all on to bodies."""

    @property
    def tuned_for(self) -> str | None: ...
    @property
    def placement(self) -> Any: ...


def adapt(lower: Lowering, op: Operator, inputs: Values) -> Values:
    """Applies an op's function, which may be written for dense arrays, to any kind of value."""
    definition = registry.definition(op)
    if definition.on_rows and (outputs := sparse.apply(lower, op, definition.on_rows, inputs)):
        return outputs
    inputs = {name: sparse.dense(x) for name, x in inputs.items()}
    if not definition.takes_joined:
        inputs = {k: x.divided() if isinstance(x, Joined) else x for k, x in inputs.items()}
    if op.bodies or any(spec.takes_ragged for spec in definition.inputs):
        return lower(inputs)
    return padded_rows.apply(lower, inputs)


class Interpreter:
    """Walks steps with an environment from names to arrays."""

    def __init__(
        self,
        plan: Plan,
        values: Mapping[str, jax.Array],
        answers: Mapping[Question, Any],
        key: jax.Array | None,
        options: Options,
        hooks: Sequence[Hook] = (),
    ) -> None:
        self.plan, self.key, self.options, self.hooks = plan, key, options, hooks
        self.values = dict(values)
        self.answers = dict(answers)
        self.progress, self.repeats = Progress(), Repeats()
        self.gradients = Gradients(detached=plan.detached)
        self.within: tuple[Question, ...] = ()  # The calls of the bodies that these steps are in.
        producers = {name: op for op in plan.ops for name in op.output_arg_names}
        self.folder = Folder(producers, self._lower_for_folding)

    def run(self, steps: Sequence[Step]) -> int:
        """Runs steps until one has to wait for a value, and returns how many finished."""
        for count, step in enumerate(steps):
            try:
                outputs = backward(self, step) if isinstance(step, Backward) else self._apply(step)
            except Wait as wait:
                self.progress.pause, self.progress.asked = wait.args
                return count
            for name, value in self.gradients.nudged(outputs).items():
                self.values[name] = self.progress.values[name] = value
        return len(steps)

    def read(self, op: Operator, name: str) -> jax.Array:
        return self.gradients.as_read_by(op, name, self.values[name])

    def _apply(self, op: Operator) -> Values:
        with contextlib.ExitStack() as stack:
            for manager in filter(None, (hook.around(op) for hook in self.hooks)):
                stack.enter_context(manager)
            return self._outputs(op)

    def _outputs(self, op: Operator) -> Values:
        inputs = {name: self.read(op, name) for name in op.input_arg_names}
        context = self._context(op, inputs)
        for hook in self.hooks:
            inputs.update(hook.before(op, inputs, context))
        try:
            outputs = call(op, inputs, context)
            for name, x in outputs.items():  # State is stored without padding or sequences.
                if isinstance(x, Ragged) and name in self.plan.updates.values():
                    outputs[name] = x.trimmed(context.read).rows
        finally:
            for error, outcome in context.checks:
                self.progress.report(Check.of(op, error), outcome)
        for hook in self.hooks:
            outputs = hook.after(op, inputs, outputs, self.progress)
        return outputs

    def _context(self, op: Operator, inputs: Values) -> Context:
        counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        calls = itertools.count()

        def ask(about: str = "") -> Question:
            return Question(op, next(counts[about]), self.within, about)

        def fold(x: jax.Array) -> HostArray | None:
            name = next((name for name, value in inputs.items() if value is x), None)
            return None if name is None else self.folder.value(name, self.values)

        def read(x: jax.Array) -> HostArray:
            question = ask(f"{x.dtype} of rank {x.ndim}")
            if not isinstance(x, jax.core.Tracer):
                return np.asarray(x)
            if question not in self.answers:
                if (folded := fold(x)) is None:
                    raise Wait(Pause(question), x)
                self.answers[question] = folded
            answer: HostArray = self.answers[question]
            return answer

        def on_host(function: Callable[..., Any], arguments: Any) -> Any:
            if (question := ask()) not in self.answers:
                raise Wait(Pause(question, function), arguments)
            return self.answers[question]

        def nested(
            plan: Plan, values: Values, fixed: Values, key: jax.Array, patient: bool
        ) -> Interpreter:
            """An interpreter for a body of `op`. Of its `values`, `fixed` are inputs of `op`."""
            answers = self.answers if patient else {}
            hooks = [x for hook in self.hooks if (x := hook.in_body(plan, inputs, values, fixed))]
            inner = Interpreter(plan, values, answers, key, self.options, hooks)
            inner.folder.outside = lambda name: fold(fixed[name]) if name in fixed else None
            inner.gradients = Gradients(of_owner=differentiated)
            inner.within = (*self.within, Question(op, next(calls)))
            return inner

        def new_key() -> jax.Array:
            if self.key is None or not draws_random_numbers(op):
                return keys.from_seed(0)
            return keys.numbered(self.key, op.idx)

        differentiated = self.gradients.pass_through(op)
        return Context(
            read,
            new_key,
            self.options.tuned_for,
            label=label(op),
            options=self.options,
            on_host=on_host,
            adapt=lambda *given: self.repeats.apply(*given) or adapt(*given),
            bodies=op.bodies,
            fold=fold,
            nested=nested,
            resumes=Question(op, 0, self.within) in self.answers,
            differentiated=differentiated,
        )

    def _lower_for_folding(self, op: Operator, inputs: Values) -> Values:
        return call(op, inputs, self._context(op, inputs))
