"""The values that each input may take. No trial leaves them."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.tracing.blame.graph import is_float
from opcompiler.testing import sequences
from opcompiler.testing.guesses import is_binary, is_named_as_a_parameter, is_whole, says
from opcompiler.testing.losses.batches import Batch
from opcompiler.testing.subjects import Subject

LOGITS, PROBABILITIES, WEIGHTS = KINDS = ("logits", "probabilities", "weights")
LARGE = 1e4

Bounds = tuple[float, float]

_COUNTS = "len length count size num index indices idx offset segment step"
_RESTRICTED = """
    var variance std sigma scale rate temp temperature tau log logp logprob logvar alpha beta gamma
"""
# An input with no bounds keeps to whichever of these hold of all its values.
_TRAITS = (is_whole, lambda x: x >= 0, lambda x: x > 0, lambda x: x < 0, lambda x: abs(x) <= 1)


@dataclasses.dataclass(frozen=True)
class Role:
    """With no `bounds`, an input only takes values that it, or one like it, has in the feed."""

    given: HostArray
    kind: str = ""
    bounds: Bounds | None = None
    learns: bool = False
    is_named: bool = False  # The caller gave the kind. Otherwise it is a guess.
    are_boxes: bool = False  # Each row is two corners, and the second is never before the first.
    is_fixed: bool = False

    @functools.cached_property
    def is_discrete(self) -> bool:
        """Labels and masks take only the values that they have in the feed, or those of a kind."""
        return not self.learns and is_whole(self.given)

    @property
    def is_mask(self) -> bool:
        return self.kind == WEIGHTS and is_binary(self.given)

    @property
    def moves(self) -> bool:
        """Whether it may take any value within its bounds."""
        return self.bounds is not None and not self.is_discrete and self.kind != WEIGHTS

    @functools.cached_property
    def class_axis(self) -> int | None:
        """The axis along which the feed is a distribution, if there is one."""
        x = self.given
        if x.ndim < 2 or not x.size or x.min() < 0 or self.kind == WEIGHTS:
            return None
        sums = ((axis, x.sum(axis, np.float64)) for axis in (x.ndim - 1, 1) if x.shape[axis] > 1)
        return next((axis for axis, total in sums if np.allclose(total, 1, atol=5e-3)), None)

    def fit(self, x: HostArray) -> HostArray:
        """The allowed value nearest to `x`. What holds of every row of the feed still holds."""
        x = np.array(np.broadcast_to(x, self.given.shape), np.float64)
        if self.bounds:
            x = np.asarray(np.clip(x, *self.bounds))
        is_real = self.kind == LOGITS and self.is_named
        if self.are_boxes:
            x[..., 2:] = np.maximum(x[..., 2:], x[..., :2])
        elif self.class_axis is not None and not is_real and (self.learns or x.any()):
            x = np.where(x.any(self.class_axis, keepdims=True), np.maximum(x, 0), 1)
            x /= np.maximum(x.sum(self.class_axis, keepdims=True), 1e-30)
        elif self._has_unit_rows and not is_real:
            x = np.where(x.any(-1, keepdims=True), x, self.given)
            x /= np.linalg.norm(x, axis=-1, keepdims=True)
        return x.astype(self.given.dtype)

    def takes(self, other: HostArray) -> bool:
        """Whether it may be set to the values of another input."""
        if self.is_fixed or self.kind == WEIGHTS or not is_float(self.given):
            return False
        if self.bounds:
            return not self.is_discrete or is_whole(other)
        return all(np.all(trait(other)) for trait in _TRAITS if np.all(trait(self.given)))

    def draw(self, rng: np.random.Generator, spread: float = 1.0) -> HostArray:
        """An ordinary value, far from any edge."""
        x = self.given
        if self.is_fixed or self.kind == WEIGHTS or not x.size:
            return x
        if not self.moves:
            return rng.permutation(x)
        assert self.bounds
        low, high = self.bounds
        if self.kind == PROBABILITIES or high - low < LARGE:
            return self.fit(low + (high - low) * rng.uniform(0.02, 0.98, x.shape))
        wide = x.astype(np.float64)
        drawn = wide.mean() + spread * (wide.std() or 1) * rng.standard_normal(x.shape)
        return self.fit(low + abs(drawn - low))

    @functools.cached_property
    def _has_unit_rows(self) -> bool:
        x = self.given.astype(np.float64)
        if x.ndim < 2 or not x.size > x.shape[-1] > 1 or is_whole(x):
            return False
        return np.allclose(np.linalg.norm(x, axis=-1), 1, atol=5e-3)


def roles_of(
    subject: Subject,
    named: Mapping[str, str],
    ranges: Mapping[str, Bounds],
    learners: Sequence[str],
    batch: Batch,
    skip: Collection[str],
) -> dict[str, Role]:
    """`named` has the kinds that the caller gave. With none, they are guessed from values too."""
    roles = {}
    for name, x in subject.inputs.items():
        learns, kind = name in learners, named.get(name, "")
        if name in ranges and not ((ranges[name][0] <= x) & (x <= ranges[name][1])).all():
            raise InvalidValueError(f"the feed for {name} is outside its range, {ranges[name]}")
        varies = name in named or name in ranges
        if not varies and _is_data(subject, name):
            others = sum(k != name and k in batch for k in subject.inputs)
            kind = _guess(name, x, learns, others, by_values=not named)
            varies = bool(kind) or name in batch
        # An infinity in the feed is a mask, which a trial would undo.
        if varies and kind not in skip and x.size and np.isfinite(x).all():
            bounds = ranges.get(name) or _bounds(kind, x, learns, name in batch)
            roles[name] = Role(x, kind, bounds, learns, name in named, _are_boxes(name, x))
        else:
            roles[name] = Role(x, kind, None, learns, name in named, is_fixed=True)
    return roles


def _is_data(subject: Subject, name: str) -> bool:
    """False for parameters, settings, and integers that give sizes or positions."""
    x = subject.inputs[name]
    if name in subject.stored or sequences.is_offsets(name) or is_named_as_a_parameter(name):
        return False
    if not x.size or np.iscomplexobj(x):
        return False
    if not x.ndim:
        return not any(y.ndim for y in subject.inputs.values())
    return is_float(x) or not says(name, _COUNTS)


def _guess(name: str, x: HostArray, learns: bool, others: int, by_values: bool) -> str:
    # A mask that has only one input beside it is what that input should predict.
    is_mask = (
        says(name, "mask valid") and not says(name, "pad padding") and is_binary(x) and others > 1
    )
    if x.min() >= 0 and not learns and (is_mask or says(name, "weight")):
        return WEIGHTS
    if not is_float(x):
        return ""
    if says(name, "logit"):
        return LOGITS
    is_share = x.min() >= 0 and x.max() <= 1
    if is_share and says(name, "prob probability probabilities"):
        return PROBABILITIES
    if not by_values or says(name, _RESTRICTED):
        return ""
    if is_share:
        return PROBABILITIES
    return LOGITS if learns or (x.min() < 0 and not is_whole(x)) else ""


def _bounds(kind: str, x: HostArray, learns: bool, is_batched: bool) -> Bounds | None:
    if kind:
        return {LOGITS: (-LARGE, LARGE), PROBABILITIES: (0, 1), WEIGHTS: (0, LARGE)}[kind]
    if learns and is_batched and x.size and x.min() < 0 < x.max():  # Training can take it to 0.
        return -(largest := float(abs(x).max())), largest
    return None


def _are_boxes(name: str, x: HostArray) -> bool:
    """Fewer than three rows could be ordered by chance."""
    if x.shape[-1:] != (4,) or (x.size < 12 and not says(name, "box boxes bbox bboxes")):
        return False
    return bool((x[..., 2:] > x[..., :2]).all())
