"""Pooling of images and volumes. The ops of each rank come from one definition."""

import math
from typing import Literal

import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.core.checks import checked_indices, require, require_rank, require_shape
from opcompiler.lowering.core.registry import Array, Float, Index, Number, Version, register_version
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import pooling
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.maths.windows import Padding, extent, positions
from opcompiler.lowering.ops.paddle import windows
from opcompiler.lowering.ops.paddle.conventions import Ints, PaddingAlgorithm
from opcompiler.lowering.ops.paddle.windows import Format


def _define_pool(count: int) -> None:
    ones, zeros = (1,) * count, (0,) * count

    @register_version(f"pool{count}d", "1.8")
    @PADDLE.op(f"pool{count}d", inputs=["X"], outputs=["Out"])
    def pool(
        x: Float,
        *,
        pooling_type: Literal["max", "avg"],
        ksize: Ints,
        strides: Ints = ones,
        paddings: Ints = zeros,
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
        global_pooling: bool = False,
        adaptive: bool = False,
        exclusive: bool = True,
        ceil_mode: bool = False,
        data_format: Format = "NCHW",
        paddle_version: Version = "2.6",
    ) -> Array:
        """Max or average pooling. An average leaves the padding out, unless `exclusive` is false.

        With `adaptive`, `ksize` is the output size. As in Paddle 2.6, only an average then adapts
        its ranges: a maximum still slides a window of `ksize`.
        """
        require_rank(x, count + 2, "X")
        axes, sizes = windows.spatial_axes(x, data_format), windows.spatial_sizes(x, data_format)
        window = ones if global_pooling else windows.positive(ksize, count, "ksize")
        if pooling_type == "avg" and (global_pooling or adaptive):
            return pooling.adaptive_average(x, axes, window)
        if global_pooling:
            return pooling.maximum(x, axes, sizes, ones, [(0, 0)] * count)
        strides = windows.positive(strides, count, "strides")
        if adaptive:
            spans = [extent(k, stride) + k - 1 for k, stride in zip(window, strides, strict=True)]
            for axis, span in zip(axes, spans, strict=True):
                x = lax.slice_in_dim(x, 0, core.min_dim(span, x.shape[axis]), axis=axis)
            padding: Padding = [(0, n - x.shape[a]) for a, n in zip(axes, spans, strict=True)]
        else:
            padding = windows.spatial_padding(padding_algorithm, paddings, sizes, window, strides)
            padding = windows.covering(padding, sizes, window, strides, ceil_mode)
        if pooling_type == "max":
            result = pooling.maximum(x, axes, window, strides, padding)
            return jnp.where(result == -jnp.inf, jnp.finfo(x.dtype).min, result)
        counted = [0 if exclusive else before for before, _ in padding]
        if paddle_version == "1.8" and not exclusive:  # Also what `ceil_mode` adds.
            counted = list(window)
        return pooling.average(x, axes, window, strides, padding, counted)


def _define_pool_with_index(count: int) -> None:
    @PADDLE.op(
        f"max_pool{count}d_with_index",
        inputs=["X"],
        outputs=["Out", "Mask"],
        ignores=["pooling_type", "exclusive"],
    )
    def max_pool_with_index(
        x: Float,
        *,
        ksize: Ints,
        strides: Ints = (1,) * count,
        paddings: Ints = (0,) * count,
        global_pooling: bool = False,
        adaptive: bool = False,
        ceil_mode: bool = False,
        padding_algorithm: Literal["EXPLICIT", "VALID"] = "EXPLICIT",
        data_format: Literal["NCHW", "NCDHW"] = "NCHW",
    ) -> tuple[Array, Array]:
        """Max pooling, with the int32 place of each maximum in its flattened channel.

        With `adaptive`, `ksize` is the output size.
        """
        require_rank(x, count + 2, "X")
        sizes, ranges = x.shape[2:], []
        window = (1,) * count if global_pooling else windows.positive(ksize, count, "ksize")
        if global_pooling or adaptive:
            for size, bins in zip(sizes, window, strict=True):
                edges = jnp.arange(bins + 1, dtype=jnp.int32) * size
                ranges.append((edges[:-1] // bins, -(-edges[1:] // bins), size // bins + 2))
            return pooling.located_maximum(x, ranges, jnp.finfo(x.dtype).min)
        strides = windows.positive(strides, count, "strides")
        padding = windows.spatial_padding(padding_algorithm, paddings, sizes, window, strides)
        padding = windows.covering(padding, sizes, window, strides, ceil_mode)
        for size, width, stride, margins in zip(sizes, window, strides, padding, strict=True):
            steps = jnp.arange(positions(size, width, stride, margins), dtype=jnp.int32)
            starts, stops = (jnp.clip(steps * stride - margins[0] + n, 0, size) for n in (0, width))
            ranges.append((starts, stops, width))
        return pooling.located_maximum(x, ranges, jnp.finfo(x.dtype).min)


def _define_unpool(op_type: str, count: int) -> None:
    @PADDLE.op(op_type, inputs=["X", "Indices"], outputs=["Out"])
    def unpool(
        x: Number,
        indices: Index,
        *,
        ksize: Ints,
        strides: Ints = (1,) * count,
        paddings: Ints = (0,) * count,
        output_size: Ints = (0,) * count,
        unpooling_type: Literal["max"] = "max",
        data_format: Literal["NCHW", "NCDHW"] = "NCHW",
    ) -> Array:
        """Puts each element at its index in a flattened channel of zeros.

        Of several with one index, the last wins, and all get its gradient.
        Where `output_size` is not positive, the size is the least that pools to that of X.
        """
        require_rank(x, count + 2, "X")
        require_shape(indices, x.shape, "Indices")
        require(len(output_size) == count, f"output_size needs {count} entries, got {output_size}")
        window = windows.positive(ksize, count, "ksize")
        strides = windows.positive(strides, count, "strides")
        padding = windows.spatial_padding("EXPLICIT", paddings, x.shape[2:], window, strides)
        axes = zip(output_size, x.shape[2:], window, strides, padding, strict=True)
        sizes = [n if n > 0 else extent(m, step) + k - 1 - sum(pad) for n, m, k, step, pad in axes]
        flat = checked_indices(indices, math.prod(sizes), "Indices")
        iotas = (lax.broadcasted_iota(flat.dtype, x.shape, axis) for axis in range(x.ndim))
        image, channel, *grid = iotas
        along = (flat // math.prod(sizes[axis + 1 :]) % sizes[axis] for axis in range(count))
        places, shape = (image, channel, *along), (*x.shape[:2], *sizes)
        order = sum(index * math.prod(x.shape[3 + axis :]) for axis, index in enumerate(grid))
        wins = jnp.zeros(shape, flat.dtype).at[places].max(order)[places] == order
        return jnp.zeros(shape, x.dtype).at[places].add(with_gradient_of(x, jnp.where(wins, x, 0)))


_define_unpool("unpool", 2)
_define_unpool("unpool3d", 3)
for _count in (2, 3):
    _define_pool(_count)
    _define_pool_with_index(_count)
