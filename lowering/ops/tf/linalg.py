"""Products of matrices, and their diagonals."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.core.checks import (
    is_symbolic,
    require,
    require_broadcast,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import check, static_value
from opcompiler.lowering.core.registry import Array, Index, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import summation
from opcompiler.lowering.ops.tf.conventions import fixed_value


@TF.op("BatchMatMulV2")
def broadcast_matmul(x: Number, y: Number, *, adj_x: bool = False, adj_y: bool = False) -> Array:
    """Products of the matrices in the last two axes. The other axes broadcast."""
    require_same_dtype(x, y)
    require_min_rank(x, 2, "x")
    require_min_rank(y, 2, "y")
    x, y = x.mT.conj() if adj_x else x, y.mT.conj() if adj_y else y
    require_size(y.shape[-2], x.shape[-1], "the inner size of the second matrix")
    require_broadcast(x.shape[:-2], y.shape[:-2])
    return x @ y


@TF.op("BatchMatMul")
def batch_matmul(x: Number, y: Number, *, adj_x: bool = False, adj_y: bool = False) -> Array:
    """Products of the matrices in the last two axes. The other axes must match."""
    require_shape(y, [*x.shape[:-2], None, None], "y")
    return broadcast_matmul(x, y, adj_x=adj_x, adj_y=adj_y)


@TF.op("MatMul")
def matmul(a: Number, b: Number, *, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    """The product of two matrices."""
    require_rank(a, 2, "a")
    require_rank(b, 2, "b")
    return broadcast_matmul(a.T if transpose_a else a, b.T if transpose_b else b)


@TF.op("Einsum")
def einsum(inputs: Sequence[Number], *, equation: str) -> Array:
    """Einstein's summation, as in NumPy."""
    return summation.einsum(equation, inputs, "inputs")


@TF.op("MatrixBandPart", ignores=["Tindex"])
def band(x: Array, num_lower: Index, num_upper: Index) -> Array:
    """Zeroes all but some diagonals below and above the main one. A negative count keeps all."""
    require_min_rank(x, 2, "x")
    rows, columns = (lax.broadcasted_iota(jnp.int64, x.shape[-2:], axis) for axis in (0, 1))
    for name, count, size in zip(
        ("num_lower", "num_upper"), (num_lower, num_upper), x.shape[-2:], strict=True
    ):
        require_rank(count, 0, name)
        check(count <= jnp.asarray(size), f"{name} is {{}}, expected at most {size}", count)
    below = (num_lower < 0) | (rows - columns <= num_lower)
    above = (num_upper < 0) | (columns - rows <= num_upper)
    return jnp.where(below & above, x, jnp.zeros((), x.dtype))


@TF.op("MatrixDiag")
def diagonal_matrices(x: Array) -> Array:
    """A diagonal matrix for each vector along the last axis."""
    require_min_rank(x, 1, "x")
    return jnp.where(jnp.eye(x.shape[-1], dtype=bool), x[..., None], jnp.zeros((), x.dtype))


@TF.op("MatrixDiagPart")
def matrix_diagonals(x: Array) -> Array:
    """The diagonal of each matrix in the last two axes."""
    require_min_rank(x, 2, "x")
    return x.diagonal(axis1=-2, axis2=-1)


def _require_main_diagonal(k: Array) -> None:
    require(not fixed_value(k).any(), "only the main diagonal is implemented, for which k is 0")


@TF.op("MatrixDiagV2", "MatrixDiagV3", ignores=["align"])
def padded_diagonal_matrices(
    x: Array, k: Index, num_rows: Index, num_cols: Index, padding_value: Array
) -> Array:
    """Matrices with x on the main diagonal. A size of -1 is the least that will do."""
    _require_main_diagonal(k)
    require_min_rank(x, 1, "x")
    sizes = [static_value(scalar(size, "a size")).item() for size in (num_rows, num_cols)]
    sizes = [x.shape[-1] if not is_symbolic(size) and size == -1 else size for size in sizes]
    blank = jnp.broadcast_to(lax.stop_gradient(padding_value), (*x.shape[:-1], *sizes))
    return with_diagonals(blank, x)


@TF.op("MatrixDiagPartV2", "MatrixDiagPartV3", ignores=["align"])
def chosen_diagonals(x: Array, k: Index, padding_value: Array) -> Array:
    """`tf.MatrixDiagPart`, for a k of 0."""
    _require_main_diagonal(k)
    return matrix_diagonals(x)


@TF.op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", ignores=["align"])
def with_diagonals(x: Array, diagonal: Array, k: Index | None = None) -> Array:
    """The matrices with another main diagonal."""
    if k is not None:
        _require_main_diagonal(k)
    require_same_dtype(x, diagonal)
    require_min_rank(x, 2, "x")
    require_shape(diagonal, [*x.shape[:-2], core.min_dim(*x.shape[-2:])], "diagonal")
    places = jnp.arange(diagonal.shape[-1])
    return x.at[..., places, places].set(diagonal)


@TF.op("Diag")
def diagonal_tensor(x: Number) -> Array:
    """A tensor of twice the rank, with x[i] at [i, i] and zeros elsewhere."""
    require_min_rank(x, 1, "x")
    return diagonal_matrices(x.ravel()).reshape(x.shape * 2)


@TF.op("DiagPart")
def tensor_diagonal(x: Number) -> Array:
    """The inverse of `tf.Diag`."""
    require_min_rank(x, 2, "x")
    half = x.shape[: x.ndim // 2]
    require_shape(x, half * 2, "x")
    return x.reshape([math.prod(half)] * 2).diagonal().reshape(half)
