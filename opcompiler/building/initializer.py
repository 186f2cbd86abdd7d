"""Initializers. Each appends, to the startup program, the op that gives a variable its value."""

import abc
import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opcompiler.building.block import Block
from opcompiler.building.operators import array_attrs, fill_attrs
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import FREE, DType, Shape
from opcompiler.ir.errors import InvalidValueError

_Op = tuple[str, dict[str, Any]]


class Initializer(abc.ABC):
    """A way to give a variable its first value."""

    def __call__(self, var: Variable, block: Block | None = None) -> None:
        block = var.block if block is None else block
        if var.dtype is None or var.shape is None or FREE in var.shape:
            raise InvalidValueError(f"{var!r} needs a dtype and a fixed shape to be initialized")
        op_type, attrs = self._op(var.shape, var.dtype)
        if attrs.get("seed") == 0 and block.program.random_seed:
            # Each variable gets a seed of its own, so that equal shapes do not get equal values.
            attrs["seed"] = zlib.crc32(f"{block.program.random_seed} {len(block.ops)}".encode())
        block.emit(op_type, {}, {"shape": var.shape, "dtype": var.dtype, **attrs}, out=var)

    @abc.abstractmethod
    def _op(self, shape: Shape, dtype: DType) -> _Op:
        """The type and the attributes of the op that makes the value."""


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        self._value = value

    def _op(self, shape: Shape, dtype: DType) -> _Op:
        return "fill_constant", fill_attrs(self._value, dtype)


class Uniform(Initializer):
    """Evenly spread over [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, seed: int = 0) -> None:
        self._attrs = {"min": low, "max": high, "seed": seed}

    def _op(self, shape: Shape, dtype: DType) -> _Op:
        return "uniform_random", dict(self._attrs)


class Normal(Initializer):
    """Normally distributed, with mean `loc` and standard deviation `scale`."""

    _op_type = "gaussian_random"

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._attrs = {"mean": loc, "std": scale, "seed": seed}

    def _op(self, shape: Shape, dtype: DType) -> _Op:
        return self._op_type, dict(self._attrs)


class TruncatedNormal(Normal):
    """`Normal`, within two standard deviations of the mean."""

    _op_type = "truncated_gaussian_random"


class Xavier(Initializer):
    """Glorot's: variance 2 / (fan_in + fan_out)."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        fan_out: float | None = None,
        seed: int = 0,
    ) -> None:
        self._uniform, self._fan_in, self._fan_out, self._seed = uniform, fan_in, fan_out, seed

    def _op(self, shape: Shape, dtype: DType) -> _Op:
        if len(shape) > 2:  # A filter: [out, in, ...].
            fan_in, fan_out = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
        else:
            fan_in, fan_out = (shape[0], shape[-1]) if shape else (1, 1)
        variance = self._variance(self._fan_in or fan_in or 1, self._fan_out or fan_out)
        if self._uniform:
            limit = math.sqrt(3 * variance)
            return Uniform(-limit, limit, self._seed)._op(shape, dtype)
        return Normal(0, math.sqrt(variance), self._seed)._op(shape, dtype)

    def _variance(self, fan_in: float, fan_out: float) -> float:
        return 2 / (fan_in + fan_out)


class MSRA(Xavier):
    """He's: variance 2 / fan_in."""

    def __init__(self, uniform: bool = True, fan_in: float | None = None, seed: int = 0) -> None:
        super().__init__(uniform, fan_in, None, seed)

    def _variance(self, fan_in: float, fan_out: float) -> float:
        return 2 / fan_in


class NumpyArrayInitializer(Initializer):
    """The values of an array."""

    def __init__(self, value: ArrayLike) -> None:
        self._value = np.array(value)

    def _op(self, shape: Shape, dtype: DType) -> _Op:
        if self._value.shape != shape:
            raise InvalidValueError(
                f"the initial value has the shape {list(self._value.shape)}, expected {list(shape)}"
            )
        return "assign_value", array_attrs(self._value.astype(dtype))


class Bilinear(Initializer):
    """A filter with which a transposed convolution enlarges images by bilinear interpolation."""

    def _op(self, shape: Shape, dtype: DType) -> _Op:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise InvalidValueError(f"Bilinear needs square filters of 4 axes, got {list(shape)}")
        factor, taps = math.ceil(shape[3] / 2), np.arange(shape[3])
        centre = (2 * factor - 1 - factor % 2) / 2
        rows = taps[:, None] + taps / shape[3]  # Paddle does not round the row's number down.
        window = (1 - abs(rows - centre) / factor) * (1 - abs(taps - centre) / factor)
        return "assign_value", array_attrs(np.broadcast_to(window, shape).astype(dtype))


Assign = NumpyArrayInitializer
