"""Paddle's ops, a file for each family. Importing this package registers them."""

from opcompiler.lowering.paddle import (
    activations,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    linalg,
    losses,
    normalization,
    random,
    ranking,
    reductions,
    shapes,
    slicing,
    training,
    vision,
)

__all__ = [
    "activations",
    "convolution",
    "creation",
    "detection",
    "elementwise",
    "indexing",
    "linalg",
    "losses",
    "normalization",
    "random",
    "ranking",
    "reductions",
    "shapes",
    "slicing",
    "training",
    "vision",
]
