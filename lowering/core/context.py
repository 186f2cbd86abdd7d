"""What a lowering can ask of whatever is running it: a value at compile time, a run-time check."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.ir.program import Body, Operator
from opcompiler.lowering.core import keys

HostArray: TypeAlias = NDArray[Any]
Lowering: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]
"""An op's function, from its inputs by name to its outputs by name."""
P = ParamSpec("P")


class Wait(BaseException):
    """Stops the trace of an op that needs a value on the host, so that the program is cut there.

    It is no Exception, so that an `except Exception` in a user's op cannot swallow it.
    """


def _only_in_a_program(*_: Any) -> Any:
    raise InvalidValueError("it runs only inside a program")


class Escape(NamedTuple):
    """A way for the checks in an op's registered gradient to leave the backward pass.

    `zeros` is a dummy input of the op. Its cotangent is what `encode` makes of the checks.
    """

    zeros: jax.Array
    encode: Callable[[Sequence[tuple[Error, jax.Array]]], jax.Array]


@dataclasses.dataclass
class Context:
    """The surroundings of one op while it is lowered."""

    read: Callable[[jax.Array], HostArray]
    new_key: Callable[[], jax.Array] = lambda: keys.from_seed(0)
    tuned_for: str | None = None
    types_only: bool = False
    label: str = ""  # The op's name in HLO.
    checks: list[tuple[Error, jax.Array]] = dataclasses.field(default_factory=list)
    on_host: Callable[[Callable[..., Any], Any], Any] = lambda function, given: function(*given)
    # Applies an op's function to inputs that may be sparse or padded.
    adapt: Callable[[Lowering, Operator, Any], dict[str, Any]] = lambda lower, op, xs: lower(xs)
    # The interpreter supplies these for conditionals and loops.
    bodies: Mapping[str, Body] = dataclasses.field(default_factory=dict)
    fold: Callable[[jax.Array], HostArray | None] = lambda x: None
    nested: Callable[..., Any] = _only_in_a_program
    resumes: bool = False  # True if the host has already run a function for the op.
    options: Any = None  # The runner's, for the bodies that run from the host.
    differentiated: bool = False  # True if a gradient op of the program passes through the op.
    escapes: tuple[Escape, ...] = ()


current: contextvars.ContextVar[Context] = contextvars.ContextVar("context")


def static_value(x: ArrayLike) -> HostArray:
    """Inside an op, the value of `x` as a NumPy array, for use as a size, an axis or a bound.

    Arithmetic on shapes and constants is folded. A value that depends on data cuts the program
    here, and the rest is compiled once for each value seen. A size that is free, as it is while a
    program is built or exported, is a symbolic dimension.
    """
    return current.get().read(x) if isinstance(x, jax.core.Tracer) else np.asarray(x)


def any_size() -> Any:
    """While a program is built, a size that only the data will tell."""
    return static_value(jnp.zeros((), jnp.int32)).item()


def on_host(function: Callable[..., Any], *arguments: Any) -> Any:
    """What a Python function gives for the values of some arrays. The program is cut here.

    Unlike with `static_value`, the rest is compiled only once for each type of result.
    """
    return current.get().on_host(function, arguments)


def check(
    ok: ArrayLike, message: str, value: ArrayLike = 0, kind: type[Error] = InvalidValueError
) -> None:
    """Makes the run raise unless all of `ok` holds. The integer `value` fills `{}` in `message`."""
    outcome = jnp.stack([jnp.all(ok).astype(jnp.int64), jnp.asarray(value).astype(jnp.int64)])
    current.get().checks.append((kind(message), outcome))


def tuned_for(platform: str) -> bool:
    """Whether the op may leave its plain lowering for one that is faster on `platform`."""
    return current.get().tuned_for == platform


def stays_on_a_cpu() -> bool:
    """Whether no accelerator will run the code. Outside an op, as in a gradient rule, one may."""
    here = current.get(None)
    return here is not None and (here.types_only or here.tuned_for == "cpu")


def may_run_on_a_tpu() -> bool:
    """Whether the code is for a TPU, or is exported for one among other platforms."""
    here = current.get()
    return here.tuned_for == "tpu" or bool(here.options and here.options.device.platform == "tpu")


def differentiated() -> bool:
    """Whether a gradient op of the program differentiates the op."""
    return current.get().differentiated


def types_only() -> bool:
    """Whether the program is being built, so that only the types of the op's results matter."""
    return current.get().types_only


_replacements: contextvars.ContextVar[Mapping[str, Callable[..., jax.Array]]]
_replacements = contextvars.ContextVar("replacements")


def replaceable(function: Callable[P, jax.Array]) -> Callable[P, jax.Array]:
    """Lets a back end stand in for a function. The stand-in is handed the function first."""

    @functools.wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> jax.Array:
        if replacement := _replacements.get({}).get(function.__name__):
            return replacement(function, *args, **kwargs)
        return function(*args, **kwargs)

    return dispatch


@contextlib.contextmanager
def replacing(replacements: Mapping[str, Callable[..., jax.Array]]) -> Iterator[None]:
    token = _replacements.set(replacements)
    try:
        yield
    finally:
        _replacements.reset(token)
