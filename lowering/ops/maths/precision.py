"""The mean average precision of detections that have been judged, by the rules of PASCAL VOC."""

from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from opcompiler.lowering.ops.maths.arithmetic import divide
from opcompiler.lowering.ops.maths.sequences import pick
from opcompiler.lowering.values.ragged import Ragged

Rule: TypeAlias = Literal["integral", "11point"]


class Verdicts(NamedTuple):
    """An entry for each detection. One that does not count has a class past the last."""

    classes: Array
    scores: Array
    hits: Array

    @classmethod
    def of(cls, table: Ragged) -> "Verdicts":
        """From rows of (score, hit), with a sequence for each class."""
        return cls(table.owners, table.rows[:, 0], table.rows[:, 1] != 0)

    def followed_by(self, later: "Verdicts") -> "Verdicts":
        return Verdicts._make(map(jnp.concatenate, zip(self, later, strict=True)))

    def at(self, order: Array) -> "Verdicts":
        return Verdicts._make(pick(x, order) for x in self)

    def ranked(self) -> "Verdicts":
        """By class, and then best first."""
        return self.at(jnp.lexsort([-self.scores, self.classes]))


def mean_average_precision(ranked: Verdicts, positives: Array, scored: Array, rule: Rule) -> Array:
    """The mean, as [1], over the classes that are `scored`. Each has `positives` true boxes."""
    classes, hits, count, dtype = ranked.classes, ranked.hits, positives.size, ranked.scores.dtype

    def so_far(flags: Array) -> Array:
        """How many are set in an entry's class, up to and including it."""
        totals = jax.ops.segment_sum(flags.astype(jnp.int32), classes, count)
        before = totals.cumsum(dtype=jnp.int32) - totals
        return (flags.cumsum(dtype=jnp.int32) - pick(before, classes)).astype(dtype)

    right, wanted = so_far(hits), pick(positives, classes).clip(1).astype(dtype)
    precision = right / so_far(jnp.ones_like(hits))
    if rule == "integral":
        averages = jax.ops.segment_sum(jnp.where(hits, precision, 0), classes, count)
        averages /= positives.astype(dtype)
    else:
        # Paddle compares in float64, so a tenth that rounds down is not reached.
        tenths = np.arange(11) / 10
        least = tenths.astype(dtype)
        least = np.where(least < tenths, np.nextafter(least, least + 1), least)
        reached = divide(right, wanted)[:, None] >= least
        best = jax.ops.segment_max(jnp.where(reached, precision[:, None], 0), classes, count)
        averages = best.clip(0).mean(1)
    return jnp.where(scored, averages, 0).sum(keepdims=True) / scored.sum(dtype=dtype).clip(1)
