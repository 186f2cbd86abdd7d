"""What a weight of 0 hides must not change the loss, and nor must more of it."""

import itertools
from collections.abc import Iterator

import numpy as np

from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.tracing.primitives import Kind
from opcompiler.testing.guesses import says
from opcompiler.testing.losses import forms
from opcompiler.testing.losses.inquiry import Inquiry, distance, total
from opcompiler.testing.losses.roles import WEIGHTS
from opcompiler.testing.sequences import Arrays

_MIXING = (Kind.CONVOLUTION, Kind.WINDOW, Kind.SCAN, Kind.LOOP)


def leaking_masks(inquiry: Inquiry) -> Iterator[str]:
    for name, role in inquiry.roles.items():
        is_read = name in inquiry.sources[inquiry.graph.outputs[0]]
        if role.kind == WEIGHTS and name in inquiry.batch and is_read and not role.is_fixed:
            yield from itertools.islice(_Mask(inquiry, name).findings(), 1)


class _Mask:
    def __init__(self, inquiry: Inquiry, name: str) -> None:
        self._inquiry, self._name = inquiry, name
        weights = inquiry.feed[name]
        self._axis = max((i for i, size in enumerate(weights.shape) if size > 1), default=0)
        # Weights of other values may be for classes, or for examples that still serve as negatives.
        self._is_mask = inquiry.roles[name].is_mask and (
            not weights.all() or says(name, "mask valid")
        )
        self._weights = weights.copy()
        if weights.all():
            np.moveaxis(self._weights, self._axis, 0)[-1] = 0
        others = (k for k in inquiry.feed if k != name and k in inquiry.batch)
        self._axes = {k: axes for k in others if (axes := self._aligned(inquiry.feed[k].shape))}

    def findings(self) -> Iterator[str]:
        inquiry, name = self._inquiry, self._name
        if not self._is_comparable() or not (base := inquiry.attempt({name: self._weights})):
            return
        tolerance = (3e-2 if inquiry.halves else 1e-4) * inquiry.scale

        def change(changes: Arrays) -> str | None:
            outcome = inquiry.attempt({name: self._weights} | changes)
            if outcome and distance(outcome.value, base.value) > tolerance:
                return f"from {total(base):.6g} to {total(outcome):.6g}"
            return None

        rng, covered = np.random.default_rng(0), self._covered()
        for other in filter(self._is_elementwise, covered):
            role, hidden = inquiry.roles[other], self._spread(other) == 0
            for x in (role.draw(rng, 2) for _ in range(3)):
                if text := change({other: np.where(hidden, x, role.given)}):
                    yield f"where {name} is 0, {other} still changes the loss, {text}"
        can_be_padded = self._is_mask and not inquiry.batch.is_ragged and base.value.size == 1
        if can_be_padded and len(covered) == len(self._axes) and (text := change(self._padded())):
            yield (
                f"padding that {name} masks changes the loss, {text} at twice the length; divide "
                f"by the sum of {name}, not by its size"
            )

    def _covered(self) -> list[str]:
        """The inputs that it is for. Of a loss with several heads, it may mask only one."""
        inquiry, met = self._inquiry, set[str]()
        for node in inquiry.graph.nodes:
            arrays = [x for x in node.inputs if getattr(inquiry.graph.types[x], "size", 1) > 1]
            if self._name in (names := set[str]().union(*(inquiry.sources[x] for x in arrays))):
                met |= names
        return [name for name in self._axes if name in met or met.isdisjoint(inquiry.wrt)]

    def _padded(self) -> Arrays:
        feed, zeros = self._inquiry.feed, np.zeros_like(self._weights)
        padded = {k: np.concatenate([feed[k]] * 2, x[self._axis]) for k, x in self._axes.items()}
        return padded | {self._name: np.concatenate([self._weights, zeros], self._axis)}

    def _aligned(self, shape: tuple[int, ...]) -> list[int]:
        """The axes of an input that those of the weights stand for: [0, 2, 3] for NCHW."""
        own = self._weights.shape[: self._axis + 1]
        for axes in itertools.combinations(range(1, len(shape)), len(own) - 1):
            if all(n in (1, shape[i]) for n, i in zip(own, (0, *axes), strict=True)):
                return [0, *axes]
        return []

    def _spread(self, other: str) -> HostArray:
        sizes = dict(zip(self._axes[other], self._weights.shape, strict=False))
        return self._weights.reshape(
            [sizes.get(i, 1) for i in range(self._inquiry.feed[other].ndim)]
        )

    def _is_comparable(self) -> bool:
        graph, size = self._inquiry.graph, len(self._weights)
        own = [self._inquiry.call.named[self._name]]
        if forms.are_shifted(graph, own, [Kind.SLICE]):
            return False  # It is shifted against the other inputs, as for the next token.
        if self._weighs_by_its_complement(forms.later(graph, own)):
            return False
        is_square = any(getattr(x, "shape", ())[:2] == (size, size) for x in graph.types)
        return self._is_mask or not is_square

    def _weighs_by_its_complement(self, own: set[int]) -> bool:
        """As an inpainting loss does, in which the holes count too."""
        graph, sources = self._inquiry.graph, self._inquiry.sources
        flips = (x for x in graph.nodes if x.name in ("sub", "not") and x.inputs[-1] in own)
        flipped = (x.outputs[0] for x in flips if sources[x.outputs[0]] == {self._name})
        complement = forms.later(graph, flipped)
        products = (x for x in graph.nodes if x.name == "mul" and complement.intersection(x.inputs))
        return any(not sources[x.outputs[0]].isdisjoint(self._inquiry.wrt) for x in products)

    def _is_elementwise(self, name: str) -> bool:
        """False for the input of a network or a filter, where a position sees its neighbours."""
        inquiry = self._inquiry
        mixed = (
            x for node in inquiry.graph.nodes if node.primitive.kind in _MIXING for x in node.inputs
        )
        return not (inquiry.enters_a_model(name) or any(name in inquiry.sources[x] for x in mixed))
