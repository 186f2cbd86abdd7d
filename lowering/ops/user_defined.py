"""Ops that users define: in JAX, or in NumPy, which runs on the host between two stages."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from opcompiler.ir.dtypes import as_dtype, format_type, is_floating
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.lowering.core import context, registry
from opcompiler.lowering.core.call import arguments, with_gradient
from opcompiler.lowering.core.handles import held
from opcompiler.lowering.core.registry import Array, Values
from opcompiler.lowering.ops.dialects import OC, USERS
from opcompiler.lowering.values.lod import LoDTensor, create_lod_tensor, from_ragged, to_ragged
from opcompiler.lowering.values.ragged import Ragged, rows_of

F = TypeVar("F", bound=Callable[..., Any])


def register_op(
    type: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str],
    ignores: Iterable[str] = (),
    replace: bool = False,
) -> Callable[[F], F]:
    """Defines an op by a JAX function.

    The function takes an argument for each of `inputs`, in order, and returns a result for each of
    `outputs`. An input with a default is optional, and one annotated as a list takes several
    variables. The remaining parameters are the op's attributes. `ignores` names attributes that
    are accepted and have no effect. A name that is taken is an error, unless `replace` is set.
    """
    return _op(type, inputs, outputs, ignores=ignores, replace=replace)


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

        rule = _refusal if gradient is None else functools.partial(_gradient, gradient)
        rest = {"ignores": ignores, "replace": replace, "on_host": True, "gradient": rule}
        _op(type, inputs, outputs, **rest)(lowering)
        return function

    return register


def _op(type: str, inputs: Sequence[str], outputs: Sequence[str], **rest: Any) -> Callable[[F], F]:
    if isinstance(inputs, str) or isinstance(outputs, str) or not outputs:
        raise InvalidTypeError(f"op {type!r}: inputs and outputs are lists of slot names")
    return USERS.op(type, inputs=inputs, outputs=outputs, calls_users_code=True, **rest)


def _supported(x: Any) -> Any:
    array = np.asarray(x)
    return array.astype(as_dtype(array.dtype), copy=False)


def _in_numpy(function: Callable[..., Any], arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
    def call(*arrays: Any) -> Any:
        return jax.tree.map(_supported, function(*jax.tree.map(np.array, arrays), **attrs))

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

    named = [
        pair
        for spec, members in zip(definition.inputs, results, strict=True)
        for pair in zip(op.input(spec.slot), jax.tree.leaves(members), strict=False)
    ]
    return _summed(op, named, inputs, cotangents)


def _summed(
    op: Operator, grads: Iterable[tuple[str, Any]], inputs: Values, cotangents: Values
) -> Values:
    """The total gradient of each input, from what a user's function gave for each use of it."""
    totals: Values = {}
    for name, grad in grads:
        x = inputs[name]
        if grad.shape != x.shape:
            found, wanted = (format_type(y.dtype, y.shape) for y in (grad, x))
            raise InvalidValueError(f"it gives {found} for {name}, expected {wanted}")
        if is_floating(x.dtype):
            totals[name] = totals.get(name, 0) + grad.astype(x.dtype)
    read = {**inputs, **{f"the gradient of {name}": x for name, x in cotangents.items()}}
    return with_gradient(_refusal, op, read, totals)  # It has no second order.


_LOST = "a file cannot hold the function of a py_func; build the program again"


def _py_func_gradient(op: Operator, inputs: Values, outputs: Values, cotangents: Values) -> Values:
    if not (handle := op.attrs.get("backward")):
        return {}
    xs, ys = op.input("X"), op.output("Out")
    given = [inputs[x] for x in xs], [outputs[y] for y in ys], [cotangents.get(y) for y in ys]
    grads = context.on_host(functools.partial(_on_tensors, held(str(handle), _LOST)), *given)
    named = ((x, rows_of(grad)) for x, grad in zip(xs, grads, strict=True) if grad is not None)
    return _summed(op, named, inputs, cotangents)


@OC.op(
    "py_func",
    inputs=["X"],
    outputs=["Out"],
    on_host=True,
    calls_users_code=True,
    gradient=_py_func_gradient,
)
def py_func(xs: Sequence[Ragged | Array] = (), *, forward: str, backward: str = "") -> Any:
    """Calls the Python functions of `fluid.layers.py_func`, which take and give LoDTensors."""
    return context.on_host(functools.partial(_on_tensors, held(forward, _LOST)), xs)


def _on_tensors(function: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
    def given(x: Any) -> Any:
        tensor = from_ragged(x) if isinstance(x, Ragged) else x
        is_plain = not (tensor is None or isinstance(tensor, LoDTensor))
        return create_lod_tensor(np.array(tensor), []) if is_plain else tensor

    def taken(x: Any) -> Any:
        rows = None if x is None else _supported(x)
        return to_ragged(x, rows, "a result") if isinstance(x, LoDTensor) else rows

    return list(map(taken, function(*(list(map(given, xs)) for xs in lists))))
