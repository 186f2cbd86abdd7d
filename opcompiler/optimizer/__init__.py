"""Optimizers. `minimize` appends a training step to the loss's program."""

from opcompiler.optimizer.clipping import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from opcompiler.optimizer.mixed_precision import MixedPrecision
from opcompiler.optimizer.rules import SGD, Adagrad, Adam, AdamW, Momentum
from opcompiler.optimizer.schedules import (
    cosine_decay,
    exponential_decay,
    linear_warmup,
    piecewise_decay,
)
from opcompiler.optimizer.transformation import Optax

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "MixedPrecision",
    "Momentum",
    "Optax",
    "cosine_decay",
    "exponential_decay",
    "linear_warmup",
    "piecewise_decay",
]
