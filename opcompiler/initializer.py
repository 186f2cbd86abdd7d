"""Initializers. Each appends, to the startup program, the op that gives a variable its value."""

from opcompiler.building.initializer import (
    MSRA,
    Assign,
    Bilinear,
    Constant,
    Initializer,
    Normal,
    NumpyArrayInitializer,
    TruncatedNormal,
    Uniform,
    Xavier,
)

__all__ = [
    "MSRA",
    "Assign",
    "Bilinear",
    "Constant",
    "Initializer",
    "Normal",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "Uniform",
    "Xavier",
]
