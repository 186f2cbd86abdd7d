"""The text form of a program: a line for each variable that comes from outside, then one per op.

    data x: float32[?, 3] stop_gradient
    persistable parameter w: float32[3, 2]
    matmul_v2(X=x, Y=w) {trans_x=false} -> (Out=h: float32[?, 2]) in encoder

A temporary is declared where it is first written. Values, and names with unusual characters, are
written as JSON, so no name or attribute can break out of its line. A line that starts with
`#` is a comment. An op's bodies follow it, each from `body name(parameters) -> (results)` to `end`.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from opcompiler.ir.dtypes import FREE, as_dtype, format_type
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.passes import sources
from opcompiler.ir.program import (
    DEEPEST,
    Block,
    Body,
    Operator,
    Program,
    Slots,
    Variable,
    as_attribute,
)

P = TypeVar("P", bound=Program[Any])
T = TypeVar("T")

_KINDS = {"data": "is_data", "persistable": "persistable", "parameter": "is_parameter"}
_BARE_NAME = re.compile(r"[A-Za-z_@][\w.@/#-]*", re.ASCII)
_SPACE = re.compile(r"\s*")
_JSON = json.JSONDecoder()


def to_text(program: Program[Any], *, origins: bool = False) -> str:
    """Writes a program. With `origins`, each line ends with the place that built it."""
    block: Block[Variable] = program.global_block()
    written = {name for op in block.ops for name in op.output_arg_names}
    temporaries = {
        name: variable
        for name in written.difference(sources(block.ops))
        if not _kinds(variable := block.vars[name])
    }
    lines = [(f"seed {program.random_seed}", "")] if program.random_seed else []
    for name, variable in block.vars.items():
        if name not in temporaries:
            lines.append((f"{_kinds(variable) or 'var'} {declaration(variable)}", variable.origin))

    def output(name: str) -> str:
        return declaration(temporaries.pop(name)) if name in temporaries else quoted(name)

    for op in block.ops:
        lines += _lines(op, output, "")
    return "".join(
        f"{line} at {json.dumps(origin)}\n" if origins and origin else f"{line}\n"
        for line, origin in lines
    )


def op_lines(op: Operator, indent: str = "") -> list[str]:
    """An op and its bodies, with no types."""
    return [line for line, _ in _lines(op, quoted, indent)]


def _lines(op: Operator, output: Callable[[str], str], indent: str) -> Iterator[tuple[str, str]]:
    line = f"{indent}{quoted(op.type)}{_slots(op.inputs, quoted)}"
    if op.attrs:
        line += f" {{{', '.join(f'{quoted(k)}={json.dumps(v)}' for k, v in op.attrs.items())}}}"
    line += f" -> {_slots(op.outputs, output)}"
    if op.scope:
        line += f" in {quoted(op.scope)}"
    if op.training_only:
        line += " training_only"
    yield line, op.origin
    for name, body in op.bodies.items():
        parameters, results = (", ".join(map(quoted, x)) for x in (body.parameters, body.results))
        yield f"{indent}  body {quoted(name)}({parameters}) -> ({results})", ""
        for inner in body.ops:
            yield from _lines(inner, quoted, indent + "    ")
        yield f"{indent}  end", ""


def quoted(name: str) -> str:
    """The name, as JSON if it has unusual characters."""
    return name if _BARE_NAME.fullmatch(name) else json.dumps(name)


def _kinds(variable: Variable) -> str:
    return " ".join(word for word, field in _KINDS.items() if getattr(variable, field))


def declaration(variable: Variable) -> str:
    text = f"{quoted(variable.name)}: {format_type(variable.dtype, variable.shape)}"
    if variable.lod_level:
        text += f" lod_level {variable.lod_level}"
    if variable.stop_gradient:
        text += " stop_gradient"
    if variable.learning_rate != 1:
        text += f" learning_rate {json.dumps(variable.learning_rate)}"
    return text


def _slots(slots: Slots, write: Callable[[str], str]) -> str:
    def members(names: tuple[str, ...]) -> str:
        return write(names[0]) if len(names) == 1 else f"[{', '.join(map(write, names))}]"

    return f"({', '.join(f'{quoted(slot)}={members(names)}' for slot, names in slots.items())})"


def from_text(text: str, program_class: type[P]) -> P:
    """Reads what `to_text` wrote."""
    program = program_class()
    unfinished: list[_OpenBody] = []
    for number, line in enumerate(text.splitlines(), start=1):
        try:
            if line.strip() and not line.lstrip().startswith("#"):
                _LineReader(line, program, unfinished).read()
        except (Error, ValueError, RecursionError) as error:
            raise InvalidValueError(f"line {number} of the program: {error}") from None
    if unfinished:
        raise InvalidValueError(f"the program ends inside the body {unfinished[-1].name}")
    return program


class _OpenBody(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    results: tuple[str, ...]
    ops: list[Operator]


class _LineReader:
    """Adds one line of text to a program."""

    def __init__(self, line: str, program: Program[Any], unfinished: list[_OpenBody]) -> None:
        self.line, self.position, self.unfinished = line, 0, unfinished
        self.program = program
        self.block: Block[Variable] = program.global_block()

    def read(self) -> None:
        word = self.name()
        if self.take("("):
            self.operator(word)
        elif word == "body":
            self.open_body()
        elif word == "end" and self.unfinished:
            self.close_body()
        elif word == "seed":
            self.program.random_seed = self.value(int)
        else:
            self.variable(word)
        if self.line[self.position :].strip():
            raise self.expected("the end of the line")

    def variable(self, word: str) -> None:
        kinds = []
        while not self.take(":"):
            kinds.append(word)
            word = self.name()
        if not kinds or not set(kinds) <= {"var", *_KINDS}:
            raise InvalidValueError(f"expected var, {', '.join(_KINDS)} before {word!r}")
        variable = self.declare(word, **{field: kind in kinds for kind, field in _KINDS.items()})
        variable.origin = self.origin()

    def declare(self, name: str, **fields: Any) -> Variable:
        return self.block.declare(
            name,
            dtype=None if self.take("?") else as_dtype(self.name()),
            shape=tuple(self.until("]", self.size)) if self.take("[") else None,
            lod_level=self.value(int) if self.take("lod_level") else 0,
            stop_gradient=self.take("stop_gradient"),
            learning_rate=self.value(int, float) if self.take("learning_rate") else 1.0,
            **fields,
        )

    def operator(self, op_type: str) -> None:
        inputs = dict(self.until(")", self.slot))
        attrs = dict(self.until("}", self.attribute)) if self.take("{") else {}
        self.skip("->")
        self.skip("(")
        outputs = dict(self.until(")", self.slot))
        scope = self.name() if self.take("in") else ""
        training_only = self.take("training_only")
        op = Operator(op_type, inputs, outputs, attrs, scope, training_only, self.origin())
        (self.unfinished[-1].ops if self.unfinished else self.block).append(op)

    def ops(self) -> list[Operator]:
        return self.unfinished[-1].ops if self.unfinished else self.block.ops

    def open_body(self) -> None:
        if not self.ops() or len(self.unfinished) == DEEPEST:
            raise InvalidValueError(f"a body follows an op, and bodies nest up to {DEEPEST} deep")
        name, parameters = self.name(), self.names()
        self.skip("->")
        self.unfinished.append(_OpenBody(name, parameters, self.names(), []))

    def close_body(self) -> None:
        name, parameters, results, ops = self.unfinished.pop()
        owner, body = self.ops()[-1], Body(parameters, tuple(ops), results)
        self.ops()[-1] = dataclasses.replace(owner, bodies={**owner.bodies, name: body})

    def names(self) -> tuple[str, ...]:
        self.skip("(")
        return tuple(self.until(")", self.name))

    def slot(self) -> tuple[str, tuple[str, ...]]:
        slot = self.name()
        self.skip("=")
        return slot, tuple(self.until("]", self.member)) if self.take("[") else (self.member(),)

    def member(self) -> str:
        name = self.name()
        if self.take(":"):
            self.declare(name)
        return name

    def attribute(self) -> tuple[str, Any]:
        name = self.name()
        self.skip("=")
        return name, as_attribute(self.value(bool, int, float, str, list))

    def size(self) -> int:
        size: int = FREE if self.take("?") else self.value(int)
        if size < FREE:
            raise self.expected("a size")
        return size

    def origin(self) -> str:
        return self.value(str) if self.take("at") else ""

    def until(self, closer: str, item: Callable[[], T]) -> Iterator[T]:
        """Reads items with commas between them, up to `closer`."""
        if not self.take(closer):
            yield item()
            while not self.take(closer):
                self.skip(",")
                yield item()

    def name(self) -> str:
        self.take("")
        if match := _BARE_NAME.match(self.line, self.position):
            self.position = match.end()
            return match.group()
        return str(self.value(str))

    def value(self, *types: type) -> Any:
        self.take("")
        try:
            value, end = _JSON.raw_decode(self.line, self.position)
        except json.JSONDecodeError:
            value = None
        if type(value) not in types:
            raise self.expected("a name" if types == (str,) else "a value")
        self.position = end
        return value

    def take(self, token: str) -> bool:
        """Moves past white space, and past `token` if it comes next."""
        space = _SPACE.match(self.line, self.position)
        self.position = space.end() if space else self.position
        found = self.line.startswith(token, self.position)
        self.position += found * len(token)
        return found

    def skip(self, token: str) -> None:
        if not self.take(token):
            raise self.expected(repr(token))

    def expected(self, what: str) -> Error:
        return InvalidValueError(f"expected {what} at column {self.position + 1}")
