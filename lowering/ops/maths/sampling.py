"""Channels-last images of any rank, read between their pixels and over regions."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from opcompiler.lowering.core.checks import is_symbolic
from opcompiler.lowering.core.context import tuned_for
from opcompiler.lowering.ops.maths.arithmetic import divide

_BLOCK = 16  # Regions, whose sums stay in a processor's cache.


def at(images: Array, members: Array, places: Sequence[Array]) -> Array:
    """The pixels of `images[members]` at whole `places` on each axis, and 0 outside the image."""
    index = (members, *(place.astype(jnp.int32) for place in places))
    return images.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def between(images: Array, members: Array, places: Sequence[Array]) -> Array:
    """`at` any places, interpolated linearly along every axis."""

    def neighbours(place: Array) -> list[tuple[Array, Array]]:
        below = jnp.floor(place)
        return [(below, below + 1 - place), (below + 1, place - below)]

    def share(corner: Sequence[tuple[Array, Array]]) -> Array:
        indices, weights = zip(*corner, strict=True)
        return at(images, members, indices) * jnp.asarray(math.prod(weights))[..., None]

    return functools.reduce(jnp.add, map(share, itertools.product(*map(neighbours, places))))


class Bins(NamedTuple):
    """How one axis of some regions is divided."""

    starts: Array  # [regions, bins]
    length: Array  # [regions, 1]
    samples: Array  # [regions, 1], evenly spaced in each bin


def _sample(members: Array, rows: Bins, columns: Bins, turn: Array, images: Array) -> Array:
    """What each bin's sample number `turn` adds to its mean."""
    count = rows.samples * columns.samples
    steps = jnp.divmod(turn, jnp.maximum(columns.samples, 1))
    places, inside = [], []
    for bins, step, size in zip((rows, columns), steps, images.shape[1:3], strict=True):
        along = (step.astype(images.dtype) + 0.5) * bins.length
        place = bins.starts + divide(along, bins.samples.clip(1))
        last = jnp.asarray(size - 1).astype(place.dtype)
        inside.append((turn < count) & (place >= -1) & (place <= last + 1))
        places.append(place.clip(0, last))
    values = between(images, members[:, None, None], [places[0][:, :, None], places[1][:, None]])
    counted = inside[0][:, :, None] & inside[1][:, None]
    return jnp.where(counted[..., None], values / count.clip(1)[..., None, None], 0)


def _summed(rows: Bins, columns: Bins, term: Callable[[Array], Array]) -> Array:
    turns, zero = (rows.samples * columns.samples).max(initial=0), jnp.zeros((), jnp.int32)
    total: Array = lax.fori_loop(zero + 1, turns, lambda i, total: total + term(i), term(zero))
    return total


def bin_means(images: Array, members: Array, rows: Bins, columns: Bins) -> Array:
    """The mean of each bin's samples, as [regions, rows, columns, channels].

    A sample within a pixel of the image is moved onto its edge, and one farther out is 0. The
    number of samples may hang on the data, so the gradient, of `images` only, is a second loop.
    """
    in_blocks = tuned_for("cpu") and not is_symbolic(members.size) and members.size > 2 * _BLOCK
    means: Array = _bin_means(in_blocks, images, members, rows, columns)
    return means


def _means(images: Array, members: Array, rows: Bins, columns: Bins) -> Array:
    return _summed(rows, columns, lambda turn: _sample(members, rows, columns, turn, images))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _bin_means(in_blocks: bool, images: Array, members: Array, rows: Bins, columns: Bins) -> Array:
    """A block takes only the samples that it needs, and those past the last sample are skipped."""
    if not in_blocks:
        return _means(images, members, rows, columns)

    def add_block(number: Array, means: Array) -> Array:
        # The last block may overlap the one before it, as both calls clamp its start.
        block = functools.partial(
            lax.dynamic_slice_in_dim, start_index=number * _BLOCK, slice_size=_BLOCK
        )
        part = _means(images, *jax.tree.map(block, (members, rows, columns)))
        return lax.dynamic_update_slice_in_dim(means, part, number * _BLOCK, 0)

    sampled = (rows.samples * columns.samples)[:, 0] > 0
    end = jnp.where(sampled, jnp.arange(members.size, dtype=jnp.int32) // _BLOCK + 1, 0).max()
    shape = (*rows.starts.shape, columns.starts.shape[1], images.shape[-1])
    means: Array = lax.fori_loop(
        jnp.zeros_like(end), end, add_block, jnp.zeros(shape, images.dtype)
    )
    return means


def _scatter(in_blocks: bool, saved: Any, cotangent: Array) -> tuple[Array, None, None, None]:
    images, members, rows, columns = saved

    def term(turn: Array) -> Any:
        sample = functools.partial(_sample, members, rows, columns, turn)
        return jax.vjp(sample, images)[1](cotangent)[0]

    return _summed(rows, columns, term), None, None, None


_bin_means.defvjp(lambda *inputs: (_bin_means(*inputs), inputs[1:]), _scatter)
