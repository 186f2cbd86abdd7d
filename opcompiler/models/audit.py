"""Tells what in a saved model would be refused, without running it or reading its weights."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opcompiler.formats import netdef, schema
from opcompiler.formats.finding import MESSAGES, Format, find
from opcompiler.formats.graphdef import metagraph
from opcompiler.formats.graphdef.signatures import USUAL
from opcompiler.formats.netdef_schema import NetDef
from opcompiler.formats.paddle import pdmodel, pir
from opcompiler.formats.paddle.operators import TENSOR_ATTRIBUTES, unwrapped
from opcompiler.ir import files
from opcompiler.ir.errors import Error, UnsupportedOpError
from opcompiler.ir.passes import prune
from opcompiler.ir.program import Operator, Variable, with_nested
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.inference import UNKNOWN, Type, infer
from opcompiler.models.model import read


@dataclasses.dataclass(frozen=True)
class Refusal:
    op: str
    cause: str
    count: int


@dataclasses.dataclass(frozen=True)
class Audit:
    """`ops` and `missing` count the ops of each type."""

    model: Path
    supported: bool
    ops: Mapping[str, int]
    missing: Mapping[str, int]
    refused: Sequence[Refusal]


def audit(path: Path) -> Audit:
    path, found, _ = find(path)
    ops, variables = _program(path, found)
    types = (op.type for op in with_nested(ops) if op.type != TENSOR_ATTRIBUTES)
    counts = dict(sorted(collections.Counter(types).items()))
    known = {*registry.registered(), registry.GRADIENTS}
    missing = {name: count for name, count in counts.items() if name not in known}
    declared = {name: Type(x.dtype, x.shape) for name, x in variables.items()}
    causes = collections.Counter(_refusals(ops, declared))
    refused = [Refusal(*key, count) for key, count in sorted(causes.items())]
    return Audit(path, not (missing or refused), counts, missing, refused)


def _program(path: Path, found: Format) -> tuple[Sequence[Operator], Mapping[str, Variable]]:
    if found is Format.NETDEF:
        net = schema.parse(NetDef, path)
        with files.about(path):
            return netdef.ops_of(net, path), {}
    if found is Format.PDMODEL:
        with contextlib.suppress(UnsupportedOpError):
            block = pdmodel.describe(path).program.global_block()
            if not any("sub_block" in op.attrs for op in with_nested(block.ops)):
                return block.ops, block.vars
        return pdmodel.forward_ops(path), {}  # A missing op has a block, whose ops count too.
    if found is Format.PIR:
        block = pir.read_program(path).program.global_block()
    elif found in (Format.SAVED_MODEL, Format.META_GRAPH):
        contents = metagraph.read(path, MESSAGES[found], None, USUAL)
        block = contents.program.global_block()
        if found is Format.SAVED_MODEL and contents.fetch_names:  # Other signatures do not count.
            block = prune(contents.program, contents.fetch_names).global_block()
    else:
        block = read(path, None)[0].program.global_block()
    return block.ops, block.vars


def _refusals(ops: Sequence[Operator], declared: Mapping[str, Type]) -> Iterator[tuple[str, str]]:
    """Builds the program again, as far as types are known, and goes on after each refusal."""
    types = dict(declared)
    for op, late in map(unwrapped, ops):
        for body in op.bodies.values():
            yield from _refusals(body.ops, {})
        inferred = {}
        if op.type in registry.registered():
            # What its bodies lack is reported under its own name.
            definition = registry.definition(dataclasses.replace(op, bodies={}))
            unseen = {f"attribute {name} is required" for name in late}
            try:
                causes = [_briefly(fault) for fault in definition.faults(op, {})]
                causes = [cause for cause in causes if cause not in unseen]
                if not (causes or late or op.bodies):
                    inferred = infer(op, {x: types.get(x, UNKNOWN) for x in op.input_arg_names})
            except Error as error:
                causes = [str(error).splitlines()[0].removeprefix(f"{op.type}: ")]
            yield from ((op.type, cause) for cause in causes)
        for name in op.output_arg_names:
            types[name] = inferred.get(name) or declared.get(name, UNKNOWN)


def _briefly(fault: Error) -> str:
    """Leaves out the slots or attributes that the op does have."""
    return re.split(r" \(did you mean|; the \w+s are ", str(fault))[0]
