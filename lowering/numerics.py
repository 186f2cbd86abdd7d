"""Run-time checks that find where a NaN or an infinity starts, going forwards or backwards."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.passes import downstream
from opcompiler.ir.program import Operator
from opcompiler.lowering.ragged import like, rows_of

_KINDS = {"a NaN": jnp.isnan, "an infinity": jnp.isinf}


def _found(x: Array) -> Array:
    return jnp.stack([is_kind(x).any() for is_kind in _KINDS.values()])


def _outcomes(found: Array, message: str) -> Iterator[tuple[str, Array]]:
    for index, kind in enumerate(_KINDS):
        yield message.replace("{kind}", kind, 1), jnp.array([found[index] == 0, 0], jnp.int64)


def _is_float_array(x: Any) -> bool:
    return isinstance(rows_of(x), Array) and is_floating(x.dtype)


def forward_checks(given: Mapping[str, Any], outputs: Mapping[str, Any]) -> list[tuple[str, Array]]:
    """Messages and outcomes for an op's outputs. `given` are its inputs that no op has made."""
    checks: list[tuple[str, Array]] = []
    for name, x in outputs.items():
        if _is_float_array(x):
            found = _found(rows_of(x))
            for source, y in given.items():
                if _is_float_array(y):
                    message = f"it passes on {{kind}} that {source} holds from the start"
                    checks += _outcomes(found & _found(rows_of(y)), message)
            checks += _outcomes(found, f"it makes {{kind}} in {name}")
    return checks


@dataclasses.dataclass(frozen=True)
class Probe:
    """Watches one backward pass. Its gradient is what it has seen, which so leaves any loop.

    `zeros` has a row for each op, in which the kinds of fault in the op's gradient are counted.
    """

    zeros: Array
    rows: dict[Operator, int]  # Grows as ops are met.
    varying: Collection[str]
    in_a_body: bool = False

    @staticmethod
    def blank(ops: Iterable[Operator]) -> Array:
        return jnp.zeros((len(list(ops)), len(_KINDS)), jnp.float32)

    def within(self, ops: Sequence[Operator], live: Collection[str]) -> Self:
        """The probe for a body, of whose parameters those in `live` may have a gradient."""
        varying = set(live).union(*(op.output_arg_names for op in downstream(ops, live)))
        return dataclasses.replace(self, varying=varying, in_a_body=True)

    def tapped(self, op: Operator, name: str, x: Any) -> Any:
        """`x`, as an input of `op`, with a look at the cotangent that `op` gives it."""
        if name not in self.varying or not _is_float_array(x):
            return x
        row = self.zeros[self.rows.setdefault(op, len(self.rows))]
        return like(x, _tap(self.in_a_body, rows_of(x), row))


def backward_checks(rows: Mapping[Operator, int], seen: Array) -> Iterator[tuple[Any, ...]]:
    """An op, a message and an outcome, in the order of the backward pass."""
    for op, row in reversed(list(rows.items())):
        for message, outcome in _outcomes(seen[row], "its gradient makes {kind}"):
            yield op, message, outcome


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _tap(clears: bool, x: Array, row: Array) -> Array:
    return x


def _look(clears: bool, _: None, cotangent: Array) -> tuple[Array, Array]:
    # In a loop, a fault that went on would come round to ops that did not make it.
    passed = jnp.where(jnp.isfinite(cotangent), cotangent, 0) if clears else cotangent
    return passed, _found(cotangent).astype(jnp.float32)


_tap.defvjp(lambda clears, x, row: (_tap(clears, x, row), None), _look)
