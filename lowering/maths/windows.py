"""The geometry of a window that slides along an axis."""

from collections.abc import Sequence
from typing import TypeAlias

from jax import core

from opcompiler.lowering.checks import Size

Padding: TypeAlias = Sequence[tuple[Size, Size]]
"""The amounts before and after each spatial axis."""


def extent(kernel: Size, dilation: int) -> Size:
    return (kernel - 1) * dilation + 1


def positions(size: Size, window: Size, stride: int, padding: tuple[Size, Size]) -> Size:
    """How many whole windows fit."""
    return (size + sum(padding) - window) // stride + 1


def same_padding(size: Size, window: Size, stride: int) -> tuple[Size, Size]:
    """The padding that gives ceil(size / stride) positions, with the odd element at the end."""
    total = core.max_dim((size + stride - 1) // stride * stride - stride + window - size, 0)
    return total // 2, total - total // 2
