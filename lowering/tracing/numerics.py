"""A hook whose checks stop a run in which an op or its gradient makes a NaN or an infinity."""

import dataclasses
import functools
from collections.abc import Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.errors import NumericsError
from opcompiler.ir.program import Operator
from opcompiler.lowering.core.context import Context
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.planning.plan import Backward, Plan
from opcompiler.lowering.tracing.hooks import Hook, Probe
from opcompiler.lowering.tracing.progress import Check, Progress
from opcompiler.lowering.values.ragged import like, rows_of
from opcompiler.lowering.values.sparse import Sparse

_FAULTS = (
    "makes an infinity",
    "makes a NaN",
    "passes on an infinity that is fed or stored",
    "passes on a NaN that is fed or stored",
)


@dataclasses.dataclass(frozen=True)
class Numerics(Hook):
    """Checks the outputs of every op."""

    outside: Collection[str] = ()  # The values that are fed or stored.

    def after(self, op: Operator, inputs: Values, outputs: Values, progress: Progress) -> Values:
        outputs = {name: _unfused(x) for name, x in outputs.items()}
        made = worst(outputs.values())
        given = worst(x for name, x in inputs.items() if name in self.outside)
        progress.report(Check(op, NumericsError, "it {}", _FAULTS), _outcome(made, given == made))
        return outputs

    def in_body(self, plan: Plan, inputs: Values, values: Values, fixed: Values) -> Hook:
        return Numerics()

    def probe(self, step: Backward) -> Probe:
        return _Cotangents.of(step, width=2)


class _Cotangents(Probe):
    """Counts the infinities and the NaNs that each op's gradient gives its inputs."""

    def before(self, op: Operator, inputs: Values, context: Context) -> Values:
        return {
            name: like(x, _tap(self.in_a_body, rows_of(x), self.row(op)))
            for name, x in inputs.items()
            if name in self.varying and _is_float_array(x)
        }

    def report(self, seen: Array, progress: Progress) -> None:
        for op, row in reversed(self.rows.items()):  # In the order of the backward pass.
            found = jnp.where(seen[row, 1], 2, seen[row, 0] > 0)
            progress.report(Check(op, NumericsError, "its gradient {}", _FAULTS), _outcome(found))


def worst(values: Iterable[Any]) -> Array:
    """2 if one has a NaN, or else 1 if one has an infinity, or else 0."""
    arrays = (x.real_rows() if isinstance(x, Sparse) else rows_of(x) for x in values)
    floats = filter(_is_float_array, arrays)
    found = [(jnp.isinf(x) + jnp.int8(2) * jnp.isnan(x)).max(initial=0) for x in floats]
    return functools.reduce(jnp.maximum, found, jnp.int8(0))


def _outcome(found: Array, is_inherited: Array | bool = False) -> Array:
    fault = (found - 1 + 2 * is_inherited).astype(jnp.int64)
    return jnp.where(np.array([True, False]), found == 0, fault)


def _is_float_array(x: Any) -> bool:
    return isinstance(rows_of(x), Array) and is_floating(x.dtype)


def _unfused(x: Any) -> Any:
    """An op's output, such that XLA does not compile the op again inside its check."""
    return like(x, jax.lax.optimization_barrier(rows_of(x))) if _is_float_array(x) else x


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _tap(clears: bool, x: Array, row: Array) -> Array:
    return x


def _look(clears: bool, _: None, cotangent: Array) -> tuple[Array, Array]:
    # In a loop, a fault that went on would come round to ops that did not make it.
    passed = jnp.where(jnp.isfinite(cotangent), cotangent, 0) if clears else cotangent
    return passed, (worst([cotangent]) == np.array([1, 2])).astype(jnp.float32)


_tap.defvjp(lambda clears, x, row: (_tap(clears, x, row), None), _look)
