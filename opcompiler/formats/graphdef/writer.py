"""Writes a program of TensorFlow's ops as a GraphDef, with Switch and Merge for its control flow.

It states no version, under which TensorFlow takes ops of any age.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opcompiler.building.program import Program
from opcompiler.formats.graphdef import schema, stand_ins
from opcompiler.formats.graphdef.nodes import node_of, output_name
from opcompiler.ir.dtypes import as_dtype
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.passes import ON_DEMAND, sources
from opcompiler.ir.program import AFTER, POSITIONAL, Body, Operator, with_nested

_Tensors = dict[str, str]
"""From a variable's name to the tensor that holds it."""


def to_graphdef(program: Program, state: Mapping[str, Any]) -> Iterator[Any]:
    """A GraphDef for each node. Joined in a file they are one, and only one need be in memory.

    State that has a value, and that no op assigns, is frozen into constants.
    """
    block, writer = program.global_block(), _Writer()
    written = {name for op in block.ops for name in op.output_arg_names}
    outside = set(sources(block.ops))
    tensors: _Tensors = {}
    frozen = {}
    for name, variable in block.vars.items():
        dtype = as_dtype(variable.dtype or "float32").name
        if variable.persistable and name in state and name not in written:
            tensors[name] = writer.node(name, "Const", dtype=state[name].dtype.name)
            frozen[tensors[name]] = state[name]
        elif variable.persistable or variable.is_data or name in outside:
            op = "VariableV2" if variable.persistable else "Placeholder"
            tensors[name] = writer.node(name, op, dtype=dtype, shape=variable.shape)
    writer.ops(block.ops, tensors)
    wanted = stand_ins.wanted_types(writer.graph)
    for node in writer.graph.node:
        part = schema.GraphDef(node=[node])
        if node.name in frozen:
            schema.set_attr(part.node[0], "value", np.asarray(frozen[node.name]))
        if node.name in wanted:
            stand_ins.restore(part.node[0], wanted[node.name])
        yield part


