"""Pools boxes of images into grids of bins. Box i, in pixels, lies in the image `members[i]`."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from opcompiler.lowering.core.checks import Size
from opcompiler.lowering.core.context import check
from opcompiler.lowering.ops.maths import pooling, sampling
from opcompiler.lowering.ops.maths.arithmetic import divide
from opcompiler.lowering.values.ragged import masked


def means(
    images: Array,
    members: Array,
    boxes: Array,
    count: Array,
    grid: tuple[int, int],
    ratio: int,
    aligned: bool,
) -> Array:
    """RoIAlign on channels-last images: the mean of bilinear samples in each bin.

    A bin has `ratio` samples each way, or if that is not positive, one for each pixel. An `aligned`
    box is moved back by half a pixel, and any other is at least a pixel wide and high. Boxes from
    `count` on are padding, and take no samples.
    """

    def bins(start: Array, stop: Array, parts: int) -> sampling.Bins:
        length = stop - start if aligned else jnp.maximum(stop - start, 1)
        length = divide(length, jnp.asarray(parts, images.dtype))
        samples = jnp.full_like(length, ratio) if ratio > 0 else jnp.ceil(length)
        check(samples < 2**15, "ROIs holds a box that is far too large, or not finite")
        samples = jnp.where(samples < 2**15, samples.clip(0), 0).astype(jnp.int32)
        starts = start + jnp.arange(parts, dtype=images.dtype) * length
        return sampling.Bins(starts, length, masked(samples, count))

    left, top, right, bottom = jnp.split(boxes - 0.5 * aligned, 4, 1)
    rows, columns = bins(top, bottom, grid[0]), bins(left, right, grid[1])
    return sampling.bin_means(images, members, rows, columns)


def maxima(
    images: Array, members: Array, boxes: Array, grid: tuple[int, int]
) -> tuple[Array, Array]:
    """RoIPool on channels-first images: each bin's maximum, and its int32 place in the channel.

    Boxes are rounded to pixels. An empty bin gives 0, at -1.
    """

    def bins(first: Array, last: Array, count: int, size: Size) -> tuple[Array, Array, Size]:
        length = divide(jnp.maximum(last - first + 1, 1), jnp.asarray(count, images.dtype))
        edges = jnp.arange(count + 1, dtype=images.dtype) * length
        ends = jnp.floor(edges[:-1]), jnp.ceil(edges[1:])
        starts, stops = ((first + end).astype(jnp.int32).clip(0, size) for end in ends)
        return starts, stops, size

    def pool(region: Any) -> tuple[Array, Array]:
        (left, top, right, bottom), member = region
        rows = bins(top, bottom, grid[0], images.shape[2])
        columns = bins(left, right, grid[1], images.shape[3])
        return pooling.located_maximum(images[member], [rows, columns], empty=0)

    values, places = lax.map(pool, (lax.round(boxes), members))
    return values, places
