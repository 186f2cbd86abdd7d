"""The JSON form of PIR, checked and turned into plain records."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from opcompiler.formats.schema import shortest
from opcompiler.ir.dtypes import FREE, DType, Shape, as_dtype
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import DEEPEST, Attribute

T = TypeVar("T")

ABSENT = 0
"""The number of an optional operand that is not given."""

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "dist_op"}
_ELEMENTS = {
    **{f"t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"t_c{bits}": f"complex{bits}" for bits in (64, 128)},
    **{"t_bf16": "bfloat16", "t_ui8": "uint8", "t_bool": "bool"},
}
_NO_DTYPE = "Undefined(ALL_DTYPE)"


class Type(NamedTuple):
    dtype: DType | None = None
    shape: Shape | None = None


class Value(NamedTuple):
    number: int
    types: tuple[Type, ...]  # One for a tensor, one for each member of a vector, and none for null.


@dataclasses.dataclass(frozen=True)
class Region:
    arguments: list[Value]
    nodes: list["Node"]


@dataclasses.dataclass(frozen=True)
class Node:
    op: str  # With its dialect, as in `pd_op.add`.
    operands: list[int]
    results: list[Value]
    attrs: dict[str, Attribute]
    regions: list[Region] = dataclasses.field(default_factory=list)
    persistable: bool = False
    stop_gradient: bool = False


def parse(content: bytes) -> Region:
    """The outermost region of a program."""
    try:
        document = json.loads(content)
        if _field(_field(document, "base_code", dict), "magic", str) != "pir":
            raise InvalidValueError("this JSON file is not a program of Paddle")
        return _region(_only(_field(_field(document, "program", dict), "regions", list)), 0)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InvalidValueError(f"the JSON is damaged or truncated: {error}") from None
    except RecursionError:
        raise InvalidValueError("the JSON nests too deeply") from None


def with_nested(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for region in node.regions:
            yield from with_nested(region.nodes)


def _damaged(expected: str, found: object) -> InvalidValueError:
    return InvalidValueError(f"the program is damaged: expected {expected} in {found!r:.80}")


def _field(record: Any, key: str | int, kind: type[T], default: T | None = None) -> T:
    fields = dict(enumerate(record)) if isinstance(record, list) else record
    value = fields.get(key, default) if isinstance(fields, dict) else None
    if not isinstance(value, kind):
        raise _damaged(f"the {kind.__name__} {key!r}", record)
    return value


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise _damaged("one region of one block", items)
    return items[0]


def _kind(record: Any) -> str:
    """What a type or an attribute is, less its dialect."""
    return _field(record, "#", str).rpartition(".")[2]


def _region(record: Any, depth: int) -> Region:
    if depth > DEEPEST:
        raise InvalidValueError(f"control flow nests more than {DEEPEST} deep")
    block = _only(_field(record, "blocks", list))
    arguments = [_value(argument, "#") for argument in _field(block, "args", list, [])]
    return Region(arguments, [_node(op, depth) for op in _field(block, "ops", list)])


def _node(record: Any, depth: int) -> Node:
    if (op := _field(record, "#", str)) == "p":  # Parameters have a short form of their own.
        attrs: dict[str, Attribute] = {"name": _field(_field(record, "A", list), 3, str)}
        given = _field(record, "OA", list, [])
        stored, frozen = (bool(_field(given, i, int, usual)) for i, usual in enumerate([1, 0]))
        results = [_value(_field(record, "O", dict), "%")]
        return Node("builtin.parameter", [], results, attrs, [], stored, frozen)
    dialect, dot, name = op.partition(".")
    flags = _attributes(_field(record, "OA", list, []))
    return Node(
        _DIALECTS.get(dialect, dialect) + dot + name,
        [_field(operand, "%", int) for operand in _field(record, "I", list)],
        [_value(result, "%") for result in _field(record, "O", list)],
        _attributes(_field(record, "A", list, [])),
        [_region(region, depth + 1) for region in _field(record, "regions", list, [])],
        flags.get("persistable") == (True,),
        flags.get("stop_gradient") == (True,),
    )


def _value(record: Any, key: str) -> Value:
    described = _field(record, "TT", dict)
    members = _field(described, "D", list) if _kind(described) == "t_vec" else [described]
    types = tuple(_type(member) for member in members if _kind(member) != "NULL")
    return Value(_field(record, key, int), types)


def _type(record: Any) -> Type:
    """What is not a dense tensor has no shape, and complex numbers have no dtype."""
    if (kind := _kind(record)) not in ("t_dtensor", "t_dense_tensor_array"):
        return Type()
    parts = _field(record, "D", list)
    element, sizes = _ELEMENTS.get(_kind(_field(parts, 0, dict))), _field(parts, 1, list)
    shape = tuple(max(_field(sizes, axis, int), FREE) for axis in range(len(sizes)))
    return Type(as_dtype(element) if element else None, shape if kind == "t_dtensor" else None)


def _attributes(records: list[Any]) -> dict[str, Attribute]:
    given = {_field(record, "N", str): _field(record, "AT", dict) for record in records}
    return {name: _attribute(x) for name, x in given.items() if _kind(x) != "a_place"}


def _attribute(record: Any) -> Attribute:
    kind, data = _kind(record), record.get("D")
    if kind == "a_array":
        return tuple(map(_attribute, _field(record, "D", list)))
    if kind == "a_scalar" and len(_field(record, "D", list)) == 2:  # A dtype, then the number.
        data = data[1]
    elif (spelt := record.get("VD")) in ("NaN", "INF", "-INF"):
        return float(spelt)
    if kind == "a_f32" and isinstance(data, float):
        return shortest(data)
    if data == _NO_DTYPE and kind == "a_dtype":
        return -1
    if isinstance(data, list) and all(isinstance(item, int | float) for item in data):
        return tuple(data)
    if isinstance(data, int | float | str):
        return data
    if data is None:
        raise _damaged("an attribute's value", record)
    return json.dumps(data)  # No op of ours takes one, and so it is refused by name.
