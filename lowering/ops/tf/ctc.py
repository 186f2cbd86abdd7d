"""Decoding for connectionist temporal classification. Logits are [time, batch, classes].

The decoded labels are a sparse tensor: their coordinates, their values, and the dense shape.
"""

import functools
import heapq
import itertools
import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from opcompiler.lowering.core.checks import at_least, require, require_rank, require_shape
from opcompiler.lowering.core.context import HostArray, check, on_host
from opcompiler.lowering.core.registry import Array, Float, Index
from opcompiler.lowering.ops.dialects import TF
from opcompiler.lowering.ops.maths import gathering

_Labels: TypeAlias = tuple[int, ...]

DECODED = ("decoded_indices", "decoded_values", "decoded_shape", "log_probability")


def _require_sequences(logits: Array, lengths: Array) -> None:
    require_rank(logits, 3, "logits")
    steps, batch, classes = logits.shape
    require(at_least(steps, 1) and at_least(classes, 1), "logits has no steps or no classes")
    require_shape(lengths, [batch], "sequence_length")
    longest = lengths.max(initial=0)
    message = f"sequence_length holds {{}}, expected at most {steps}"
    check(longest <= jnp.asarray(steps), message, longest)


@TF.op("CTCGreedyDecoder", outputs=DECODED)
def greedy_decoder(
    logits: Float, sequence_length: Index, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Array, Array, Array, Array]:
    """The best class at each step, without blanks, and minus the sum of those logits."""
    _require_sequences(logits, sequence_length)
    steps, batch, classes = logits.shape
    blank = blank_index + classes if blank_index < 0 else blank_index
    is_class = at_least(blank, 0) and at_least(classes - 1, blank)
    require(is_class, f"blank_index is {blank_index}, for {classes} classes")
    logits = lax.stop_gradient(logits)
    best, is_real = logits.argmax(2).T, jnp.arange(steps) < sequence_length[:, None]
    kept = is_real & (best != jnp.asarray(blank))
    if merge_repeated:
        kept &= best != lax.pad(best, np.int64(-1), [(0, 0, 0), (1, -1, 0)])
    rows, times = gathering.true_coordinates(kept).T
    columns = jnp.cumsum(kept, axis=1, dtype=jnp.int64) - 1
    return (
        jnp.stack([rows, columns[rows, times]], axis=1),
        best[rows, times],
        jnp.stack([jnp.asarray(batch, jnp.int64), columns.max(initial=-1) + 1]),
        -jnp.where(is_real, logits.max(2).T, 0).sum(1, keepdims=True),
    )


class _Beam(NamedTuple):
    """The log probability of the paths that spell `labels`, and its parts by their last step."""

    total: float
    labels: _Labels
    by_blank: float
    by_label: float

    def before(self, label: int) -> float:
        """The part after which `label` is a new one. A repeat needs a blank in between."""
        return self.by_blank if self.labels[-1:] == (label,) else self.total


def _log_add(a: float, b: float) -> float:
    low, high = (a, b) if a < b else (b, a)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


def _advanced(beams: list[_Beam], step: HostArray, width: int) -> list[_Beam]:
    """The best beams after one more step, in falling order. The last class is the blank.

    As in TensorFlow, a beam is not extended if it has been pushed out by the time that its parent
    is extended by its label. The result so depends on this order of work.
    """
    scores, best = step.tolist(), step[:-1].max(initial=-np.inf).item()
    old = {beam.labels: beam for beam in beams}
    children: dict[_Labels, list[int]] = {}
    kept: list[_Beam] = []  # A heap, with the worst first.
    for beam in beams:
        by_label = beam.by_label
        if beam.labels:
            if parent := old.get(beam.labels[:-1]):
                children.setdefault(parent.labels, []).append(beam.labels[-1])
                by_label = _log_add(by_label, parent.before(beam.labels[-1]))
            by_label += scores[beam.labels[-1]]
        by_blank = beam.total + scores[-1]
        heapq.heappush(kept, _Beam(_log_add(by_blank, by_label), beam.labels, by_blank, by_label))

    def bar() -> float:
        return kept[0].total if len(kept) == width else -math.inf

    pushed_out, dropped = set[_Labels](), set[_Labels]()
    for beam in beams:
        if beam.total + best <= bar():
            break
        if beam.labels in dropped:
            continue
        known = children.get(beam.labels, [])
        promising = np.flatnonzero(step[:-1] > bar() - beam.total).tolist()
        for label in sorted({*promising, *known}):
            if label in known:
                dropped |= pushed_out & {(*beam.labels, label)}
            elif (total := beam.before(label) + scores[label]) > bar():
                heapq.heappush(kept, _Beam(total, (*beam.labels, label), -math.inf, total))
                if len(kept) > width:
                    pushed_out.add(heapq.heappop(kept).labels)
    return sorted(kept, reverse=True)


def _sparse(rows: list[_Labels]) -> tuple[HostArray, HostArray, HostArray]:
    places = [(i, j) for i, row in enumerate(rows) for j in range(len(row))]
    return (
        np.array(places, np.int64).reshape(-1, 2),
        np.array([label for row in rows for label in row], np.int64),
        np.array([len(rows), max(map(len, rows), default=0)], np.int64),
    )


def _search(
    steps: HostArray, lengths: HostArray, *, width: int, count: int, merge: bool
) -> list[HostArray]:
    """The outputs of `tf.CTCBeamSearchDecoder`, from log probabilities."""
    steps = np.asarray(steps)
    paths: list[list[_Labels]] = [[] for _ in range(count)]
    totals = np.zeros((len(lengths), count), steps.dtype)
    for member, length in enumerate(lengths.tolist()):
        beams = [_Beam(0.0, (), 0.0, -math.inf)]
        for step in steps[: max(length, 0), member].astype(float):
            beams = _advanced(beams, step, width)
        require(len(beams) >= count, f"top_paths is {count}, but there are {len(beams)} paths")
        for rank, (total, labels, _, _) in enumerate(beams[:count]):
            paths[rank].append(tuple(x for x, _ in itertools.groupby(labels)) if merge else labels)
            totals[member, rank] = total
    indices, values, shapes = zip(*map(_sparse, paths), strict=True)
    return [*indices, *values, *shapes, totals]


@TF.op("CTCBeamSearchDecoder", on_host=True)
def beam_search_decoder(
    logits: Float,
    sequence_length: Index,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> list[Array]:
    """The indices of each best path, the values of each, their shapes, and their log probabilities.

    The search runs on the host. `merge_repeated` also merges labels that a blank had kept apart.
    """
    _require_sequences(logits, sequence_length)
    require(0 < top_paths <= beam_width, f"top_paths is {top_paths}, expected 1 to {beam_width}")
    search = functools.partial(_search, width=beam_width, count=top_paths, merge=merge_repeated)
    return list(on_host(search, jax.nn.log_softmax(lax.stop_gradient(logits)), sequence_length))
