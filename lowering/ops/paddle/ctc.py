"""Connectionist temporal classification, over ragged batches or padded ones with their lengths."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from opcompiler.ir.dtypes import is_floating
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.core.checks import (
    Size,
    at_least,
    checked_indices,
    require,
    require_min_rank,
    require_rank,
    require_shape,
    require_size,
)
from opcompiler.lowering.core.context import any_size, check, static_value, types_only
from opcompiler.lowering.core.registry import Array, Index
from opcompiler.lowering.ops.dialects import PADDLE
from opcompiler.lowering.ops.maths import entropy
from opcompiler.lowering.ops.maths.kinks import with_gradient_of
from opcompiler.lowering.ops.maths.sequences import lined_up, pick
from opcompiler.lowering.values.ragged import Ragged, rows_of

_UNREACHED = -1e30  # The log of a probability of 0. With -inf, gradients would be NaN.


class _Batch(NamedTuple):
    logits: Array  # [steps, batch, classes]
    labels: Array  # [batch, width]
    steps: Array  # How many of each there are in each sequence.
    widths: Array


def _lengths(x: Array, batch: Size, most: Size, name: str) -> Array:
    require_size(x.size, batch, f"the number of elements of {name}")
    wrong = (x < 0) | (x > jnp.asarray(most, jnp.int64))
    lowest, highest = x.min(initial=0), x.max(initial=0)
    culprit = jnp.where(lowest < 0, lowest, highest)
    check(~wrong, f"{name} holds {{}}, expected 0 to {most}", culprit)
    return x.ravel().astype(jnp.int32)


def _from_padded(logits: Array, label: Array, steps: Array, widths: Array) -> _Batch:
    require_rank(logits, 3, "Logits")
    longest, batch, _ = logits.shape
    require_shape(label, [batch, None], "Label")
    steps = _lengths(steps, batch, longest, "LogitsLength")
    return _Batch(logits, label, steps, _lengths(widths, batch, label.shape[1], "LabelLength"))


def _from_ragged(logits: Ragged, label: Ragged) -> _Batch:
    """Pads to powers of two, since the program is compiled for each pair of sizes."""
    require_rank(logits.rows, 2, "Logits")
    require_min_rank(label.rows, 1, "Label")
    require_size(math.prod(label.shape[1:]), 1, "the width of Label")
    starts, widths = (
        lined_up(label.per_sequence(x), logits, "Label") for x in (label.starts, label.lengths)
    )
    longest = jnp.stack([x.max(initial=1) for x in (logits.lengths, widths)]).astype(jnp.int32)
    sizes = static_value(1 << (32 - lax.clz(longest - 1))).tolist()
    times, places = (jnp.arange(size, dtype=jnp.int32) for size in sizes)
    padded = pick(logits.rows, times[:, None] + logits.starts)
    labels = pick(label.rows.ravel(), starts[:, None] + places)
    return _Batch(padded, labels, logits.lengths, widths)


def _sequences(x: Ragged | Array, name: str) -> Ragged:
    if types_only():
        return Ragged(rows_of(x), (jnp.zeros(any_size() + 1, "int32"),))
    if not (isinstance(x, Ragged) and x.lod):
        raise InvalidValueError(f"{name} has neither sequences nor a {name}Length")
    return x


def _losses(logits: Array, labels: Array, steps: Array, widths: Array, blank: int) -> Array:
    """The forward algorithm in log space. Its states are the labels, with blanks around each."""
    batch, width = labels.shape
    pairs = jnp.stack([labels, jnp.full_like(labels, blank)], 2).reshape(batch, 2 * width)
    states = jnp.pad(pairs, [(0, 0), (1, 0)], constant_values=blank)
    places = jnp.arange(2 * width + 1, dtype=jnp.int32)

    def shifted(x: Array, by: int, filler: float) -> Array:
        return lax.pad(x, jnp.asarray(filler, x.dtype), [(0, 0, 0), (by, -by, 0)])

    # A path may leave out the blank between two labels, unless they are the same.
    may_skip = states != shifted(states, 2, blank)
    repeats = ((states != blank) & ~may_skip).sum(1, jnp.int32)
    possible = widths + repeats <= steps
    steps = jnp.where(possible, steps, 0)

    running = jnp.arange(logits.shape[0], dtype=jnp.int32)[:, None, None] < steps[:, None]
    scores = entropy.log_softmax(jnp.where(running, logits, 0))
    scores = jnp.take_along_axis(scores, states[None], 2, mode="clip")
    floor = math.log(jnp.finfo(logits.dtype).tiny)
    scores = with_gradient_of(scores, jnp.where(scores < floor, floor, scores))

    def advance(paths: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        score, is_running = step
        skipping = jnp.where(may_skip, shifted(paths, 2, _UNREACHED), _UNREACHED)
        arriving = jnp.stack([paths, shifted(paths, 1, _UNREACHED), skipping])
        return jnp.where(is_running, entropy.log_sum_exp(arriving, 0) + score, paths), None

    start = jnp.where(places == 0, jnp.zeros((batch, 1), logits.dtype), _UNREACHED)
    paths = lax.scan(advance, start, (scores, running))[0]
    last = 2 * widths[:, None]
    ends = jnp.where((places == last) | (places == last - 1), paths, _UNREACHED)
    return jnp.where(possible, -entropy.log_sum_exp(ends, 1), 0)


@PADDLE.op(
    "warpctc",
    inputs=["Logits", "Label", "LogitsLength", "LabelLength"],
    outputs=["Loss", "WarpCTCGrad"],
)
def warpctc(
    logits: Ragged | Array,
    label: Ragged | Array,
    logits_length: Index | None = None,
    label_length: Index | None = None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> tuple[Any, Array]:
    """The CTC loss of softmax(Logits) as [batch, 1], and 0 for labels that need more steps.

    With the lengths, Logits is [steps, batch, classes] and Label is [batch, width]. Without, both
    are ragged. As in Paddle, a probability counts as at least the smallest normal number.
    `norm_by_times` divides the gradient, but not the loss, by the number of steps. WarpCTCGrad is
    the undivided gradient as [steps, batch, classes]; ragged steps are padded to a power of two.
    """
    require(is_floating(logits.dtype), f"Logits is {logits.dtype}, expected floating-point")
    require(label.dtype.kind == "i", f"Label is {label.dtype}, expected int32 or int64")
    ragged = None
    if logits_length is not None and label_length is not None:
        x, y = (
            v.trimmed(static_value).rows if isinstance(v, Ragged) else v for v in (logits, label)
        )
        x, labels, steps, widths = _from_padded(x, y, logits_length, label_length)
    else:
        require(logits_length is label_length, "give both LogitsLength and LabelLength, or neither")
        ragged = _sequences(logits, "Logits")
        x, labels, steps, widths = _from_ragged(ragged, _sequences(label, "Label"))
    classes = x.shape[2]
    is_a_class = blank >= 0 and at_least(classes, blank + 1)
    require(is_a_class, f"blank is {blank}, expected a class in [0, {classes})")
    real = jnp.arange(labels.shape[1], dtype=jnp.int32) < widths[:, None]
    check(~real | (labels != blank), f"Label holds {blank}, which is the blank")
    labels = checked_indices(jnp.where(real, labels, blank), classes, "Label")

    def losses_of(x: Array) -> Array:
        return _losses(x, labels, steps, widths, blank)

    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    if types_only():  # Tracing the recursion would only slow the building of a program.
        losses, gradient = jnp.zeros(x.shape[1], x.dtype), x
    else:
        losses, gradient = (
            losses_of(x),
            jax.grad(lambda x: losses_of(x).sum())(lax.stop_gradient(x)),
        )
    if norm_by_times:
        losses = with_gradient_of(losses / jnp.maximum(steps, 1).astype(x.dtype), losses)
    losses = losses[:, None].astype(logits.dtype)
    return losses if ragged is None else ragged.per_sequence(losses), gradient.astype(logits.dtype)
