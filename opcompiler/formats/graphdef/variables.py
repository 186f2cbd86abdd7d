"""Follows references to variables, so that ops read and assign a variable under its own name.

A conditional or a loop gives each variable that it assigns as one more result.
"""

import dataclasses
from collections.abc import Callable, Iterator

from opcompiler.building.block import Block
from opcompiler.formats.graphdef import schema
from opcompiler.formats.graphdef.nodes import ASSIGNS, Node, Nodes, node_of
from opcompiler.ir.passes import ON_DEMAND
from opcompiler.ir.program import AFTER, POSITIONAL, Attribute, Operator, Slots
from opcompiler.lowering.ops.tf.overrides import GRADIENT_OVERRIDE


def referent(nodes: Nodes, tensor: str) -> Node:
    """The node that a tensor refers to, which is its own unless it passes on a reference."""
    node = nodes[node_of(tensor)]
    while node.inputs and (node.is_reference or _is_snapshot(node)):
        node = nodes[node_of(node.inputs[0])]
    return node


def _is_snapshot(node: Node) -> bool:
    """A variable's snapshot shares its memory, and so shows what was assigned in between."""
    is_read = node.op == "Identity" and node.inputs == [node.name.removesuffix("/read")]
    return is_read and GRADIENT_OVERRIDE not in node.attrs


class Variables:
    """`region` names the outermost control flow that a node is in, or gives None."""

    def __init__(self, nodes: Nodes, region: Callable[[Node], str | None]) -> None:
        self._nodes, self._region = nodes, region
        self._writes = {
            (referent(nodes, node.inputs[0]).name, region(node))
            for node in nodes.values()
            if self.is_assigned_by(node)
        }
        self.assigned = {name for name, _ in self._writes}
        for node in nodes.values():  # A handle is here the variable's value.
            is_handle = node.is_reference and node.attrs.get("T") == "resource"
            if is_handle and (target := referent(nodes, node.name)).op == "VariableV2":
                node.attrs["T"] = target.attrs.get("dtype", "resource")

    def is_assigned_by(self, node: Node) -> bool:
        """Freezing a graph leaves assignments to constants, which so become variables again."""
        if node.op not in ASSIGNS or not node.inputs:
            return False
        target = referent(self._nodes, node.inputs[0])
        is_state = target.op == "VariableV2" or (target.op == "Const" and not target.controls)
        is_outermost = self._region(target) is None
        return is_state and is_outermost and schema.is_numeric(target.attrs.get("dtype"))

    def inputs(self, node: Node) -> tuple[list[str], list[str]]:
        """What a node reads, and the references that it then only waits for.

        Control flow that does not assign a variable takes it in as it takes any other value.
        """
        inputs, after, region = [], [], self._region(node)
        for name in node.inputs:
            target = referent(self._nodes, name)
            is_current = region is None and target.op == "VariableV2"
            if target.name != name and (is_current or (target.name, region) in self._writes):
                if not _is_snapshot(source := self._nodes[node_of(name)]) or source.controls:
                    after.append(name)
                name = target.name
            inputs.append(name)
        return inputs, after


def with_writes_on_demand(op: Operator, block: Block) -> Iterator[Operator]:
    """Makes outermost control flow store its variables only in a run that needs its results."""
    outputs = op.output("Out") if op.bodies else []
    stored = [name for name in outputs if block.has_var(name) and block.vars[name].persistable]
    if not stored:
        yield op
        return

    def beside(op_type: str, inputs: Slots, *targets: str, **attrs: Attribute) -> Operator:
        return Operator(op_type, inputs, {POSITIONAL: targets}, attrs, op.scope, origin=op.origin)

    pending = {name: f"{outputs[0]}/result_{index}" for index, name in enumerate(outputs)}
    yield dataclasses.replace(op, outputs={"Out": tuple(pending.values())})
    done = tuple(f"{pending[name]}/Assign" for name in stored)
    for name, result in zip(stored, done, strict=True):
        yield beside("tf.Assign", {POSITIONAL: (pending[name],)}, result, name, **{ON_DEMAND: True})
    for name in outputs[: -len(stored)]:
        yield beside("tf.Identity", {POSITIONAL: (pending[name],), AFTER: done}, name)
