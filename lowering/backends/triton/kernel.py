"""A kernel as plain data: all that is needed to print it, build it and launch it."""

import dataclasses
import functools
import hashlib
import re
from typing import Any, Literal, NamedTuple

from opcompiler.ir.dtypes import DType, Shape


class Buffer(NamedTuple):
    shape: Shape
    dtype: DType

    @classmethod
    def like(cls, x: Any) -> "Buffer":
        return cls(tuple(x.shape), x.dtype)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The function `name` in `source` takes pointers to the inputs and outputs, then constants.

    An output may have one more axis than the result that it stands for. It then holds each
    program's part of a sum, and XLA adds those up: unlike atomics, that always gives one result.

    Kernels that differ only in their comments are equal, so a repeated layer is built once.
    """

    name: str
    source: str = dataclasses.field(compare=False, repr=False)
    code: str = dataclasses.field(init=False)
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    programs: int
    warps: int
    tile: str  # What a program works on at a time, in words.
    constants: tuple[tuple[str, int], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", without_comments(self.source))

    @property
    def functions(self) -> str:
        """The source without its imports."""
        return self.source[self.source.index("@triton.jit") :]

    @property
    def configuration(self) -> str:
        return f"{self.tile}, {self.warps} warp{'' if self.warps == 1 else 's'}"

    @functools.cached_property
    def digest(self) -> str:
        """Names it in files."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:32]


class Offer(NamedTuple):
    """A kernel in each of its configurations, the likeliest first, or the reason for having none.

    They take the same inputs. The later ones need less of a card, or are there to be timed.
    """

    name: str
    kernels: tuple[Kernel, ...] = ()
    reason: str = ""


OUTCOMES = "wins", "loses", "fails"  # The best first.


class Verdict(NamedTuple):
    """What tuning has found of one configuration on one card."""

    outcome: Literal["wins", "loses", "fails"]
    reason: str


def without_comments(source: str) -> str:
    return re.sub(r"^ *#.*\n", "", source, flags=re.MULTILINE)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(size: int) -> int:
    """The smallest one that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()
