"""TensorFlow's types that programs lack, and the ones that stand in for them.

A quantised number is a plain integer, since the op that reads it is told its type. The content of
a file, which TensorFlow takes as one string, is a vector of bytes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opcompiler.formats.graphdef import schema
from opcompiler.ir.dtypes import FREE
from opcompiler.lowering.ops.tf.quantization import QUANTIZED

_DECODERS = ("DecodeWav",)


def substitute(nodes: Mapping[str, Any]) -> None:
    """Gives the constants and placeholders of a graph that is being read their stand-in types."""
    for node in nodes.values():
        if node.op in _DECODERS and node.inputs:
            source = nodes.get(node.inputs[0])
            if source and source.op == "Placeholder" and source.attrs.get("dtype") == "string":
                source.attrs |= {"dtype": "uint8", "shape": (FREE,)}
        elif node.op == "Placeholder" and node.attrs.get("dtype") in QUANTIZED:
            node.attrs["dtype"] = QUANTIZED[node.attrs["dtype"]].held_as
        elif node.op == "Const" and (name := schema.type_name(node.tensor.dtype)) in QUANTIZED:
            node.attrs["dtype"] = QUANTIZED[name].held_as
            node.tensor = _as_integers(node.tensor, name.removeprefix("q"), node.attrs["dtype"])


def _as_integers(tensor: Any, stored: str, held: str) -> Any:
    result = type(tensor)()
    result.CopyFrom(tensor)
    result.dtype = schema.TYPE_NAMES.index(held)
    if stored != held:
        count = len(tensor.tensor_content) // np.dtype(stored).itemsize
        values = np.frombuffer(tensor.tensor_content, stored, count)
        result.tensor_content = values.astype(held).tobytes()
    return result


def wanted_types(graph: Any) -> dict[str, str]:
    """For a graph that is being written, the nodes that must get a type back, with that type."""
    return {
        node.input[0]: "string" if node.op in _DECODERS else schema.type_name(node.attr["T"].type)
        for node in graph.node
        if node.op in (*_DECODERS, "Dequantize") and node.input
    }


def restore(node: Any, name: str) -> None:
    """Gives a constant or a placeholder the type `name`, in place of its stand-in."""
    if node.op == "Placeholder" and name == "string":
        node.attr["shape"].shape.Clear()
    elif node.op == "Const" and name in QUANTIZED:
        tensor = node.attr["value"].tensor
        tensor.tensor_content = schema.array_of(tensor).astype(name.removeprefix("q")).tobytes()
        tensor.dtype = schema.TYPE_NAMES.index(name)
    elif node.op != "Placeholder":
        return
    schema.set_attr(node, "dtype", name)
