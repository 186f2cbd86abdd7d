"""Tells which value in a checkpoint each variable of a saved graph takes, and which are trained."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from opcompiler.formats.graphdef import schema
from opcompiler.formats.graphdef.nodes import Nodes, ancestors, copied, index_of, node_of, texts
from opcompiler.formats.graphdef.variables import referent
from opcompiler.formats.schema import decode

_OBJECT_KEY = "/.ATTRIBUTES/"  # Follows the path of an object, in TensorFlow 2.


class Saved(NamedTuple):
    key: str
    part: str = ""  # Of a partitioned variable.

    @property
    def is_an_optimizers(self) -> bool:
        is_slot = "/.OPTIMIZER_SLOT/" in self.key or self.key.startswith("optimizer/")
        return is_slot and _OBJECT_KEY in self.key


def saved_as(nodes: Nodes, graph: Any) -> dict[str, Saved]:
    """What the graph's own restoring ops give each variable. Its main saver has the last word."""
    restore = node_of(graph.saver_def.restore_op_name)
    main = ancestors(nodes, [restore]) if restore in nodes else nodes
    found = {}
    for node in nodes.values():
        if node.op == "Assign" and len(node.inputs) == 2 and node.name in main:
            value = copied(nodes, node.inputs[1])
            while (source := nodes[node_of(value)]).op in ("Reshape", "Cast") and source.inputs:
                value = copied(nodes, source.inputs[0])
            if source.op == "RestoreV2" and len(source.inputs) == 3:
                keys, parts = (texts(nodes, name) for name in source.inputs[1:])
                if (index := index_of(value)) < len(keys):
                    part = parts[index] if index < len(parts) else ""
                    found[referent(nodes, node.inputs[0]).name] = Saved(keys[index], part)
    return found


def listed(graph: Any, *collections: str) -> Iterator[tuple[str, str]]:
    """The nodes of the variables in some collections, each with that of its initializer."""
    for name in collections:
        if name in graph.collection_def:
            for content in graph.collection_def[name].bytes_list.value:
                variable = decode(schema.VariableDef, content)
                yield node_of(variable.variable_name), node_of(variable.initializer_name)


def trainable(graph: Any, saved: dict[str, Saved]) -> set[str]:
    """The variables that the model learns. If the file does not tell, it is all that are saved."""
    if objects := graph.object_graph_def.nodes:
        return {name for name, (key, _) in saved.items() if _is_trainable(objects, key)}
    if "variables" in graph.collection_def or "trainable_variables" in graph.collection_def:
        return {name for name, _ in listed(graph, "trainable_variables")}
    return set(saved)


def _is_trainable(objects: Any, key: str) -> bool:
    """A key is the path to its variable from the root object, with dots and slashes escaped."""
    found = objects[0]
    for step in key.partition(_OBJECT_KEY)[0].split("/"):
        children = {x.local_name.replace(".", "..").replace("/", ".S"): x for x in found.children}
        if step not in children or not 0 <= children[step].node_id < len(objects):
            return False
        found = objects[children[step].node_id]
    return bool(found.variable.trainable)
