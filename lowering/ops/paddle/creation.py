"""Tensors made from attributes, sizes and bounds."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    checked_indices,
    from_front,
    is_free,
    require,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import static_value, types_only
from opcompiler.lowering.core.fills import filled
from opcompiler.lowering.core.registry import Array, Float, Index, Number
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant, divide, rounded, widest_float
from opcompiler.lowering.ops.paddle.conventions import FLOAT32, Ints, integer, new_shape


@PADDLE.op(
    "fill_constant",
    inputs=["ValueTensor", "ShapeTensor", "ShapeTensorList"],
    outputs=["Out"],
    fills=True,
)
def fill_constant(
    value_tensor: Array | None = None,
    shape_tensor: Index | None = None,
    shape_tensors: Sequence[Index] = (),
    *,
    shape: Ints = (),
    dtype: DType = FLOAT32,
    value: float = 0.0,
    str_value: str = "",
) -> Array:
    """A tensor full of one value. `str_value` overrides `value`, and is not rounded to float32."""
    if value_tensor is not None:
        fill = lax.stop_gradient(scalar(value_tensor, "ValueTensor"))
    elif str_value:
        whole = not is_floating(dtype) and str_value.lstrip("+-").isdigit()
        fill = jnp.asarray(int(str_value) if whole else float(str_value))
    else:
        fill = constant(value, dtype)
    return filled(fill.astype(dtype), new_shape(shape, shape_tensor, shape_tensors))


@PADDLE.op("fill_constant_p", outputs=["Y"])
def fill_constant_p(*, value: float, shape: Ints, dtype: DType) -> Array:
    """The primitive form of `fill_constant`."""
    return fill_constant(shape=shape, dtype=dtype, value=value)


@PADDLE.op("fill_any_like", inputs=["X"], outputs=["Out"])
def fill_any_like(x: Array, *, value: float = 0.0, dtype: DType | None = None) -> Array:
    """A tensor of the shape of X, full of `value`."""
    return jnp.full(x.shape, constant(value, x.dtype if dtype is None else dtype))


@PADDLE.op("fill_zeros_like", inputs=["X"], outputs=["Out"])
def fill_zeros_like(x: Array) -> Array:
    """Zeros of the shape and dtype of X."""
    return fill_any_like(x)


@PADDLE.op("fill_any", inputs=["X"], outputs=["Out"])
def fill_any(x: Array, *, value: float = 0.0) -> Array:
    """X with every element replaced by `value`."""
    return fill_any_like(x, value=value)


@PADDLE.op("fill_constant_batch_size_like", inputs=["Input"], outputs=["Out"])
def fill_constant_batch_size_like(
    x: Array,
    *,
    shape: Ints,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    dtype: DType = FLOAT32,
    value: float = 0.0,
    str_value: str = "",
) -> Array:
    """`fill_constant`, with the size at `output_dim_idx` taken from an axis of the input."""
    sizes = list(shape)
    sizes[from_front(output_dim_idx, len(sizes))] = x.shape[from_front(input_dim_idx, x.ndim)]
    return fill_constant(shape=sizes, dtype=dtype, value=value, str_value=str_value)


@PADDLE.op("empty", inputs=["ShapeTensor", "ShapeTensorList"], outputs=["Out"])
def empty(
    shape_tensor: Index | None = None,
    shape_tensors: Sequence[Index] = (),
    *,
    shape: Ints = (),
    dtype: DType = FLOAT32,
) -> Array:
    """A tensor whose values Paddle leaves open. Here they are zeros."""
    return jnp.zeros(new_shape(shape, shape_tensor, shape_tensors), dtype)


@PADDLE.op("assign_value", outputs=["Out"], fills=True)
def assign_value(
    *,
    shape: Ints,
    dtype: DType,
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
    int32_values: Ints = (),
    int64_values: Ints = (),
    bool_values: Ints = (),
) -> Array:
    """A tensor of the listed values, in row order."""
    values = fp32_values or fp64_values or int32_values or int64_values or bool_values
    require_size(len(values), math.prod(shape), "the number of values")
    return filled(np.array(values).astype(dtype).reshape(shape), shape)


@PADDLE.op("eye", outputs=["Out"])
def eye(*, num_rows: int, num_columns: int = -1, dtype: DType = FLOAT32) -> Array:
    """A matrix with ones on its diagonal. It is square if `num_columns` is -1."""
    rows, columns = new_shape([num_rows, num_rows if num_columns == -1 else num_columns], None, ())
    return jnp.eye(rows, columns, dtype=dtype)


@PADDLE.op("range", inputs=["Start", "End", "Step"], outputs=["Out"])
def arange(start: Number, end: Number, step: Number) -> Array:
    """From Start up to but without End, in steps of Step."""
    require_same_dtype(start, end, step)
    bounds = {"Start": start, "End": end, "Step": step}
    first, last, stride = (integer(0, x, name) for name, x in bounds.items())
    if types_only():
        return jnp.zeros(last, start.dtype)
    require(stride != 0, "Step is 0")
    leads_there = at_least(last, first) if at_least(stride, 0) else at_least(first, last)
    require(leads_there, f"steps of {stride} do not lead from {first} to {last}")
    if is_floating(start.dtype):
        rounded = start.dtype.type  # The count hangs on the rounding of the quotient.
        quotient = (rounded(last) - rounded(first)) / rounded(stride)
        require(math.isfinite(quotient), f"the range from {first} to {last} has no end")
        count = math.ceil(quotient)
    else:
        count = -((first - last) // stride)
    steps = jnp.arange(count, dtype=start.dtype)
    return lax.stop_gradient(start.reshape(()) + steps * step.reshape(()))


@PADDLE.op("linspace", inputs=["Start", "Stop", "Num"], outputs=["Out"])
def linspace(start: Number, stop: Number, num: Index, *, dtype: DType | None = None) -> Array:
    """Num evenly spaced values from Start to Stop. Integers are truncated."""
    dtype, count = start.dtype if dtype is None else dtype, integer(0, num, "Num")
    require(at_least(count, 1), f"Num is {count}, expected at least 1")
    first, last = scalar(start, "Start").astype(dtype), scalar(stop, "Stop").astype(dtype)
    if count == 1:
        return lax.stop_gradient(first[None])
    i, wide = jnp.arange(count), np.float64 if dtype == "float64" else widest_float()
    if wide != np.float64 and not is_floating(dtype):  # float32 would miss whole numbers.
        return divide(first * (count - 1 - i) + last * i, count - 1).astype(dtype)
    step = divide((last - first).astype(wide), count - 1)
    # Each half counts from its own end, so that both ends are exact.
    from_first, from_last = rounded(step * i), rounded(step * (count - 1 - i))
    values = jnp.where(i < count // 2, first + from_first, last - from_last)
    return lax.stop_gradient(values.astype(dtype))


@PADDLE.op("one_hot_v2", inputs=["X", "depth_tensor"], outputs=["Out"])
def one_hot_v2(
    x: Index,
    depth_tensor: Index | None = None,
    *,
    depth: int = -1,
    dtype: DType = FLOAT32,
    allow_out_of_range: bool = False,
) -> Array:
    """A new last axis of size `depth`, with a 1 at each index. One out of range may give zeros."""
    size = integer(depth, depth_tensor, "depth_tensor")
    require(at_least(size, 1), f"depth is {size}, expected at least 1")
    ids = x if allow_out_of_range else checked_indices(x, size, "X")
    return (ids[..., None] == jnp.arange(size, dtype=ids.dtype)).astype(dtype)


@PADDLE.op("one_hot", inputs=["X", "depth_tensor"], outputs=["Out"])
def one_hot(
    x: Index,
    depth_tensor: Index | None = None,
    *,
    depth: int = -1,
    dtype: DType = FLOAT32,
    allow_out_of_range: bool = False,
) -> Array:
    """`one_hot_v2` for indices that end in an axis of size 1, which the new axis replaces."""
    require_min_rank(x, 2, "X")
    require_size(x.shape[-1], 1, "the last axis of X")
    return one_hot_v2(
        x[..., 0], depth_tensor, depth=depth, dtype=dtype, allow_out_of_range=allow_out_of_range
    )


@PADDLE.op("sequence_mask", inputs=["X", "MaxLenTensor"], outputs=["Y"])
def sequence_mask(
    lengths: Number, maxlen_tensor: Index | None = None, *, maxlen: int = -1, out_dtype: DType
) -> Array:
    """A new last axis of size `maxlen`, set up to each length. -1 stands for the longest."""
    size = integer(maxlen, maxlen_tensor, "MaxLenTensor")
    if maxlen_tensor is None and maxlen < 0:
        size = static_value(lengths.max(initial=0).astype(jnp.int64)).item()
    else:
        require(at_least(size, 1), f"maxlen is {size}, expected at least 1")
    return (jnp.arange(size) < lengths[..., None]).astype(out_dtype)


def _angles(steps: Array, count: Size, dtype: DType) -> Array:
    """Each step at `count` frequencies, which fall from 1 to 1e-4 radians."""
    if dtype == "float64" or is_free(count):
        wide = jnp.promote_types(dtype, widest_float())
        exponents = jnp.arange(count, dtype=wide) / (count - 1) if count != 1 else jnp.ones(1, wide)
        return steps.astype(wide) / 10000.0**exponents
    # float32 would lose the phase of a late step. In 64-bit fixed point, whole turns wrap away.
    unit = 2 * math.pi / 2**64
    frequencies = 10000.0 ** -np.linspace(1, 0, int(count))[::-1]  # A lone one is the lowest.
    return (steps * (frequencies / unit).astype(np.int64)).astype(jnp.float32) * unit


@PADDLE.op("add_position_encoding", inputs=["X"], outputs=["Out"])
def add_position_encoding(x: Float, *, alpha: float = 1.0, beta: float = 1.0) -> Array:
    """alpha X plus beta times the sines, then the cosines, of each step of [batch, time, width]."""
    require_rank(x, 3, "X")
    require_size(x.shape[2] % 2, 0, "the remainder of the width of X by 2")
    angles = _angles(jnp.arange(x.shape[1])[:, None], x.shape[2] // 2, x.dtype)
    waves = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=1).astype(x.dtype)
    return constant(alpha, x.dtype) * x + constant(beta, x.dtype) * waves
