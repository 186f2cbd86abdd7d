"""Two-dimensional convolution, and the forms of it that XLA runs faster on a CPU.

Filters are [out, in / groups, height, width] throughout.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from opcompiler.lowering.context import tuned_for
from opcompiler.lowering.maths.windows import Padding, extent, positions

_MOST_TAPS = 49  # The code for a depthwise filter grows with its area, so stop at 7x7.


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
    if not tuned_for("cpu"):
        layout = "NHWC" if channels_last else "NCHW"
        layouts = (layout, "OIHW", layout)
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
    inputs, per_group, height, width = filters.shape
    flipped = filters.reshape(groups, inputs // groups, per_group, height, width).swapaxes(1, 2)
    flipped = jnp.flip(flipped.reshape(groups * per_group, inputs // groups, height, width), (2, 3))
    reach = [extent(k, d) - 1 for k, d in zip((height, width), dilations, strict=True)]
    border = [(r - before, r - after) for r, (before, after) in zip(reach, padding, strict=True)]
    layout = "NHWC" if channels_last else "NCHW"
    layouts = (layout, "OIHW", layout)
    return lax.conv_general_dilated(x, flipped, (1, 1), border, strides, dilations, layouts, groups)
