"""A plan, and Triton source, as listings. Their values keep the names that they have."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

from opcompiler.ir import text
from opcompiler.ir.program import Operator, Slots
from opcompiler.lowering.backends.triton.kernel import without_comments
from opcompiler.lowering.planning.plan import Plan
from opcompiler.lowering.runtime.text.listing import Line, Listing, Symbol

_MARK = re.compile(r"@@(\d+)@@")
_NUMBERED = re.compile(r"\b(rows_\d+x\d+_\w+|[a-z][a-z0-9_]*_\d+)\b")


def of_plan(plan: Plan) -> Listing:
    """The inputs, each op once, and the results."""
    symbols: list[Symbol] = []

    def marked(ops: Sequence[Operator], marks: dict[str, str]) -> Iterator[Operator]:
        """The ops with a mark, which is a valid name, in place of each name that they write."""
        for op in ops:
            inputs = _renamed(op.inputs, marks)
            for name in op.output_arg_names:
                marks[name] = f"@@{len(symbols)}@@"
                symbols.append(Symbol(text.quoted(name), id(ops)))
            bodies = {}
            for key, body in op.bodies.items():
                inner: dict[str, str] = {}
                steps = tuple(marked(body.ops, inner))
                results = tuple(inner.get(x, x) for x in body.results)
                bodies[key] = dataclasses.replace(body, ops=steps, results=results)
            outputs = _renamed(op.outputs, marks)
            yield dataclasses.replace(op, inputs=inputs, outputs=outputs, bodies=bodies)

    marks: dict[str, str] = {}
    steps = list(marked(list(dict.fromkeys(plan.ops)), marks))
    fetches = [marks.get(x, x) for x in plan.fetches]
    updates = {name: marks.get(x, x) for name, x in plan.updates.items()}
    whole = dataclasses.replace(plan, steps=steps, fetches=fetches, updates=updates)
    by_number = {str(number): symbol for number, symbol in enumerate(symbols)}
    return _lines(str(whole), _MARK, by_number)


def of_triton(source: str) -> Listing:
    """Without its comments, which name ops by their positions."""
    lines: list[Line] = []
    code = without_comments(source).lstrip()
    for function in dict.fromkeys(x.strip() for x in re.split(r"(?m)^(?=@triton\.jit)", code)):
        names = re.findall(rf"^(?:def | +){_NUMBERED.pattern}(?:\(| =)", function, re.MULTILINE)
        lines += _lines(
            f"{function}\n\n", _NUMBERED, {name: Symbol(name, function) for name in names}
        )
    return lines


def _renamed(slots: Slots, names: Mapping[str, str]) -> Slots:
    return {slot: tuple(names.get(x, x) for x in members) for slot, members in slots.items()}


def _lines(source: str, token: re.Pattern[str], symbols: Mapping[str, Symbol]) -> list[Line]:
    """A symbol is defined where it first occurs."""
    lines, seen = [], set[Symbol]()
    for line in source.splitlines():
        pieces = [symbols.get(x, x) if i % 2 else x for i, x in enumerate(token.split(line))]
        new = [x for x in dict.fromkeys(pieces) if isinstance(x, Symbol) and x not in seen]
        seen.update(new)
        lines.append(Line(pieces, new))
    return lines
