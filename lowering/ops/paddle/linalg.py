"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    from_front,
    require,
    require_broadcast,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import tuned_for
from opcompiler.lowering.core.registry import Array, Float, Number, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import summation
from opcompiler.lowering.ops.maths.arithmetic import constant


@PADDLE.op("matmul_v2", inputs=["X", "Y"], outputs=["Out"])
def matmul(x: Number, y: Number, *, trans_x: bool = False, trans_y: bool = False) -> Array:
    """X @ Y as in NumPy. A vector is never transposed."""
    require_same_dtype(x, y)
    require(x.ndim and y.ndim, "a scalar cannot be multiplied as a matrix")
    x = x.mT if trans_x and x.ndim > 1 else x
    y = y.mT if trans_y and y.ndim > 1 else y
    require_size(y.shape[max(y.ndim - 2, 0)], x.shape[-1], "the inner size of Y")
    require_broadcast(x.shape[:-2], y.shape[:-2])
    if x.ndim > 2 and y.ndim == 2 and tuned_for("cpu"):
        # With several axes to sum over, XLA transposes the activations for the gradient of Y.
        return (lax.collapse(x, 0, x.ndim - 1) @ y).reshape(*x.shape[:-1], y.shape[1])
    return x @ y


@PADDLE.op("matmul", inputs=["X", "Y"], outputs=["Out"])
def scaled_matmul(
    x: Number,
    y: Number,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Array:
    """alpha * X @ Y, where a batch of matrices meets one matrix or a batch of the same size.

    A vector is a row in X and a column in Y, and unlike in `matmul_v2` it can be transposed.
    """
    x = x[None] if transpose_X and x.ndim == 1 else x
    y = y[:, None] if transpose_Y and y.ndim == 1 else y
    if x.ndim == y.ndim > 2:
        require_shape(y, [*x.shape[:-2], None, None], "Y")
    elif min(x.ndim, y.ndim) > 2:
        require_size(math.prod(y.shape[:-2]), math.prod(x.shape[:-2]), "the batch size of Y")
        batch = max(x.shape, y.shape, key=len)[:-2]
        x, y = x.reshape(batch + x.shape[-2:]), y.reshape(batch + y.shape[-2:])
    return matmul(x, y, trans_x=transpose_X, trans_y=transpose_Y) * constant(alpha, x.dtype)


@PADDLE.op("mul", inputs=["X", "Y"], outputs=["Out"], ignores=["scale_x", "scale_y", "scale_out"])
def mul(x: Number, y: Number, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Array:
    """X @ Y, each flattened to a matrix whose rows span its first `*_num_col_dims` axes."""
    require(min(x_num_col_dims, y_num_col_dims) > 0, "x_num_col_dims and y_num_col_dims start at 1")
    require_min_rank(x, x_num_col_dims + 1, "X")
    require_min_rank(y, y_num_col_dims + 1, "Y")
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    x = x.reshape(*rows, math.prod(x.shape[x_num_col_dims:]))
    y = y.reshape(math.prod(y.shape[:y_num_col_dims]), math.prod(columns))
    return matmul(x, y).reshape(rows + columns)


@PADDLE.op(
    "fc",
    inputs=["Input", "W", "Bias"],
    outputs=["Out"],
)
def fully_connected(
    x: Float,
    weight: Float,
    bias: Float | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    padding_weights: bool = False,
) -> Array:
    """`mul`, plus Bias, then the activation. `padding_weights` drops 4 rows and columns of W."""
    require_rank(weight, 2, "W")
    out = mul(x, weight[:-4, :-4] if padding_weights else weight, x_num_col_dims=in_num_col_dims)
    if bias is not None:
        require_same_dtype(x, bias)
        require_size(bias.size, out.shape[-1], "the number of elements of Bias")
        out += bias.ravel()
    return jax.nn.relu(out) if activation_type else out


@PADDLE.op("addmm", inputs=["Input", "X", "Y"], outputs=["Out"])
def addmm(start: Float, x: Float, y: Float, *, Alpha: float = 1.0, Beta: float = 1.0) -> Array:
    """Beta * Input + Alpha * X @ Y, for matrices. Input broadcasts."""
    require_same_dtype(start, x, y)
    require_rank(x, 2, "X")
    require_rank(y, 2, "Y")
    require(start.ndim in (1, 2), f"Input has rank {start.ndim}, expected 1 or 2")
    product = scaled_matmul(x, y, alpha=Alpha)
    sizes = zip(start.shape, product.shape[-start.ndim :], strict=True)
    require_shape(start, [1 if own == 1 else full for own, full in sizes], "Input")
    return constant(Beta, x.dtype) * start + product


@register_version("dot", "1.8", "2.0")
@PADDLE.op("dot", inputs=["X", "Y"], outputs=["Out"])
def dot(x: Number, y: Number, *, paddle_version: Version = "2.6") -> Array:
    """The inner product of two vectors, or of two matrices row by row."""
    require_same_dtype(x, y)
    require(x.ndim in (1, 2), f"X has rank {x.ndim}, expected 1 or 2")
    require_shape(y, x.shape, "Y")
    return (x * y).sum(-1, dtype=x.dtype, keepdims=paddle_version != "2.6")


@register_version("trace", "3.3")
@PADDLE.op("trace", inputs=["Input"], outputs=["Out"])
def trace(
    x: Number,
    *,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dim1: int | None = None,
    dim2: int | None = None,
    paddle_version: Version = "2.6",
) -> Array:
    """The sum of the diagonal `offset` above the main one.

    The earlier axis holds the rows, in whichever order the two are given. Paddle 1.8 calls them
    `dim1` and `dim2`.
    """
    require_min_rank(x, 2, "Input")
    first = from_front(axis1 if dim1 is None else dim1, x.ndim)
    second = from_front(axis2 if dim2 is None else dim2, x.ndim)
    require(first != second, f"both axes are {first}, expected two different ones")
    if paddle_version != "3.3":
        first, second = sorted([first, second])
    return jnp.trace(x, offset, first, second).astype(x.dtype)


@PADDLE.op("einsum", inputs=["Operands"], outputs=["Out", "InnerCache", "XShape"])
def einsum(xs: Sequence[Number], *, equation: str) -> tuple[Array, list[Array], list[Array]]:
    """Einstein's summation, as in NumPy. The other outputs, Paddle's scratch space, are empty."""
    scratch = [jnp.zeros(0, x.dtype) for x in xs]
    return summation.einsum(equation, xs, "Operands"), scratch, scratch


@PADDLE.op("bmm", inputs=["X", "Y"], outputs=["Out"])
def bmm(x: Number, y: Number) -> Array:
    """[B, M, K] @ [B, K, N]. The batch never broadcasts."""
    require_same_dtype(x, y)
    require_rank(x, 3, "X")
    require_shape(y, [x.shape[0], x.shape[2], None], "Y")
    return x @ y


@PADDLE.op("fused_gemm_epilogue", inputs=["X", "Y", "Bias"], outputs=["Out", "ReserveSpace"])
def fused_gemm_epilogue(
    x: Float,
    y: Float,
    bias: Float,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] = "none",
) -> tuple[Array, Array]:
    """activation(X @ Y + Bias). `trans_x` contracts the first axis of X; gelu is the tanh form."""
    require_same_dtype(x, y, bias)
    require_min_rank(x, 2, "X")
    require_rank(y, 2, "Y")
    product = matmul(jnp.moveaxis(x, 0, -1) if trans_x else x, y, trans_y=trans_y)
    require_shape(bias, product.shape[-1:], "Bias")
    total = product + bias
    if activation == "none":
        return total, total
    return (jax.nn.relu(total) if activation == "relu" else jax.nn.gelu(total)), total
