"""The ops of a program as the page's data: what each reads and writes, and where it was built."""

import itertools
import json
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from opcompiler.ir.dtypes import format_type
from opcompiler.ir.passes import single_assignment
from opcompiler.ir.program import Attribute, Operator, Slots
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.registry import runs_on_host
from opcompiler.lowering.planning.plan import Plan
from opcompiler.profiling.catalogue import Catalogue
from opcompiler.profiling.sources import Sources

Facts = dict[str, Any]

_CONTEXT = 3  # Lines of source on either side of one that built an op.
_LONGEST_ATTRIBUTE = 24  # Items. An initial value can have millions.


def describe(
    catalogue: Catalogue,
    ops: Sequence[Operator],
    types: Mapping[str, str],
    engines: Mapping[int, int],
    sources: Sources,
) -> dict[int, Facts]:
    """The `ops`, which write each name once, and those in their bodies, by their numbers.

    `types` has the types of their values where those are known better than the program declares.
    """
    variables = catalogue.program.global_block().vars
    bodies: dict[int | None, dict[str, list[int]]] = {}
    for number, entry in enumerate(catalogue.entries):
        bodies.setdefault(entry.parent, {}).setdefault(entry.body, []).append(number)
    described: dict[int, Facts] = {}

    def add(numbered: dict[int, Operator], folder: list[str], parent: int | None) -> None:
        writers = {name: n for n, op in numbered.items() for name in op.output_arg_names}

        def values(slots: Slots, reading: bool) -> list[Facts]:
            return [value(slot, name, reading) for slot, names in slots.items() for name in names]

        def value(slot: str, name: str, reading: bool) -> Facts:
            facts: Facts = {"slot": slot, "name": name, "type": ""}
            if parent is None:
                if (x := variables.get(name, variables.get(name.rpartition("#")[0]))) is not None:
                    facts |= {"type": format_type(x.dtype, x.shape), "stored": x.persistable}
                facts["type"] = types.get(name, facts["type"])
            return facts | {"from": writers.get(name, parent)} if reading else facts

        for number, op in numbered.items():
            entry = catalogue.entries[number]
            path = [*folder, *filter(None, entry.op.scope.split("/"))]
            inputs, outputs = _in_order(op)
            described[number] = {
                "id": number,
                "name": f"{op.type}#{op.idx}",
                "label": entry.label,
                "path": path,
                "parent": parent,
                "origin": op.origin,
                "source": sources.text(op.origin),
                "attrs": [(name, _brief(attribute)) for name, attribute in op.attrs.items()],
                "inputs": values(inputs, reading=True),
                "outputs": values(outputs, reading=False),
                "engine": engines.get(number) if parent is None else described[parent]["engine"],
            }
            for name, members in bodies.get(number, {}).items():
                body = op.bodies[name]
                inner = single_assignment(body.ops, body.parameters).ops
                heading = f"{described[number]['name']}: {name}"
                add(dict(zip(members, inner, strict=True)), [*path, heading], number)

    add({op.idx: op for op in sorted(ops, key=lambda op: op.idx)}, [], None)
    return described


def engines(plan: Plan) -> dict[int, int]:
    """The number of each op's engine, from 1, in the order of `Compiled.engines`. The host is 0."""
    numbers = itertools.count(1)
    found: dict[int, int] = {}
    for on_host, ops in itertools.groupby(dict.fromkeys(plan.ops), runs_on_host):
        found |= dict.fromkeys((op.idx for op in ops), 0 if on_host else next(numbers))
    return found


def _in_order(op: Operator) -> tuple[Slots, Slots]:
    """The slots as the op's definition has them, main ones first. A file may have sorted them."""
    definition = registry.registered().get(op.type)
    inputs = [spec.slot for spec in definition.inputs] if definition else []
    outputs = definition.outputs if definition else ()

    def ordered(slots: Slots, order: Sequence[str]) -> Slots:
        return {slot: slots[slot] for slot in [*order, *slots] if slot in slots}

    return ordered(op.inputs, inputs), ordered(op.outputs, outputs)


def _brief(attribute: Attribute) -> str:
    if isinstance(attribute, tuple):
        rest = len(attribute) - _LONGEST_ATTRIBUTE
        items = [*map(_brief, attribute[:_LONGEST_ATTRIBUTE]), *[f"{rest} more"] * (rest > 0)]
        return f"[{', '.join(items)}]"
    return json.dumps(attribute, ensure_ascii=False)[:300]


def source_lines(ops: Mapping[int, Facts], sources: Sources) -> list[Facts]:
    """The lines that built the ops, each with a few around it, under the name of their file."""
    built: dict[tuple[str, tuple[str, ...]], dict[int, list[int]]] = {}  # Files may share a name.
    for number, op in ops.items():
        for file, line, whole in sources.places(op["origin"]):
            if 0 < line <= len(whole):
                built.setdefault((file, tuple(whole)), {}).setdefault(line, []).append(number)
    rows: list[Facts] = []
    for (file, lines), owners in built.items():
        near = {line + offset for line in owners for offset in range(-_CONTEXT, _CONTEXT + 1)}
        shown = sorted(near.intersection(range(1, len(lines) + 1)))
        texts = textwrap.dedent("\n".join(lines[n - 1].rstrip() for n in shown)).split("\n")
        for n, text in zip(shown, texts, strict=True):
            if n - 1 not in near or n == 1:
                rows.append({"text": file, "heading": True})
            rows.append({"text": text, "number": n, "forward": owners.get(n, [])})
    return rows
