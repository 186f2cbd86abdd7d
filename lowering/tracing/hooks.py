"""Ways to look at each op as the interpreter applies it, and at its gradient."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from opcompiler.ir.passes import downstream
from opcompiler.ir.program import Operator, with_nested
from opcompiler.lowering.core.context import Context
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.planning.plan import Backward, Plan, operators
from opcompiler.lowering.tracing.progress import Progress


class Hook:
    """Does nothing. A subclass overrides what it needs."""

    def around(self, op: Operator) -> contextlib.AbstractContextManager[Any] | None:
        """What is to surround the tracing of the op."""
        return None

    def before(self, op: Operator, inputs: Values, context: Context) -> Values:
        """The inputs to give the op in place of some of its own."""
        return {}

    def after(self, op: Operator, inputs: Values, outputs: Values, progress: Progress) -> Values:
        """The outputs to keep. It may report checks."""
        return outputs

    def in_body(self, plan: Plan, inputs: Values, values: Values, fixed: Values) -> Hook | None:
        """The hook for a body of an op with these `inputs`.

        The body is given `values`. Those of them that are `fixed` are inputs of the op.
        """
        return self

    def probe(self, step: Backward) -> Probe | None:
        """What is to watch the backward pass of a gradient op."""
        return None


@dataclasses.dataclass(frozen=True)
class Probe(Hook):
    """A hook on the forward steps of one gradient, which learns what their backward pass meets.

    Backward-pass faults are returned as the gradient of the dummy input `zeros`, because only
    gradients can leave a `lax.scan` in the backward pass. Each op has a row of it, in which the
    turns of a loop add up.
    """

    zeros: Array
    varying: Collection[str]  # The values that may have a gradient.
    rows: dict[Operator, int] = dataclasses.field(default_factory=dict)  # Grows as ops are met.
    in_a_body: bool = False

    @classmethod
    def of(cls, step: Backward, width: int) -> Self:
        count = len(list(with_nested(operators(step.forward))))
        varying = {name for name in step.varying if name not in step.stopped}
        return cls(jnp.zeros((count, width), jnp.float32), varying)

    def row(self, op: Operator) -> Array:
        return self.zeros[self.rows.setdefault(op, len(self.rows))]

    def in_body(self, plan: Plan, inputs: Values, values: Values, fixed: Values) -> Self | None:
        if not (moving := [x for name, x in inputs.items() if name in self.varying]):
            return None
        live = [k for k in values if k not in fixed or any(fixed[k] is x for x in moving)]
        varying = set(live).union(*(op.output_arg_names for op in downstream(plan.ops, live)))
        return dataclasses.replace(self, varying=varying, in_a_body=True)

    def report(self, seen: Array, progress: Progress) -> None:
        """Reports checks, given the gradient of `zeros`."""
        raise NotImplementedError
