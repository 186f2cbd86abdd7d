"""A gradient op runs its forward steps under `jax.vjp`. Nested ones give higher orders."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import is_complex, is_inexact
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.lowering.core.call import explain, label
from opcompiler.lowering.core.checks import require_same_dtype, require_shape
from opcompiler.lowering.core.context import Wait
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.planning.plan import Backward, operators
from opcompiler.lowering.tracing.progress import Check, Progress
from opcompiler.lowering.values.ragged import count_of, is_padded, like, masked, resized, rows_of

if TYPE_CHECKING:
    from opcompiler.lowering.tracing.interpreter import Interpreter


@dataclasses.dataclass(frozen=True)
class Gradients:
    """The gradients that are being taken of the steps that an interpreter runs."""

    steps: tuple[Backward, ...] = ()  # Innermost first.
    nudges: tuple[Values, ...] = ()  # Zeros that are added to their intermediate inputs.
    detached: Collection[str] = ()  # The values that pass no gradient to a caller's jax.grad.
    of_owner: bool = False  # True inside a loop or conditional whose op is being differentiated.

    def pass_through(self, op: Operator) -> bool:
        return self.of_owner or any(op in step.active for step in self.steps)

    def as_read_by(self, op: Operator, name: str, value: jax.Array) -> jax.Array:
        """The value of `name`, holding back from `op` the gradients that must not pass."""
        stops = [
            op not in step.active or name in step.stopped
            for step in self.steps
            if name in step.varying
        ]
        if self.detached:
            stops.append(name in self.detached)
        return like(value, _stop_gradients(rows_of(value), tuple(stops))) if any(stops) else value

    def nudged(self, values: Values) -> Values:
        """An input that an op makes is differentiated through a zero that is added to it."""
        for nudges in self.nudges:
            values |= {k: like(x, rows_of(x) + nudges[k]) for k, x in values.items() if k in nudges}
        return values


def backward(interpreter: Interpreter, step: Backward) -> Values:
    """The gradients. The values of the forward steps go straight into the interpreter."""
    op, values, progress = step.op, interpreter.values, interpreter.progress
    inputs, targets = op.inputs["Inputs"], op.inputs["Targets"]
    inner = {name for member in operators(step.forward) for name in member.output_arg_names}
    probes = [probe for hook in interpreter.hooks if (probe := hook.probe(step))]

    def forward(variables: Values, zeros: list[jax.Array]) -> tuple[Values, Progress]:
        child, outer = copy.copy(interpreter), interpreter.gradients
        child.values = values | {
            k: like(values[k], x) for k, x in variables.items() if k not in inner
        }
        child.progress = Progress()
        nudges = (*outer.nudges, {k: x for k, x in variables.items() if k in inner})
        child.gradients = dataclasses.replace(outer, steps=(step, *outer.steps), nudges=nudges)
        traced = (dataclasses.replace(x, zeros=z) for x, z in zip(probes, zeros, strict=True))
        child.hooks = [*interpreter.hooks, *traced]
        child.run(step.forward)
        live = [name for name in targets if name in step.varying and name not in step.stopped]
        return _inexact({name: child.values.get(name) for name in live}), child.progress

    variables = _inexact({name: values[name] for name in inputs if name not in inner})
    zeros = [probe.zeros for probe in probes]
    if not inner.isdisjoint(inputs):
        types = jax.eval_shape(forward, variables, zeros)[1].values
        made = _inexact({name: types.get(name) for name in inputs if name in inner})
        variables |= {name: jnp.zeros(x.shape, x.dtype) for name, x in made.items()}

    with _blaming(op):
        results, pull_back, forward_pass = jax.vjp(forward, variables, zeros, has_aux=True)
        progress.checks += forward_pass.checks
        progress.outcomes += forward_pass.outcomes
        if forward_pass.pause:
            raise Wait(forward_pass.pause, forward_pass.asked)
        values.update(forward_pass.values)
        with jax.named_scope(label(op)):
            cotangents = _cotangents(interpreter, op, results)
        # It waits if the host works out an op's gradient.
        grads, seen = pull_back(_conjugated(cotangents))
        grads = _conjugated(grads)
    progress.values.update(forward_pass.values)
    for probe, cotangent in zip(probes, seen, strict=True):
        probe.report(cotangent, progress)
    with jax.named_scope(label(op)):
        pairs = zip(op.outputs["Grads"], inputs, strict=True)
        return {grad: _gradient_of(values[name], grads.get(name)) for grad, name in pairs}


def _cotangents(interpreter: Interpreter, op: Operator, results: Values) -> Values:
    """Sums the cotangents given for each target. One that is not given is all ones."""
    totals: Values = {}
    for name, given in itertools.zip_longest(op.input("Targets"), op.input("Cotangents")):
        target: Any = interpreter.values[name]
        cotangent = jnp.ones_like(rows_of(target)) if given is None else interpreter.read(op, given)
        require_same_dtype(cotangent, target)
        if given:
            cotangent = _matched(op, target, cotangent, interpreter.progress)
        require_shape(cotangent, target.shape, f"{given}, the cotangent of {name},")
        if is_padded(target):
            cotangent = masked(cotangent, count_of(target))
        if name in results:
            totals[name] = totals[name] + cotangent if name in totals else cotangent
    return totals


def _matched(op: Operator, target: Any, cotangent: Any, progress: Progress) -> jax.Array:
    """The rows of a cotangent, with as much padding as its target has."""
    rows: jax.Array = rows_of(cotangent)
    if not (rows.ndim and target.shape and (is_padded(target) or is_padded(cotangent))):
        return rows
    found, wanted = (count_of(x) for x in (cotangent, target))
    message = "a cotangent has {} rows, and its target has another number"
    outcome = jnp.array([found == wanted, found], jnp.int64)
    progress.report(Check(op, InvalidValueError, message), outcome)
    return resized(rows, target.shape[0])


def _inexact(values: Mapping[str, Any]) -> Values:
    """The arrays that can have a gradient."""
    return {k: rows_of(x) for k, x in values.items() if x is not None and is_inexact(x.dtype)}


def _conjugated(values: Values) -> Values:
    """The frameworks' gradient of a complex number is the conjugate of JAX's."""
    return {k: x.conj() if is_complex(x.dtype) else x for k, x in values.items()}


def _gradient_of(x: Any, rows: jax.Array | None) -> Any:
    """A gradient that is ragged as `x` is. It is zero if there are no `rows`."""
    gradient = like(x, jnp.zeros_like(rows_of(x)) if rows is None else rows)
    return gradient.refilled() if is_padded(gradient) else gradient


@contextlib.contextmanager
def _blaming(op: Operator) -> Iterator[None]:
    """Makes a failure that names no op yet name `op`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Error) and error.op_type:
            raise
        raise explain(error, op, {}) from error


def _stop_gradients(x: jax.Array, stops: tuple[bool, ...]) -> jax.Array:
    """Stops some of the nested gradients that pass through `x`; `stops` has the innermost first."""
    if not any(stops) or not is_inexact(x.dtype):
        return x
    if all(stops):
        return lax.stop_gradient(x)

    # Only the innermost gradient uses a custom rule. Those around it differentiate the rule's body.
    def rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        tangent = jax.tree.map(jnp.zeros_like, primals[0]) if stops[0] else tangents[0]
        return _stop_gradients(primals[0], stops[1:]), tangent

    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(rule)
    result: jax.Array = identity(x)
    return result
