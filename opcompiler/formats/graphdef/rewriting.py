"""Restates the nodes that have an effect in terms of the few that programs know."""

import re
from collections.abc import Iterator

import numpy as np

from opcompiler.formats.graphdef import schema
from opcompiler.formats.graphdef.nodes import Node, node_of, read_node

_SCATTER = re.compile(r"(?:Resource)?Scatter(Nd)?(Update|Add|Sub)")


def restated(node: Node) -> Iterator[Node]:
    """The nodes that stand for one. The last has its name."""
    if (match := _SCATTER.fullmatch(node.op)) and len(node.inputs) == 3:
        yield from _scatter(node, has_coordinates=bool(match[1]), kind=match[2])
    elif node.op == "Print" and node.inputs and "T" in node.attrs:
        yield Node(node.name, "Identity", node.inputs[:1], node.controls, {"T": node.attrs["T"]})
    elif node.op in ("PrintV2", "StringFormat"):  # To stay in its branch, it waits for its inputs.
        yield Node(node.name, "NoOp", [], [*map(node_of, node.inputs), *node.controls], {})
    else:
        yield node


def _scatter(node: Node, *, has_coordinates: bool, kind: str) -> Iterator[Node]:
    """An assignment to some rows is one of the whole variable."""
    variable, indices, updates = node.inputs
    dtype = node.attrs.get("T") or node.attrs.get("dtype", "float32")
    index = node.attrs.get("Tindices", "int32")
    if not has_coordinates:
        axis = schema.NodeDef(name=f"{node.name}/_axis", op="Const")
        schema.set_attr(axis, "value", np.array(-1, np.int32))
        yield read_node(axis, 0, [])
        yield Node(f"{node.name}/_indices", "ExpandDims", [indices, axis.name], [], {"T": index})
        indices = f"{node.name}/_indices"
    if kind == "Sub":
        yield Node(f"{node.name}/_updates", "Neg", [updates], [], {"T": dtype})
        updates = f"{node.name}/_updates"
    op = "TensorScatterUpdate" if kind == "Update" else "TensorScatterAdd"
    types = {"T": dtype, "Tindices": index}
    yield Node(f"{node.name}/_value", op, [variable, indices, updates], node.controls, types)
    yield Node(node.name, "Assign", [variable, f"{node.name}/_value"], [], {"T": dtype})
