"""StableHLO and HLO without locations, and with names that a change elsewhere leaves alone.

JAX and XLA number their values, so one more renames all that follow. Here a value is named for its
opcode and an anchor: the input or weight that was last read on the way to it. So a change renames
only what lies between it and the next weight.
"""

import dataclasses
import re
import zlib
from collections.abc import Iterator, Sequence

from opcompiler.lowering.runtime.text.listing import Line, Listing, Symbol

_STRING = r'"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|([%@][\w.$-]+)")
_LONG = re.compile(rf"{_STRING}|(?<=dense<)[^>]*")
_LONGEST = 200
_ARGUMENT = re.compile(r"""(?:values|carried)\[\\*['"](.*?)\\*['"]\]([^"]*)""")

_LOCATION = re.compile(rf" loc\((?:{_STRING}|unknown)\)")
_MLIR_DEFINED = re.compile(r"(%[\w.$-]+)(?: = |: (?:tensor|!))")
_MLIR_OPCODE = re.compile(r'= "?(?:\w+\.)?(\w+)')
_PARAMETER = re.compile(rf"(%arg\d+): (.*?) loc\(({_STRING}|unknown)\)")

_METADATA = re.compile(rf", (?:metadata|frontend_attributes)={{(?:{_STRING}|[^}}\"])*}}")
_SHARDING = re.compile(r", sharding={(?:[^{}]|{(?:[^{}]|{})*})*}")
_HLO_HEADING = re.compile(r"(ENTRY )?%?([\w.-]+) .*{$")
_HLO_INSTRUCTION = re.compile(r" +(?:ROOT )?%?([\w.-]+) = .*? ([a-z][\w-]*)\(")
_WORD = re.compile(rf"{_STRING}|(?<![\w.%-])([A-Za-z_][\w.-]*)")


@dataclasses.dataclass
class _Statement:
    text: str
    defined: Sequence[str] = ()  # Tokens.
    opcode: str = ""
    label: str = ""  # If it declares an input.


@dataclasses.dataclass(eq=False)
class _Function:
    token: str
    statements: list[_Statement]


def listing(module: str) -> Listing:
    """The text of one module. Its main function comes first, and each other after its caller."""
    if module.startswith("HloModule"):
        return _Namer(_computations(module)).lines
    return [Line(["module {"]), *_Namer(_functions(module)).lines, Line(["}"])]


def _functions(module: str) -> list[_Function]:
    """What comes before the first, such as a mesh, is a function with no name."""
    functions = [_Function("", [])]
    for text in module.strip().splitlines()[1:-1]:
        if match := re.match(r"  func\.func \w+ (@[^(]+)\(", text):
            functions.append(_Function(match[1], list(_signature(text, match.end()))))
            continue
        text, opcode = _LOCATION.sub("", text), _MLIR_OPCODE.search(text)
        head, equals, _ = text.partition(" = ")
        results = re.findall(r"%[\w.$-]+", head) if equals and head.lstrip()[0] == "%" else []
        defined = list(dict.fromkeys([*results, *_MLIR_DEFINED.findall(text)]))
        functions[-1].statements.append(_Statement(text, defined, opcode[1] if opcode else "arg"))
    return functions


def _signature(text: str, start: int) -> Iterator[_Statement]:
    """Each parameter has a line of its own."""
    yield _Statement(text[:start])
    parameters = list(_PARAMETER.finditer(text))
    for x in parameters:
        comma = "" if x is parameters[-1] else ","
        yield _Statement(f"      {x[1]}: {x[2]}{comma}", [x[1]], "arg", _label(x[3]))
    rest = text[parameters[-1].end() if parameters else start :]
    yield _Statement("  " + re.sub(rf" {{jax\.result_info = {_STRING}}}", "", rest))


