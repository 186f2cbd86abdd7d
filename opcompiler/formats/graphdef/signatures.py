"""Chooses a SavedModel's graph and signature, and gives inputs and outputs their keys."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from opcompiler.formats.graphdef import schema
from opcompiler.formats.graphdef.nodes import (
    Node,
    index_of,
    node_of,
    output_name,
    reached,
    texts,
)
from opcompiler.ir.dtypes import FREE
from opcompiler.ir.errors import InvalidValueError

INIT_OP = "__saved_model_init_op"
_DEFAULTS = ("serving_default", "serve", "predict", "default")
_PARSERS = ("ParseExample", "ParseExampleV2")


class Choice(NamedTuple):
    signature: str | None = None
    tags: Collection[str] | None = None


USUAL = Choice()


def meta_graph(saved_model: Any, tags: Collection[str] | None) -> Any:
    """The graph with just these tags. By default, the only one or the plainest for serving."""
    graphs = {frozenset(x.meta_info_def.tags): x for x in saved_model.meta_graphs}
    serving = sorted((x for x in graphs if "serve" in x or len(graphs) == 1), key=len)
    wanted = next(iter(serving), None) if tags is None else frozenset(tags)
    if wanted is None or wanted not in graphs:
        cause = "no graph for serving" if tags is None else f"no graph tagged {sorted(tags)}"
        raise InvalidValueError(f"it has {cause}; its tags are {list(map(sorted, graphs))}")
    return graphs[wanted]


def signature(graph: Any, name: str | None) -> Any:
    """The SignatureDef of that name, or by default the usual one. None if there are none."""
    names = sorted(key for key in graph.signature_def if not key.startswith("__saved_model"))
    if name is not None and name not in names:
        raise InvalidValueError(f"it has no signature {name!r}; its signatures are {names}")
    if name is None and names:
        name = next((x for x in _DEFAULTS if x in names), names[0])
        if name not in _DEFAULTS and len(names) > 1:
            message = f"none of the signatures {names} is the default, so {name!r} is loaded"
            warnings.warn(f"{message}; pass `signature` to choose", stacklevel=2)
    return None if name is None else graph.signature_def[name]


def tensor_in(nodes: Collection[str], name: str) -> str:
    """Our name for a tensor that the file lists outside its graph."""
    node, _, index = name.partition(":")
    if node not in nodes or not (index or "0").isdecimal():
        raise InvalidValueError(f"it lists the tensor {name!r}, which its graph lacks")
    return output_name(node, index_of(name))


def free_keys(nodes: dict[str, Node], definition: Any) -> dict[str, str]:
    """Renames the ops outside a signature that are named as its keys. Returns their new names."""
    ends = [*definition.inputs.items(), *definition.outputs.items()]
    listed = {node_of(info.name) for _, info in ends}
    moved = {
        key: f"{key}/_node"
        for key, _ in ends
        if key in nodes and key not in listed and nodes[key].op not in ("VariableV2", "Placeholder")
    }
    for old, new in moved.items():
        nodes[new] = dataclasses.replace(nodes.pop(old), name=new)
    for node in nodes.values() if moved else ():
        node.inputs = [
            output_name(moved.get(node_of(x), node_of(x)), index_of(x)) for x in node.inputs
        ]
        node.controls = [moved.get(name, name) for name in node.controls]
    return moved


def named_ends(nodes: dict[str, Node], definition: Any) -> tuple[list[str], list[str]]:
    """The feeds and fetches. Each is found by its key, unless that is taken, and as a tensor.

    Programs hold no strings, so those and sparse tensors are left out. In place of serialized
    Examples, their dense features are fed.
    """
    inputs, outputs = (
        {key: x for key, x in sorted(ends.items()) if x.name and _is_numeric(nodes, x)}
        for ends in (definition.inputs, definition.outputs)
    )
    fetches = [_output(nodes, key, info) for key, info in outputs.items()]
    feeds = [_input(nodes, key, info) for key, info in inputs.items()]
    cut = set(map(node_of, feeds))
    needed = reached(map(node_of, fetches), lambda x: [] if x in cut else nodes[x].sources)
    for parser in [x for x in nodes.values() if x.name in needed and x.op in _PARSERS]:
        feeds += _features(nodes, parser)
    return list(dict.fromkeys(feeds)), fetches


def _is_numeric(nodes: dict[str, Node], info: Any) -> bool:
    """A placeholder may have been given a type that stands in for the signature's."""
    node = nodes[node_of(tensor_in(nodes, info.name))]
    dtype = node.attrs.get("dtype") if node.op == "Placeholder" else schema.type_name(info.dtype)
    return schema.is_numeric(dtype)


def _is_free(nodes: Collection[str], key: str) -> bool:
    return bool(key) and key not in nodes and ":" not in key


def _output(nodes: dict[str, Node], key: str, info: Any) -> str:
    return _copy(nodes, key, info) if _is_free(nodes, key) else tensor_in(nodes, info.name)


def _redirect(nodes: dict[str, Node], tensors: Mapping[str, str]) -> None:
    for node in nodes.values():
        node.inputs = [tensors.get(name, name) for name in node.inputs]


def _copy(nodes: dict[str, Node], key: str, info: Any) -> str:
    tensor = tensor_in(nodes, info.name)
    nodes[key] = Node(key, "Identity", [tensor], [], {"T": schema.type_name(info.dtype)})
    if info.HasField("tensor_shape"):
        nodes[key].shapes = (schema.shape_of(info.tensor_shape),)
    return key


def _input(nodes: dict[str, Node], key: str, info: Any) -> str:
    tensor = tensor_in(nodes, info.name)
    node = nodes[node_of(tensor)]
    if not _is_free(nodes, key) or node.op == "VariableV2":
        return tensor
    if node.op not in ("Placeholder", "PlaceholderWithDefault"):  # To feed it is to cut the graph.
        _redirect(nodes, {tensor: key})
        return _copy(nodes, key, info)
    nodes[key] = dataclasses.replace(node, name=key)
    nodes[tensor] = Node(tensor, "PlaceholderWithDefault", [key], [], dict(node.attrs))
    return key


def _features(nodes: dict[str, Node], parser: Node) -> Sequence[str]:
    """Gives the readers of a parser's dense outputs a placeholder for each."""
    dtypes, shapes = parser.attr("Tdense"), parser.attr("dense_shapes")
    sparse = len(parser.attr("sparse_types"))
    listed = parser.inputs[3:4] if parser.op.endswith("V2") else parser.inputs[2 + sparse :]
    keys = [key for name in listed[: len(dtypes)] for key in texts(nodes, name)]
    fed = {}
    for index, (key, dtype, shape) in enumerate(zip(keys, dtypes, shapes, strict=False)):
        if schema.is_numeric(dtype) and isinstance(shape, tuple):
            name = key if _is_free(nodes, key) else f"{parser.name}/{key.replace(':', '_')}"
            nodes[name] = Node(
                name, "Placeholder", [], [], {"dtype": dtype, "shape": (FREE, *shape)}
            )
            fed[output_name(parser.name, 3 * sparse + index)] = name
    _redirect(nodes, fed)
    return list(fed.values())
