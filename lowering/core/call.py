"""Calls one op's lowering, and turns whatever goes wrong into an error about that op."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import as_dtype, format_type, is_inexact
from opcompiler.ir.errors import Error, InvalidTypeError, InvalidValueError
from opcompiler.ir.program import Operator, built_at
from opcompiler.lowering.core import context, registry
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.values import sparse
from opcompiler.lowering.values.ragged import Ragged, like, rows_of
from opcompiler.lowering.values.tensor_array import TensorArray, Unset

_MOST_INPUTS_SHOWN = 6
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def label(op: Operator) -> str:
    """The op's name in HLO: its scopes, its type and its position, as in `encoder/relu#12`."""
    return f"{op.scope}/{op.type}#{op.idx}".lstrip("/")


def explain(error: BaseException, op: Operator, values: Mapping[str, Any]) -> Error:
    """Restates `error` with the op, the types of its inputs and the line that built it."""
    if isinstance(error, _NEEDS_A_VALUE):
        cause = (
            "its function needs the value of an array while it is compiled; use jax.numpy and "
            "lax on the array, or opcompiler.static_value for a size"
        )
    else:
        cause = str(error) if isinstance(error, Error) else first_line(error)
    inputs = [
        f"  {slot} = {name}"
        + (f": {format_type(values[name].dtype, values[name].shape)}" if name in values else "")
        for slot, names in op.inputs.items()
        for name in names
    ]
    if len(inputs) > _MOST_INPUTS_SHOWN:
        inputs[_MOST_INPUTS_SHOWN:] = [f"  and {len(inputs) - _MOST_INPUTS_SHOWN} more inputs"]
    place = f"  writing {', '.join(op.output_arg_names[:_MOST_INPUTS_SHOWN]) or 'nothing'}"
    place += built_at(op)
    message = "\n".join([f"{op.type}: {cause}", *inputs, place])
    if isinstance(error, Error):
        restated = type(error)(message)
        vars(restated).update(vars(error))
    else:
        kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
        restated = kind(message)
    restated.op_type = op.type
    return restated


