"""Metrics that a script keeps on the host, from fetched values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opcompiler.fluid._modules import explaining
from opcompiler.ir.errors import InvalidValueError

__all__ = ["Accuracy"]
__getattr__ = explaining(__name__)


class WeightedAverage:
    """The mean of the values that are added."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._total: Any = 0.0
        self._weight: Any = 0.0

    def add(self, value: ArrayLike, weight: ArrayLike) -> None:
        self._total = self._total + np.multiply(value, weight)
        self._weight = self._weight + np.asarray(weight)

    def eval(self) -> Any:
        if not np.all(self._weight):
            raise InvalidValueError(f"this {type(self).__name__} has been given no values")
        return self._total / self._weight


class Accuracy(WeightedAverage):
    """The accuracy over batches, from that of each and its size."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    update = WeightedAverage.add
