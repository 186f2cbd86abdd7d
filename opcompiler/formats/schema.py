"""Protobuf message classes from a small table of the fields that a reader needs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from opcompiler.ir import files
from opcompiler.ir.errors import InvalidValueError

_Field = descriptor_pb2.FieldDescriptorProto
_LARGEST = 2**31 - 1  # Bytes: protobuf's own limit.
_FIRST_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*+([a-z_]+)\s*[:{<]")


def messages(
    package: str,
    table: Mapping[str, Mapping[int, str]],
    enums: Mapping[str, Mapping[str, int]] | None = None,
) -> dict[str, Any]:
    """Each entry maps a field's number to `[label] type name`. Other fields are skipped.

    A label is `repeated`, `map` (from text), `optional` (for `HasField`), or `oneof`, which puts
    the field in the message's one group of alternatives, named "kind". An enum starts with its 0.
    """
    file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto3")
    for name, members in (enums or {}).items():
        values = [{"name": member, "number": number} for member, number in members.items()]
        file.enum_type.add(name=name, value=values)

    def add(message: Any, number: int, kind: str, name: str, label: Any) -> Any:
        field = message.field.add(name=name, number=number, label=label)
        if kind in table or kind in (enums or {}) or "." in kind:
            field.type = _Field.TYPE_ENUM if kind in (enums or {}) else _Field.TYPE_MESSAGE
            field.type_name = f".{package}.{kind}"
        else:
            field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        return field

    for name, fields in table.items():
        message = file.message_type.add(name=name)
        if any(declaration.startswith("oneof ") for declaration in fields.values()):
            message.oneof_decl.add(name="kind")
        for number, declaration in fields.items():
            label, kind, field_name = ["", *declaration.split()][-3:]
            if label == "map":
                entry = message.nested_type.add(name=f"{field_name.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                add(entry, 1, "string", "key", _Field.LABEL_OPTIONAL)
                add(entry, 2, kind, "value", _Field.LABEL_OPTIONAL)
                kind = f"{name}.{entry.name}"
            several = _Field.LABEL_REPEATED if label in ("repeated", "map") else None
            field = add(message, number, kind, field_name, several or _Field.LABEL_OPTIONAL)
            if label == "oneof":
                field.oneof_index = 0
            elif label == "optional":
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field_name}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in table
    }


def shortest(value: float) -> float:
    """The shortest decimal that is the same float32."""
    return float(str(np.float32(value)))


def first_field(head: bytes) -> str | None:
    """The name of the field that a message in text form starts with. None for anything else."""
    match = _FIRST_FIELD.match(head)
    return match[1].decode() if match else None


def decode(message_class: Any, content: bytes) -> Any:
    """A message from its binary form."""
    try:
        return message_class.FromString(content)
    except DecodeError:
        name = message_class.DESCRIPTOR.name
        raise InvalidValueError(f"this {name} is truncated or damaged") from None


def parse(message_class: Any, path: Path) -> Any:
    """Reads a message in binary or text form. A refusal names the file."""
    name = message_class.DESCRIPTOR.name
    with files.about(path):
        if path.stat().st_size > _LARGEST:
            raise InvalidValueError(f"the file is over 2 GiB, the most that a {name} can be")
        content = path.read_bytes()
        if first_field(content) not in message_class.DESCRIPTOR.fields_by_name:
            return decode(message_class, content)
        try:
            text = content.decode("utf-8-sig")
            return text_format.Parse(text, message_class(), allow_unknown_field=True)
        except RecursionError:
            raise InvalidValueError(f"this {name} is nested too deeply") from None
        except (text_format.ParseError, ValueError) as error:
            raise InvalidValueError(f"this {name} is damaged: {str(error)[:200]}") from None
