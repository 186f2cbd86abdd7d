"""A tensor in a program, with Python's operators."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opcompiler.building import operators, versions
from opcompiler.ir import program as ir
from opcompiler.ir.dtypes import DTypeLike, VarType
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.lowering.core import registry
from opcompiler.lowering.values.ragged import rows_of

if TYPE_CHECKING:
    from opcompiler.building.block import Block


class VarDesc:
    """Holds `VarType`, under the name that Paddle gives it."""

    VarType = VarType


class _OptimizeAttr(dict[str, float]):
    """A parameter's `learning_rate`, as the dict in which Paddle keeps it."""

    def __init__(self, parameter: Variable) -> None:
        super().__init__(learning_rate=parameter.learning_rate)
        self._parameter = parameter

    def __setitem__(self, key: str, value: object) -> None:
        if key != "learning_rate" or not isinstance(value, numbers.Real):
            raise InvalidValueError(
                f"optimize_attr holds a number as 'learning_rate', got {key!r}: {value!r}"
            )
        self._parameter.learning_rate = float(value)
        super().__setitem__(key, float(value))

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value


class Variable(ir.Variable):
    """A tensor in a program. Python's arithmetic, comparisons and indexing on it append ops."""

    block: Block
    type = VarType.LOD_TENSOR
    regularizer: Any = None  # Gives a term of this parameter's gradient.
    do_model_average: bool | None = None  # If False, moving averages leave this parameter out.
    _takes_any_shape = False  # Paddle 1 does not check what is fed to `layers.data`.
    _value: Any = None  # Only in eager mode.
    _version: registry.Version = versions.USUAL  # Python's operators on it follow this Paddle.

    @property
    def grad_name(self) -> str:
        """The name of its gradient, once `append_backward` has run."""
        return f"{self.name}@GRAD"

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.stop_gradient = not value

    @property
    def optimize_attr(self) -> Mapping[str, float]:
        """Paddle's way to read and set `learning_rate`."""
        return _OptimizeAttr(self)

    @optimize_attr.setter
    def optimize_attr(self, value: Mapping[str, float]) -> None:
        _OptimizeAttr(self).update(value)

    @property
    def ndim(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @versions.as_its_operands
    def astype(self, dtype: DTypeLike) -> Variable:
        """Appends a cast, and returns its result."""
        return operators.cast(self, dtype)

    @property
    def op(self) -> ir.Operator | None:
        """The last op that writes it."""
        return next(
            (op for op in reversed(self.block.ops) if self.name in op.output_arg_names), None
        )

    def to_string(self, throw_on_error: bool = True, with_details: bool = False) -> str:
        return repr(self)

    def numpy(self) -> NDArray[Any]:
        """Its value, in eager mode."""
        if self._value is None:
            raise InvalidValueError(
                f"{self.name} has no value; fetch it with an Executor, or use disable_static()"
            )
        return np.array(rows_of(self._value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        if self._value is not None:
            return bool(self.numpy())
        if self.dtype == "bool":
            raise InvalidTypeError(
                f"{self.name} is neither true nor false until the program runs; "
                "to compare Variables themselves, use `is`"
            )
        return True

    def __iter__(self) -> NoReturn:
        raise InvalidTypeError(f"{self.name} is one Variable, and cannot be iterated over")

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self._value is None else f" = {self.numpy()}")

    def __neg__(self) -> Variable:
        return self * -1

    @versions.as_its_operands
    def __abs__(self) -> Variable:
        return self.block.emit("abs", {"X": self})

    @versions.as_its_operands
    def __matmul__(self, other: Variable) -> Variable:
        return self.block.emit("matmul_v2", {"X": self, "Y": other})

    __add__ = operators.binary("elementwise_add")
    __sub__ = operators.binary("elementwise_sub")
    __mul__ = operators.binary("elementwise_mul")
    __truediv__ = operators.binary("elementwise_div")
    __floordiv__ = operators.binary("elementwise_floordiv")
    __mod__ = operators.binary("elementwise_mod")
    __pow__ = operators.binary("elementwise_pow")
    __radd__ = operators.binary("elementwise_add", reflected=True)
    __rsub__ = operators.binary("elementwise_sub", reflected=True)
    __rmul__ = operators.binary("elementwise_mul", reflected=True)
    __rtruediv__ = operators.binary("elementwise_div", reflected=True)
    __rfloordiv__ = operators.binary("elementwise_floordiv", reflected=True)
    __rmod__ = operators.binary("elementwise_mod", reflected=True)
    __rpow__ = operators.binary("elementwise_pow", reflected=True)
    __lt__ = operators.binary("less_than")
    __le__ = operators.binary("less_equal")
    __gt__ = operators.binary("greater_than")
    __ge__ = operators.binary("greater_equal")
    __eq__ = operators.binary("equal")  # type: ignore[assignment]
    __ne__ = operators.binary("not_equal")  # type: ignore[assignment]
    __getitem__ = operators.getitem
    __hash__ = object.__hash__
    __array_ufunc__ = None  # So that `array * variable` comes here, not to NumPy.


Names: TypeAlias = Variable | str | Sequence[Variable | str]
"""Variables, given as themselves or by name: one, or a list."""


def names_of(variables: Names | None) -> tuple[str, ...]:
    if not isinstance(variables, (list, tuple, set)):
        return () if variables is None else names_of([variables])  # type: ignore[list-item]
    names = []
    for member in variables:
        if isinstance(member, Variable):
            names.append(member.name)
        elif isinstance(member, str):
            names.append(member)
        else:
            raise InvalidTypeError(f"expected a Variable or its name, got {type(member).__name__}")
    return tuple(names)
