"""Normalisation over a batch, a layer, groups of channels or neighbouring ones, and of weights."""

import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.core.checks import (
    at_least,
    require,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.registry import Array, Float, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import pooling
from opcompiler.lowering.ops.maths.arithmetic import constant
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.maths.normalization import moments, normalize
from opcompiler.lowering.ops.paddle.windows import Format, channel_axis


def _epsilon(value: float, version: Version) -> np.float32:
    epsilon, most = np.float32(value), math.inf if version == "3.3" else 1e-3
    require(0 <= epsilon <= np.float32(most), f"epsilon is {value}, expected one in [0, {most}]")
    return epsilon


def _per_channel(x: Array, channel: int, vector: Array, name: str) -> Array:
    """A vector with an entry for each channel, shaped to broadcast against `x`."""
    require_shape(vector, [x.shape[channel]], name)
    return jnp.expand_dims(vector, [axis for axis in range(x.ndim) if axis != channel])


_BATCH_INPUTS = ["X", "Mean", "Variance", "Scale", "Bias", "MomentumTensor"]
_BATCH_OUTPUTS = ["Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance", "ReserveSpace"]


@register_version("batch_norm", "3.3")
@PADDLE.op("batch_norm", inputs=_BATCH_INPUTS, outputs=_BATCH_OUTPUTS)
@PADDLE.op("sync_batch_norm", inputs=_BATCH_INPUTS, outputs=_BATCH_OUTPUTS)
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
    data_layout: Format = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    paddle_version: Version = "2.6",
) -> tuple[Array, ...]:
    """Standardises each channel. Training uses the batch's moments and updates the running ones.

    The running variance is the biased one, and SavedVariance holds 1 / sqrt(variance + epsilon).
    """
    require(2 <= x.ndim <= 5, f"X has rank {x.ndim}, expected 2 to 5")
    channel = channel_axis(x, data_layout)
    others = [axis for axis in range(x.ndim) if axis != channel]
    small = _epsilon(epsilon, paddle_version)
    per_channel = functools.partial(_per_channel, x, channel)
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


