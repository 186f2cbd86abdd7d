"""Reads a program that Paddle saved as `.pdmodel`, with its weights in `.pdiparams`."""

import re
from pathlib import Path
from typing import Any

from opcompiler.formats.paddle import pdiparams
from opcompiler.formats.paddle.schema import ATTR_FIELDS, SCALAR_FIELDS, ProgramDesc
from opcompiler.formats.schema import parse, shortest
from opcompiler.framework import Block, Program
from opcompiler.ir import files
from opcompiler.ir.archive import Archive
from opcompiler.ir.dtypes import FREE, VarType, as_dtype, is_floating
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.passes import sinks, sources
from opcompiler.ir.program import Attribute, Operator
from opcompiler.lowering import attributes, registry

_FIRST_BLOCK = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10")
_BACKWARD_OR_OPTIMIZE = 0b11  # Bits of `op_role`.
_PLUMBING = {9, 10, 15, 17}  # Kinds of variable: the feed list, the fetch list, readers and raw.


def is_pdmodel(head: bytes) -> bool:
    """Whether a file starts with a block whose index is 0."""
    return _FIRST_BLOCK.match(head) is not None


def read(path: Path, weights: Path | None) -> Archive[Program]:
    desc = parse(ProgramDesc, path)
    with files.about(path):
        program, feed_names, fetch_names = _program(desc, path.name)
    stored = [variable for variable in program.list_vars() if variable.persistable]
    state = {}
    if stored or weights:
        state = pdiparams.read(weights or path.with_suffix(".pdiparams"), stored)
    return Archive(program, state, feed_names, fetch_names)


def _program(desc: Any, file_name: str) -> tuple[Program, list[str], list[str]]:
    every = [op for block in desc.blocks for op in block.ops]
    ops = [_operator(op, f"{file_name}, op {index}") for index, op in enumerate(every)]
    body = [op for op in ops if op.type not in ("feed", "fetch")]
    if len(desc.blocks) > 1:
        registry.require_registered(body)
        raise InvalidValueError("a program of several blocks is not supported")

    program = Program()
    block = program.global_block()
    used = {name for op in ops for name in op.input_arg_names + op.output_arg_names}
    for variable in desc.blocks[0].vars:
        if variable.type.kind not in _PLUMBING and (variable.persistable or variable.name in used):
            _declare(block, variable)
    for op in body:
        block.append(op)

    def by_column(op_type: str, names: Any) -> list[str]:
        chosen = sorted((op for op in ops if op.type == op_type), key=_column)
        return [block.var(name).name for op in chosen for name in names(op)]

    unstored = [name for name in sources(body) if not block.vars[name].persistable]
    feed_names = by_column("feed", lambda op: op.output("Out")) or unstored
    for name in feed_names:
        block.vars[name].is_data = True
    for op in body:  # What ops overwrite, such as running statistics, is not learnt by gradients.
        for name in op.output_arg_names * (not op.training_only):
            block.vars[name].is_parameter = False
    return program, feed_names, by_column("fetch", lambda op: op.input("X")) or sinks(body)


def _column(op: Operator) -> int:
    column = op.attrs.get("col")
    return column if isinstance(column, int) else 0


def _declare(block: Block, desc: Any) -> None:
    variable = block.declare(desc.name, persistable=desc.persistable)
    if desc.type.kind == VarType.LOD_TENSOR:
        tensor = desc.type.dense.tensor
        variable.dtype = as_dtype(tensor.dtype)
        variable.shape = tuple(max(size, FREE) for size in tensor.dims)
        variable.is_parameter = desc.persistable and is_floating(variable.dtype)


def _operator(desc: Any, origin: str) -> Operator:
    attrs = {attr.name: _value(attr) for attr in desc.attrs}
    role, scope = attrs.get("op_role"), str(attrs.get("op_namescope", "")).strip("/")
    definition = registry.registered().get(desc.type)
    meaningful = {
        name: value
        for name, value in attrs.items()
        if name in (definition.attrs if definition else ["is_test"])
        or not attributes.has_no_effect(name, value)
    }
    inputs, outputs = (
        {slot.slot: tuple(slot.names) for slot in side if slot.names}
        for side in (desc.inputs, desc.outputs)
    )
    training_only = isinstance(role, int) and bool(role & _BACKWARD_OR_OPTIMIZE)
    return Operator(desc.type, inputs, outputs, meaningful, scope, training_only, origin)


def _value(attr: Any) -> Attribute:
    field = ATTR_FIELDS.get(attr.kind)
    if field is None:
        raise InvalidValueError(f"the attribute {attr.name} is of the unknown kind {attr.kind}")
    value = getattr(attr, field)
    items = list(value) if field.endswith("s") else [value]
    if field.startswith("float"):
        items = list(map(shortest, items))
    elif field.startswith("scalar"):
        if any(item.kind not in SCALAR_FIELDS for item in items):
            raise InvalidValueError(f"the attribute {attr.name} is not a real number")
        items = [getattr(item, SCALAR_FIELDS[item.kind]) for item in items]
    result: Attribute = tuple(items) if field.endswith("s") else items[0]
    return result
