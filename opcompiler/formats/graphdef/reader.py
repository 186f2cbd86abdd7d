"""Reads a GraphDef as a program. Weights become state, and other nodes ops named `tf.*`."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opcompiler.building.block import Block
from opcompiler.building.program import Program
from opcompiler.formats.graphdef import schema
from opcompiler.formats.graphdef.flow import Structurer
from opcompiler.formats.graphdef.functions import read_nodes
from opcompiler.formats.graphdef.nodes import (
    ASSIGNS,
    MOST_OUTPUTS,
    RESULTS,
    Node,
    Nodes,
    copied,
    index_of,
    node_of,
    output_name,
)
from opcompiler.formats.graphdef.variables import Variables, with_writes_on_demand
from opcompiler.formats.schema import first_field, parse
from opcompiler.ir import files
from opcompiler.ir.archive import Archive
from opcompiler.ir.dtypes import as_dtype, as_shape, is_floating
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.passes import ON_DEMAND, map_bodies
from opcompiler.ir.program import AFTER, POSITIONAL, Attribute, Operator
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.inference import UNKNOWN, Type
from opcompiler.lowering.ops.tf.overrides import GRADIENT_OVERRIDE

INPUTS = "<inputs>"
"""The op of a node that is a placeholder for each of its `dtypes`."""

_FIRST_NODE = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a")
_COUNTED_BY = {
    "DynamicPartition": "num_partitions",
    "Split": "num_split",
    "SplitV": "num_split",
    "Unpack": "num",
    "ShapeN": "N",
}
_TYPED_BY = {
    **dict.fromkeys(["Exit", "Identity", "Merge", RESULTS], "T"),
    **dict.fromkeys(["PlaceholderWithDefault", "TensorArrayGatherV3"], "dtype"),
    "TensorListStack": "element_dtype",
}
_NO_RESULT = {"Assert", "Const", "NoOp", "Placeholder", "VariableV2", INPUTS, *ASSIGNS}
_MOST_INLINE = {True: 16, False: 1024}  # Elements of a constant that is an op: floats, and others.


def is_graphdef(head: bytes) -> bool:
    """Whether a file starts with a node, in either form."""
    return bool(_FIRST_NODE.match(head)) or first_field(head) in ("node", "versions", "library")


def read(path: Path) -> Archive[Program]:
    graph = parse(schema.GraphDef, path)
    with files.about(path):
        return convert(graph, origin_in(path))


def origin_in(path: Path) -> Callable[[str], str]:
    return lambda name: f"{path.name}, node {name}"


def convert(graph: Any, origin: Callable[[str], str]) -> Archive[Program]:
    """`origin` says, for the name of a node, where it came from."""
    return convert_nodes(read_nodes(graph), origin)


def convert_nodes(nodes: Nodes, origin: Callable[[str], str]) -> Archive[Program]:
    return _Reader(nodes, origin).archive()


class _Reader:
    def __init__(self, nodes: Nodes, origin: Callable[[str], str]) -> None:
        self._nodes, self._origin = nodes, origin
        self._program = Program()
        self._block: Block = self._program.global_block()
        self._state: dict[str, NDArray[Any]] = {}
        self._structurer = Structurer(nodes, self._operator)
        self._variables = Variables(nodes, self._structurer.region)

    def archive(self) -> Archive[Program]:
        block = self._block
        ops = self._structurer.ops()
        read = {name for op in ops for name in op.input_arg_names}
        for op in map(self._located, ops):
            is_text = op.type == "tf.Const" and op.attrs["dtype"] == "string"
            if not is_text or op.output_arg_names[0] in read:  # An Assert holds its own.
                for part in with_writes_on_demand(op, block):
                    self._add(part)
        for node in self._nodes.values():
            for name in node.inputs[3:5] * node.op.startswith("FusedBatchNorm"):
                if (statistic := self._source(name).name) in self._state:
                    block.vars[statistic].is_parameter = False
        # A graph's seed reaches its random ops as an attribute, and makes a run repeat.
        seeds = (node.attrs.get(key) for node in self._nodes.values() for key in ("seed", "seed2"))
        self._program.random_seed = next((x for x in seeds if x and isinstance(x, int)), 0)
        fetches = [
            output_name(node.name, index)
            for node in self._nodes.values()
            if not node.outputs_read and node.op not in _NO_RESULT
            if self._structurer.is_outermost(node)
            for index in range(len(node.inputs) if node.op == RESULTS else 1)
        ]
        feeds = [name for name, variable in block.vars.items() if variable.is_data]
        # These refer back to this, which would keep the whole file in memory.
        del self._structurer, self._variables
        return Archive(self._program, self._state, feeds, fetches)

    def _add(self, op: Operator) -> None:
        block, count = self._block, len(self._block.ops)
        outputs = [block.create_var(name) for name in op.output_arg_names]
        with contextlib.suppress(Error):  # An op is refused only when a run needs it.
            block._add(op)
        if len(block.ops) == count:
            block.append(op)
        for variable in outputs:
            node = self._nodes.get(node_of(variable.name))
            if node and variable.dtype is None:
                variable.dtype, variable.shape = _noted_type(node, index_of(variable.name))

    def _located(self, op: Operator) -> Operator:
        op = map_bodies(op, self._located)
        name = node_of(op.output_arg_names[0])
        scope = name.rpartition("/")[0]
        return dataclasses.replace(op, scope=scope, origin=self._origin(name))

    def _source(self, tensor: str) -> Node:
        """The node that a tensor is a copy of."""
        return self._nodes[node_of(copied(self._nodes, tensor))]

    def _operator(self, node: Node) -> Operator | None:
        try:
            if self._structurer.is_outermost(node) and self._declares(node):
                return None
            op_type, outputs, attrs = node.op, _outputs(node), node.attrs
            inputs, after = self._variables.inputs(node)
            if node.op == "Const":
                attrs = _constant(node.tensor)
            elif node.op == "Assert":
                inputs, attrs = self._assertion(node)
            elif node.op == "IdentityN" and self._is_swish(node):
                attrs = {name: x for name, x in attrs.items() if name != GRADIENT_OVERRIDE}
            elif self._variables.is_assigned_by(node):
                outputs, attrs = [node.name, inputs[0]], {**attrs, ON_DEMAND: True}
                inputs = inputs[node.op == "Assign" :]
            elif node.op in ASSIGNS:
                op_type += " to what is no variable of numbers"
        except (Error, TypeError) as error:
            raise InvalidValueError(f"node {node.name}: {error}") from None
        slots = {slot: tuple(xs) for slot, xs in ((POSITIONAL, inputs), (AFTER, after)) if xs}
        return Operator(f"tf.{op_type}", slots, {POSITIONAL: tuple(outputs)}, attrs)

    def _declares(self, node: Node) -> bool:
        """Declares the variables that a node stands for, if it stands for any."""
        dtype = node.attrs.get("dtype")
        if self._block.has_var(node.name):
            return True
        if node.op == INPUTS:
            for index, dtype in enumerate(node.attr("dtypes")):
                self._declare(output_name(node.name, index), dtype, node.shapes[index], fed=True)
        elif node.op in ("Placeholder", "VariableV2") and schema.is_numeric(dtype):
            self._declare(node.name, dtype, node.attrs.get("shape"), fed=node.op == "Placeholder")
        elif node.op == "Const" and schema.is_numeric(schema.type_name(node.tensor.dtype)):
            value = schema.array_of(node.tensor)
            floats = is_floating(value.dtype)
            was_a_variable = floats and value.ndim and f"{node.name}/read" in self._nodes
            is_state = was_a_variable or node.name in self._variables.assigned
            if node.controls or not (is_state or value.size > _MOST_INLINE[floats]):
                return False
            self._declare(node.name, value.dtype.name, value.shape, fed=False)
            self._state[node.name] = value
        else:
            return False
        return True

    def _declare(self, name: str, dtype: Any, shape: Any, *, fed: bool) -> None:
        variable = self._block.create_var(name, None, as_dtype(dtype))
        variable.shape = as_shape(shape) if isinstance(shape, tuple) else None
        variable.is_data, variable.persistable = fed, not fed
        variable.origin = self._origin(node_of(name))
        variable.is_parameter = not fed and is_floating(as_dtype(dtype))

    def _is_swish(self, node: Node) -> bool:
        """`tf.nn.swish` has a custom gradient only to save memory, so the usual one will do."""

        def operands(op: str, tensors: Iterable[str]) -> list[str]:
            sources = (self._nodes[node_of(name)] for name in tensors)
            return [name for source in sources if source.op == op for name in source.inputs]

        factors = operands("Mul", node.inputs[:1])
        gated = operands("Sigmoid", factors[1:])
        x = node.inputs[1] if len(node.inputs) > 1 else None
        return factors[:1] == [x] and x in gated + operands("Mul", gated)

    def _assertion(self, node: Node) -> tuple[list[str], dict[str, Attribute]]:
        """Programs hold no text, so it moves to `data`, where True stands for the next tensor."""
        inputs, data, types = node.inputs[:1], list[Attribute](), list[Attribute]()
        given = node.attrs.get("T")
        for name, dtype in zip(
            node.inputs[1:], given if isinstance(given, tuple) else (), strict=False
        ):
            if dtype == "string" and (source := self._source(name)).op == "Const":
                data += map(schema.text_of, source.tensor.string_val)
            else:
                inputs, data, types = [*inputs, name], [*data, True], [*types, dtype]
        return inputs, {**node.attrs, "T": tuple(types), "data": tuple(data)}


def _noted_type(node: Node, index: int) -> Type:
    """What the file says of an output, so that types are known again after control flow."""
    dtypes = node.attr(_TYPED_BY.get(node.op, ""))
    if index >= len(dtypes) or not schema.is_numeric(dtypes[index]):
        return UNKNOWN
    return Type(as_dtype(dtypes[index]), node.shapes[index] if index < len(node.shapes) else None)


def _outputs(node: Node) -> list[str]:
    definition = registry.registered().get(f"tf.{node.op}")
    count: Any = len(definition.outputs) if definition else node.outputs_read
    count = node.attrs.get(_COUNTED_BY.get(node.op, ""), count)
    count = len(node.inputs) if node.op == "IdentityN" else count
    if node.op == "CTCBeamSearchDecoder" and isinstance(paths := node.attrs.get("top_paths"), int):
        count = 3 * paths + 1
    if not isinstance(count, int) or count > MOST_OUTPUTS:
        raise InvalidValueError(f"it has {count} outputs, expected up to {MOST_OUTPUTS}")
    return [output_name(node.name, index) for index in range(max(count, 1))]


def _constant(tensor: Any) -> dict[str, Attribute]:
    dtype, shape = schema.type_name(tensor.dtype), schema.shape_of(tensor.tensor_shape) or ()
    if schema.is_numeric(dtype):
        value = schema.array_of(tensor).ravel()
        value = value.astype(str) if value.dtype.kind == "c" else value  # No attribute is complex.
        values = (value.astype(float) if is_floating(value.dtype) else value).tolist()
    else:
        values = map(schema.text_of, tensor.string_val) if dtype == "string" else [schema.OPAQUE]
    return {"dtype": dtype, "shape": shape, "value": tuple(values)}
