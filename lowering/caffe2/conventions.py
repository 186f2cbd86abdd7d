"""Habits that many of Caffe2's ops share."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from opcompiler.ir.dtypes import DType
from opcompiler.lowering.checks import (
    from_front,
    require,
    require_shape,
)
from opcompiler.lowering.registry import register_op

F = TypeVar("F", bound=Callable[..., Any])
Ints: TypeAlias = Sequence[int]
Order: TypeAlias = Literal["NCHW", "NHWC"]

_HINTS = """
    order cudnn_exhaustive_search cudnn_state ws_nbytes_limit shared_buffer float16_compute algo
    force_algo force_algo_fwd force_algo_dgrad force_algo_wgrad enable_tensor_core deterministic
    convolution_transform_strategy use_gpu_engine
    """.split()  # noqa: SIM905
"""Advice to other engines. ModelHelper puts these on any op, and `order` too."""

_TYPES = {
    1: ("float", "float32"),
    2: ("int32", "int32"),
    5: ("bool", "bool"),
    6: ("uint8", "uint8"),
    7: ("int8", "int8"),
    9: ("int16", "int16"),
    10: ("int64", "int64"),
    12: ("float16", "float16"),
    13: ("double", "float64"),
}


def caffe2_op(
    name: str,
    inputs: Sequence[str] = ("X",),
    outputs: Sequence[str] = ("Y",),
    ignores: Sequence[str] = (),
) -> Callable[[F], F]:
    """Registers `caffe2.<name>`. A dataclass parameter stands for an attribute for each field."""

    def register(function: F) -> F:
        hints = [*_HINTS, *ignores]
        register_op(f"caffe2.{name}", inputs=inputs, outputs=outputs, ignores=hints)(
            _with_fields(function)
        )
        return function

    return register


def _with_fields(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = list(inspect.signature(function).parameters.values())
    group = next((p for p in parameters if dataclasses.is_dataclass(p.annotation)), None)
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


def data_type(code: int | str) -> DType:
    """The dtype for one of Caffe2's type codes, or for its name."""
    found = [ours for key, (name, ours) in _TYPES.items() if str(code).lower() in (str(key), name)]
    known = ", ".join(f"{key} ({name})" for key, (name, _) in _TYPES.items())
    require(found, f"the data type {code!r} is not supported; use one of {known}")
    return np.dtype(found[0])


def axis_of(x: Array, axis: int) -> int:
    return from_front(axis, x.ndim)


def as_matrix(x: Array, axis: int) -> Array:
    """`x` with the axes before `axis` merged into rows, and the others into columns."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def channel_axis(x: Array, order: Order) -> int:
    require(x.ndim >= 2, f"X has rank {x.ndim}, expected a batch axis and a channel axis")
    return 1 if order == "NCHW" else x.ndim - 1


def per_channel(vector: Array, x: Array, order: Order, name: str) -> Array:
    """A vector with an entry for each channel of `x`, shaped to broadcast against it."""
    channel = channel_axis(x, order)
    require_shape(vector, [x.shape[channel]], name)
    return jnp.expand_dims(vector, [axis for axis in range(x.ndim) if axis != channel])
