"""Applies an op that was written for dense tensors to ragged ones, whose rows may be padded.

The op is traced with a symbol for the number of rows, and its primitives tell what to do. If each
row is worked on alone, the op is simply given the padding too. If rows are summed or counted, the
padding is masked there. Anything else cuts the program, to go on without padding.
"""

import dataclasses
import enum
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering import context, jaxprs
from opcompiler.lowering.checks import Size, UndecidedError, is_free
from opcompiler.lowering.ragged import Ragged, count_of, is_padded, like, masked, rows_of

Lowering: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]

(_ROWS,) = jax.export.symbolic_shape("rows")
_NEUTRAL = {
    **dict.fromkeys(["reduce_sum", "reduce_or", "dot_general"], 0.0),
    **dict.fromkeys(["reduce_prod", "reduce_and"], 1.0),
    **{"reduce_max": -math.inf, "reduce_min": math.inf},
}


class _Need(enum.IntEnum):
    """What it takes for padding to leave a value as it is."""

    NOTHING = 0
    MASK = 1
    CUT = 2


def apply(lower: Lowering, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs of `lower`. Those with a row for each row of a ragged input are ragged too."""
    padded = {name: x for name, x in inputs.items() if is_padded(x)}
    if not padded:
        return _unpadded(lower, inputs)
    size = min(x.shape[0] for x in padded.values())
    first = max(padded.values(), key=lambda x: bool(x.lod))
    try:
        trace = _Trace(lower, inputs, list(padded))
        need = trace.need()
    except UndecidedError as error:
        # Beside a dense input with a row for each row, such as labels, their number is known.
        known = next((n for n in error.sizes if not is_free(n)), size + 1)
        if _ROWS in error.sizes and known <= size:
            return _unpadded(lower, {**inputs, **_shortened(padded, known, known)})
        need = _Need.CUT
    except Exception:  # If the op is at fault, it says so below, with the true sizes.
        need = _Need.CUT
    if need == _Need.CUT:
        trimmed = {name: x.trimmed(context.static_value) for name, x in padded.items()}
        return _unpadded(lower, {**inputs, **trimmed})

    padded = _shortened(padded, size, count_of(first))
    if need == _Need.MASK:
        outputs = trace.evaluate([x.rows for x in padded.values()], count_of(first))
    else:
        outputs = lower({name: rows_of(x) for name, x in {**inputs, **padded}.items()})
    return {name: _divided(x, trace.types[name].shape, first) for name, x in outputs.items()}


def _unpadded(lower: Lowering, inputs: Mapping[str, Any]) -> dict[str, Any]:
    outputs = lower({name: rows_of(x) for name, x in inputs.items()})
    if first := next((x for x in inputs.values() if isinstance(x, Ragged) and x.lod), None):
        for name, x in outputs.items():
            if isinstance(x, Array) and x.shape[:1] == first.shape[:1]:
                outputs[name] = like(first, x)
    return outputs


def _shortened(padded: Mapping[str, Any], size: int, count: Array | int) -> dict[str, Ragged]:
    """The inputs with room for `size` rows. The run raises unless each has `count` real ones."""
    for name, x in padded.items():
        if len(padded) > 1 or isinstance(count, int):
            message = f"{name} has {{}} rows, and the other inputs have another number"
            context.check(x.counts[-1] == count, message, x.counts[-1])
    return {name: like(x, x.rows[:size]) for name, x in padded.items()}


def _divided(rows: Array, shape: Sequence[Size], first: Ragged) -> Ragged | Array:
    if not _has_rows(shape):
        return rows
    if shape[0] == _ROWS:
        return like(first, rows)
    return Ragged(rows, (), _substituted(shape[0], count_of(first)[None]))


def _has_rows(shape: Sequence[Size]) -> bool:
    return any(map(is_free, shape))


def _substituted(size: Any, count: Any) -> Any:
    """A size that is a multiple of the number of rows, for `count` of them."""
    return size // _ROWS * count if is_free(size) else size


class _Trace:
    """An op's primitives, with any number of rows in the inputs that are `padded`."""

    def __init__(self, lower: Lowering, inputs: Mapping[str, Any], padded: Sequence[str]) -> None:
        self.here = here = context.current.get()

        def read(x: Array) -> context.HostArray:
            if (value := here.fold(x)) is None:
                raise LookupError
            return value

        def on_host(*_: Any) -> Any:
            raise LookupError

        self.inner = dataclasses.replace(here, read=read, on_host=on_host, checks=[])

        def traced(*rows: Array) -> tuple[dict[str, Any], list[Array]]:
            given = {name: rows_of(x) for name, x in inputs.items()}
            token = context.current.set(self.inner)
            try:
                outputs = lower(given | dict(zip(padded, rows, strict=True)))
            finally:
                context.current.reset(token)
            return outputs, [outcome for _, outcome in self.inner.checks]

        types = [
            jax.ShapeDtypeStruct((_ROWS, *inputs[k].shape[1:]), inputs[k].dtype) for k in padded
        ]
        self.jaxpr, shapes = jax.make_jaxpr(traced, return_shape=True)(*types)
        self.types, self.structure = shapes[0], jax.tree.structure(shapes)

    def need(self) -> _Need:
        has_own_gradient = False

        def visit(call: JaxprEqn) -> bool:
            nonlocal has_own_gradient
            has_own_gradient |= call.primitive.name != "jit"
            return False

        def follow(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
            needs = [x for x in operands if isinstance(x, _Need)]
            return [max([_need(eqn), *needs])] * len(eqn.outvars)

        if not all(isinstance(x, jax.ShapeDtypeStruct) for x in self.types.values()):
            return _Need.CUT
        results = jaxprs.evaluate(self.jaxpr, [None] * len(self.jaxpr.in_avals), follow, visit)
        needs = [x if isinstance(x, _Need) else _Need.NOTHING for x in results]
        if max(needs[: len(self.types)]) == _Need.NOTHING and max(needs) < _Need.CUT:
            return _Need.NOTHING  # Checks may look at all rows, as the padding passes them.
        return _Need.CUT if has_own_gradient else max(needs)

    def evaluate(self, arguments: Sequence[Array], count: Array) -> dict[str, Any]:
        """The op's outputs for padded rows, of which `count` are real."""
        size = arguments[0].shape[0]

        def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
            if eqn.primitive.name == "dim_as_value":
                dtype = eqn.outvars[0].aval.dtype  # type: ignore[attr-defined]
                return [_substituted(eqn.params["dim"], count).astype(dtype)]
            if _need(eqn) == _Need.MASK:
                operands = [
                    masked(x, _substituted(shape[0], count), _neutral(eqn, x.dtype))
                    if _has_rows(shape)
                    else x
                    for x, shape in zip(operands, _shapes(eqn.invars), strict=True)
                ]
            params = jax.tree.map(lambda x: _substituted(x, size), eqn.params)
            return jaxprs.bind(eqn.replace(params=params), operands)

        results = jaxprs.evaluate(self.jaxpr, arguments, bind)
        outputs, outcomes = jax.tree.unflatten(self.structure, results)
        self.here.checks += zip((error for error, _ in self.inner.checks), outcomes, strict=True)
        return dict(outputs)


def _neutral(eqn: JaxprEqn, dtype: DType) -> float:
    value = _NEUTRAL[eqn.primitive.name]
    if is_floating(dtype):
        return value
    low, high = (0, 1) if dtype == "bool" else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    return min(max(value, low), high)


def _shapes(variables: Sequence[Any]) -> list[tuple[Size, ...]]:
    return [variable.aval.shape for variable in variables]


def _need(eqn: JaxprEqn) -> _Need:
    name, taken, given = eqn.primitive.name, _shapes(eqn.invars), _shapes(eqn.outvars)
    if name == "dim_as_value":
        return _Need.MASK if _is_multiple(eqn.params["dim"]) else _Need.CUT
    if any(_has_rows(s[1:]) or (_has_rows(s) and not _is_multiple(s[0])) for s in given):
        return _Need.CUT
    if not any(map(_has_rows, taken)):
        return _Need.NOTHING
    if not all(map(_has_rows, given)):
        return _Need.MASK if name in _NEUTRAL else _Need.CUT
    return _Need.CUT if _crosses_rows(eqn, list(map(_has_rows, taken))) else _Need.NOTHING


def _is_multiple(size: Size) -> bool:
    return not is_free(size // _ROWS) and bool(size % _ROWS == 0)


def _crosses_rows(eqn: JaxprEqn, has_rows: Sequence[bool]) -> bool:
    """Whether a primitive that keeps the rows in their place lets one see another."""
    name, params = eqn.primitive.name, eqn.params
    numbers: Any = params.get("dimension_numbers")
    if name == "gather":
        return has_rows[0] and 0 in numbers.start_index_map
    if name.startswith("scatter"):
        return 0 in numbers.scatter_dims_to_operand_dims
    if name == "dot_general":
        return any(rows and 0 in axes for rows, axes in zip(has_rows, numbers[0], strict=True))
    if name == "conv_general_dilated":
        return has_rows[1] or numbers.lhs_spec[0] != 0
    if name == "pad":
        return any(params["padding_config"][0])
    if "window_dimensions" in params:
        return bool(params["window_dimensions"][0] != 1)
    axes = jax.tree.leaves([params.get(key) for key in ("axis", "axes", "dimension", "dimensions")])
    return 0 in axes or name in ("cond", "scan", "while", "fft", "dynamic_update_slice")
