"""Sequences of labels: tidying them after decoding, and scoring them against the truth."""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.lowering.core.checks import require, require_min_rank, require_size
from opcompiler.lowering.core.context import any_size, check, types_only
from opcompiler.lowering.core.registry import Array, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths.sequences import lined_up, pick, positions
from opcompiler.lowering.ops.paddle.conventions import Ints
from opcompiler.lowering.values.ragged import Ragged, like, offsets_of, resized, rows_of


class _Labels(NamedTuple):
    """A vector with room for each sequence, of which it fills the first `lengths`."""

    slots: Ragged
    lengths: Array

    @classmethod
    def of(cls, x: Ragged | Array, lengths: Array | None, name: str) -> "_Labels":
        """From a ragged batch of single labels, or a padded one and its lengths."""
        rows = rows_of(x)
        require(rows.dtype.kind == "i", f"{name} is {rows.dtype}, expected int32 or int64")
        require_min_rank(rows, 1 + (lengths is not None), name)
        if lengths is None:
            require_size(math.prod(rows.shape[1:]), 1, f"the number of labels in a row of {name}")
            if types_only():
                x = Ragged(rows, (jnp.zeros(any_size() + 1, jnp.int32),))
            require(isinstance(x, Ragged) and x.lod, f"{name} needs sequences, or else lengths")
            assert isinstance(x, Ragged)
            return cls(like(x, rows.reshape(rows.shape[0])), x.lengths)
        count, room = rows.shape[:2]
        require_size(math.prod(rows.shape[2:]), 1, f"the number of labels at a step of {name}")
        require_size(lengths.size, count, f"the number of lengths of {name}")
        wrong = (lengths < 0) | (lengths > room)
        check(~wrong, f"a length is {{}}, expected 0 to {room}", (lengths * wrong).sum())
        offsets = jnp.arange(count + 1, dtype=jnp.int32) * jnp.asarray(room, jnp.int32)
        return cls(Ragged(rows.ravel(), (offsets,)), lengths.reshape(count).astype(jnp.int32))

    @property
    def real(self) -> Array:
        return positions(self.slots) < pick(self.lengths, self.slots.owners)

    def shifted(self, values: Array, by: int, outside: Any) -> Array:
        """For each label, the value at the one that is `by` further on in its sequence."""
        wanted = positions(self.slots) + by
        inside = (wanted >= 0) & (wanted < pick(self.lengths, self.slots.owners))
        places = jnp.arange(values.shape[0], dtype=jnp.int32) + by
        return jnp.where(inside, pick(values, places), outside)


def _only(x: Ragged, kept: Array, filler: int = 0) -> Ragged:
    """The labels that are `kept`, as a column. Only the data can count them."""
    before = offsets_of(kept)
    places = jnp.where(kept, before[:-1], x.shape[0])
    rows = jnp.full_like(x.rows, filler).at[places].set(x.rows, mode="drop")[:, None]
    sizes = [jnp.asarray(offsets.shape[0] - 1, jnp.int32) for offsets in x.lod]
    counts = (
        jnp.stack([*sizes, before[-1]]) if x.counts is None else x.counts.at[-1].set(before[-1])
    )
    return Ragged(rows, (*x.lod[:-1], pick(before, x.lod[-1])), counts)


def _is_among(x: Array, values: Ints) -> Array:
    return (x[:, None] == jnp.array(values, x.dtype)).any(1)


@PADDLE.op("sequence_erase", inputs=["X"], outputs=["Out"])
def sequence_erase(x: Ragged, *, tokens: Ints = ()) -> Ragged | Array:
    """Each sequence without the labels that are among `tokens`."""
    labels = _Labels.of(x, None, "X")
    if types_only():
        return jnp.zeros((any_size(), 1), x.dtype)
    return _only(labels.slots, labels.real & ~_is_among(labels.slots.rows, tokens))


@PADDLE.op("sequence_enumerate", inputs=["X"], outputs=["Out"])
def sequence_enumerate(x: Ragged, *, win_size: int, pad_value: int = 0) -> Ragged:
    """For each label, the `win_size` labels from it on, with `pad_value` beyond its sequence."""
    require(win_size > 1, f"win_size is {win_size}, expected at least 2")
    labels = _Labels.of(x, None, "X")
    columns = [labels.shifted(labels.slots.rows, by, pad_value) for by in range(win_size)]
    return like(x, jnp.stack(columns, 1))


@PADDLE.op("ctc_align", inputs=["Input", "InputLength"], outputs=["Output", "OutputLength"])
def ctc_align(
    x: Ragged | Array,
    lengths: Index | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Ragged | Array, Array]:
    """Each path without its repeats and blanks. If no ragged path has a label, one row holds -1."""
    labels = _Labels.of(x, lengths, "Input")
    slots = labels.slots
    kept = labels.real & (slots.rows != blank)
    if merge_repeated:
        kept &= slots.rows != labels.shifted(slots.rows, -1, -1)
    packed = _only(slots, kept, -1)
    found = packed.lengths[:, None].astype(x.dtype)
    if lengths is not None:
        inside = positions(slots) < pick(packed.lengths, slots.owners)
        rows = pick(packed.rows[:, 0], pick(packed.starts, slots.owners) + positions(slots))
        return jnp.where(inside, rows, padding_value).reshape(x.shape), found
    if types_only():
        return jnp.zeros((any_size(), 1), x.dtype), found
    assert packed.counts is not None
    rows = packed.rows if x.shape[0] else jnp.full((1, 1), -1, x.dtype)
    return Ragged(rows, packed.lod, packed.counts.at[-1].max(1)), found