class _Writer:
    def __init__(self) -> None:
        self.graph = schema.GraphDef()
        self._nodes: dict[str, Any] = {}

    def node(self, name: str, op: str, inputs: Iterable[str] = (), /, **attrs: Any) -> str:
        """Adds a node, unless two bodies share it and it is there. Returns its name."""
        if (name := name.replace(":", "_")) not in self._nodes:
            node = self._nodes[name] = self.graph.node.add(name=name, op=op, input=inputs)
            for key, value in attrs.items():
                schema.set_attr(node, key, value)
        return name

    def ops(self, ops: Iterable[Operator], tensors: _Tensors) -> None:
        for op in ops:
            after = [f"^{node_of(tensors[name])}" for name in op.input(AFTER)]
            if op.bodies and any(x.attrs.get(ON_DEMAND) for x in with_nested([op])):
                raise InvalidValueError(
                    f"the assignment inside {op.output_arg_names[0]} cannot be written to a "
                    "GraphDef; use opcompiler.save"
                )
            write = {"oc.cond": self._cond, "oc.while": self._loop}.get(op.type, self._plain)
            tensors |= zip(op.output_arg_names, write(op, tensors, after), strict=False)

    def _body(self, body: Body, arguments: Sequence[str]) -> list[str]:
        tensors = dict(zip(body.parameters, arguments, strict=True))
        self.ops(body.ops, tensors)
        return [tensors[name] for name in body.results]

    def _plain(self, op: Operator, tensors: _Tensors, after: list[str]) -> list[str]:
        if (
            not op.type.startswith("tf.")
            or " " in op.type
            or op.inputs.keys() - {POSITIONAL, AFTER}
        ):
            raise InvalidValueError(f"a GraphDef cannot hold the op {op.type}; use opcompiler.save")
        kind, (name, *others) = op.type.removeprefix("tf."), op.output_arg_names
        inputs = [tensors[x] for x in op.input(POSITIONAL)]
        attrs: dict[str, Any] = dict(op.attrs)
        if attrs.pop(ON_DEMAND, False):
            inputs, others = [tensors[others[0]]] * (kind == "Assign") + inputs, []
        elif kind == "Const":
            if schema.OPAQUE in attrs["value"]:
                raise InvalidValueError(
                    f"the constant {name}, of {attrs['dtype']}, cannot be written"
                )
            dtype = object if attrs["dtype"] == "string" else attrs["dtype"]
            attrs["value"] = np.array(attrs["value"], dtype).reshape(attrs.pop("shape"))
        elif kind == "Assert":
            inputs, attrs["T"] = self._assertion(name, inputs, attrs.pop("data"), attrs["T"])
        elif kind == "Switch":
            branch = int(attrs.pop("branch"))
            return [output_name(self.node(node_of(name), kind, inputs + after, **attrs), branch)]
        elif kind == "MergeIndex":
            inputs = inputs if attrs["second"] else [self.node(f"{name}/Not", "LogicalNot", inputs)]
            kind, attrs = "Cast", {"SrcT": "bool", "DstT": "int32"}
        name = self.node(name, kind, inputs + after, **attrs)
        return [output_name(name, index) for index in range(1 + len(others))]

    def _assertion(
        self, name: str, inputs: list[str], data: Sequence[Any], types: Sequence[str]
    ) -> tuple[list[str], tuple[str, ...]]:
        given, parts = zip(inputs[1:], types, strict=True), []
        beside = [f"^{node_of(inputs[0])}"]  # So that the text is in the same loop.
        for index, part in enumerate(data):
            if part is True:
                parts.append(next(given))
            else:
                text = {"dtype": "string", "value": np.array(part, object)}
                parts.append((self.node(f"{name}/text_{index}", "Const", beside, **text), "string"))
        return [inputs[0], *(x for x, _ in parts)], tuple(dtype for _, dtype in parts)

    def _cond(self, op: Operator, tensors: _Tensors, after: list[str]) -> list[str]:
        """Its bodies still hold their Switches."""
        arguments = [tensors[name] for name in op.input("X")]
        sides = [self._body(op.bodies[name], arguments) for name in ("otherwise", "then")]
        return [
            self.node(name, "Merge", [*inputs, *after], N=2, T=dtype)
            for name, dtype, *inputs in zip(op.output("Out"), op.attr("types"), *sides, strict=True)
        ]

    def _loop(self, op: Operator, tensors: _Tensors, after: list[str]) -> list[str]:
        test, turn, count = op.bodies["test"], op.bodies["turn"], len(op.input("X"))
        names, frame = turn.parameters, f"{turn.parameters[0]}/frame"
        types = dict(zip(names, op.attr("types"), strict=True))
        carried, inside = names[:count], []
        for name, source in zip(names, op.input("X") + op.input("Captured"), strict=True):
            varies, inputs = name in carried, [tensors[source], *after]
            settings = {"T": types[name], "frame_name": frame, "is_constant": not varies}
            value = self.node(f"{name}/Enter" if varies else name, "Enter", inputs, **settings)
            if varies:
                value = self.node(name, "Merge", [value, f"{name}/Next"], N=2, T=types[name])
            inside.append(value)
        go = self.node(f"{frame}/LoopCond", "LoopCond", self._body(test, inside))
        switches = [self.node(f"{x}/Switch", "Switch", [x, go], T=types[x]) for x in carried]
        results = self._body(turn, [*(f"{switch}:1" for switch in switches), *inside[count:]])
        for name, result in zip(carried, results, strict=True):
            self.node(f"{name}/Next", "NextIteration", [result], T=types[name])
        exits = zip(op.output("Out"), switches, carried, strict=True)
        return [self.node(name, "Exit", [switch], T=types[x]) for name, switch, x in exits]
