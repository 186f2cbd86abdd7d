"""Ops on the sequences of a ragged batch. They work on the last level of its LoD."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import (
    require,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import any_size, check, static_value, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, RaggedFloat
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.arithmetic import constant, rounded
from opcompiler.lowering.ops.maths.sequences import in_rows_of, lined_up, pick, positions
from opcompiler.lowering.ops.paddle.conventions import Ints
from opcompiler.lowering.values.ragged import (
    Ragged,
    count_of,
    like,
    offsets_of,
    owners,
    rows_of,
)

_ONE: dict[str, Any] = {"inputs": ["X"], "outputs": ["Out"]}


def _column(vector: Array, rank: int) -> Array:
    return vector.reshape(vector.shape[0], *[1] * (rank - 1))


def _total(x: Ragged, rows: Array) -> Array:
    return jax.ops.segment_sum(rows, x.owners, x.starts.shape[0], indices_are_sorted=True)


def _peak(x: Ragged, rows: Array) -> Array:
    rows = lax.stop_gradient(rows)
    return jax.ops.segment_max(rows, x.owners, x.starts.shape[0], indices_are_sorted=True)


@PADDLE.op("sequence_pool", inputs=["X"], outputs=["Out", "MaxIndex"])
def sequence_pool(
    x: RaggedFloat,
    *,
    pooltype: Literal["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"] = "AVERAGE",
    pad_value: float = 0.0,
) -> tuple[Ragged | Array, Ragged | Array]:
    """A row for each sequence, or `pad_value` if it is empty. The first maximum gets the gradient.

    SQRT is the sum over the root of the length.
    """
    require_min_rank(x.rows, 1, "X")
    lengths = _column(x.lengths, x.rows.ndim)
    chosen = jnp.full((lengths.shape[0], *x.shape[1:]), -1, jnp.int32)
    if pooltype == "MAX":
        rows = lax.broadcasted_iota(jnp.int32, x.shape, 0)
        rows = jnp.where(x.rows < pick(_peak(x, x.rows), x.owners), x.shape[0], rows)
        chosen = jnp.where(lengths > 0, -_peak(x, -rows), -1)
        out = _total(x, jnp.where(rows == pick(chosen, x.owners), x.rows, 0))
    elif pooltype in ("FIRST", "LAST"):
        out = pick(x.rows, x.starts if pooltype == "FIRST" else x.lod[-1][1:] - 1)
    else:
        size = jnp.maximum(lengths, 1).astype(x.dtype)
        out = _total(x, x.rows)
        out = out if pooltype == "SUM" else out / (jnp.sqrt(size) if pooltype == "SQRT" else size)
    out = jnp.where(lengths > 0, out, constant(pad_value, x.dtype))
    return x.per_sequence(out), x.per_sequence(chosen)


@PADDLE.op("sequence_softmax", **_ONE, ignores=["data_format"])
def sequence_softmax(x: RaggedFloat) -> Ragged:
    """The softmax of each sequence of single numbers."""
    require_size(math.prod(x.shape[1:]), 1, "the number of elements in a row of X")
    real = _column(x.owners < x.starts.shape[0], x.rows.ndim)
    logits = rounded(x.rows)
    weights = jnp.exp(jnp.where(real, logits - pick(_peak(x, logits), x.owners), 0))
    return like(x, weights / jnp.where(real, pick(_total(x, weights), x.owners), 1))


@PADDLE.op("sequence_conv", inputs=["X", "Filter", "PaddingData"], outputs=["Out"])
def sequence_conv(
    x: RaggedFloat,
    filter: Float,
    padding: Float | None = None,
    *,
    contextLength: int,
    contextStart: int = 0,
    contextStride: Literal[1] = 1,
    paddingTrainable: bool = False,
) -> Ragged:
    """Multiplies Filter with `contextLength` rows, from `contextStart` rows after each one.

    Beyond the ends of a sequence are zeros, or with `paddingTrainable` the rows of PaddingData.
    """
    require_rank(x.rows, 2, "X")
    require_same_dtype(x.rows, filter)
    require(contextLength > 0, f"contextLength is {contextLength}, expected at least 1")
    require_rank(filter, 2, "Filter")
    width = filter.shape[0] // contextLength
    require_size(x.shape[1], width, "the width of X")
    require_size(filter.shape[0], contextLength * width, "axis 0 of Filter")
    shifts = jnp.arange(contextStart, contextStart + contextLength, dtype=jnp.int32)
    wanted = positions(x)[:, None] + shifts
    past_end = wanted - pick(x.lengths, x.owners)[:, None]
    outside = jnp.zeros((), x.dtype)
    if paddingTrainable:
        before, after = max(-contextStart, 0), max(contextStart + contextLength - 1, 0)
        require(padding is not None, "paddingTrainable needs the input PaddingData")
        assert padding is not None
        require_shape(padding, [before + after, width], "PaddingData")
        outside = pick(padding, before + jnp.where(wanted < 0, wanted, past_end))
    inside = pick(x.rows, jnp.arange(x.shape[0], dtype=jnp.int32)[:, None] + shifts)
    windows = jnp.where(((wanted >= 0) & (past_end < 0))[..., None], inside, outside)
    return like(x, windows.reshape(x.shape[0], filter.shape[0]) @ filter)


@PADDLE.op("sequence_reverse", inputs=["X"], outputs=["Y"])
def sequence_reverse(x: Ragged) -> Ragged:
    """Each sequence backwards."""
    return like(x, pick(x.rows, pick(x.lod[-1][1:], x.owners) - 1 - positions(x)))


@PADDLE.op("sequence_expand", inputs=["X", "Y"], outputs=["Out"])
def sequence_expand(x: Ragged | Array, y: Ragged, *, ref_level: int = -1) -> Ragged | Array:
    """Repeats each sequence of X, or each row if it has none, by a length at `ref_level` of Y.

    An X with several levels counts as having none. Paddle refuses one, but drops the levels sooner.
    """
    levels = len(y.lod)
    require(-1 <= ref_level < levels, f"ref_level is {ref_level}, and Y has {levels} level(s)")
    require_min_rank(rows_of(x), 2, "X")
    level = ref_level % levels
    counts = None if y.counts is None else y.counts[level : level + 2]
    room = y.shape[0] if level == levels - 1 else y.lod[level + 1].shape[0] - 1
    copies = Ragged(owners(y.lod[level], room), (y.lod[level],), counts)
    if not (isinstance(x, Ragged) and len(x.lod) == 1):
        rows = pick(lined_up(x, copies, "X"), copies.rows)
        return rows if counts is None else Ragged(rows, (), counts[1:])

    starts, lengths = (lined_up(x.per_sequence(v), copies, "X") for v in (x.starts, x.lengths))
    offsets = offsets_of(lengths.at[copies.rows].get(mode="fill", fill_value=0))
    totals = None if counts is None else jnp.stack([count_of(copies), offsets[-1]])
    out = Ragged(jnp.zeros(static_value(offsets[-1]).item(), bool), (offsets,), totals)
    return like(out, pick(x.rows, pick(pick(starts, copies.rows), out.owners) + positions(out)))


@PADDLE.op("sequence_expand_as", inputs=["X", "Y"], outputs=["Out"])
def sequence_expand_as(x: Ragged | Array, y: Ragged) -> Ragged:
    """Repeats each row of X for the length of a sequence of Y."""
    require_min_rank(rows_of(x), 2, "X")
    return like(y, pick(lined_up(x, y, "X"), y.owners))


@PADDLE.op("sequence_pad", inputs=["X", "PadValue"], outputs=["Out", "Length"])
def sequence_pad(
    x: Ragged, pad_value: Array, *, padded_length: int = -1
) -> tuple[Ragged | Array, Ragged | Array]:
    """A dense [sequences, `padded_length`, ...], by default as long as the longest, and lengths."""
    require_min_rank(x.rows, 2, "X")
    require_same_dtype(x.rows, pad_value)
    if pad_value.size != 1:
        require_shape(pad_value, x.shape[1:], "PadValue")
    longest = x.lengths.max(initial=0)
    if padded_length == -1:
        padded_length = static_value(longest).item()
    else:
        message = f"a sequence has {{}} rows, and padded_length is {padded_length}"
        check(longest <= padded_length, message, longest)
    steps = jnp.arange(padded_length, dtype=jnp.int32)
    inside = jnp.expand_dims(steps < x.lengths[:, None], range(2, x.rows.ndim + 1))
    filler = lax.stop_gradient(pad_value.reshape(()) if pad_value.size == 1 else pad_value)
    out = jnp.where(inside, pick(x.rows, x.starts[:, None] + steps), filler)
    last = Ragged(x.rows, x.lod[-1:], None if x.counts is None else x.counts[-2:])
    return last.per_sequence(out), last.per_sequence(x.lengths.astype(jnp.int64))


@PADDLE.op("sequence_unpad", inputs=["X", "Length"], outputs=["Out"])
def sequence_unpad(x: Ragged | Array, length: Ragged | Array) -> Ragged | Array:
    """The first Length rows of each entry of X, as sequences."""
    rows = rows_of(x)
    require_min_rank(rows, 2, "X")
    require_rank(rows_of(length), 1, "Length")
    require(length.dtype.kind == "i", f"Length is {length.dtype}, expected int32 or int64")
    batch, steps = rows.shape[:2]
    flat = rows.reshape(batch * steps, *(rows.shape[2:] or [1]))
    if types_only():
        return _any_number_of(flat)
    lengths = in_rows_of(length, x, "Length")
    wrong = (lengths < 0) | (lengths > steps)
    check(~wrong, f"Length holds {{}}, expected 0 to {steps}", (lengths * wrong).sum())
    offsets = offsets_of(lengths)
    out = Ragged(flat, (offsets,), jnp.stack([count_of(x), offsets[-1]]))
    return like(out, pick(flat, out.owners * steps + positions(out)))


def _any_number_of(rows: Array) -> Array:
    """While a program is built, a result whose rows only the data can count."""
    return jnp.zeros((any_size(), *rows.shape[1:]), rows.dtype)


@PADDLE.op("sequence_concat", **_ONE)
def sequence_concat(xs: Sequence[Ragged]) -> Ragged | Array:
    """Joins the first sequences of all inputs, then the second ones, and so on."""
    require_same_dtype(*(x.rows for x in xs))
    for x in xs:
        require_shape(x.rows, [None, *xs[0].shape[1:]], "an input")
    rows = jnp.concatenate([x.rows for x in xs])
    if types_only():
        return rows
    require(all(len(x.lod) == 1 for x in xs), "each input must have exactly 1 level")
    lengths = jnp.stack([lined_up(x.per_sequence(x.lengths), xs[0], "an input") for x in xs], 1)
    bases = offsets_of(jnp.array([x.shape[0] for x in xs]))
    starts = [lined_up(x.per_sequence(x.starts), xs[0], "an input") for x in xs]
    counts = jnp.stack([count_of(xs[0].per_sequence(starts[0])), sum(map(count_of, xs))])
    pieces = Ragged(rows, (offsets_of(lengths.ravel()),))
    sources = pick((jnp.stack(starts, 1) + bases[:-1]).ravel(), pieces.owners) + positions(pieces)
    is_exact = all(x.counts is None for x in xs)
    return Ragged(pick(rows, sources), (pieces.lod[0][:: len(xs)],), None if is_exact else counts)


@PADDLE.op("sequence_reshape", **_ONE)
def sequence_reshape(x: Ragged, *, new_dim: int) -> Ragged | Array:
    """The same elements in each sequence, in rows of `new_dim`."""
    require_rank(x.rows, 2, "X")
    require(new_dim > 0, f"new_dim is {new_dim}, expected at least 1")
    if types_only():
        return _any_number_of(jnp.zeros((1, new_dim), x.dtype))
    elements = x.lod[-1] * x.shape[1]
    check(elements % new_dim == 0, f"a sequence does not divide into rows of {new_dim}")
    size, offsets = x.rows.size // new_dim, elements // new_dim
    rows = x.rows.ravel()[: size * new_dim].reshape(size, new_dim)
    counts = None if x.counts is None else x.counts.at[-1].set(offsets[-1])
    return Ragged(rows, (*x.lod[:-1], offsets), counts)


@PADDLE.op("sequence_slice", inputs=["X", "Offset", "Length"], outputs=["Out"])
def sequence_slice(x: Ragged, offset: Index, length: Index) -> Ragged | Array:
    """Length rows of each sequence, from its Offset on."""
    if types_only():
        return _any_number_of(x.rows)
    first, lengths = (lined_up(v.ravel(), x, "Offset or Length") for v in (offset, length))
    inside = (first >= 0) & (lengths >= 0) & (first + lengths <= x.lengths)
    check(inside, "the slice of sequence {} does not lie within it", jnp.argmin(inside))
    offsets = offsets_of(lengths)
    counts = jnp.stack([jnp.int32(offset.size), offsets[-1]])
    out = Ragged(x.rows, (offsets,), counts)
    return like(out, pick(x.rows, pick(x.starts + first, out.owners) + positions(out)))


@PADDLE.op("lod_reset", inputs=["X", "Y"], outputs=["Out"])
def lod_reset(
    x: Ragged | Array,
    y: Ragged | Array | None = None,
    *,
    target_lod: Ints = (),
    append: bool = False,
) -> Ragged | Array:
    """X with the sequences of Y, or with the offsets that Y or else `target_lod` holds.

    With `append`, those become a further level.
    """
    rows = rows_of(x)
    if types_only():
        return jnp.asarray(rows)
    if isinstance(y, Ragged) and y.lod:
        return like(y, in_rows_of(x, y, "X"))
    given = y.trimmed(static_value).rows if isinstance(y, Ragged) else y
    offsets = (jnp.array(target_lod) if given is None else given.ravel()).astype(jnp.int32)
    require(offsets.size > 1, "it needs at least 2 offsets, in Y or in target_lod")
    rising = (offsets[0] == 0) & (jnp.diff(offsets) >= 0).all() & (offsets[-1] == count_of(x))
    check(rising, "the offsets must rise from 0 to the number of rows, which is {}", count_of(x))
    x = x if isinstance(x, Ragged) else Ragged(x)
    kept = len(x.lod) * append
    if x.counts is None:
        return Ragged(rows, (*x.lod[:kept], offsets))
    counts = jnp.stack([*x.counts[:kept], jnp.int32(offsets.size - 1), x.counts[-1]])
    return Ragged(rows, (*x.lod[:kept], offsets), counts)
