"""A GraphDef's nodes as plain data: checked, in an order in which they can run, and named as ours.

The tensor "x:0" is the variable "x", and "x:1" keeps its name.
"""

import dataclasses
import graphlib
import heapq
import math
import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, TypeAlias

from opcompiler.formats.graphdef import schema
from opcompiler.ir.dtypes import FREE, Shape
from opcompiler.ir.errors import InvalidValueError, suggestion
from opcompiler.ir.program import Attribute
from opcompiler.lowering.ops.tf.overrides import GRADIENT_OVERRIDE

ASSIGNS = ("Assign", "AssignAdd", "AssignSub")
RESULTS = "<results>"
"""The op of a node whose outputs are its inputs, each of which is computed only if it is needed."""

MOST_OUTPUTS = 2**16
_MOST_ELEMENTS = 2**29  # In all constants together, which a few bytes can claim.
_INPUT = re.compile(r"(\^?)([^:]+)(?::(\d{1,9}))?")
_SAME_AS = {
    **{f"Ref{op}": op for op in ("Enter", "Exit", "Identity", "Merge", "NextIteration", "Switch")},
    **{f"{op}VariableOp": op for op in ASSIGNS},
    **{"Variable": "VariableV2", "VarHandleOp": "VariableV2", "ReadVariableOp": "Identity"},
    **{"ResourceGatherNd": "GatherNd", "VariableShape": "Shape"},
}
_ADDED_LATER: Mapping[str, Container[Attribute]] = {
    **dict.fromkeys(["grad_a", "grad_b", "grad_x", "grad_y", "sparse_gradient"], (False, True)),
    "bad_indices_policy": ("", "DEFAULT", "ERROR"),
    "Tk": ("int16", "int32", "int64"),
}
"""Attributes from after TensorFlow 1.15, with the values at which an op means what it did."""


@dataclasses.dataclass(eq=False)
class Node:
    name: str
    op: str
    inputs: list[str]
    controls: list[str]  # The names of nodes.
    attrs: dict[str, Attribute]
    tensor: Any = None  # Of a Const.
    outputs_read: int = 0
    is_reference: bool = False  # It passes on a variable itself, and not its present value.
    shapes: tuple[Shape | None, ...] = ()  # Of its outputs, if the file notes them.

    @property
    def sources(self) -> list[str]:
        """The names of the nodes that it reads or waits for."""
        return [*map(node_of, self.inputs), *self.controls]

    def attr(self, name: str) -> tuple[Any, ...]:
        """An attribute that is a list."""
        value = self.attrs.get(name, ())
        return value if isinstance(value, tuple) else (value,)


Nodes: TypeAlias = Mapping[str, Node]


def node_of(tensor: str) -> str:
    return tensor.partition(":")[0]


def index_of(tensor: str) -> int:
    return int(tensor.partition(":")[2] or 0)


def output_name(node: str, index: int) -> str:
    return f"{node}:{index}" if index else node


def copied(nodes: Nodes, tensor: str) -> str:
    """The tensor that another is a copy of."""
    while (node := nodes[node_of(tensor)]).op in ("Identity", "Switch", "Enter") and node.inputs:
        tensor = node.inputs[0]
    return tensor


def texts(nodes: Nodes, tensor: str) -> list[str]:
    """The strings in a constant. Any other tensor has none."""
    constant = nodes[node_of(copied(nodes, tensor))].tensor
    return [] if constant is None else list(map(schema.text_of, constant.string_val))


