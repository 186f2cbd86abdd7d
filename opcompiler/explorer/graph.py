"""The ops of a program as the page's data: what each reads and writes, and where it was built."""

import json
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from opcompiler.compiler import Compiled
from opcompiler.ir.dtypes import format_type
from opcompiler.ir.passes import single_assignment
from opcompiler.ir.program import Attribute, Operator, Slots
from opcompiler.profiling.catalogue import Catalogue
from opcompiler.profiling.sources import Sources, places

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
                variable = variables.get(name, variables.get(name.rpartition("#")[0]))
                if variable is not None:
                    declared = format_type(variable.dtype, variable.shape)
                    facts |= {"type": types.get(name, declared), "stored": variable.persistable}
            return facts | {"from": writers.get(name, parent)} if reading else facts

        for number, op in numbered.items():
            entry = catalogue.entries[number]
            path = [*folder, *filter(None, entry.op.scope.split("/"))]
            described[number] = {
                "id": number,
                "name": f"{op.type}#{op.idx}",
                "label": entry.label,
                "path": path,
                "origin": op.origin,
                "source": sources.text(op.origin),
                "attrs": [(name, _brief(attribute)) for name, attribute in op.attrs.items()],
                "inputs": values(op.inputs, reading=True),
                "outputs": values(op.outputs, reading=False),
                "engine": engines.get(number) if parent is None else described[parent]["engine"],
            }
            for name, members in bodies.get(number, {}).items():
                body = op.bodies[name]
                inner = single_assignment(body.ops, body.parameters).ops
                heading = f"{described[number]['name']}: {name}"
                add(dict(zip(members, inner, strict=True)), [*path, heading], number)

    add({op.idx: op for op in sorted(ops, key=lambda op: op.idx)}, [], None)
    return described


def engines(compiled: Compiled, ops: Collection[Operator]) -> dict[int, int]:
    """The engine of each op, from 1. The host is 0."""
    found = {op.idx: n for n, members in enumerate(compiled.engines(), 1) for op in members}
    return {op.idx: found.get(op.idx, 0) for op in ops}


def _brief(attribute: Attribute) -> str:
    if isinstance(attribute, tuple):
        rest = len(attribute) - _LONGEST_ATTRIBUTE
        items = [*map(_brief, attribute[:_LONGEST_ATTRIBUTE]), *[f"{rest} more"] * (rest > 0)]
        return f"[{', '.join(items)}]"
    return json.dumps(attribute, ensure_ascii=False)[:300]


def source_lines(ops: Mapping[int, Facts], sources: Sources) -> list[Facts]:
    """The lines that built the ops, each with a few around it, under the name of their file."""
    built: dict[str, dict[int, list[int]]] = {}
    for number, op in ops.items():
        for file, line in places(op["origin"]):
            if 0 < line <= len(sources.lines(file)):
                built.setdefault(file, {}).setdefault(line, []).append(number)
    rows: list[Facts] = []
    for file, owners in built.items():
        lines = sources.lines(file)
        near = {line + offset for line in owners for offset in range(-_CONTEXT, _CONTEXT + 1)}
        shown = sorted(near.intersection(range(1, len(lines) + 1)))
        texts = textwrap.dedent("\n".join(lines[n - 1] for n in shown)).split("\n")
        for n, text in zip(shown, texts, strict=True):
            if n - 1 not in near or n == 1:
                rows.append({"text": file, "heading": True})
            rows.append({"text": text, "number": n, "forward": owners.get(n, [])})
    return rows
