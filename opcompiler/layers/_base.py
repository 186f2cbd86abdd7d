"""What the layer functions share."""

from collections.abc import Mapping, Sequence
from typing import Any

from opcompiler.building.defaults import default_main_program
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Names, Variable
from opcompiler.ir.dtypes import DTypeLike, as_dtype
from opcompiler.lowering.core import registry


def emit(
    op_type: str,
    inputs: Mapping[str, Names | None],
    attrs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    dtype: DTypeLike | None = None,
    out: Variable | None = None,
) -> Variable:
    """Appends an op to the main program and returns its first output, named after `name`."""
    block = default_main_program().global_block()
    dtype = None if dtype is None else as_dtype(dtype)
    return block.emit(op_type, inputs, attrs, dtype=dtype, out=out, prefix=name)


def as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Sequence) else [values]


def append(
    helper: LayerHelper,
    op_type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
    results: Sequence[str] = (),
    **given: Variable | None,
) -> Any:
    """Appends an op, and returns new variables for the slots `results`, by default its first.

    A variable that is `given` for an output slot is written in place of a new one.
    """
    overwritten = {slot: x for slot, x in given.items() if x is not None}
    results = results or registry.registered()[op_type].outputs[:1]
    new = [slot for slot in results if slot not in overwritten]
    outputs = {slot: helper.create_variable_for_type_inference() for slot in new} | overwritten
    helper.append_op(op_type, inputs, outputs, attrs)
    return tuple(outputs[slot] for slot in results) if len(results) > 1 else outputs[results[0]]


def op(op_type: str, inputs: Mapping[str, Any], name: str | None = None, /, **attrs: Any) -> Any:
    """The first output of an op that has no parameters."""
    return append(LayerHelper(op_type, name=name), op_type, inputs, attrs)


def apply(
    op_type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    out: Variable | None = None,
    layer: str | None = None,
) -> Variable:
    """Like `emit`, but with the result named after the layer as in Paddle: `cos_0.tmp_0`."""
    helper = LayerHelper(layer or op_type, name=name)
    result: Variable = append(helper, op_type, inputs, attrs, Out=out)
    return result
