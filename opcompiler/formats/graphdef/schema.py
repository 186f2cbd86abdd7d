"""The parts of TensorFlow's messages that describe a model, and their values as plain data."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcompiler.formats.schema import messages, shortest
from opcompiler.ir.dtypes import FREE, Shape
from opcompiler.ir.errors import InvalidValueError
from opcompiler.ir.program import Attribute

_SPELLINGS = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
_CODES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64
""".split()  # noqa: SIM905
_REFERENCE = 100  # Added to the code of a type, for a variable of it.
TYPE_NAMES = [_SPELLINGS.get(name, name.lower()) for name in _CODES]
"""By their codes."""

OPAQUE = "<a function or a tensor>"
"""Stands for the value of an attribute that a program cannot hold."""

_VALUE_FIELDS = {
    **dict.fromkeys(["int8", "int16", "int32", "uint8"], "int_val"),
    **dict.fromkeys(["bfloat16", "float16"], "half_val"),
    **{"bool": "bool_val", "float32": "float_val", "float64": "double_val", "int64": "int64_val"},
    **{"complex64": "scomplex_val", "complex128": "dcomplex_val"},
}
_KINDS = {
    2: "bytes s",
    3: "int64 i",
    4: "float f",
    5: "bool b",
    6: "DataType type",
    7: "TensorShape shape",
    8: "Tensor tensor",
}
_META_GRAPHS = {
    "SavedModel": {1: "int64 saved_model_schema_version", 2: "repeated MetaGraphDef meta_graphs"},
    "MetaGraphDef": {
        1: "MetaInfo meta_info_def",
        2: "GraphDef graph_def",
        3: "SaverDef saver_def",
        4: "map Collection collection_def",
        5: "map SignatureDef signature_def",
        7: "ObjectGraph object_graph_def",
    },
    "MetaInfo": {4: "repeated string tags"},
    "SaverDef": {3: "string restore_op_name"},
    "Collection": {1: "NodeList node_list", 2: "BytesList bytes_list"},
    "NodeList": {1: "repeated string value"},
    "BytesList": {1: "repeated bytes value"},
    "VariableDef": {1: "string variable_name", 2: "string initializer_name"},
    "SignatureDef": {1: "map TensorInfo inputs", 2: "map TensorInfo outputs"},
    "TensorInfo": {1: "string name", 2: "DataType dtype", 3: "TensorShape tensor_shape"},
    "ObjectGraph": {1: "repeated Object nodes"},
    "Object": {1: "repeated Child children", 7: "SavedVariable variable"},
    "Child": {1: "int32 node_id", 2: "string local_name"},
    "SavedVariable": {3: "bool trainable"},
}
_CHECKPOINTS = {
    "CheckpointState": {1: "string model_checkpoint_path"},
    "BundleHeader": {1: "int32 num_shards", 2: "int32 endianness"},
    "BundleEntry": {
        1: "DataType dtype",
        2: "TensorShape shape",
        3: "int32 shard_id",
        4: "int64 offset",
        5: "int64 size",
        6: "fixed32 crc32c",
        7: "repeated Slice slices",
    },
    "Slice": {1: "repeated Extent extent"},
    "Extent": {1: "int64 start", 2: "optional int64 length"},
}
_MESSAGES = messages(
    "tensorflow",
    {
        "GraphDef": {
            1: "repeated NodeDef node",
            2: "Library library",
            3: "int32 version",
            4: "Versions versions",
        },
        "Versions": {1: "int32 producer", 2: "int32 min_consumer"},
        "NodeDef": {
            1: "string name",
            2: "string op",
            3: "repeated string input",
            4: "string device",
            5: "map AttrValue attr",
        },
        "AttrValue": {
            1: "oneof List list",
            **{number: f"oneof {field}" for number, field in _KINDS.items()},
            10: "oneof Call func",
        },
        "List": {
            **{number: f"repeated {field}" for number, field in _KINDS.items()},
            9: "repeated Call func",
        },
        "Call": {1: "string name"},
        "Library": {1: "repeated FunctionDef function"},
        "FunctionDef": {
            1: "OpDef signature",
            3: "repeated NodeDef node_def",
            4: "map string ret",
            6: "map string control_ret",
        },
        "OpDef": {
            1: "string name",
            2: "repeated ArgDef input_arg",
            3: "repeated ArgDef output_arg",
        },
        "ArgDef": {1: "string name", 3: "DataType type"},
        "TensorShape": {2: "repeated Dim dim", 3: "bool unknown_rank"},
        "Dim": {1: "int64 size"},
        "Tensor": {
            1: "DataType dtype",
            2: "TensorShape tensor_shape",
            4: "bytes tensor_content",
            5: "repeated float float_val",
            6: "repeated double double_val",
            7: "repeated int32 int_val",
            8: "repeated bytes string_val",
            9: "repeated float scomplex_val",
            10: "repeated int64 int64_val",
            11: "repeated bool bool_val",
            12: "repeated double dcomplex_val",
            13: "repeated int32 half_val",
        },
        **_META_GRAPHS,
        **_CHECKPOINTS,
    },
    {
        "DataType": {f"DT_{name}": code for code, name in enumerate(_CODES)}
        | {f"DT_{name}_REF": _REFERENCE + code for code, name in enumerate(_CODES) if code}
    },
)
GraphDef, NodeDef = _MESSAGES["GraphDef"], _MESSAGES["NodeDef"]
SavedModel, MetaGraphDef = _MESSAGES["SavedModel"], _MESSAGES["MetaGraphDef"]
VariableDef, CheckpointState = _MESSAGES["VariableDef"], _MESSAGES["CheckpointState"]
BundleHeader, BundleEntry = _MESSAGES["BundleHeader"], _MESSAGES["BundleEntry"]