def _computations(module: str) -> list[_Function]:
    lines = module.splitlines()[1:]
    matches = (_HLO_HEADING.match(x) or _HLO_INSTRUCTION.match(x) for x in lines)
    names = {x[2 if x.re is _HLO_HEADING else 1] for x in matches if x}
    functions: list[_Function] = []
    current = _Function("", [])
    for text in filter(None, lines):
        if heading := _HLO_HEADING.match(text):
            token = f"%{heading[2]}"
            current = _Function(token, [_Statement(f"{heading[1] or ''}{token} {{")])
            functions.insert(0 if heading[1] else len(functions), current)
        elif match := _HLO_INSTRUCTION.match(text):
            label = _label(text) if match[2] == "parameter" else ""
            text = _SHARDING.sub("", _METADATA.sub("", text))
            if text[match.start(1) - 1] != "%":  # HLO has no sigils until it is optimized.
                text = _WORD.sub(lambda x: f"%{x[0]}" if x[1] in names else x[0], text)
            text = re.sub(r"/\*index=\d+\*/", "", text)
            current.statements.append(_Statement(text, [f"%{match[1]}"], match[2], label))
        else:
            current.statements.append(_Statement(text))
    return functions


def _label(location: str) -> str:
    """The variable that an argument is, if the location names one."""
    match = _ARGUMENT.search(location)
    return re.sub(r"[^\w.]+", "_", match[1] + match[2], flags=re.ASCII) if match else ""


class _Namer:
    def __init__(self, functions: Sequence[_Function]) -> None:
        self.lines: list[Line] = []
        self._functions = {function.token: function for function in functions}
        self._symbols = {token: Symbol(token, self) for token in self._functions}
        self._written: set[str] = set()
        for function in functions:
            self._write(function, "")

    def _write(self, function: _Function, anchor: str) -> None:
        if function.token in self._written:
            return
        self._written.add(function.token)
        stem = re.sub(r"[._]?\d+|\.clone", "", function.token)
        self._symbols[function.token].stem = ".".join(filter(None, [stem, anchor]))
        lines = list(self._resolved(function))
        anchors = _anchors(lines, [statement.label for statement in function.statements])
        for statement, line, own in zip(function.statements, lines, anchors, strict=True):
            for symbol in line.defined:
                words = [own] if symbol.is_fixed else [statement.opcode.replace("-", "_"), own]
                symbol.stem = re.sub(r"^%(?=\d)", "%_", "%" + ".".join(filter(None, words)))
        self.lines += lines
        for statement, own in zip(function.statements[1:], anchors[1:], strict=True):
            for token in _TOKEN.findall(statement.text):
                if token in self._functions:
                    self._write(self._functions[token], own or anchor)

    def _resolved(self, function: _Function) -> Iterator[Line]:
        """A token stands for its latest definition, as neighbouring regions use the same ones."""
        values: dict[str, Symbol] = {}
        for statement in function.statements:
            defined = [Symbol("", function, bool(statement.label)) for _ in statement.defined]
            values.update(zip(statement.defined, defined, strict=True))
            text, pieces, end = _LONG.sub(_abridged, statement.text), list[str | Symbol](), 0
            for match in _TOKEN.finditer(text):
                if symbol := values.get(match[1]) or self._symbols.get(match[1]):
                    pieces += [text[end : match.start()], symbol]
                    end = match.end()
            yield Line([*pieces, text[end:]], defined)


def _anchors(lines: Sequence[Line], labels: Sequence[str]) -> list[str]:
    """That of each line. What comes from no input, such as a constant, takes its first user's."""
    makers = {x: number for number, line in enumerate(lines) for x in line.defined}
    anchors, last_read, reads = list(labels), dict[str, int](), []
    for number, line in enumerate(lines):
        used = (makers.get(x, number) for x in line.pieces if isinstance(x, Symbol))
        reads.append([maker for maker in used if maker != number])
        last_read.update((labels[maker], number) for maker in reads[-1] if labels[maker])
        found = [anchors[maker] for maker in reversed(reads[-1]) if anchors[maker]]
        anchors[number] = labels[number] or max(found, key=last_read.__getitem__, default="")
    from_inputs = [bool(x) for x in anchors]
    for number in reversed(range(len(lines))):
        for maker in reads[number]:
            if not from_inputs[maker]:
                anchors[maker] = anchors[number]
    return anchors


def _abridged(match: re.Match[str]) -> str:
    """A checksum stands for a large constant, or a compiled kernel."""
    if len(text := match[0]) <= _LONGEST:
        return text
    return f'"{len(text)} characters, crc {zlib.crc32(text.encode()):08x}"'
