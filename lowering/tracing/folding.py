"""Computes, while tracing, the values that follow from shapes and constants alone.

Folding works on the primitives that ops lower to, so no op needs code of its own for it. A size
that is free under export is a symbolic dimension, and travels in an array of objects.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from opcompiler.ir.program import Operator
from opcompiler.lowering.core.checks import is_free, is_symbolic
from opcompiler.lowering.core.context import HostArray, Wait
from opcompiler.lowering.core.host import on_the_host
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.primitives import Kind, known
from opcompiler.lowering.values.ragged import Ragged
from opcompiler.lowering.values.sparse import Sparse
from opcompiler.lowering.values.tensor_array import TensorArray

_LARGEST = 1024  # Elements. Anything larger is data, not arithmetic on shapes.
_REDUCTIONS: dict[str, Any] = {"reduce_sum": np.sum, "reduce_prod": np.prod}


class _Unknown:
    """A value that needs the values of `inputs`. With no inputs, nothing can make it known."""

    def __init__(self, *inputs: str) -> None:
        self.inputs = inputs


class Folder:
    """Folds values on demand, so that a program which asks for none pays nothing."""

    def __init__(
        self,
        producers: Mapping[str, Operator],
        lower: Callable[[Operator, dict[str, jax.Array]], dict[str, jax.Array]],
    ) -> None:
        self._producers, self._lower = producers, lower
        self.outside: Callable[[str], HostArray | None] = lambda name: None  # For a body's inputs.
        self._known: dict[str, HostArray | None] = {}

    def value(self, name: str, values: Mapping[str, jax.Array]) -> HostArray | None:
        """The value of `name`, or None if it depends on data. `values` give the types."""
        pending = [name]
        while pending:
            top = pending[-1]
            result = self._known[top] if top in self._known else self._attempt(top, values)
            if isinstance(result, _Unknown):
                if result.inputs and not any(n in self._known for n in result.inputs):
                    pending.append(result.inputs[0])
                    continue
                result = None
            self._known[pending.pop()] = result
        return self._known[name]

    def _attempt(self, name: str, values: Mapping[str, jax.Array]) -> HostArray | _Unknown:
        op = self._producers.get(name)
        if op is None:
            return _Unknown() if (value := self.outside(name)) is None else value
        has_parts = isinstance(values.get(name), Ragged | Sparse | TensorArray)
        if has_parts or op.bodies or not all(n in values for n in op.input_arg_names):
            return _Unknown()
        names = list(dict.fromkeys(op.input_arg_names))

        def lower(*inputs: jax.Array) -> jax.Array:
            return self._lower(op, dict(zip(names, inputs, strict=True)))[name]

        types = [jax.tree.map(_type, values[n]) for n in names]  # A tensor array has many.
        inputs = [
            _Unknown(n) if self._known.get(n) is None else self._known[n]
            for n in names
            for _ in jax.tree.leaves(values[n])
        ]
        try:
            (result,) = jaxprs.evaluate(jax.make_jaxpr(lower)(*types), inputs, _apply)
        except Wait:
            return _Unknown()
        return _Unknown() if isinstance(result, jax.core.Tracer) else _on_host(result)


def _type(x: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def _on_host(value: Any) -> Any:
    return value if isinstance(value, _Unknown) else np.asarray(value)


def _apply(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    primitive = known(eqn)
    types: list[Any] = [variable.aval for variable in eqn.outvars]
    unknown = [x for x in operands if isinstance(x, _Unknown)]
    if (
        eqn.effects
        or any(isinstance(x, jax.core.Tracer) for x in operands)
        or any(any(map(is_symbolic, t.shape)) or t.size > _LARGEST for t in types)
        or not all(x.inputs for x in unknown)
    ):
        return [_Unknown()] * len(types)
    if unknown:
        return [_Unknown(*(n for x in unknown for n in x.inputs))] * len(types)
    if primitive.kind is Kind.SIZE:
        return [np.array(eqn.params["dim"], object)]
    if not any(getattr(x, "dtype", None) == np.dtype(object) for x in operands):
        with jax.ensure_compile_time_eval(), on_the_host():
            return jaxprs.bind(eqn, operands)

    operands = [np.asarray(x).astype(object) for x in operands]
    if primitive.on_sizes:
        # A free size can be added and multiplied, but says that it equals nothing.
        is_exact = not any(is_free(size) for x in operands for size in x.flat)
        if not (is_exact or eqn.primitive.name in ("add", "sub", "neg", "mul")):
            return [_Unknown()]
        result = np.array(np.frompyfunc(primitive.on_sizes, len(operands), 1)(*operands), object)
        return [result if any(map(is_symbolic, result.flat)) else result.astype(types[0].dtype)]
    if combine := _REDUCTIONS.get(eqn.primitive.name):
        return [np.array(combine(operands[0], eqn.params["axes"]), object)]
    if eqn.primitive.name == "convert_element_type" and types[0].dtype.kind == "i":
        return list(operands)
    if primitive.moves and not primitive.indexed:  # Move positions, then look the elements up.
        elements = np.concatenate([x.ravel() for x in operands])
        ends = np.cumsum([x.size for x in operands])
        positions = [
            np.arange(end - x.size, end).reshape(x.shape)
            for x, end in zip(operands, ends, strict=True)
        ]
        with jax.ensure_compile_time_eval(), on_the_host():
            return [np.array(elements[np.asarray(x)], object) for x in jaxprs.bind(eqn, positions)]
    return [_Unknown()] * len(types)
