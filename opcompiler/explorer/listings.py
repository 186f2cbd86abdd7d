"""The lines of StableHLO, optimized HLO and Triton source, each with the ops that it is for."""

import functools
import re
from collections.abc import Collection

from opcompiler.explorer.graph import Facts
from opcompiler.profiling.catalogue import Catalogue, Owner, is_backward
from opcompiler.profiling.optimized import Module

# A constant, or a kernel in binary form, can have millions of characters.
_DATA = re.compile(r'(?<=dense<)[^>]{1000,}|(?<=backend_config=")(?:[^"\\]|\\.){1000,}')
_FUNCTION = re.compile(r" *func\.func \w+ @([^(]+)\(")
_CALL = re.compile(r"\bcall @([^(]+)\(")
_LOCATION = re.compile(r' loc\((?:"([^"]*)"|unknown)\)$')


def passes(owners: Collection[Owner]) -> Facts:
    """The numbers of the ops whose forward pass, and whose backward pass, something is for."""
    sides = {"forward": False, "backward": True}
    found = {name: [x.op for x in owners if x.backward == side] for name, side in sides.items()}
    return {name: ops for name, ops in found.items() if ops}


def line_of(text: str, owners: Collection[Owner]) -> Facts:
    text = _DATA.sub(lambda data: f"{data[0][:200]} … {data[0][-200:]}", text)
    return {"text": text, **passes(owners)}


def stablehlo(text: str, catalogue: Catalogue) -> list[Facts]:
    """A name in a function is relative to its callers, of which there may be many."""
    lines = text.splitlines()
    located = []
    callers: dict[str, set[tuple[str, str]]] = {}
    function = ""
    for line, path in zip(lines, _paths(lines), strict=True):
        if match := _FUNCTION.match(line):
            function, path = match[1], ""
        elif match := _CALL.search(line):
            callers.setdefault(match[1], set()).add((function, path))
        located.append((function, path))

    @functools.cache
    def owners(function: str, path: str) -> list[Owner]:
        outer = sorted({x for site in callers.get(function, ()) for x in owners(*site)})
        if own := catalogue.owner(path):
            outer = [Owner(own.op, x.backward) for x in outer] or [own]
        return list(dict.fromkeys(Owner(x.op, x.backward or is_backward(path)) for x in outer))

    return [line_of(line, owners(*place)) for line, place in zip(lines, located, strict=True)]


def _paths(lines: list[str]) -> list[str]:
    """The name of each line. An instruction with regions has its name on the last of its lines."""
    paths = []
    below: dict[int, str] = {}
    for line in reversed(lines):
        depth = len(line) - len(line.lstrip())
        if match := _LOCATION.search(line):
            below[depth] = match[1] or ""
        paths.append(below.get(depth, ""))
    return paths[::-1]


def optimized(module: Module) -> list[Facts]:
    rows = [line_of(line, ()) for line in module.lines]
    for x in module.instructions.values():
        rows[x.line] |= passes(x.owners)
    for fusion in module.fusions.values():
        rows[fusion.instruction.line] |= passes(fusion.shares)
    return rows
