"""Ops written in NumPy. Each cuts the program, and runs on the host between two stages."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from opcompiler.ir.dtypes import as_dtype, format_type, is_floating
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.lowering import context, registry
from opcompiler.lowering.call import arguments, with_gradient
from opcompiler.lowering.registry import Values

F = TypeVar("F", bound=Callable[..., Any])


def register_numpy_op(
    type: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str],
    gradient: Callable[..., Any] | None = None,
    ignores: Iterable[str] = (),
    replace: bool = False,
) -> Callable[[F], F]:
    """Defines an op by a plain NumPy function, otherwise as `register_op` does.

    `gradient` is NumPy too. It takes the inputs, then the gradient of each output, then the
    attributes as keywords, and returns a gradient or None for each input.
    """

    def register(function: F) -> F:
        @functools.wraps(function)
        def lowering(*arrays: Any, **attrs: Any) -> Any:
            return _in_numpy(function, arrays, attrs)

        slots = {"inputs": inputs, "outputs": outputs}
        registry.register_op(type, **slots, ignores=ignores, replace=replace)(lowering)
        rule = _refusal if gradient is None else functools.partial(_gradient, gradient)
        registry.amend(type, on_host=True, gradient=rule)
        return function

    return register


def _in_numpy(function: Callable[..., Any], arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
    def supported(x: Any) -> Any:
        array = np.asarray(x)
        return array.astype(as_dtype(array.dtype), copy=False)

    def call(*arrays: Any) -> Any:
        return jax.tree.map(supported, function(*jax.tree.map(np.array, arrays), **attrs))

    return context.on_host(call, *arrays)


def _refusal(*_: Any) -> Values:
    raise InvalidValueError("there is none; pass gradient=... to register_numpy_op")


def _gradient(
    function: Callable[..., Any], op: Operator, inputs: Values, outputs: Values, cotangents: Values
) -> Values:
    definition = registry.definition(op)
    by_slot = [[cotangents[name] for name in op.output(slot)] for slot in definition.outputs]
    grads = [members[0] if len(members) == 1 else members or None for members in by_slot]
    result = _in_numpy(function, [*arguments(op, inputs), *grads], definition.bind(op))
    results = [result] if len(definition.inputs) == 1 else result
    if not isinstance(results, list | tuple) or len(results) != len(definition.inputs):
        raise InvalidValueError("it must return a gradient or None for each input")

    totals: Values = {}
    for spec, members in zip(definition.inputs, results, strict=True):
        for name, grad in zip(op.input(spec.slot), jax.tree.leaves(members), strict=False):
            x = inputs[name]
            if grad.shape != x.shape:
                found, wanted = (format_type(y.dtype, y.shape) for y in (grad, x))
                raise InvalidValueError(f"it gives {found} for {name}, expected {wanted}")
            if is_floating(x.dtype):
                totals[name] = totals.get(name, 0) + grad.astype(x.dtype)
    read = {**inputs, **{f"the gradient of {name}": x for name, x in cotangents.items()}}
    return with_gradient(_refusal, op, read, totals)  # It has no second order.
