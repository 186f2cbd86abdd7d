"""Where state lives between runs: on their device, under the names of persistable variables."""

import contextlib
import contextvars
from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from opcompiler.building.program import Program
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.runtime.state import State, random_state


class Scope(MutableMapping[str, jax.Array]):
    """A mapping from names to arrays. An array that is read from it is never changed by a run.

    `items`, `values`, `update`, `clear` and copying each happen between two steps, whatever other
    threads run.
    """

    def __init__(self) -> None:
        self._state = State()

    def __getitem__(self, name: str) -> jax.Array:
        return self._snapshot([name])[name]

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        self._state.assign([(name, value)])

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._state.remove([name])

    def __contains__(self, name: object) -> bool:
        return name in self._state.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._state.arrays))

    def __len__(self) -> int:
        return len(self._state.arrays)

    def items(self) -> ItemsView[str, jax.Array]:
        """The names with their present values."""
        return self._snapshot().items()

    def values(self) -> ValuesView[jax.Array]:
        """The present values."""
        return self._snapshot().values()

    def update(self, other: Any = (), /, **kwds: ArrayLike) -> None:
        """Stores several values: all of them or, if one is refused, none."""
        given = dict(other.items() if isinstance(other, Mapping) else other, **kwds)
        self._state.assign(given.items())

    def clear(self) -> None:
        """Removes every value."""
        self._state.remove(self._state.arrays)

    def find_var(self, name: str) -> "StoredTensor | None":
        """Paddle's way to a value: `scope.find_var(name).get_tensor()`."""
        return StoredTensor(self, name) if name in self else None

    def var(self, name: str) -> "StoredTensor":
        """As `find_var`, but for a name that may have no value yet."""
        return StoredTensor(self, name)

    def __copy__(self) -> "Scope":
        """It shares the arrays, and each scope copies one before a run would change it."""
        other = Scope()
        other._state = self._state.copy()
        return other

    def __deepcopy__(self, memo: object) -> "Scope":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Scope, (), None, None, iter(self._on_host().items())

    def _snapshot(self, names: Iterable[str] | None = None) -> dict[str, jax.Array]:
        """The values that there are for `names`, all from between the same two steps."""
        return self._state.hand_out(names)

    def _on_host(self, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """As `_snapshot`, in NumPy arrays not to be written to. None goes to a device for this."""
        return {name: np.asarray(x) for name, x in self._state.peek(names).items()}

    def _take(self, values: dict[str, Any]) -> None:
        """As `update`, but it empties `values` as it goes, so each is freed once it is copied."""
        self._state.assign((name, values.pop(name)) for name in list(values))


class StoredTensor:
    """A value in a scope, which `np.array` reads and `set` replaces."""

    def __init__(self, scope: Scope, name: str) -> None:
        self._scope, self._name = scope, name

    def get_tensor(self) -> "StoredTensor":
        return self

    def set(self, value: ArrayLike, place: object = None) -> None:
        self._scope[self._name] = value

    def shape(self) -> list[int]:
        return list(self._scope._state.snapshot([self._name])[self._name].shape)

    _get_dims = shape  # As scripts for Paddle 1 call it.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._scope._on_host([self._name])[self._name], dtype)


_current = contextvars.ContextVar("scope", default=Scope())  # noqa: B039 - shared on purpose


def global_scope() -> Scope:
    """The scope that runs use unless they are given another."""
    return _current.get()


def scope_of(program: Program, given: Scope | None = None) -> Scope:
    """The scope that a program runs in: the given one, its model's, or the global one."""
    if given is not None:
        return given
    scope: Scope = _current.get() if program._home is None else program._home.scope
    return scope


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes `scope` the global scope inside the block."""
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)


def seed(value: int) -> None:
    """Restarts the random numbers of the global scope, and of scopes that have drawn none yet."""
    global_scope()[RANDOM_STATE] = random_state(value)
    State.default_seed = value
