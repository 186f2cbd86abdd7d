"""Batch and layer normalisation."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.checks import require, require_shape, scalar
from opcompiler.lowering.maths.arithmetic import constant
from opcompiler.lowering.maths.normalization import moments, normalize
from opcompiler.lowering.paddle.conventions import Layout
from opcompiler.lowering.registry import Array, Float, register_op


def _epsilon(value: float) -> np.float32:
    epsilon = np.float32(value)
    require(0 <= epsilon <= np.float32(1e-3), f"epsilon is {value}, expected one in [0, 0.001]")
    return epsilon


@register_op(
    "batch_norm",
    inputs=["X", "Mean", "Variance", "Scale", "Bias", "MomentumTensor"],
    outputs=["Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance", "ReserveSpace"],
)
def batch_norm(
    x: Float,
    running_mean: Float,
    running_variance: Float,
    scale: Float | None = None,
    bias: Float | None = None,
    momentum_tensor: Float | None = None,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    data_layout: Layout = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Array, ...]:
    """Standardises each channel. Training uses the batch's moments and updates the running ones.

    The running variance is the biased one, and SavedVariance holds 1 / sqrt(variance + epsilon).
    """
    require(2 <= x.ndim <= 5, f"X has rank {x.ndim}, expected 2 to 5")
    channel = x.ndim - 1 if data_layout == "NHWC" else 1
    others = [axis for axis in range(x.ndim) if axis != channel]
    small = _epsilon(epsilon)

    def per_channel(vector: Array, name: str) -> Array:
        require_shape(vector, [x.shape[channel]], name)
        return jnp.expand_dims(vector, others)

    running = lax.stop_gradient([running_mean, running_variance])
    mean, variance = map(per_channel, running, ["Mean", "Variance"])
    if not use_global_stats and (trainable_statistics or not is_test):
        mean, variance = moments(x, others)
        kept = constant(momentum, mean.dtype)
        kept = kept if momentum_tensor is None else scalar(momentum_tensor, "MomentumTensor")
        running = [
            lax.stop_gradient(old * kept + new.ravel() * (1 - kept)).astype(old.dtype)
            for old, new in zip(running, (mean, variance), strict=True)
        ]
    else:
        running = [running_mean, running_variance]
    scale = None if scale is None else per_channel(scale, "Scale")
    bias = None if bias is None else per_channel(bias, "Bias")
    y = normalize(x, mean, variance, small, scale, bias)
    return y, *running, mean.ravel(), lax.rsqrt(variance + small).ravel(), jnp.zeros(0, x.dtype)


@register_op("layer_norm", inputs=["X", "Scale", "Bias"], outputs=["Y", "Mean", "Variance"])
def layer_norm(
    x: Float,
    scale: Float | None = None,
    bias: Float | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Array, Array, Array]:
    """Standardises over the axes from `begin_norm_axis` on. Scale and Bias are flat."""
    inside = 0 <= begin_norm_axis < x.ndim
    require(inside, f"begin_norm_axis {begin_norm_axis} is out of range for rank {x.ndim}")
    shape = x.shape[begin_norm_axis:]

    def shaped(vector: Array | None, name: str) -> Array | None:
        if vector is None:
            return None
        require_shape(vector, [math.prod(shape)], name)
        return vector.reshape(shape)

    axes = tuple(range(begin_norm_axis, x.ndim))
    mean, variance = moments(x, axes)
    scale, bias = shaped(scale, "Scale"), shaped(bias, "Bias")
    y = normalize(x, mean, variance, _epsilon(epsilon), scale, bias)
    return y, mean.squeeze(axes), variance.squeeze(axes)
