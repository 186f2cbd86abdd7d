"""Names for variables. They count up across programs, since programs share a scope by name."""

import collections
import contextlib
import itertools
from collections.abc import Container, Iterator

__all__ = ["generate", "guard"]

_counters: list[collections.defaultdict[str, Iterator[int]]] = [
    collections.defaultdict(itertools.count)
]


def generate(prefix: str, taken: Container[str] = ()) -> str:
    """Returns `prefix_0`, then `prefix_1`, and so on, passing over any name in `taken`."""
    names = (f"{prefix}_{number}" for number in _counters[-1][prefix])
    return next(name for name in names if name not in taken)


@contextlib.contextmanager
def guard() -> Iterator[None]:
    """Counts from 0 inside the block, so that building a model again gives the same names."""
    _counters.append(collections.defaultdict(itertools.count))
    try:
        yield
    finally:
        _counters.pop()
