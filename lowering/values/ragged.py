"""A batch of sequences as one value: their rows end to end, and where each sequence starts."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard, overload

import jax
import jax.numpy as jnp
from jax import Array

from opcompiler.ir.dtypes import DType


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["rows", "lod", "counts"], meta_fields=[]
)
@dataclasses.dataclass(frozen=True)
class Ragged:
    """`lod` has a vector of offsets for each level, the last of them into `rows`.

    Where only the data can count the rows, as after NMS, they are padded. `counts` then has the
    true number of sequences at each level, and last that of rows. Rows in the padding repeat the
    last real one, so they pass the checks that it passes, and have finite gradients if it has.
    With no levels, this is a dense tensor with padded rows.
    """

    rows: Array
    lod: tuple[Array, ...] = ()
    counts: Array | None = None

    @property
    def dtype(self) -> DType:
        return self.rows.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def starts(self) -> Array:
        return self.lod[-1][:-1]

    @property
    def lengths(self) -> Array:
        return self.lod[-1][1:] - self.starts

    @property
    def owners(self) -> Array:
        """The sequence of each row. For padding it is out of range."""
        return owners(self.lod[-1], self.shape[0])

    def per_sequence(self, rows: Array) -> Ragged | Array:
        """A value with a row for each sequence, which keeps the levels above."""
        counts = None if self.counts is None else self.counts[:-1]
        return Ragged(rows, self.lod[:-1], counts) if self.lod[:-1] or counts is not None else rows

    def refilled(self) -> Ragged:
        """With the last real row written over the padding."""
        if self.counts is None or self.shape[0] == 0:
            return self
        last = jnp.maximum(self.counts[-1] - 1, 0)
        sources = jnp.minimum(jnp.arange(self.shape[0], dtype=last.dtype), last)
        return dataclasses.replace(self, rows=jnp.take(self.rows, sources, axis=0, mode="clip"))

    def trimmed(self, read: Callable[[Array], Any]) -> Ragged:
        """Without padding. `read` gives the value of an array."""
        return self if self.counts is None else self.trimmed_to(read(self.counts).tolist())

    def trimmed_to(self, counts: Iterable[int]) -> Ragged:
        *sequences, rows = counts
        lod = (offsets[: count + 1] for offsets, count in zip(self.lod, sequences, strict=True))
        return Ragged(self.rows[:rows], tuple(lod))


def trim_all(padded: Mapping[str, Ragged], read: Callable[[Array], Any]) -> dict[str, Ragged]:
    """Padded values without their padding. It takes one `read`, as each may cut the program."""
    parts = jax.tree.leaves([x.counts for x in padded.values()])
    counts = iter(read(jnp.concatenate(parts)).tolist())
    return {k: x.trimmed_to(itertools.islice(counts, len(x.lod) + 1)) for k, x in padded.items()}


def exact(x: Any, read: Callable[[Array], Any]) -> Any:
    """A value without padding. It is Ragged only if it has sequences."""
    if not isinstance(x, Ragged):
        return x
    return x.trimmed(read) if x.lod else x.trimmed(read).rows


def rows_of(x: Any) -> Any:
    """The rows of a ragged value. Any other is itself."""
    return x.rows if isinstance(x, Ragged) else x


@overload
def like(x: Ragged, rows: Array) -> Ragged: ...
@overload
def like(x: Array, rows: Array) -> Array: ...
def like(x: Ragged | Array, rows: Array) -> Ragged | Array:
    """`rows`, divided into sequences as `x` is, if it is."""
    return dataclasses.replace(x, rows=rows) if isinstance(x, Ragged) else rows


def is_padded(x: Any) -> TypeGuard[Ragged]:
    return isinstance(x, Ragged) and x.counts is not None


def count_of(x: Ragged | Array) -> Array:
    """The number of real rows."""
    if isinstance(x, Ragged) and x.counts is not None:
        return x.counts[-1]
    return jnp.asarray(x.shape[0], jnp.int32)


def resized(x: Array, size: int) -> Array:
    """The first `size` rows of `x`, and zeros if it has too few."""
    edges = [(0, size - x.shape[0], 0), *[(0, 0, 0)] * (x.ndim - 1)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), edges)


def masked(x: Array, count: Array, filler: Any = 0, axis: int = 0) -> Array:
    """`x`, with `filler` in the rows from `count` on."""
    real = jax.lax.broadcasted_iota(count.dtype, x.shape, axis) < count
    return jnp.where(real, x, jnp.asarray(filler, x.dtype))


def offsets_of(lengths: Array) -> Array:
    return jnp.pad(jnp.cumsum(lengths, dtype=jnp.int32), (1, 0))


def owners(offsets: Array, size: int) -> Array:
    """For each of `size` positions, the last of the `offsets` that is not past it."""
    return jnp.zeros(size, jnp.int32).at[offsets[1:]].add(1, mode="drop").cumsum(dtype=jnp.int32)
