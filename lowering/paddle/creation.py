"""Tensors made from attributes."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering.checks import require_size, scalar
from opcompiler.lowering.maths.arithmetic import constant
from opcompiler.lowering.paddle.conventions import FLOAT32, Ints, new_shape
from opcompiler.lowering.registry import Array, Index, register_op


@register_op(
    "fill_constant", inputs=["ValueTensor", "ShapeTensor", "ShapeTensorList"], outputs=["Out"]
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
    return jnp.full(new_shape(shape, shape_tensor, shape_tensors), fill.astype(dtype))


@register_op("fill_constant_p", outputs=["Y"])
def fill_constant_p(*, value: float, shape: Ints, dtype: DType) -> Array:
    """The primitive form of `fill_constant`."""
    return fill_constant(shape=shape, dtype=dtype, value=value)


@register_op("fill_any_like", inputs=["X"], outputs=["Out"])
def fill_any_like(x: Array, *, value: float = 0.0, dtype: DType | None = None) -> Array:
    """A tensor of the shape of X, full of `value`."""
    return jnp.full(x.shape, constant(value, x.dtype if dtype is None else dtype))


@register_op("assign_value", outputs=["Out"])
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
    return jnp.asarray(np.array(values).astype(dtype).reshape(shape))
