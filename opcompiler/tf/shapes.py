"""The shapes of a graph's tensors, worked out as it grows so that each node is read once."""

from collections.abc import Mapping
from typing import Any

from opcompiler.formats.graphdef import reader, schema
from opcompiler.formats.graphdef.nodes import node_of
from opcompiler.ir.dtypes import Shape
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.core.inference import Type

_CONTROL_FLOW = {"Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch"}


class Shapes:
    def __init__(self, graph: Any, nodes: Mapping[str, Any]) -> None:
        self._graph, self._nodes = graph, nodes
        self._types: dict[str, Type] = {}
        self._count = 0  # Of the nodes that have been read.

    def of(self, tensor: str) -> Shape | None:
        name = tensor.removesuffix(":0")
        if name not in self._types and self._count < len(self._graph.node):
            program = reader.convert(self._new_part() or self._graph, lambda node: "").program
            for x in program.list_vars():
                self._types.setdefault(x.name, Type(x.dtype, x.shape))
            self._count = len(self._graph.node)
        if name not in self._types:
            raise InvalidValueError(f"the graph has no tensor {tensor!r} outside its control flow")
        return self._types[name].shape

    def _new_part(self) -> Any:
        """The new nodes, with stand-ins for the old ones that they read, if those are enough."""
        nodes = self._graph.node[self._count :]
        new = {node.name for node in nodes}
        if self._graph.library.function or any(node.op in _CONTROL_FLOW for node in nodes):
            return None
        part, old = schema.GraphDef(versions=self._graph.versions), {}
        for node in nodes:
            inputs = [name.removesuffix(":0") for name in node.input if not name.startswith("^")]
            for name in (name for name in inputs if node_of(name) not in new):
                if name not in self._types:
                    return None
                old[name] = self._stand_in(name)
            part.node.append(node)
            part.node[-1].input[:] = [old[name].name if name in old else name for name in inputs]
        part.node.extend(old.values())
        return part

    def _stand_in(self, tensor: str) -> Any:
        source, (dtype, shape) = self._nodes[node_of(tensor)], self._types[tensor]
        if source.op == "VariableV2":  # Only a variable can be assigned to.
            return schema.NodeDef(name=source.name, op=source.op, attr=source.attr)
        node = schema.NodeDef(name=tensor.replace(":", " output "), op="Placeholder")
        schema.set_attr(node, "dtype", "float32" if dtype is None else dtype.name)
        schema.set_attr(node, "shape", None if dtype is None else shape)
        return node
