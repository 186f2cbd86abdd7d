"""Reads a Caffe2 net, `predict_net.pb`, with its weights in `init_net.pb`."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opcompiler.building.program import Program
from opcompiler.formats import schema
from opcompiler.formats.netdef_ops import PREFIX, operators, outputs_of, unset_ops, value_of
from opcompiler.formats.netdef_schema import NetDef
from opcompiler.ir import files
from opcompiler.ir.archive import Archive
from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.errors import InvalidValueError, MissingFileError, suggestion
from opcompiler.ir.passes import downstream, sinks, sources, upstream
from opcompiler.ir.program import Operator, with_nested
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.host import host_device
from opcompiler.lowering.ops.caffe2.fills import GIVEN_FILLS
from opcompiler.running.executor import Executor
from opcompiler.running.scope import Scope

State: TypeAlias = dict[str, NDArray[Any]]

_FIRST_OP = re.compile(rb"\x12[\x80-\xff]{0,4}[\x00-\x7f][\x0a\x12\x1a\x22]")
_GIVEN = {"GivenTensorFill": "float32", **GIVEN_FILLS}
_WITH_WEIGHTS = {PREFIX + name for name in ("Conv", "ConvTranspose", "FC", "PRelu", "SpatialBN")}
# From the fourth input on, they take running statistics or anchors.
_WITH_CONSTANTS = {PREFIX + x for x in ("SpatialBN", "GenerateProposals", "GenerateProposalsCPP")}


def is_netdef(head: bytes) -> bool:
    """Whether a file starts with a NetDef's field as text, or in binary with a name and an op."""
    if schema.first_field(head) in NetDef.DESCRIPTOR.fields_by_name:
        return True
    start = 0
    if name := re.match(rb"\x0a([\x80-\xff]?)([\x00-\x7f])", head):
        size = name[2][0] << 7 | name[1][0] & 0x7F if name[1] else name[2][0]
        start = name.end() + size
    return _FIRST_OP.match(head, start) is not None


def read(path: Path, weights: Path | None) -> Archive[Program]:
    net = schema.parse(NetDef, path)
    with files.about(path):
        ops, outputs = ops_of(net, path), outputs_of(net)
        if not any(op.inputs for op in ops):
            found = "only fills blobs, as an init net does; load the predict net, with this as its"
            raise InvalidValueError(f"the net {found} weights" if ops else "the net has no ops")
    weights = weights or _init_net_beside(path)
    needed = [*sources(ops), *_unwritten(outputs, ops)]
    state, deferred = ({}, []) if weights is None else _run_init_net(weights, needed)
    with files.about(path):
        ops = deferred + ops
        ops = unset_ops(ops, {*state, *net.external_input}) + ops
        inputs = [name for name in sources(ops) if name not in state]
        _check_inputs(net, ops, state, weights)
        inputs += _stand_ins(ops, state, alone=not inputs)
        state = {name: value for name, value in state.items() if name not in inputs}
        inputs += [name for name in _unwritten(outputs, ops) if name not in state]
        listed = [*net.external_input, *sources(ops)]
        feed_names = [name for name in dict.fromkeys(listed) if name in inputs]
        program = _program(ops, feed_names, state)
        for name in filter(None, net.external_input):  # Even one that no op reads may be fed.
            if not program.global_block().has_var(name):
                program.global_block().declare(name, is_data=True)
        return Archive(program, state, feed_names, outputs or sinks(ops))


def ops_of(net: Any, path: Path) -> list[Operator]:
    return operators(enumerate(net.op), path, [*net.external_input, *net.external_output])


def _init_net_beside(path: Path) -> Path | None:
    stems = [path.stem.replace("predict", "init"), f"{path.stem}_init", "init_net"]
    suffixes = [path.suffix, ".pb", ".pbtxt"]
    candidates = (path.with_name(stem + suffix) for stem in stems for suffix in suffixes)
    return next((x for x in candidates if x.stem != path.stem and x.is_file()), None)