@register_version("layer_norm", "1.8", "2.0", "3.3")
@PADDLE.op("layer_norm", inputs=["X", "Scale", "Bias"], outputs=["Y", "Mean", "Variance"])
def layer_norm(
    x: Float,
    scale: Float | None = None,
    bias: Float | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
    paddle_version: Version = "2.6",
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
    y = normalize(x, mean, variance, _epsilon(epsilon, paddle_version), scale, bias)
    if paddle_version in ("1.8", "2.0"):
        return y, mean.ravel(), variance.ravel()
    return y, mean.squeeze(axes), variance.squeeze(axes)


@PADDLE.op("group_norm", inputs=["X", "Scale", "Bias"], outputs=["Y", "Mean", "Variance"])
def group_norm(
    x: Float,
    scale: Float | None = None,
    bias: Float | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: Format = "NCHW",
) -> tuple[Array, Array, Array]:
    """Standardises each group of channels of each sample. Mean and Variance are [N, groups]."""
    require_min_rank(x, 2, "X")
    channel = channel_axis(x, data_layout)
    require(at_least(groups, 1), f"groups is {groups}, expected at least 1")
    require_size(x.shape[channel] % groups, 0, "the number of channels, modulo groups,")

    def grouped(y: Array) -> Array:
        split = groups, y.shape[channel] // groups
        return y.reshape(*y.shape[:channel], *split, *y.shape[channel + 1 :])

    scale = None if scale is None else grouped(_per_channel(x, channel, scale, "Scale"))
    bias = None if bias is None else grouped(_per_channel(x, channel, bias, "Bias"))
    axes = tuple(axis for axis in range(1, x.ndim + 1) if axis != channel)
    mean, variance = moments(grouped(x), axes)
    y = normalize(grouped(x), mean, variance, constant(epsilon, mean.dtype), scale, bias)
    return y.reshape(x.shape), mean.squeeze(axes), variance.squeeze(axes)


@PADDLE.op(
    "instance_norm",
    inputs=["X", "Scale", "Bias"],
    outputs=["Y", "SavedMean", "SavedVariance"],
    ignores=["momentum", "data_format"],
)
def instance_norm(
    x: Float, scale: Float | None = None, bias: Float | None = None, *, epsilon: float = 1e-5
) -> tuple[Array, Array, Array]:
    """Standardises each channel of each sample. SavedVariance is 1 / sqrt(variance + epsilon)."""
    require(2 <= x.ndim <= 5, f"X has rank {x.ndim}, expected 2 to 5")
    y, mean, variance = group_norm(x, scale, bias, groups=x.shape[1], epsilon=epsilon)
    return y, mean.ravel(), lax.rsqrt(variance + constant(epsilon, mean.dtype)).ravel()


@PADDLE.op("affine_channel", inputs=["X", "Scale", "Bias"], outputs=["Out"])
def affine_channel(
    x: Float, scale: Float, bias: Float, *, data_layout: Format = "AnyLayout"
) -> Array:
    """Scales and shifts each channel. The channels come last unless `data_layout` is NCHW."""
    require_same_dtype(x, scale, bias)
    require_min_rank(x, 2, "X")
    channel = 1 if data_layout == "NCHW" else x.ndim - 1
    return x * _per_channel(x, channel, scale, "Scale") + _per_channel(x, channel, bias, "Bias")


@PADDLE.op("lrn", inputs=["X"], outputs=["Out", "MidOut"])
def lrn(
    x: Float,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Format = "AnyLayout",
) -> tuple[Array, Array]:
    """x / MidOut ** beta, where MidOut is k + alpha * the sum of squares over `n` channels."""
    require_rank(x, 4, "X")
    require(n > 0 and n % 2, f"n is {n}, expected a positive odd number")
    squares = pooling.total(x * x, [channel_axis(x, data_format)], [n], [1], [(n // 2, n // 2)])
    middle = constant(k, x.dtype) + constant(alpha, x.dtype) * squares
    return x * middle ** -constant(beta, x.dtype), middle


@jax.custom_vjp
def _with_fixed_gradients(y: Array, inputs: Any, gradients: Any) -> Array:
    """`y`. Whenever it is differentiated, `inputs` get `gradients`, whatever the cotangent."""
    return y


_with_fixed_gradients.defvjp(lambda y, _, gradients: (y, gradients), lambda x, dy: (dy, x, None))


@PADDLE.op(
    "data_norm",
    inputs=["X", "BatchSize", "BatchSum", "BatchSquareSum", "scale_w", "bias"],
    outputs=["Y", "Means", "Scales"],
    ignores=["data_layout", "summary_decay_rate", "sync_stats"],
)
def data_norm(
    x: Float,
    count: Float,
    total: Float,
    squares: Float,
    scale: Float | None = None,
    bias: Float | None = None,
    *,
    epsilon: float = 1e-4,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Array, Array, Array]:
    """Normalises the columns of X by stored statistics: a count, a sum and a sum of squares.

    As on Paddle's CPU, it does not update them, and their gradients are the batch's own statistics.
    With `slot_dim`, a group of that many columns gives 0 in a row where its first one is 0.
    """
    require_rank(x, 2, "X")
    stored = count, total, squares
    for vector, name in zip(stored, ["BatchSize", "BatchSum", "BatchSquareSum"], strict=True):
        require_same_dtype(x, vector)
        require_shape(vector, x.shape[1:], name)
    means, scales = lax.stop_gradient((total / count, jnp.sqrt(count / squares)))
    shown = jnp.ones_like(x, bool)
    if slot_dim > 0:
        require_size(x.shape[1], x.shape[1] // slot_dim * slot_dim, "the width of X, in slots,")
        shown = ~jnp.repeat(jnp.abs(x[:, ::slot_dim]) < constant(1e-7, x.dtype), slot_dim, 1)

    if enable_scale_and_shift:
        require(scale is not None and bias is not None, "expected scale_w and bias")
        assert scale is not None
        assert bias is not None
        y = jnp.where(shown, (jnp.where(shown, x, 0) - means) * scales, 0)
        y = y * _per_channel(x, 1, scale, "scale_w") + _per_channel(x, 1, bias, "bias")
        y = jnp.where(shown, y, 0)
    else:  # Paddle's gradient then reaches the hidden slots too.
        y = with_gradient_of(x * scales, jnp.where(shown, (x - means) * scales, 0))
    rows, sums, spread = (
        jnp.where(shown, term, 0).sum(0) for term in (jnp.ones_like(x), x, jnp.square(x - means))
    )
    divisor = jnp.maximum(rows, 1) if slot_dim > 0 else 1
    seen = rows / divisor, sums / divisor, spread / divisor + rows * constant(epsilon, x.dtype)
    return _with_fixed_gradients(y, stored, lax.stop_gradient(seen)), means, scales


@PADDLE.op("spectral_norm", inputs=["Weight", "U", "V"], outputs=["Out"])
def spectral_norm(
    weight: Float,
    u: Float,
    v: Float,
    *,
    dim: Literal[0, 1] = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
) -> Array:
    """Weight over sigma, its largest singular value as a matrix with a row for each of `dim`.

    Power iteration estimates sigma from U and V, which are not updated. The gradient is Paddle's,
    which is not the true one: each element's is scaled by (1 - u v' sum(Out)) / sigma.
    """
    require_same_dtype(weight, u, v)
    require_min_rank(weight, 2, "Weight")
    require(power_iters >= 0, f"power_iters is {power_iters}, expected at least 0")
    turned = jnp.moveaxis(weight, dim, 0)
    matrix, u, v = lax.stop_gradient((lax.collapse(turned, 1), u.ravel(), v.ravel()))
    require_size(u.size, matrix.shape[0], "the number of elements of U")
    require_size(v.size, matrix.shape[1], "the number of elements of V")

    def unit(x: Array) -> Array:
        return x / (jnp.sqrt(jnp.square(x).sum()) + constant(eps, x.dtype))

    def iterate(_: Array, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        v = unit(vectors[0] @ matrix)
        return unit(matrix @ v), v

    u, v = lax.fori_loop(0, power_iters, iterate, (u, v))
    sigma = u @ (matrix @ v)
    slope = (1 - u[:, None] * v * (matrix / sigma).sum()) / sigma
    result = with_gradient_of(turned * slope.reshape(turned.shape), turned / sigma)
    return jnp.moveaxis(result, 0, dim)