def type_name(code: int) -> str:
    return TYPE_NAMES[code % _REFERENCE] if code % _REFERENCE < len(TYPE_NAMES) else "invalid"


def is_numeric(name: object) -> bool:
    """Whether programs can hold that type."""
    return name in _VALUE_FIELDS


def shape_of(message: Any) -> Shape | None:
    return None if message.unknown_rank else tuple(max(dim.size, FREE) for dim in message.dim)


def text_of(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def get_attr(value: Any) -> Attribute | None:
    """None stands for a shape of unknown rank, or for no value."""

    def plain(kind: str, item: Any) -> Any:
        convert: Any = {"f": shortest, "s": text_of, "type": type_name, "shape": shape_of}.get(kind)
        return OPAQUE if kind in ("tensor", "func") else convert(item) if convert else item

    kind = value.WhichOneof("kind")
    if kind != "list":
        return plain(kind, getattr(value, kind)) if kind else None
    items = [plain(field.name, x) for field, members in value.list.ListFields() for x in members]
    return tuple(OPAQUE if item is None else item for item in items)


def set_attr(node: Any, name: str, value: Any) -> None:
    """Sets an attribute from what `get_attr` gives, or from an array."""

    def field(item: Any) -> tuple[str, Any]:
        if item == OPAQUE or isinstance(item, tuple):
            raise InvalidValueError(f"the attribute {name} of {node.name} cannot be written")
        if not isinstance(item, str):
            return {bool: "b", int: "i", float: "f"}[type(item)], item
        if item in TYPE_NAMES:
            return "type", TYPE_NAMES.index(item)
        return "s", item.encode(errors="surrogateescape")

    attr = node.attr[name]
    if isinstance(value, np.ndarray):
        _set_shape(attr.tensor.tensor_shape, value.shape)
        attr.tensor.dtype = TYPE_NAMES.index("string" if value.dtype == "O" else value.dtype.name)
        if value.dtype == "O":
            attr.tensor.string_val.extend(x.encode(errors="surrogateescape") for x in value.flat)
        else:
            attr.tensor.tensor_content = value.tobytes()
    elif "shape" in name and (value is None or isinstance(value, tuple)):
        _set_shape(attr.shape, value)
    elif isinstance(value, tuple):
        attr.list.SetInParent()
        for kind, item in map(field, value):
            getattr(attr.list, kind).append(item)
    else:
        setattr(attr, *field(value))


def _set_shape(message: Any, shape: Shape | None) -> None:
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=size)


def array_of(tensor: Any) -> NDArray[Any]:
    """A numeric tensor's value. One with too few values repeats the last."""
    name, shape = type_name(tensor.dtype), shape_of(tensor.tensor_shape) or ()
    dtype, size = np.dtype(name), math.prod(shape)
    values, content = getattr(tensor, _VALUE_FIELDS[name]), tensor.tensor_content
    if dtype.kind == "c":
        values = list(map(complex, values[::2], values[1::2]))
    if len(content) not in (0, size * dtype.itemsize) or len(values) > size:
        raise InvalidValueError(f"its values do not fit its shape, {list(shape)}")
    if content:
        return np.frombuffer(content, dtype).reshape(shape)
    given = np.array(values or [0])
    given = given.astype(np.uint16).view(dtype) if "16" in name and "int" not in name else given
    array = np.full(size, given[-1]).astype(dtype)
    array[: len(values)] = given[: len(values)]
    return array.reshape(shape)
