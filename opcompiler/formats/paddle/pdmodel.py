"""Reads a ProgramDesc, which Paddle saves as `.pdmodel` or `__model__`, and its weights."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.formats.paddle import quantization, recurrences, releases, training, weights
from opcompiler.formats.paddle.blocks import structured
from opcompiler.formats.paddle.operators import operator
from opcompiler.formats.paddle.schema import Kind, ProgramDesc
from opcompiler.formats.paddle.weights import Layout
from opcompiler.formats.schema import parse
from opcompiler.ir import files
from opcompiler.ir.archive import Archive
from opcompiler.ir.dtypes import FREE, as_dtype, is_floating
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.ir.passes import sinks, sources
from opcompiler.ir.program import Operator, with_nested

_FIRST_BLOCK = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10")
_REPLACED = {"feed", "fetch", "while", "conditional_block", "select_input", *recurrences.REPLACED}
_NOT_DATA = {Kind.FEEDS, Kind.FETCHES, Kind.SCOPES, Kind.READER, Kind.RAW}


@dataclasses.dataclass(frozen=True)
class Description:
    """A program without its weights."""

    program: Program
    feed_names: list[str]
    fetch_names: list[str]
    optimizer_state: list[Variable]  # Saved with the weights, and not in `program`.


def is_pdmodel(head: bytes) -> bool:
    """Whether a file starts with a block whose index is 0."""
    return _FIRST_BLOCK.match(head) is not None


def describe(path: Path) -> Description:
    desc = parse(ProgramDesc, path)
    with files.about(path):
        return _description(desc, path.name)


def forward_ops(path: Path) -> list[Operator]:
    """The ops of all blocks, less those that reading would replace, for when it cannot."""
    desc = parse(ProgramDesc, path)
    with files.about(path):
        ops = itertools.chain(*_blocks(desc, path.name))
    return [op for op in ops if not op.training_only and op.type not in _REPLACED]


def read(path: Path, given: Path | None) -> tuple[Archive[Program], Layout]:
    found = describe(path)
    block, spare = found.program.global_block(), found.optimizer_state
    stored = [variable for variable in block.vars.values() if variable.persistable]
    misdeclared = block.vars.keys() & quantization.misdeclared(with_nested(block.ops))
    untyped = [block.vars[name] for name in misdeclared if block.vars[name].persistable]
    for variable in untyped:
        variable.dtype = variable.shape = None
    used = _names(block.ops).union(found.fetch_names)
    needed = [variable for variable in stored if variable.name in used]
    state: weights.State = {}
    layout = Layout.COMBINED
    if stored or given:
        suffixes = weights.SUFFIXES[::-1] if spare else weights.SUFFIXES
        place = weights.find(path, given, (variable.name for variable in needed), suffixes)
        state, layout = weights.read(place, stored, needed, spare), weights.layout_of(place)
    state = {name: value for name, value in state.items() if name in block.vars}
    for variable in untyped:
        if (value := state.get(variable.name)) is not None:
            variable.dtype, variable.shape = value.dtype, value.shape
            variable.is_parameter &= is_floating(value.dtype)
    return Archive(found.program, state, found.feed_names, found.fetch_names), layout


def _description(desc: Any, file_name: str) -> Description:
    if not desc.blocks:
        raise InvalidValueError("the program has no blocks")
    declared = [variable for block in desc.blocks for variable in block.vars]
    variables = _variables(declared)
    blocks = releases.with_meanings(desc, _blocks(desc, file_name), variables)
    blocks = [list(quantization.with_explicit_state(ops, variables)) for ops in blocks]
    readers = {variable.name for variable in declared if variable.type.kind == Kind.READER}
    feeds = _by_column(blocks[0], "feed", lambda op: op.output("Out"))
    feeds += _by_column(blocks[0], "read", lambda op: op.output("Out"))
    fetches = _by_column(blocks[0], "fetch", lambda op: op.input("X"))
    whole = [op for op in blocks[0] if readers.isdisjoint(_names([op]))]
    for name in feeds or [variable.name for variable in declared if variable.need_check_feed]:
        if name in variables:
            variables[name].is_data = True
    forward = training.forward_part(whole, variables, fetches)
    for op in itertools.chain(*blocks):  # What ops overwrite, as running statistics, is not learnt.
        for name in op.output_arg_names:
            if name in variables and not op.training_only:
                variables[name].is_parameter = False
    for name in quantization.statistics(itertools.chain(*blocks)).intersection(variables):
        variables[name].is_parameter = False
    if len(forward) < len(whole):
        for name in training.stopped(forward, variables):
            variables[name].stop_gradient = True
    for name in training.frozen(declared).intersection(variables):
        variables[name].stop_gradient = True
    ops = structured([forward, *blocks[1:]], variables)
    ops = [op for op in ops if op.type not in ("feed", "fetch")]

    program = Program()
    block, used = program.global_block(), _names(ops).union(feeds, fetches)
    trains = _names(op for op in itertools.chain(*blocks) if op.training_only) - used
    for name, variable in variables.items():
        if name in used or (variable.persistable and name not in trains):
            block.declare(**{k: v for k, v in vars(variable).items() if k != "block"})
    for name in sorted(used - variables.keys()):
        block.declare(name)
    for op in ops:
        block.append(op)
    feeds = feeds or [name for name in sources(ops) if not block.vars[name].persistable]
    levels = {variable.name: variable.type.dense.lod_level for variable in reversed(declared)}
    for name in feeds:
        block.vars[name].is_data, block.vars[name].lod_level = True, max(levels.get(name, 0), 0)
    spare = [x for name, x in variables.items() if x.persistable and name in trains]
    read = {name for op in forward for name in op.input_arg_names}  # Structuring leaves loose ends.
    fetches = fetches or [name for name in sinks(ops) if name not in read] or sinks(ops)
    return Description(program, list(dict.fromkeys(feeds)), fetches, spare)


def _blocks(desc: Any, file_name: str) -> list[list[Operator]]:
    return [
        [
            operator(op, f"{file_name}, {f'block {number}, ' * bool(number)}op {index}")
            for index, op in enumerate(block.ops)
            if op.type != "assert"  # It gives nothing, so no run would need it.
        ]
        for number, block in enumerate(desc.blocks)
    ]


def _names(ops: Iterable[Operator]) -> set[str]:
    return {name for op in ops for name in op.input_arg_names + op.output_arg_names}


def _by_column(
    ops: list[Operator], op_type: str, names: Callable[[Operator], list[str]]
) -> list[str]:
    def column(op: Operator) -> int:
        value = op.attrs.get("col")
        return value if isinstance(value, int) else 0

    chosen = sorted((op for op in ops if op.type == op_type), key=column)
    return [name for op in chosen for name in names(op)]


def _variables(declared: Iterable[Any]) -> dict[str, Variable]:
    """The variables of all blocks. An inner block may declare an outer one's again."""
    block = Program().global_block()
    for desc in declared:
        if desc.type.kind in _NOT_DATA:
            continue
        if desc.name in block.vars and (block.vars[desc.name].persistable or not desc.persistable):
            continue
        block.vars.pop(desc.name, None)
        variable = block.declare(desc.name, persistable=desc.persistable)
        if desc.type.kind == Kind.DENSE and desc.type.HasField("dense"):
            tensor = desc.type.dense.tensor
            with contextlib.suppress(InvalidTypeError):  # It is refused only if a run meets it.
                variable.dtype = as_dtype(tensor.dtype)
                variable.shape = tuple(max(size, FREE) for size in tensor.dims)
                variable.is_parameter = desc.persistable and is_floating(variable.dtype)
    return block.vars