@PADDLE.op(
    "edit_distance",
    inputs=["Hyps", "Refs", "HypsLength", "RefsLength"],
    outputs=["Out", "SequenceNum"],
)
def edit_distance(
    hyps: Ragged | Array,
    refs: Ragged | Array,
    hyp_lengths: Index | None = None,
    ref_lengths: Index | None = None,
    *,
    normalized: bool = False,
) -> tuple[Ragged | Array, Array]:
    """The Levenshtein distance of each pair, over the length of its Ref if `normalized`."""
    guess, truth = _Labels.of(hyps, hyp_lengths, "Hyps"), _Labels.of(refs, ref_lengths, "Refs")
    slots = truth.slots
    starts, lengths = (
        lined_up(guess.slots.per_sequence(x), slots, "Hyps")
        for x in (guess.slots.starts, guess.lengths)
    )
    owners, columns = slots.owners, positions(slots).astype(jnp.int64) + 1
    ramp = columns + (owners.astype(jnp.int64) << 32)  # No minimum passes to the next sequence.

    def next_row(done: Array, row: Array) -> Array:
        """From the distances of `done` labels to each prefix of a Ref, those of one more."""
        differs = pick(guess.slots.rows, pick(starts, owners) + done) != slots.rows
        best = jnp.minimum(row + 1, truth.shifted(row, -1, done) + differs)
        return jnp.where(done < pick(lengths, owners), lax.cummin(best - ramp) + ramp, row)

    row = lax.fori_loop(jnp.int32(0), lengths.max(initial=0), next_row, columns)
    last = pick(row, slots.starts + truth.lengths - 1)
    distances = jnp.where(truth.lengths > 0, last, lengths).astype(jnp.float32)
    count = starts.shape[0] if slots.counts is None else slots.counts[-2]
    if normalized:
        empty = (truth.lengths == 0) & (jnp.arange(starts.shape[0]) < count)
        check(~empty, "a reference is empty, so its distance cannot be normalized")
        distances /= jnp.maximum(truth.lengths, 1).astype(jnp.float32)
    column = distances[:, None]
    out = column if slots.counts is None else Ragged(column, (), slots.counts[-2:-1])
    return out, jnp.full(1, count, jnp.int64)


_TAGS = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


@PADDLE.op(
    "chunk_eval",
    inputs=["Inference", "Label", "SeqLength"],
    outputs=[
        *("Precision", "Recall", "F1-Score"),
        *("NumInferChunks", "NumLabelChunks", "NumCorrectChunks"),
    ],
)
def chunk_eval(
    inference: Ragged | Array,
    label: Ragged | Array,
    lengths: Index | None = None,
    *,
    num_chunk_types: int,
    chunk_scheme: Literal["IOB", "IOE", "IOBES", "plain"] = "IOB",
    excluded_chunk_types: Ints = (),
) -> tuple[Array, ...]:
    """How well the chunks of Inference match those of Label, in type and in both ends.

    A label is a type times the number of tags, plus a tag. The type `num_chunk_types` is outside.
    """
    tags = _TAGS[chunk_scheme]
    guess, truth = _Labels.of(inference, lengths, "Inference"), _Labels.of(label, lengths, "Label")
    if not types_only():
        found = lined_up(guess.slots.per_sequence(guess.lengths), truth.slots, "Inference")
        check(found == truth.lengths, "Inference and Label have sequences of different lengths")
    size, highest = truth.slots.shape[0], num_chunk_types * len(tags)

    def chunks(values: Array) -> tuple[Array, Array, Array]:
        """Flags for the first and the last label of each chunk that counts, and the types."""
        values = jnp.where(truth.real, resized(values, size), highest)
        wrong = (values < 0) | (values > highest)
        check(~wrong, f"a label is {{}}, expected 0 to {highest}", (values * wrong).max(initial=-1))
        kinds, tag = values // len(tags), values % len(tags)
        opens, closes = (_is_among(tag, [tags.find(x) for x in xs]) for xs in ("BS", "ES"))
        first = opens | truth.shifted(closes, -1, True) | (kinds != truth.shifted(kinds, -1, -1))
        counts = ~_is_among(kinds, [num_chunk_types, *excluded_chunk_types])
        return first & counts, truth.shifted(first, 1, True) & counts, jnp.where(counts, kinds, -1)

    ours, theirs = chunks(guess.slots.rows), chunks(truth.slots.rows)
    faults = (theirs[2] >= 0) & jnp.stack(list(map(jnp.not_equal, ours, theirs))).any(0)
    numbers = offsets_of(theirs[0])[1:] - 1
    spoilt = (jax.ops.segment_sum(faults.astype(jnp.int32), numbers, size) > 0).sum(dtype=jnp.int64)
    guessed, true = (x[0].sum(dtype=jnp.int64) for x in (ours, theirs))
    right = true - spoilt
    precision, recall = (
        right.astype(jnp.float32) / jnp.maximum(x, 1).astype(jnp.float32) for x in (guessed, true)
    )
    f1 = jnp.where(right > 0, 2 * precision * recall / (precision + recall), 0)
    return tuple(x.reshape(1) for x in (precision, recall, f1, guessed, true, right))
