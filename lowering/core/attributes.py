"""Checks an op's attributes against the annotations of its lowering."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal

import numpy as np

from opcompiler.ir.dtypes import as_dtype
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError

NO_EFFECT = frozenset(
    """
    op_callstack op_device op_namescope op_role op_role_var struct_name is_test force_cpu place_type
    use_cudnn use_mkldnn use_onednn mkldnn_data_type use_quantizer force_fp32_output use_addto
    exhaustive_search workspace_size_MB
    Scale_in Scale_in_eltwise Scale_out Scale_weights Scale_x Scale_y
    @ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@
    x_data_format y_data_format fuse_alpha fuse_beta fuse_brelu_threshold
    T U N TI Index SrcT Taxis Tblock_shape Tcrops Tdim Tidx Tindices Tlabels Tlen Tmultiples
    Tnumsegments Tpaddings Tparams Tperm Tsegmentids Tshape index_type use_cudnn_on_gpu
    """.split()  # noqa: SIM905
)
"""Bookkeeping, hints for other back ends, and TensorFlow's notes of its inputs' types.

Any op accepts them.
"""

QUANTIZATION_NOTES = re.compile(
    r"""
    with_quant_attr | quantization_type | skip_quant | (enable|support)_int8
    | bit_length | (activation|weight|quantize_weight)_bits
    | (out|\w+\d)_threshold | (Input|X|Y|weight|out)_scale | .+_quant_scale
    | (out_|.+\.)(min|max)
    """,
    re.VERBOSE,
)
"""What Paddle's quantisation passes note on other ops, for engines that compute in integers."""

NO_EFFECT_WHEN_OFF = ("fuse_", "fused_")
"""Prefixes of attributes by which another framework's passes fold one op into the next."""


class Group:
    """Base of a dataclass of attributes that several ops share.

    A parameter of such a type stands for an attribute for each of its fields.
    """


def ungrouped(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with a keyword parameter for each field of its Group, if it takes one."""
    parameters = list(inspect.signature(function).parameters.values())
    group = next((p for p in parameters if Group in getattr(p.annotation, "__mro__", ())), None)
    if group is None:
        return function
    name, kind = group.name, group.annotation
    fields = inspect.signature(kind).parameters

    @functools.wraps(function)
    def gathered(*inputs: Any, **attrs: Any) -> Any:
        members = {field: attrs.pop(field) for field in fields if field in attrs}
        return function(*inputs, **attrs, **{name: kind(**members)})

    parameters.remove(group)
    vars(gathered)["__signature__"] = inspect.Signature([*parameters, *fields.values()])
    return gathered


def has_no_effect(name: str, value: object) -> bool:
    if name in NO_EFFECT or QUANTIZATION_NOTES.fullmatch(name):
        return True
    return name.startswith(NO_EFFECT_WHEN_OFF) and not value


def _integer(value: object) -> int:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise InvalidTypeError(f"must be an integer, got {value!r}")


def _number(value: object) -> float:
    if isinstance(value, int | float):
        return float(value)
    raise InvalidTypeError(f"must be a number, got {value!r}")


def _flag(value: object) -> bool:
    if value in (False, True):
        return bool(value)
    raise InvalidTypeError(f"must be True or False, got {value!r}")


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    raise InvalidTypeError(f"must be text, got {value!r}")


_SCALARS: Mapping[Any, Callable[[Any], object]] = {
    int: _integer,
    float: _number,
    bool: _flag,
    str: _text,
    np.dtype: as_dtype,
}


def convert(value: object, annotation: Any) -> object:
    """Returns `value` as the annotated type. An annotation that is not understood allows all."""
    origin, members = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (UnionType, typing.Union):
        options = [member for member in members if member is not NoneType]
        if value == -1 and typing.get_origin(options[0]) is np.dtype:
            return None  # Paddle's code for "no dtype given".
        return convert(value, options[0]) if len(options) == 1 else value
    if origin is Literal:
        if value not in members:
            raise InvalidValueError(f"must be one of {list(members)}, got {value!r}")
        return value
    if origin in (Sequence, list, tuple):
        items = value if isinstance(value, tuple) else (value,)
        alike = len(set(members) - {...}) == 1
        if alike and set(map(type, items)) != {members[0]}:
            items = tuple(convert(item, members[0]) for item in items)
        return list(items) if origin is list else items
    return _SCALARS[origin](value) if origin in _SCALARS else value
