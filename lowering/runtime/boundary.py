"""What surrounds the runtime's calls into JAX: 64-bit mode, and errors that are ours."""

import functools
from collections.abc import Callable
from typing import NoReturn, ParamSpec, TypeVar

from opcompiler.ir.errors import Error, RunError
from opcompiler.lowering.core import precision
from opcompiler.lowering.core.call import first_line
from opcompiler.lowering.runtime import forks

P = ParamSpec("P")
R = TypeVar("R")


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        forks.refuse_if_orphan()
        was_wide = precision.is_wide()
        try:
            with precision.wide_types():
                return function(*args, **kwargs)
        except BaseException as error:
            precision.restore(was_wide)
            restate(error)

    return guarded


def restate(error: BaseException) -> NoReturn:
    """Raises the error again, as a RunError if it is XLA's."""
    if isinstance(error, RuntimeError | MemoryError) and not isinstance(error, Error):
        raise RunError(f"XLA could not run the program: {first_line(error)}") from error
    raise error
