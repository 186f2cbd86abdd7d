"""Resizing along one axis at a time, and sampling images at any point."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from opcompiler.lowering.core.checks import Size, is_free, is_symbolic
from opcompiler.lowering.core.sizes import derived
from opcompiler.lowering.ops.maths.arithmetic import divide, rounded


def ratio(a: Size, b: Size) -> Array | np.float32:
    """a / b in float32, or 0 where b is 0."""
    if is_free(a) or is_free(b):
        quotient = divide(jnp.asarray(a).astype("float32"), jnp.maximum(b, 1))
        return jnp.where(jnp.asarray(b) == 0, 0, quotient)
    bits = derived("ratio", a, b)
    if is_symbolic(bits):
        return lax.bitcast_convert_type(jnp.asarray(bits).astype(jnp.int32), jnp.float32)
    return np.float32(np.int32(bits).view(np.float32).item())


def scaled(size: Size, factor: Any) -> Size:
    """size * factor in float32, rounded down."""
    if is_free(factor):
        return size * factor
    if is_free(size):
        numerator, denominator = float(np.float32(factor)).as_integer_ratio()
        return size * numerator // denominator
    return derived("scaled", size, float(factor))


def _positions(size: Size, step: Array | np.float32, offset: float, centre: float) -> Any:
    """(i + centre) * step + offset in float32, which is a NumPy array if all sizes are fixed."""
    if isinstance(step, Array) or is_symbolic(size):
        counts = jnp.arange(size, dtype=np.int32).astype(np.float32)
        return rounded(rounded(counts + np.float32(centre)) * step) + np.float32(offset)
    return (np.arange(size).astype(np.float32) + np.float32(centre)) * step + np.float32(offset)


def _repeats(old: Size, new: Size, step: Array | np.float32, offset: float, centre: float) -> int:
    """How often nearest resizing repeats each element, if that is all that it does. Or else 0."""
    if isinstance(step, Array) or is_free(old) or is_free(new) or old == 0:
        return 0
    if is_symbolic(times := new // old) or times * old != new:
        return 0
    if is_symbolic(old) and (times.bit_count() != 1 or step * times != 1 or old >= 2**20):
        return 0  # By a power of two nothing is rounded, so two elements show what all do.
    count = 2 if is_symbolic(old) else old
    picks = _positions(count * times, step, offset, centre).astype(np.int32)
    return int(times) if np.array_equal(picks, np.arange(count).repeat(times)) else 0


def nearest(
    x: Array, axis: int, size: Size, step: Array | np.float32, offset: float, centre: float = 0
) -> Array:
    """Element i of the result is element floor((i + centre) * step + offset) of `x`."""
    if times := _repeats(x.shape[axis], size, step, offset, centre):
        return jnp.repeat(x, times, axis)  # A broadcast, which fuses where a gather would not.
    return jnp.take(x, _positions(size, step, offset, centre).astype(np.int32), axis, mode="clip")


def linear(x: Array, axis: int, size: Size, step: Array | np.float32, centre: float) -> Array:
    """Element i of the result is `x` interpolated at (i + centre) * step - centre."""
    positions = _positions(size, step, -centre, centre).clip(0)
    below = positions.astype(np.int32)
    fraction = positions - below.astype(np.float32)
    low, high = (jnp.take(x, i, axis, mode="clip") for i in (below, below + (fraction > 0)))
    result: Array = low + (high - low) * fraction.reshape(size, *[1] * (x.ndim - 1 - axis))
    return result


def cubic(x: Array, axis: int, size: Size, step: Array | np.float32, centre: float) -> Array:
    """As `linear`, through four neighbours with Keys' kernel for a = -0.75. The edges repeat."""
    positions = jnp.asarray(_positions(size, step, -centre, centre))
    neighbours = _four_around(positions)
    weights = _keys((neighbours - positions[:, None]).astype(x.dtype), -0.75)
    return _weighted(x, axis, neighbours, weights)


def tabulated_cubic(
    x: Array, axis: int, size: Size, step: Array | np.float32, centre: float
) -> Array:
    """`cubic` as TensorFlow has it, with positions rounded to 1/1024 of an element.

    With a `centre`, a is -0.5, and the neighbours that are inside share the weight of the others.
    """
    positions = jnp.asarray(_positions(size, step, -centre, centre))
    neighbours = _four_around(positions)
    weights = _keys(
        jnp.round(positions * 1024)[:, None] / 1024 - neighbours, -0.5 if centre else -0.75
    )
    if centre:
        weights = jnp.where(
            (neighbours >= 0) & (neighbours < jnp.asarray(x.shape[axis])), weights, 0
        )
        weights /= weights.sum(1, keepdims=True)
    return _weighted(x, axis, neighbours, weights)


def area(x: Array, axis: int, size: Size, step: Array | np.float32, reach: Size) -> Array:
    """Element i of the result is the mean of `x` from i * step to (i + 1) * step.

    That range touches at most `reach` elements. The edge repeats.
    """
    start, stop = (jnp.asarray(_positions(size, step, 0, edge))[:, None] for edge in (0, 1))
    neighbours = jnp.floor(start) + jnp.arange(reach, dtype=np.int32).astype(np.float32)
    shares = jnp.minimum(neighbours + 1, stop) - jnp.maximum(neighbours, start)
    touched = jnp.minimum(neighbours, jnp.ceil(stop) - 1)  # So that no NaN comes in from beyond.
    return _weighted(x, axis, touched, jnp.maximum(shares, 0) / step)


def _four_around(positions: Array) -> Array:
    return jnp.floor(positions)[:, None] + np.arange(-1, 3, dtype=np.float32)


def _keys(offsets: Array, a: float) -> Array:
    """Keys' cubic kernel, at offsets of up to 2."""
    d = jnp.abs(offsets)
    return jnp.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)


def _weighted(x: Array, axis: int, neighbours: Array, weights: Array) -> Array:
    """For each row of `neighbours`, the weighted sum of those elements. The edges repeat."""
    samples = jnp.take(x, neighbours.astype(jnp.int32), axis, mode="clip")
    return (samples * weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))).sum(axis + 1)


def pixels(images: Array, members: Array, rows: Array, columns: Array) -> Array:
    """Channels-last pixels in float32, at whole positions that broadcast and are kept inside."""
    places = members, rows.astype(jnp.int32), columns.astype(jnp.int32)
    return images.at[places].get(mode="clip", wrap_negative_indices=False).astype(jnp.float32)


def between_pixels(images: Array, members: Array, rows: Array, columns: Array) -> Array:
    """`pixels` at any positions, interpolated along both axes."""

    def blend(positions: Array, sample: Callable[[Array], Array]) -> Array:
        below = jnp.floor(positions)
        low, high = sample(below), sample(jnp.ceil(positions))
        return low + (high - low) * (positions - below)[..., None]

    return blend(rows, lambda y: blend(columns, lambda x: pixels(images, members, y, x)))
