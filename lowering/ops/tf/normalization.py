"""Ops that shift and scale each channel."""

import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    require,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.core.registry import Array, Float, Number
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import normalization, response
from opcompiler.lowering.ops.tf.conventions import Layout, along

_STATISTICS = ["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2"]


def _per_channel(x: Array, layout: Layout, **vectors: Array) -> list[Array]:
    """Each vector, shaped to broadcast along the channels of `x`."""
    axis = x.ndim - 1 if layout == "NHWC" else 1
    for name, vector in vectors.items():
        require_shape(vector, [x.shape[axis]], name)
    return [vector.reshape(along(axis, x.ndim, x.shape[axis])) for vector in vectors.values()]


@TF.op("BiasAdd", "BiasAddV1")
def bias_add(x: Number, bias: Number, *, data_format: Layout = "NHWC") -> Array:
    """x plus a vector along its last axis, or for NCHW along axis 1."""
    require_same_dtype(x, bias)
    require_min_rank(x, 2, "x")
    return x + _per_channel(x, data_format, bias=bias)[0]


@TF.op("FusedBatchNormV3", outputs=[*_STATISTICS, "reserve_space_3"])
def batch_norm(
    x: Float,
    scale: Float,
    offset: Float,
    mean: Float,
    variance: Float,
    *,
    epsilon: float = 1e-4,
    data_format: Layout = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> tuple[Array, ...]:
    """Standardises each channel. In training it uses the biased variance and gives the unbiased.

    Those moments are then averaged into the given ones, with the weight `exponential_avg_factor`.
    """
    require_rank(x, 4, "x")
    scale, offset = _per_channel(x, data_format, scale=scale, offset=offset)
    if is_training:
        axes = [axis for axis, letter in enumerate(data_format) if letter != "C"]
        running = [mean, variance]
        mean, variance = normalization.moments(x, axes)
        count = jnp.asarray(x.size // scale.size).astype(variance.dtype)
        reported = [mean.ravel(), variance.ravel() * (count / jnp.maximum(count - 1, 1))]
        if (weight := exponential_avg_factor) != 1:
            _per_channel(x, data_format, mean=running[0], variance=running[1])
            reported = [
                (1 - weight) * a + weight * b for a, b in zip(running, reported, strict=True)
            ]
    else:
        given = _per_channel(x, data_format, mean=mean, variance=variance)
        mean, variance = lax.stop_gradient(given)
        reported = [mean, variance]
    y = normalization.normalize(x, mean, variance, epsilon, scale, offset)
    statistics = [lax.stop_gradient(v).ravel() for v in (*reported, mean, variance)]
    return y, *statistics, jnp.zeros((), scale.dtype)


@TF.op("FusedBatchNorm", "FusedBatchNormV2", outputs=_STATISTICS)
def older_batch_norm(
    x: Float,
    scale: Float,
    offset: Float,
    mean: Float,
    variance: Float,
    *,
    epsilon: float = 1e-4,
    data_format: Layout = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> tuple[Array, ...]:
    """`tf.FusedBatchNormV3` without its last output."""
    inputs = x, scale, offset, mean, variance
    return batch_norm(
        *inputs,
        epsilon=epsilon,
        data_format=data_format,
        is_training=is_training,
        exponential_avg_factor=exponential_avg_factor,
    )[:5]


@TF.op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Float,
    mean: Float,
    variance: Float,
    beta: Float,
    gamma: Float,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    """Standardises the last axis by given moments, then scales by gamma if asked and adds beta."""
    require_rank(x, 4, "x")
    _per_channel(x, "NHWC", mean=mean, variance=variance, beta=beta, gamma=gamma)
    scale = gamma if scale_after_normalization else None
    return normalization.normalize(x, mean, variance, variance_epsilon, scale, beta)


@TF.op("LRN")
def local_response(
    x: Float, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Array:
    """x / (bias + alpha * sum of squares) ** beta, over the channels within `depth_radius`."""
    require_rank(x, 4, "x")
    require(depth_radius >= 0, f"depth_radius is {depth_radius}, expected 0 or more")
    return response.local_response(x, 3, 2 * depth_radius + 1, bias, alpha, beta)
