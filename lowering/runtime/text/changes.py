"""The differences between two texts, line by line."""

import difflib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from opcompiler.lowering.runtime.text.listing import Listing, Symbol, lines_of, names_in

CONTEXT = 3

_Span = tuple[Any, int, int, int, int]  # As difflib's opcodes are.


class Changes(NamedTuple):
    before: Sequence[str]
    after: Sequence[str]
    spans: Sequence[_Span]

    @classmethod
    def between(cls, before: Sequence[str], after: Sequence[str]) -> Self:
        return cls(before, after, _spans(before, after))

    @classmethod
    def of_listings(cls, before: Listing, after: Listing) -> Self:
        """Where it shortens the diff, a value of `after` takes the name of its like in `before`.

        Each name still stands for one value, so no difference is hidden.
        """
        names = names_in(before)
        wishes: dict[Symbol, str] = {}
        skeletons = ([line.skeleton for line in side] for side in (before, after))
        for tag, i, j, k, m in _spans(*skeletons):
            if tag == "equal" or j - i == m - k:
                for old, new in zip(before[i:j], after[k:m], strict=True):
                    wishes.update(
                        zip(new.defined, map(names.__getitem__, old.defined), strict=False)
                    )
        first = lines_of(before)
        both = (cls.between(first, lines_of(after, x)) for x in ({}, wishes))
        return min(both, key=lambda changes: changes.added + changes.removed)

    @property
    def added(self) -> int:
        return sum(m - k for tag, _, _, k, m in self.spans if tag != "equal")

    @property
    def removed(self) -> int:
        return sum(j - i for tag, i, j, _, _ in self.spans if tag != "equal")

    def unified(self) -> Iterator[str]:
        """The hunks of a unified diff."""
        for hunk in _Known(self.spans).get_grouped_opcodes(CONTEXT):
            (_, i, _, k, _), (_, _, j, _, m) = hunk[0], hunk[-1]
            yield f"@@ -{i + (j > i)},{j - i} +{k + (m > k)},{m - k} @@"
            for tag, i, j, k, m in hunk:
                if tag == "equal":
                    yield from (f" {line}" for line in self.before[i:j])
                else:
                    yield from (f"-{line}" for line in self.before[i:j])
                    yield from (f"+{line}" for line in self.after[k:m])

    def side_by_side(self) -> Iterator[tuple[int | None, int | None, bool]]:
        """The index of a line on each side, if it has one there, and whether they differ."""
        for tag, i, j, k, m in self.spans:
            for left, right in itertools.zip_longest(range(i, j), range(k, m)):
                yield left, right, tag != "equal"


class _Known(difflib.SequenceMatcher[str]):
    """Lends difflib's grouping to spans that were found without it."""

    def __init__(self, spans: Sequence[_Span]) -> None:
        self._spans = spans

    def get_opcodes(self) -> list[_Span]:
        return list(self._spans)


def _spans(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[_Span]:
    """The fewest lines to remove and add. difflib takes minutes where lines repeat as code's do."""
    from rapidfuzz.distance import Indel

    numbers: dict[Hashable, int] = {}
    a, b = ([numbers.setdefault(x, len(numbers)) for x in side] for side in (before, after))
    spans: list[_Span] = []
    for is_equal, group in itertools.groupby(Indel.opcodes(a, b), lambda x: x.tag == "equal"):
        run = list(group)
        ends = run[0].src_start, run[-1].src_end, run[0].dest_start, run[-1].dest_end
        spans.append(("equal" if is_equal else "replace", *ends))
    return spans
