"""The arrays behind a scope.

Every reader sees them between two whole steps, and nothing that fails loses them:

- A step holds `lock` from its first read to its commit. So does whatever reads or writes several
  variables.
- A commit is one update of a dict, which nothing can interrupt.
- A step may reuse the memory of an array only if nothing else holds it. An array that has been
  handed out is lent, and the step gets a copy.

Moving a small array to the device takes longer than a small step. So one may wait on the host, as a
NumPy array, until it is handed out as a JAX array or a step takes it as state. Several may wait
as the fields of one structured array, which is then the entry of each.
"""

import secrets
import threading
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from opcompiler.ir.dtypes import as_dtype
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.core.keys import RANDOM_STATE
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.planning.plan import Plan
from opcompiler.lowering.runtime import forks, transfers
from opcompiler.lowering.runtime.sharding import OnMesh

MOST_ON_HOST = 64 << 10
"""The bytes of the largest array that may wait on the host."""

_EVERY_PROGRAM = object()


class Seed(NamedTuple):
    """A program's `random_seed`, and a token that the program shares with its copies."""

    value: int = 0
    lineage: object = None


class State:
    default_seed: int | None = None
    """Starts the random numbers of states that have drawn none. With None, the system does."""

    def __init__(self, arrays: Mapping[str, Any] | None = None, placement: Any = None) -> None:
        self.arrays: dict[str, Any] = dict(arrays or {})
        self.lock = threading.RLock()
        self.readers = 0  # How many runs that change nothing are under way, without the lock.
        self.placement = placement
        self._lent = set(self.arrays)
        self.types: dict[frozenset[str], str] = {}  # What `find_types` gave, while it holds.
        # The seeds that have started the random state, each with the programs that it did so for.
        # None if the state was set outright, which outranks a program's seed.
        self._seeded: set[Seed] | None = set()

    # For anyone.

    def snapshot(self, names: Iterable[str] | None = None) -> Values:
        """The values that there are for `names`, by default all. No later step changes them."""
        self._refuse_if_stuck()
        with self.lock:
            wanted = self.arrays if names is None else names
            present = [name for name in wanted if name in self.arrays]
            self._place(present)
            self._lent.update(present)
            return self.read(present)

    def peek(self, names: Iterable[str]) -> dict[str, Any]:
        """As `snapshot`, but what waits on the host stays there, and must not be written to."""
        self._refuse_if_stuck()
        found = {}
        with self.lock:
            for name in names:
                if type(x := self.arrays.get(name)) is np.ndarray:
                    found[name] = _field(name, x)
                elif x is not None:
                    self._lent.add(name)
                    found[name] = transfers.gathered(x)
        return found

    def copy(self) -> "State":
        with self.lock:
            other = State(self.snapshot(), self.placement)
            other._seeded = None if self._seeded is None else set(self._seeded)
        return other

    def assign(self, pairs: Iterable[tuple[str, Any]]) -> None:
        """Stores a copy of each value, or if one is refused, of none."""
        forks.refuse_if_orphan()
        placement = self.placement or jax.local_devices()[0]
        arrays = {name: transfers.place(name, _own(name, x), placement) for name, x in pairs}
        with self.lock:
            if self.placement is None:
                self.placement = placement
            elif self.placement != placement:  # A run has moved the rest meanwhile.
                arrays = {k: transfers.place(k, x, self.placement) for k, x in arrays.items()}
            self.store(arrays)
            if RANDOM_STATE in arrays:
                self._seeded = None

    def deposit(self, names: Collection[str], x: Any) -> None:
        """Stores a NumPy array that nothing will write to, or for several names, its fields."""
        forks.refuse_if_orphan()
        with self.lock:
            if self.placement is None:
                self.placement = jax.local_devices()[0]
            must_move = x.nbytes > MOST_ON_HOST or type(self.placement) is OnMesh
            for group in self.types:
                must_move = must_move or not group.isdisjoint(names)
            if must_move:
                self.store({k: transfers.place(k, _field(k, x), self.placement) for k in names})
            else:
                self.arrays.update(dict.fromkeys(names, x))

    def store(self, arrays: Values) -> None:
        """Stores arrays that are in place already, and that others may hold too."""
        with self.lock:
            self._lent.update(arrays)
            self._forget_types_unless_kept(arrays)
            self.arrays.update(arrays)

    def remove(self, names: Collection[str]) -> None:
        with self.lock:
            self.types = {}
            self.arrays = {name: x for name, x in self.arrays.items() if name not in names}

    # For the runner, which holds the lock.

    def move(self, placement: Any) -> None:
        if placement is not self.placement and placement not in (None, self.placement):
            self._place(self.arrays)
            moved = {k: transfers.place(k, x, placement) for k, x in sorted(self.arrays.items())}
            self._lent.update(moved)  # A move may share memory with the array that it is from.
            self.arrays, self.placement = self.arrays | moved, placement

    def find_types(self, names: frozenset[str]) -> str:
        """Text that stands for the types of some values in a signature, and is quick to compare.

        For as long as it is in `types`, those values are on the device.
        """
        self._place(names)
        arrays = (self.arrays[name] for name in sorted(names))
        return self.types.setdefault(names, repr([(x.shape, x.dtype.str) for x in arrays]))

    def read(self, names: Iterable[str]) -> Values:
        arrays = self.arrays
        return {name: arrays[name] for name in names}

    def surrender(self, names: Collection[str]) -> Values:
        """Values whose memory a step may reuse."""
        arrays = self.read(names)
        if self.readers or not self._lent.isdisjoint(names):
            shared = {k: x for k, x in arrays.items() if self.readers or k in self._lent}
            arrays |= transfers.copies(shared)
        return arrays

    def commit(self, carried: Values, written: Values | None = None) -> None:
        """Ends a step. What it has `carried` is of the types that it had."""
        if written:
            self._forget_types_unless_kept(written)
            carried = carried | written
        self.arrays.update(carried)
        if self._lent:
            self._lent.difference_update(carried)

    def start_run(self, plan: Plan, seed: Seed) -> None:
        if plan.is_startup:  # It begins a new run of every program.
            self._seeded = set()
        if plan.is_random:
            self.start_drawing(seed, plan.is_startup)

    def start_drawing(self, seed: Seed, is_startup: bool = False) -> None:
        """Makes sure that there is a random state, and restarts it at a program's first run."""
        seeded, wildcard = self._seeded, Seed(seed.value, _EVERY_PROGRAM)
        if seed.value and seeded is not None and not seeded & {seed, wildcard}:
            seeded = seeded | {wildcard if is_startup else seed}
        elif RANDOM_STATE in self.arrays:
            return
        words = random_state(seed.value or State.default_seed)
        if isinstance(self.placement, OnMesh) and self.placement.mesh.is_multi_process:
            words = multihost_utils.broadcast_one_to_all(words)
        self.assign([(RANDOM_STATE, words)])
        self._seeded = seeded

    def _place(self, names: Iterable[str]) -> None:
        """Moves those that wait on the host. With no placement, nothing has been deposited."""
        if self.placement is None:
            return
        for name in names:
            if type(x := self.arrays[name]) is np.ndarray:
                self._lent.add(name)  # It may share memory with what `peek` has given.
                with jax.ensure_compile_time_eval():  # The reader may be inside a trace.
                    self.arrays[name] = transfers.place(name, _field(name, x), self.placement)

    def _forget_types_unless_kept(self, arrays: Values) -> None:
        for name, new in arrays.items():
            old = self.arrays.get(name)
            if old is not None and (old.shape, old.dtype) != (new.shape, new.dtype):
                self.types = {}

    def _refuse_if_stuck(self) -> None:
        """The child of a fork can read state that no step was working on at the time."""
        if forks.is_orphan:
            if not self.lock.acquire(timeout=1):
                forks.refuse_if_orphan()
            self.lock.release()
            arrays: Iterable[Any] = self.arrays.values()
            if not all(type(x) is np.ndarray or x.is_ready() for x in arrays):
                forks.refuse_if_orphan()


def random_state(seed: int | None) -> NDArray[Any]:
    entropy = secrets.randbits(64) if seed is None else seed % 2**64
    return np.random.SeedSequence(entropy).generate_state(2)


def _field(name: str, x: NDArray[Any]) -> NDArray[Any]:
    return x if x.dtype.names is None else x[name]


def _own(name: str, value: Any) -> NDArray[Any]:
    """A copy, as the CPU back end may go on using the memory of the array that it is given."""
    array = np.asarray(value)
    if name != RANDOM_STATE:
        return transfers.private(array, as_dtype(array.dtype))
    if array.shape != (2,):
        raise InvalidValueError(f"the value for {name} is not a random state, which is two uint32")
    return array.astype(np.uint32)
