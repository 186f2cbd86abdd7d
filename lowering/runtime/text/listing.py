"""Code as lines whose names can be chosen afresh, whatever its language."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


@dataclasses.dataclass(eq=False)
class Symbol:
    """A value or a function. Its name is `stem`, with a number if another in its scope has that."""

    stem: str
    scope: object
    is_fixed: bool = False  # Its name says what it is, as an input's does.


class Line(NamedTuple):
    pieces: Sequence[str | Symbol]
    defined: Sequence[Symbol] = ()

    @property
    def skeleton(self) -> tuple[str | None, ...]:
        """What it says, but for the names that were chosen."""
        return tuple(
            x if isinstance(x, str) else x.stem if x.is_fixed else None for x in self.pieces
        )


Listing = Sequence[Line]


def names_in(listing: Listing, wishes: Mapping[Symbol, str] | None = None) -> dict[Symbol, str]:
    """A name for each symbol. Fixed ones choose first, and then those that have a wish."""
    wishes = wishes or {}
    symbols = dict.fromkeys(x for line in listing for x in line.pieces if isinstance(x, Symbol))
    names: dict[Symbol, str] = {}
    taken: set[tuple[object, str]] = set()
    numbers: dict[tuple[object, str], Iterable[int]] = {}
    for symbol in sorted(symbols, key=lambda x: (not x.is_fixed, x not in wishes)):
        stem = symbol.stem if symbol.is_fixed else wishes.get(symbol, symbol.stem)
        later = (
            f"{stem}.{n}" for n in numbers.setdefault((symbol.scope, stem), itertools.count(2))
        )
        free = (x for x in itertools.chain([stem], later) if (symbol.scope, x) not in taken)
        names[symbol] = next(free)
        taken.add((symbol.scope, names[symbol]))
    return names


def lines_of(listing: Listing, wishes: Mapping[Symbol, str] | None = None) -> list[str]:
    names = names_in(listing, wishes)
    return ["".join(x if isinstance(x, str) else names[x] for x in line.pieces) for line in listing]