def first_line(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def validate(op: Operator, types: Mapping[str, Any]) -> dict[str, Any]:
    """Checks an op's slots and attributes without calling it, and returns the attributes."""
    definition = registry.definition(op)
    try:
        return definition.bind(op)
    except Error as error:
        raise explain(error, op, types) from None


def call(
    op: Operator,
    values: Mapping[str, jax.Array],
    surroundings: context.Context,
    attrs: Mapping[str, Any] | None = None,
) -> dict[str, jax.Array]:
    """Applies `op` to `values`, and returns its outputs by name. `attrs` override the op's own."""
    definition = registry.definition(op)
    token = context.current.set(surroundings)
    try:
        op = definition.named(op)
        keywords = {**definition.bind(op), **(attrs or {})}
        gradient = definition.gradient_for(op)

        def lower(inputs: Mapping[str, Any]) -> dict[str, Any]:
            # With a gradient of its own, the function need not be one that JAX can differentiate.
            given = jax.tree.map(_detached, inputs) if gradient else inputs
            positional = arguments(op, given)
            if definition.is_random:
                keywords[registry.RANDOM_KEY] = surroundings.new_key()
            outputs = _outputs(op, definition, definition.function(*positional, **keywords))
            if gradient:
                rows = ({k: rows_of(x) for k, x in side.items()} for side in (inputs, outputs))
                attached = with_gradient(gradient, op, *rows)
                return {name: like(outputs[name], x) for name, x in attached.items()}
            return outputs

        with jax.named_scope(label(op)):
            inputs = {name: values[name] for name in op.input_arg_names}
            return surroundings.adapt(lower, op, inputs)
    except Error as error:
        raise explain(error, op, values) from None
    except Exception as error:
        raise explain(error, op, values) from error
    finally:
        context.current.reset(token)


def _detached(x: jax.Array) -> jax.Array:
    return lax.stop_gradient(x) if is_inexact(x.dtype) else x


def with_gradient(rule: registry.Gradient, op: Operator, inputs: Values, outputs: Values) -> Values:
    """The outputs, whose gradient comes from `rule`. Higher orders differentiate the rule."""
    surroundings = context.current.get()

    def forward(inputs: Values, outputs: Values, zeros: Any) -> tuple[Values, Any]:
        outputs = attach(inputs, outputs, zeros)
        return outputs, (inputs, outputs)

    def backward(saved: tuple[Values, Values], cotangents: Values) -> tuple[Any, None, Any]:
        own = dataclasses.replace(surroundings, checks=[], escapes=())
        token = context.current.set(own)
        try:
            # JAX has no number for the cotangent of an integer.
            given = {
                k: cotangents[k] if is_inexact(x.dtype) else x * 0 for k, x in saved[1].items()
            }
            grads = rule(op, *saved, given)
        except Exception as error:
            cause = str(error) if isinstance(error, Error) else first_line(error)
            failure = InvalidValueError(f"its registered gradient failed: {cause}")
            raise explain(failure, op, saved[0]) from error
        finally:
            context.current.reset(token)
        escaped = [escape.encode(own.checks) for escape in surroundings.escapes]
        return {name: grads.get(name) for name in saved[0]}, None, escaped

    attach: Any = jax.custom_vjp(lambda inputs, outputs, zeros: outputs)
    attach.defvjp(forward, backward)
    return dict(attach(inputs, outputs, [escape.zeros for escape in surroundings.escapes]))


def arguments(op: Operator, values: Mapping[str, jax.Array]) -> list[Any]:
    """What the op's function is given for each of its input slots."""
    return [_argument(spec, op, values) for spec in registry.definition(op).inputs]


def _argument(spec: registry.Input, op: Operator, values: Mapping[str, jax.Array]) -> Any:
    arrays = [values[name] for name in op.inputs.get(spec.slot, ())]
    for x in arrays:
        if spec.kind and isinstance(x, Unset):
            raise InvalidValueError(f"input {spec.slot} has no value: no branch or turn wrote it")
        if spec.kind and not spec.kind.accepts(x.dtype):
            raise InvalidTypeError(f"input {spec.slot} is {x.dtype}, expected {spec.kind.name}")
    if not arrays:
        return spec.default
    if not op.bodies:
        arrays = [_as_taken(spec, x) for x in arrays]
    return arrays if spec.many else arrays[0]


def _as_taken(spec: registry.Input, x: Any) -> Any:
    """An input with or without its sequences, as the op's function is annotated."""
    if isinstance(x, Ragged) and not spec.takes_ragged:
        return x.trimmed(context.static_value).rows
    if spec.takes_dense or (isinstance(x, Ragged) and x.lod):
        return x
    if context.types_only():  # Only the feed will tell how many sequences there are.
        return Ragged(x, (jnp.zeros(context.any_size() + 1, jnp.int32),) * 2)
    raise InvalidValueError(
        f"input {spec.slot} is not divided into sequences; feed one from create_lod_tensor"
    )


def _outputs(op: Operator, definition: registry.OpDef, result: Any) -> dict[str, jax.Array]:
    slots = definition.outputs
    results = [result] if len(slots) == 1 else result
    if not isinstance(results, list | tuple) or len(results) != len(slots):
        raise InvalidValueError(f"its function must return a result for each of {list(slots)}")
    outputs: dict[str, jax.Array] = {}
    for slot, value in zip(slots, results, strict=True):
        if names := op.outputs.get(slot):
            arrays = value if isinstance(value, list | tuple) else [value]
            if len(arrays) != len(names):
                raise InvalidValueError(
                    f"output {slot} needs {len(arrays)} variable(s), got {len(names)}"
                )
            outputs.update(zip(names, map(_strongly_typed, arrays), strict=True))
    return outputs


def _strongly_typed(value: Any) -> Any:
    if isinstance(value, TensorArray | sparse.Sparse):
        return value
    if isinstance(value, Ragged):
        return like(value, _strongly_typed(value.rows)).refilled()
    x = value if isinstance(value, jax.Array) else jnp.asarray(value)
    dtype = as_dtype(x.dtype)
    return lax.convert_element_type(x, dtype) if x.weak_type else x