def reached(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(pending := list(start))
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def ancestors(nodes: Nodes, tensors: Iterable[str]) -> set[str]:
    """The nodes that must run for some tensors, with their own."""
    return reached(map(node_of, tensors), lambda name: nodes[name].sources)


def by_name(listed: Iterable[Node]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for node in listed:
        if nodes.setdefault(node.name, node) is not node:
            raise InvalidValueError(f"two nodes are named {node.name!r}")
    return nodes


def checked(listed: Iterable[Node]) -> dict[str, Node]:
    """The nodes of a whole graph, in an order in which they can run."""
    nodes = by_name(listed)
    for node in nodes.values():
        node.outputs_read = 0
    for node in nodes.values():
        for name in node.inputs + node.controls:
            source, _, index = name.partition(":")
            if source not in nodes or int(index or 0) >= MOST_OUTPUTS:
                hint = "" if source in nodes else suggestion(source, nodes)
                raise InvalidValueError(f"{node.name} reads {name!r}, which no node gives{hint}")
            nodes[source].outputs_read = max(nodes[source].outputs_read, int(index or 0) + 1)
    _check_constants(nodes)
    return _in_order(nodes)


def read_node(message: Any, producer: int, inputs: Iterable[str]) -> Node:
    """`inputs` are the message's own, as a graph spells them. A function spells them otherwise."""
    if not message.name or ":" in message.name or not message.op:
        raise InvalidValueError(f"a node has the name {message.name!r} and op {message.op!r}")
    attrs = {
        name: value
        for name in sorted(message.attr)
        if name == GRADIENT_OVERRIDE or not name.startswith("_")  # Others place or annotate it.
        if (value := schema.get_attr(message.attr[name])) is not None
        if value not in _ADDED_LATER.get(name, ())
    }
    node = Node(message.name, _SAME_AS.get(message.op, message.op), [], [], attrs)
    for text in inputs:
        if not (match := _INPUT.fullmatch(text)):
            raise InvalidValueError(f"{node.name} reads {text!r}, which is not a tensor's name")
        control, source, index = match.groups("0")
        if control:
            node.controls.append(source)
        else:
            node.inputs.append(output_name(source, int(index)))
    if "_output_shapes" in message.attr:
        node.shapes = tuple(map(schema.shape_of, message.attr["_output_shapes"].list.shape))
    if message.op == "ResourceGather" and not attrs.get("batch_dims"):
        node.op = "Gather"
        attrs.pop("batch_dims", None)
    if node.op != message.op and node.op != "VariableV2" and "dtype" in attrs:
        attrs["Tparams" if node.op.startswith("Gather") else "T"] = attrs.pop("dtype")
    is_handle = node.op == "Identity" and attrs.get("T") == "resource"
    node.is_reference = is_handle or node.op in ("Switch", "Enter") or message.op == "RefIdentity"
    if node.op == "Placeholder" and producer <= 21 and attrs.get("shape") == ():
        del attrs["shape"]  # Such graphs wrote an unknown shape as they wrote a scalar's.
    if node.op == "Const":
        if "value" not in message.attr or not message.attr["value"].HasField("tensor"):
            raise InvalidValueError(f"the constant {node.name} has no value")
        node.tensor = message.attr["value"].tensor
    return node


def _check_constants(nodes: Nodes) -> None:
    total = 0
    for node in nodes.values():
        if node.tensor is not None:
            shape = schema.shape_of(node.tensor.tensor_shape)
            if shape is None or FREE in shape or len(shape) > 32:
                raise InvalidValueError(f"the constant {node.name} has no usable shape")
            total += math.prod(size or 1 for size in shape)
            if total > _MOST_ELEMENTS:
                raise InvalidValueError(f"with {node.name}, the constants have over 2^29 elements")


def _in_order(nodes: Nodes) -> dict[str, Node]:
    """The file's own order, as far as that can be kept. Only a loop may lead back."""
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for node in nodes.values():
        sources = (nodes[name] for name in node.sources)
        back = "NextIteration" if node.op == "Merge" else None
        sorter.add(node.name, *(source.name for source in sources if source.op != back))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise InvalidValueError(
            f"the graph has a cycle: {' -> '.join(error.args[1][:8])}"
        ) from None
    position = {name: index for index, name in enumerate(nodes)}
    ordered: dict[str, Node] = {}
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        _, name = heapq.heappop(ready)
        ordered[name] = nodes[name]
        sorter.done(name)
    return ordered
