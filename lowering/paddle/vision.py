"""Resizing images, matching them, and sampling point clouds."""

from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.checks import (
    Size,
    at_least,
    is_free,
    require,
    require_rank,
    require_same_dtype,
    require_shape,
)
from opcompiler.lowering.context import static_value
from opcompiler.lowering.maths import matching, pooling, resizing
from opcompiler.lowering.paddle.conventions import Layout, integers, spatial_axes
from opcompiler.lowering.registry import Array, Float, Index, Number, register_op


@register_op(
    "nearest_interp_v2",
    inputs=["X", "OutSize", "SizeTensor", "Scale"],
    outputs=["Out"],
    ignores=["align_mode", "out_d"],
)
def nearest_interp(
    x: Number,
    size_tensor: Index | None = None,
    size_tensors: Sequence[Index] = (),
    scale_tensor: Float | None = None,
    *,
    out_h: int = 0,
    out_w: int = 0,
    scale: Sequence[float] = (),
    align_corners: bool = True,
    data_layout: Layout = "NCHW",
    interp_method: Literal["nearest"] = "nearest",
) -> Array:
    """Resizes images by nearest neighbour: to a size tensor, by a scale, or to `out_h`, `out_w`."""
    require_rank(x, 4, "X")
    axes = spatial_axes(data_layout)
    factors = list(scale if scale_tensor is None else static_value(scale_tensor).ravel().tolist())
    require(len(factors) <= 2, f"expected at most 2 scales, got {len(factors)}")
    factors = [] if size_tensors else (factors * 2)[:2]
    sizes = integers([out_h, out_w], None if size_tensors else size_tensor, size_tensors)
    if factors and size_tensor is None:  # Beside OutSize, a scale still sets the step.
        sizes = [_scaled(x.shape[axis], factor) for axis, factor in zip(axes, factors, strict=True)]
    require(len(sizes) == 2, f"expected 2 output sizes, got {len(sizes)}")
    require(all(at_least(n, 1) for n in sizes), f"the output size {sizes} must be at least 1")
    if sizes == [x.shape[axis] for axis in axes]:
        return x
    for axis, size, factor in zip(axes, sizes, factors or [None, None], strict=True):
        if align_corners:
            step = _ratio(x.shape[axis] - 1, size - 1)
        else:
            step = _ratio(x.shape[axis], size) if factor is None else _ratio(1, factor)
        x = resizing.nearest(x, axis, size, step, offset=0.5 * align_corners)
    return x


def _scaled(size: Size, factor: Size) -> Size:
    if is_free(factor):
        return size * factor
    if is_free(size):
        numerator, denominator = float(np.float32(factor)).as_integer_ratio()
        return size * numerator // denominator
    return int(np.float32(size) * np.float32(factor))


def _ratio(a: Size, b: Size) -> Any:
    """a / b in float32, or 0 where b is 0."""
    if is_free(a) or is_free(b):
        return jnp.asarray(a).astype("float32") / jnp.maximum(jnp.asarray(b), 1).astype("float32")
    return np.float32(a) / np.float32(b) if b else np.float32(0)


@register_op(
    "correlation", inputs=["Input1", "Input2"], outputs=["Output"], ignores=["corr_type_multiply"]
)
def correlation(
    first: Float,
    second: Float,
    *,
    pad_size: int,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
) -> Array:
    """FlowNet's cost volume: a channel of mean patch products for each displacement of Input2."""
    require_same_dtype(first, second)
    require_rank(first, 4, "Input1")
    require_shape(second, first.shape, "Input2")
    require(min(kernel_size, stride1, stride2) > 0, "kernel_size and the strides must be positive")
    require(
        min(pad_size, max_displacement) >= 0, "pad_size and max_displacement cannot be negative"
    )
    _, channels, *sizes = first.shape
    radius, reach = (kernel_size - 1) // 2, max_displacement // stride2
    inner = [size + 2 * (pad_size - radius - max_displacement) for size in sizes]
    require(
        all(at_least(n, 1) for n in inner), f"the displacements leave an output of size {inner}"
    )
    spans = [(size - 1) // stride1 * stride1 + 2 * radius + 1 for size in inner]
    origin = max_displacement - pad_size - radius
    products = matching.displaced_products(
        first, second, origin=origin, sizes=spans, reach=reach, stride=stride2
    )
    sums = pooling.total(products, (2, 3), [2 * radius + 1] * 2, [stride1] * 2, [(0, 0)] * 2)
    return sums / jnp.asarray(kernel_size**2 * channels).astype(first.dtype)


@register_op("farthest_point_sampling", inputs=["X"], outputs=["Output"])
def farthest_point_sampling(x: Float, *, sampled_point_num: int) -> Array:
    """int32 indices: point 0 of each cloud, then each time the point farthest from those so far."""
    require_shape(x, [None, None, 3], "X")
    require(at_least(x.shape[1], 1), "X has no points")
    require(sampled_point_num > 0, f"sampled_point_num is {sampled_point_num}, expected at least 1")
    points = lax.stop_gradient(x).astype(jnp.float32)
    return matching.farthest_points(points, count=sampled_point_num)