def _run_init_net(path: Path, needed: Sequence[str]) -> tuple[State, list[Operator]]:
    """The values of the blobs in `needed`, and the ops for those that rest on an unknown op.

    Those ops go in front of the net, so that only a run that needs them is refused.
    """
    net = schema.parse(NetDef, path)
    with files.about(path):
        given: State = {}
        others = []
        mentioned: set[str] = set()
        for index, desc in enumerate(net.op):
            is_new = len(desc.output) == 1 and desc.output[0] not in mentioned
            if is_new and not desc.input and (array := _given(desc)) is not None:
                given[desc.output[0]] = array
            else:
                others.append((index, desc))
            mentioned.update(desc.input, desc.output)
        ops = operators(others, path, needed)
        ops = unset_ops(ops, given) + ops
        for name, reader in sources(ops).items():
            if name not in given:
                raise InvalidValueError(
                    f"{reader.type} ({reader.origin}) reads {name!r}, which nothing has "
                    "filled; is this the init net?"
                )
        known = registry.registered()
        unknown = [op for op in ops if any(x.type not in known for x in with_nested([op]))]
        blocked = {name for op in unknown for name in op.output_arg_names}
        blocked.update(name for op in downstream(ops, blocked) for name in op.output_arg_names)
        written = {name for op in ops for name in op.output_arg_names}
        deferred = upstream(ops, blocked.intersection(needed))
        kept = {*needed} - blocked | {*sources(deferred)}
        state = {name: value for name, value in given.items() if name in kept}
        if names := [name for name in needed if name in written and name not in blocked]:
            feed = {name: given[name] for name in sources(ops)}
            program = _program(ops, list(feed), {})
            values = Executor(host_device()).run(program, feed, names, scope=Scope())
            state |= zip(names, values, strict=True)
        return state, deferred


def _given(desc: Any) -> NDArray[Any] | None:
    """The array that a fill spells out, without making a Python object of each number."""
    args = {arg.name: arg for arg in desc.arg}
    if desc.type not in _GIVEN or "values" not in args or args["values"].strings:
        return None
    if "dtype" in args and (desc.type, args["dtype"].i) != ("GivenTensorFill", 1):
        return None
    values = np.asarray(value_of(args["values"]), _GIVEN[desc.type])
    shape = list(args["shape"].ints) if "shape" in args else []
    if min(shape, default=0) < 0 or math.prod(shape) != values.size or len(shape) > 32:
        raise InvalidValueError(f"{desc.output[0]} has {values.size} values for the shape {shape}")
    return values.reshape(shape)


def _unwritten(names: Sequence[str], ops: Sequence[Operator]) -> list[str]:
    written = {name for op in ops for name in op.output_arg_names}
    return [name for name in names if name not in written]


def _check_inputs(net: Any, ops: Sequence[Operator], state: State, weights: Path | None) -> None:
    """Refuses a blob that comes from nowhere. A net that lists no inputs may read any."""
    declared = {*net.external_input}
    known = [*declared, *state, *(name for op in ops for name in op.output_arg_names)]
    weighted = (op for op in with_nested(ops) if op.type in _WITH_WEIGHTS)
    expected = {name for op in weighted for name in op.input_arg_names[1:]}
    for name, reader in sources(ops).items():
        if name in state:
            continue
        reading = f"{reader.type} ({reader.origin}) reads {name!r}"
        if name in expected and weights is None:
            raise MissingFileError(
                f"{reading}, and there is no init net beside the file; name one as the weights"
            )
        if name in expected:
            raise InvalidValueError(f"{reading}, which {weights} does not fill")
        if declared and name not in declared:
            hint = suggestion(name, set(known) - {name})
            raise InvalidValueError(
                f"{reading}{hint}, which is not an external input, nor filled by the init net, "
                "nor written by an earlier op"
            )
    for name in _unwritten(outputs_of(net), ops):
        if name not in declared and name not in state:
            raise InvalidValueError(f"no op writes the output {name!r}{suggestion(name, known)}")


def _stand_ins(ops: Sequence[Operator], state: State, alone: bool) -> list[str]:
    """The inputs that an exporter filled only so that their blobs would exist.

    They are named `data`, or in a detector `im_info`. In a net with no unfilled input, a single
    zero counts too, if some op takes it first, or it has the mobile exporter's shape [1, 1];
    failing those, any zeros taken first.
    """
    first = {name for op in with_nested(ops) for name in op.input_arg_names[:1]}
    found = [name for name in state if name in first and name.rpartition("/")[2] == "data"]
    found += [name for name in state if name.rpartition("/")[2] == "im_info"]
    if not alone:
        return found
    zeros = {name: value.shape for name, value in state.items() if not value.any()}
    found += [k for k, shape in zeros.items() if shape == (1, 1) or (shape == (1,) and k in first)]
    return found or [name for name in zeros if name in first]


def _program(ops: Sequence[Operator], inputs: Sequence[str], state: State) -> Program:
    program = Program()
    block = program.global_block()
    for name in inputs:
        block.declare(name, is_data=True)
    unlearnt = {name for op in ops for name in op.output_arg_names}
    for op in with_nested(ops):
        if op.type in _WITH_CONSTANTS:
            unlearnt.update(op.input_arg_names[3:])
    for name, value in state.items():
        learnt = is_floating(value.dtype) and name not in unlearnt
        block.declare(
            name, shape=value.shape, dtype=value.dtype, persistable=True, is_parameter=learnt
        )
    for op in ops:
        for name in op.output_arg_names:
            if not block.has_var(name):
                block.declare(name)
        block.append(op)
    return program
