"""Probability distributions whose parameters are Variables."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from opcompiler import layers
from opcompiler.building.variable import Variable
from opcompiler.building.versions import as_fluid
from opcompiler.fluid.layers._building import size_of, sizes_of
from opcompiler.layers._base import op
from opcompiler.layers.tensor import split_sizes

__all__ = ["Categorical", "MultivariateNormalDiag", "Normal", "Uniform"]

_LOG_2_PI = math.log(2 * math.pi)


def _variable(value: Variable | ArrayLike) -> Variable:
    if isinstance(value, Variable):
        return value
    return layers.assign(np.atleast_1d(np.asarray(value, np.float32)))


class _Shifted:
    """Noise that is scaled and then shifted."""

    def __init__(self, first: Variable | ArrayLike, second: Variable | ArrayLike) -> None:
        self._is_one_number = np.isscalar(first) and np.isscalar(second)
        if not isinstance(first, Variable) and not isinstance(second, Variable):
            first, second = np.broadcast_arrays(first, second)
        self._parameters = _variable(first), _variable(second)

    def _draw(self, op_type: str, shape: Sequence[int], scale: Variable, **attrs: Any) -> Variable:
        shift = self._parameters[0]
        batch = [] if self._is_one_number else sizes_of(shift + scale)
        inputs, sizes = split_sizes([*shape, *batch], "ShapeTensor", "ShapeTensorList")
        noise = op(op_type, inputs, shape=sizes, dtype=scale.dtype, **attrs)
        return layers.elementwise_add(layers.elementwise_mul(noise, scale), shift)


class Uniform(_Shifted):
    """Spread evenly between `low` and `high`."""

    @as_fluid
    def __init__(self, low: Variable | ArrayLike, high: Variable | ArrayLike) -> None:
        super().__init__(low, high)
        self.low, self.high = self._parameters

    @as_fluid
    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        """Draws, with the axes `shape` before those of the parameters."""
        return self._draw("uniform_random", shape, self.high - self.low, min=0, max=1, seed=seed)

    @as_fluid
    def log_prob(self, value: Variable) -> Variable:
        inside = (self.low < value).astype("float32") * (value < self.high).astype("float32")
        return layers.log(inside) - self.entropy()

    @as_fluid
    def entropy(self) -> Variable:
        return layers.log(self.high - self.low)


class Normal(_Shifted):
    """With mean `loc` and standard deviation `scale`."""

    @as_fluid
    def __init__(self, loc: Variable | ArrayLike, scale: Variable | ArrayLike) -> None:
        super().__init__(loc, scale)
        self.loc, self.scale = self._parameters

    @as_fluid
    def sample(self, shape: Sequence[int], seed: int = 0) -> Variable:
        """Draws, with the axes `shape` before those of the parameters."""
        return self._draw("gaussian_random", shape, self.scale, seed=seed)

    @as_fluid
    def log_prob(self, value: Variable) -> Variable:
        distance = layers.square((value - self.loc) / self.scale)
        return -(distance + _LOG_2_PI) / 2 - layers.log(self.scale)

    @as_fluid
    def entropy(self) -> Variable:
        return layers.log(layers.zeros_like(self.loc) + self.scale) + (1 + _LOG_2_PI) / 2

    @as_fluid
    def kl_divergence(self, other: Self) -> Variable:
        ratio = layers.square(self.scale / other.scale)
        distance = layers.square((self.loc - other.loc) / other.scale)
        return (ratio + distance - 1 - layers.log(ratio)) / 2


class Categorical:
    """The softmax of `logits` along the last axis."""

    @as_fluid
    def __init__(self, logits: Variable | ArrayLike) -> None:
        self.logits = _variable(logits)

    @as_fluid
    def entropy(self) -> Variable:
        return -self._expected(self._logs())

    @as_fluid
    def kl_divergence(self, other: Self) -> Variable:
        return self._expected(self._logs() - other._logs())

    def _logs(self) -> Any:
        return op("log_softmax", {"X": self.logits})

    def _expected(self, values: Variable) -> Variable:
        return layers.reduce_sum(layers.softmax(self.logits) * values, -1, keep_dim=True)


class MultivariateNormalDiag:
    """With the mean `loc`, and the diagonal matrix `scale` as its covariance."""

    @as_fluid
    def __init__(self, loc: Variable | ArrayLike, scale: Variable | ArrayLike) -> None:
        self.loc, self.scale = _variable(loc), _variable(scale)

    @as_fluid
    def entropy(self) -> Variable:
        log_volume = layers.reduce_sum(layers.log(self._variances()))
        return (log_volume + size_of(self.scale, -1, "scale") * (1 + _LOG_2_PI)) / 2

    @as_fluid
    def kl_divergence(self, other: Self) -> Variable:
        mine, theirs = (Normal(x.loc, layers.sqrt(x._variances())) for x in (self, other))
        return layers.reduce_sum(mine.kl_divergence(theirs))

    def _variances(self) -> Any:
        return op("diagonal", {"Input": self.scale})
