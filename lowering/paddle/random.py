"""Random ops. They match Paddle in distribution, not number for number.

A `seed` other than 0 gives the same numbers on every run. Otherwise each run draws new ones.
"""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp

from opcompiler.ir.dtypes import DType
from opcompiler.lowering import keys
from opcompiler.lowering.checks import require, scalar
from opcompiler.lowering.maths.arithmetic import constant
from opcompiler.lowering.paddle.conventions import FLOAT32, Ints, new_shape
from opcompiler.lowering.registry import Array, Float, Index, register_op


def _key(rng: Array, seed: int) -> Array:
    return keys.from_seed(seed) if seed else rng


@register_op(
    "uniform_random",
    inputs=["ShapeTensor", "ShapeTensorList"],
    outputs=["Out"],
    ignores=["diag_step", "diag_val"],
)
def uniform_random(
    shape_tensor: Index | None = None,
    shape_tensors: Sequence[Index] = (),
    *,
    rng: Array,
    shape: Ints = (),
    dtype: DType = FLOAT32,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    diag_num: Literal[0] = 0,
) -> Array:
    """Numbers spread evenly over [min, max)."""
    sizes = new_shape(shape, shape_tensor, shape_tensors)
    return jax.random.uniform(_key(rng, seed), sizes, dtype, min, max)


@register_op("gaussian_random", inputs=["ShapeTensor", "ShapeTensorList"], outputs=["Out"])
def gaussian_random(
    shape_tensor: Index | None = None,
    shape_tensors: Sequence[Index] = (),
    *,
    rng: Array,
    shape: Ints = (),
    dtype: DType = FLOAT32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
) -> Array:
    """Normally distributed numbers."""
    noise = jax.random.normal(_key(rng, seed), new_shape(shape, shape_tensor, shape_tensors), dtype)
    return noise * constant(std, dtype) + constant(mean, dtype)


@register_op("truncated_gaussian_random", outputs=["Out"])
def truncated_gaussian_random(
    *,
    rng: Array,
    shape: Ints,
    dtype: DType = FLOAT32,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
) -> Array:
    """Normally distributed numbers within two `std` of the mean."""
    noise = jax.random.truncated_normal(_key(rng, seed), -2, 2, new_shape(shape, None, ()), dtype)
    return noise * constant(std, dtype) + constant(mean, dtype)


@register_op("dropout", inputs=["X", "Seed"], outputs=["Out", "Mask"])
def dropout(
    x: Float,
    seed_tensor: Index | None = None,
    *,
    rng: Array,
    dropout_prob: float = 0.5,
    dropout_implementation: Literal[
        "downgrade_in_infer", "upscale_in_train"
    ] = "downgrade_in_infer",
    is_test: bool = False,
    fix_seed: bool = False,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Zeroes elements at random. By default a test run multiplies by 1 - p instead."""
    require(0 <= dropout_prob <= 1, f"dropout_prob is {dropout_prob}, expected one in [0, 1]")
    upscale = dropout_implementation == "upscale_in_train"
    kept = (1 - constant(dropout_prob, FLOAT32)).astype(x.dtype)
    if is_test:
        return (x if upscale else x * kept), jnp.ones(x.shape, jnp.uint8)
    if seed_tensor is not None:
        rng = keys.from_seed(scalar(seed_tensor, "Seed"))
    elif fix_seed:
        rng = keys.from_seed(seed)
    mask = jax.random.uniform(rng, x.shape, jnp.float32) >= dropout_prob
    return jnp.where(mask, x / kept if upscale and dropout_prob < 1 else x, 0), mask.astype("uint8")
