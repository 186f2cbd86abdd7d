"""Convolution, and the two-dimensional forms of it that XLA runs faster on a CPU.

Filters are [out, in / groups, *spatial sizes] throughout.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from opcompiler.lowering.context import tuned_for
from opcompiler.lowering.maths.windows import Padding, extent, positions

_MOST_TAPS = 49  # The code for a depthwise filter grows with its area, so stop at 7x7.


def _layouts(rank: int, channels_last: bool) -> tuple[str, str, str]:
    spatial = "DHW"[5 - rank :]
    layout = f"N{spatial}C" if channels_last else f"NC{spatial}"
    return layout, f"OI{spatial}", layout


def _aborts_xla(filters: Array, strides: Sequence[int], padding: Padding) -> bool:
    """Whether an axis has a kernel of 2, a stride of 2 and a padding of 1.

    XLA mistakes that axis of the transposed convolution for a group, and if the input is small its
    simplifier ends the process. Such padding is therefore applied apart from the convolution.
    """
    axes = zip(filters.shape[2:], strides, padding, strict=True)
    return any((kernel, stride, before) == (2, 2, 1) for kernel, stride, (before, _) in axes)


def _padded(x: Array, padding: Padding, channels_last: bool) -> Array:
    """Negative padding crops."""
    widths = [(before, after, 0) for before, after in padding]
    widths.insert(len(widths) if channels_last else 0, (0, 0, 0))
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *widths])


def convolve(
    x: Array,
    filters: Array,
    *,
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
    groups: int,
    channels_last: bool,
) -> Array:
    if _aborts_xla(filters, strides, padding):
        x, padding = _padded(x, padding, channels_last), [(0, 0)] * len(padding)
    if x.ndim != 4 or not tuned_for("cpu"):
        layouts = _layouts(x.ndim, channels_last)
        return lax.conv_general_dilated(
            x, filters, strides, padding, None, dilations, layouts, groups
        )

    # XLA cancels the transposes between neighbours, so a whole network stays channels-last.
    x = x if channels_last else x.transpose(0, 2, 3, 1)
    filters = filters.transpose(2, 3, 1, 0)
    height, width, inputs_per_group, _ = filters.shape
    # Adding up the taps one by one would lose bits in half precision.
    if groups > 1 and inputs_per_group == 1 and height * width <= _MOST_TAPS and x.itemsize >= 4:
        y = _depthwise(x, filters, strides, padding, dilations)
    else:
        layouts = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, filters, strides, padding, None, dilations, layouts, groups)
    return y if channels_last else y.transpose(0, 3, 1, 2)


def _depthwise(
    x: Array, filters: Array, strides: Sequence[int], padding: Padding, dilations: Sequence[int]
) -> Array:
    """A sum of shifted slices, which XLA fuses into one loop, vectorised along the channels."""
    height, width, _, outputs = filters.shape
    windows = map(extent, (height, width), dilations)
    rows, columns = map(positions, x.shape[1:3], windows, strides, padding)
    if outputs != x.shape[3]:
        x = jnp.repeat(x, outputs // x.shape[3], axis=3)
    # Without the barrier, XLA computes whatever made `x` again for every tap.
    x = lax.optimization_barrier(jnp.pad(x, [(0, 0), *padding, (0, 0)]))

    def tap(i: int, j: int) -> Array:
        top, left = i * dilations[0], j * dilations[1]
        end = (
            x.shape[0],
            top + extent(rows, strides[0]),
            left + extent(columns, strides[1]),
            outputs,
        )
        return lax.slice(x, (0, top, left, 0), end, (1, *strides, 1)) * filters[i, j, 0]

    return functools.reduce(lax.add, (tap(i, j) for i in range(height) for j in range(width)))


def convolve_transposed(
    x: Array,
    filters: Array,
    *,
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int],
    groups: int,
    channels_last: bool,
) -> Array:
    """The transpose of `convolve` with the same arguments. Negative padding extends the result."""
    inputs, per_group, *kernel = filters.shape
    flipped = filters.reshape(groups, inputs // groups, per_group, *kernel).swapaxes(1, 2)
    flipped = flipped.reshape(groups * per_group, inputs // groups, *kernel)
    flipped = jnp.flip(flipped, range(2, x.ndim))
    reach = [extent(k, d) - 1 for k, d in zip(kernel, dilations, strict=True)]
    spare = int(_aborts_xla(filters, strides, padding))
    border = [(r - low + spare, r - high) for r, (low, high) in zip(reach, padding, strict=True)]
    layouts, steps = _layouts(x.ndim, channels_last), [1] * len(kernel)
    y = lax.conv_general_dilated(x, flipped, steps, border, strides, dilations, layouts, groups)
    return _padded(y, [(-spare, 0)] * len(kernel), channels_last) if spare else y
