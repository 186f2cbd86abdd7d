"""Matrix products."""

from typing import Literal

import jax
import jax.numpy as jnp

from opcompiler.lowering.checks import (
    require,
    require_broadcast,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.registry import Array, Float, Number, register_op


@register_op("matmul_v2", inputs=["X", "Y"], outputs=["Out"])
def matmul(x: Number, y: Number, *, trans_x: bool = False, trans_y: bool = False) -> Array:
    """X @ Y as in NumPy. A vector is never transposed."""
    require_same_dtype(x, y)
    require(x.ndim and y.ndim, "a scalar cannot be multiplied as a matrix")
    x = x.mT if trans_x and x.ndim > 1 else x
    y = y.mT if trans_y and y.ndim > 1 else y
    require_size(y.shape[max(y.ndim - 2, 0)], x.shape[-1], "the inner size of Y")
    require_broadcast(x.shape[:-2], y.shape[:-2])
    return x @ y


@register_op("bmm", inputs=["X", "Y"], outputs=["Out"])
def bmm(x: Number, y: Number) -> Array:
    """[B, M, K] @ [B, K, N]. The batch never broadcasts."""
    require_same_dtype(x, y)
    require_rank(x, 3, "X")
    require_shape(y, [x.shape[0], x.shape[2], None], "Y")
    return x @ y


@register_op("fused_gemm_epilogue", inputs=["X", "Y", "Bias"], outputs=["Out", "ReserveSpace"])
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
