"""The argument checks that layers written for Paddle call."""

from collections.abc import Iterable

from opcompiler.building.origin import user_line
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import DTypeLike, as_dtype
from opcompiler.ir.errors import InvalidTypeError


def check_type(
    input: object,
    input_name: str,
    expected_type: type | tuple[type, ...],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Raises unless `input` is an instance of `expected_type`."""
    if not isinstance(input, expected_type):
        types = expected_type if isinstance(expected_type, tuple) else (expected_type,)
        expected = " or ".join(kind.__name__ for kind in types)
        _refuse(op_name, f"{input_name} is {type(input).__name__}", expected, extra_message)


def check_variable_and_dtype(
    input: object,
    input_name: str,
    expected_dtype: Iterable[DTypeLike],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Raises unless `input` is a Variable with one of the dtypes, or with none yet.

    As in Paddle, eager mode leaves the dtype to the op.
    """
    check_type(input, input_name, Variable, op_name, extra_message)
    if not isinstance(input, Variable) or input.dtype is None or input._value is not None:
        return
    check_dtype(input.dtype, f"{input_name} = {input!r}", expected_dtype, op_name, extra_message)


def check_dtype(
    input_dtype: DTypeLike,
    input_name: str,
    expected_dtype: Iterable[DTypeLike],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Raises unless `input_dtype` is one of the dtypes."""
    given = [expected_dtype] if isinstance(expected_dtype, str) else expected_dtype
    # Paddle's lists name dtypes that no program here holds, such as uint32.
    names = dict.fromkeys(t if isinstance(t, str) else as_dtype(t).name for t in given)
    if (found := as_dtype(input_dtype).name) not in names:
        described = input_name if found in input_name else f"{input_name} is {found}"
        _refuse(op_name, described, " or ".join(names), extra_message)


def _refuse(op_name: str, found: str, expected: str, extra: str) -> None:
    message = f"{op_name}: {found}, expected {expected}. {extra}".rstrip(". ")
    raise InvalidTypeError(f"{message}\n  built at {user_line()}")
