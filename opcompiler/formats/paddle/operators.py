"""From an op in a ProgramDesc to an Operator."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from opcompiler.building.program import Program
from opcompiler.formats.paddle.schema import ATTR_FIELDS, OWN_FORM, SCALAR_FIELDS, Role
from opcompiler.formats.schema import shortest
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import Attribute, Body, Operator
from opcompiler.lowering.core import attributes, registry

TENSOR_ATTRIBUTES = "oc.tensor_attributes"


def operator(desc: Any, origin: str) -> Operator:
    attrs = {attr.name: _value(attr) for attr in desc.attrs}
    if OWN_FORM in attrs:
        ops = Program.parse(str(attrs[OWN_FORM])).global_block().ops
        if len(ops) != 1:
            raise InvalidValueError(f"the attribute {OWN_FORM} of {desc.type} is damaged")
        return dataclasses.replace(ops[0], origin=origin)
    role, scope = attrs.get("op_role"), str(attrs.get("op_namescope", "")).strip("/")
    definition = registry.registered().get(desc.type)
    meaningful = {
        name: value
        for name, value in attrs.items()
        if name in (definition.attrs if definition else ["is_test", "bit_length"])
        or not attributes.has_no_effect(name, value)
    }
    inputs, outputs = (
        {slot.slot: tuple(slot.names) for slot in side if slot.names}
        for side in (desc.inputs, desc.outputs)
    )
    training_only = isinstance(role, int) and any(role & bit for bit in Role)
    op = Operator(desc.type, inputs, outputs, meaningful, scope, training_only, origin)
    tensors = [attr.name for attr in desc.attrs if ATTR_FIELDS[attr.kind] in ("var", "vars")]
    return with_tensor_attributes(op, [name for name in tensors if name in meaningful])


def with_tensor_attributes(op: Operator, names: list[str]) -> Operator:
    """Wraps an op whose attributes `names` hold the names of the tensors that stand for them."""
    if not names:
        return op
    pairs = [(name, str(tensor)) for name in names for tensor in np.ravel(op.attrs[name])]
    inner = dataclasses.replace(op, attrs={k: v for k, v in op.attrs.items() if k not in names})
    given, results = tuple(dict.fromkeys(op.input_arg_names)), tuple(op.output_arg_names)
    return dataclasses.replace(
        op,
        type=TENSOR_ATTRIBUTES,
        inputs={"X": given, "Attributes": tuple(tensor for _, tensor in pairs)},
        outputs={"Out": results},
        attrs={"names": tuple(name for name, _ in pairs)},
        bodies={"op": Body(given, (inner,), results)},
    )


def unwrapped(op: Operator) -> tuple[Operator, Collection[str]]:
    """The op as its file has it, and those of its attributes that tensors stand for."""
    if op.type != TENSOR_ATTRIBUTES or [len(body.ops) for body in op.bodies.values()] != [1]:
        return op, ()
    (body,) = op.bodies.values()
    return body.ops[0], np.ravel(op.attrs.get("names", ())).tolist()


def _value(attr: Any) -> Attribute:
    field = ATTR_FIELDS.get(attr.kind)
    if field is None:
        raise InvalidValueError(f"the attribute {attr.name} is of the unknown kind {attr.kind}")
    value = getattr(attr, field)
    items = list(value) if field.endswith("s") else [value]
    if field.startswith("float"):
        items = list(map(shortest, items))
    elif field.startswith("string"):
        items = [item.decode(errors="backslashreplace") for item in items]
    elif field.startswith("scalar"):
        if any(item.type not in SCALAR_FIELDS for item in items):
            raise InvalidValueError(f"the attribute {attr.name} is not a real number")
        items = [getattr(item, SCALAR_FIELDS[item.type]) for item in items]
    result: Attribute = tuple(items) if field.endswith("s") else items[0]
    return result
