"""Makes ops of Caffe2's, for files and for `Net`. An `If` becomes a conditional."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opcompiler.building import control_flow
from opcompiler.formats import schema
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.passes import sinks, sources
from opcompiler.ir.program import POSITIONAL, Attribute, Operator, as_attribute
from opcompiler.lowering.core import registry

PREFIX = "caffe2."
BRANCHES = ("then_net", "else_net")
UNSET = "oc.unset"
_PLACEMENT = {"engine", "device_option", "name"}


def complete(
    op: Operator, inputs: Sequence[str], outputs: Sequence[str], args: Mapping[str, Any]
) -> Operator:
    """Gives an op its blobs and Caffe2's arguments, less those that say where and how it runs."""
    attrs: dict[str, Attribute] = {}
    for name, value in args.items():
        if value is not None and name not in _PLACEMENT:
            try:
                attrs[name] = as_attribute(_plain(value))
            except Error as error:
                raise type(error)(f"argument {name}: {error}") from None
    definition = registry.registered().get(op.type)
    if definition is not None and "num_outputs" in definition.attrs:
        attrs["num_outputs"] = len(outputs)
    slots = [{POSITIONAL: tuple(map(str, side))} if side else {} for side in (inputs, outputs)]
    return dataclasses.replace(op, inputs=slots[0], outputs=slots[1], attrs=attrs)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):  # Perhaps a blob reference.
        return str(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.ravel() if isinstance(value, np.ndarray) and value.ndim > 1 else value


def value_of(arg: Any) -> Any:
    if arg.HasField("f"):
        return schema.shortest(arg.f)
    if arg.HasField("i") or arg.HasField("s"):
        return arg.i if arg.HasField("i") else arg.s
    if arg.floats or arg.ints:
        return np.asarray(arg.floats, np.float32) if arg.floats else np.asarray(arg.ints, np.int64)
    return list(arg.strings)


def check_if(inputs: Sequence[str], arguments: Collection[str]) -> None:
    """Refuses an If without its condition or its first net, or with an unknown argument."""
    if not inputs:
        raise InvalidValueError("it needs a condition as its first input")
    for name in arguments:
        if name not in (*BRANCHES, *_PLACEMENT):
            raise InvalidValueError(f"unknown argument {name!r}; it takes {list(BRANCHES)}")
    if BRANCHES[0] not in arguments:
        raise InvalidValueError(f"argument {BRANCHES[0]} is required")


def unset_ops(ops: Sequence[Operator], defined: Collection[str]) -> list[Operator]:
    """The ops that must come first for new blobs that only one branch of an If writes."""

    def is_read(name: str, op: Operator | None) -> bool:
        if op is None or not op.bodies or name in op.input("Pred"):
            return op is not None
        return any(is_read(name, sources(body.ops).get(name)) for body in op.bodies.values())

    return [
        control_flow.derived(reader, UNSET, None, name)
        for name, reader in sources(ops).items()
        if name not in defined and not is_read(name, reader)
    ]


class _If(NamedTuple):
    op: Operator  # Its outputs are all that the file says it has, if any.
    branches: Sequence[Sequence["_Item"]]


_Item: TypeAlias = Operator | _If


def operators(
    descs: Iterable[tuple[int, Any]], path: Path, outside: Iterable[str]
) -> list[Operator]:
    """The ops of a file, given with their positions. `outside` has the blobs that others use."""
    items = [x for i, desc in descs for x in _items(desc, f"{path.name}, op {i}", _Names())]
    return _finished(items, collections.Counter([*_mentions(items), *outside]))


def outputs_of(net: Any) -> list[str]:
    """The outputs that a net declares, less the workspaces of its branches, which hold no array."""
    scopes = {name for desc in net.op if desc.type == "CreateScope" for name in desc.output}
    return [name for name in net.external_output if name not in scopes]


@dataclasses.dataclass(frozen=True)
class _Names:
    """The net of a `Do` has a workspace of its own, and sees only the blobs that are `bound`."""

    bound: Mapping[str, str] = dataclasses.field(default_factory=dict)
    prefix: str = ""

    def outer(self, names: Iterable[str]) -> list[str]:
        return [self.bound.get(name, self.prefix + name) for name in names]


def _items(desc: Any, origin: str, names: _Names) -> list[_Item]:
    def inside(argument: str, names: _Names) -> list[_Item]:
        members = enumerate(nets[argument].op if argument in nets else ())
        return [x for i, op in members for x in _items(op, f"{origin}, {argument} op {i}", names)]

    if not desc.type or not all([*desc.input, *desc.output]):
        place = origin.rpartition(", ")[2]
        raise InvalidValueError(f"{place} has no type, or has a blob with no name")
    op = Operator(PREFIX + desc.type, {}, {}, {}, origin=origin)
    inputs, outputs = names.outer(desc.input), names.outer(desc.output)
    args = {arg.name: value_of(arg) for arg in desc.arg}
    nets = {arg.name: arg.n for arg in desc.arg if arg.HasField("n")}
    if desc.type == "CreateScope":
        return []
    if desc.type == "Do" and "net" in nets and not args.get("copy_external_blobs"):
        # The last input and the last output are the workspace.
        blobs, places = inputs[:-1] + outputs[:-1], list(args.get("outer_blobs_idx", ()))
        inner = [arg.decode(errors="replace") for arg in _texts(desc, "inner_blobs")]
        if not outputs or len(inner) != len(places) or not {*places} <= {*range(len(blobs))}:
            raise InvalidValueError(f"Do ({origin}) has no outer blob for each of its inner_blobs")
        bound = {name: blobs[int(place)] for name, place in zip(inner, places, strict=True)}
        return inside("net", _Names(bound, f"{outputs[-1]}/"))
    if desc.type != "If":
        return [complete(op, inputs, outputs, args)]
    try:
        check_if(inputs, args)
        for name in args.keys() & BRANCHES - nets.keys():
            raise InvalidValueError(f"argument {name} holds no net")
    except Error as error:
        raise InvalidValueError(f"If ({origin}): {error}") from None
    outputs += [name for net in nets.values() for name in names.outer(net.external_output)]
    return [_If(complete(op, inputs[:1], outputs, {}), [inside(x, names) for x in BRANCHES])]


def _texts(desc: Any, name: str) -> list[bytes]:
    return [text for arg in desc.arg if arg.name == name for text in arg.strings]


def _mentions(items: Iterable[_Item]) -> Iterator[str]:
    for item in items:
        op, branches = item if isinstance(item, _If) else (item, ())
        yield from op.input_arg_names + op.output_arg_names
        for branch in branches:
            yield from _mentions(branch)


def _finished(items: Iterable[_Item], mentions: Mapping[str, int]) -> list[Operator]:
    """An If hands out the blobs that it declares, updates or shares, and else its last results.

    The others stay inside, where XLA need not store them.
    """
    ops = []
    for item in items:
        if isinstance(item, Operator):
            ops.append(item)
            continue
        then, otherwise = (_finished(branch, mentions) for branch in item.branches)
        own = collections.Counter(_mentions(x for branch in item.branches for x in branch))
        wanted = {name for name, count in own.items() if mentions[name] > count}
        wanted.update(sources(then), sources(otherwise))
        outputs = [name for name in control_flow.written(then + otherwise) if name in wanted]
        if outputs := outputs or list(dict.fromkeys(sinks(then) + sinks(otherwise))):
            (flag,) = item.op.input_arg_names
            ops.append(control_flow.conditional_in_place(item.op, flag, then, otherwise, outputs))
    return ops
