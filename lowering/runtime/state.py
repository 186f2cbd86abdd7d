"""The arrays behind a scope.

Every reader sees them between two whole steps, and nothing that fails loses them:

- A step holds `lock` from its first read to its commit. So does whatever reads or writes several
  variables.
- A commit is one update of a dict, which nothing can interrupt.
- A step may reuse the memory of an array only if nothing else holds it. An array that has been
  handed out is lent, and the step gets a copy.

Only a run knows where an array is needed, and moving a small one takes longer than a small step. So
a value waits on the host, as a NumPy array, until a run takes it or it is handed out as a JAX
array. Several may wait as the fields of one structured array, which is then the entry of each.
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
"""The bytes of the largest array that is fed from the host in every run."""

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
        self.placement = placement  # Where the last run was. Before any, it is None.
        self._lent = set(self.arrays)
        self.types: dict[frozenset[str], str] = {}  # What `find_types` gave, while it holds.
        # The seeds that have started the random state, each with the programs that it did so for.
        # None if the state was set outright, which outranks a program's seed.
        self._seeded: set[Seed] | None = set()

    # For anyone.

    def snapshot(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """The values that there are for `names`, by default all. No later step changes them.

        What waits on the host stays there, and must not be written to.
        """
        self._refuse_if_stuck()
        found = {}
        with self.lock:
            for name in self.arrays if names is None else names:
                if type(x := self.arrays.get(name)) is np.ndarray:
                    found[name] = _field(name, x)
                elif x is not None:
                    self._lent.add(name)
                    found[name] = x
        return found

    def peek(self, names: Iterable[str] | None = None) -> dict[str, Any]:
        """A snapshot that this process can read."""
        return {name: transfers.gathered(x) for name, x in self.snapshot(names).items()}

    def hand_out(self, names: Iterable[str] | None = None) -> Values:
        """As `peek`, in JAX arrays. Before any run, those are in the host's memory."""
        self._refuse_if_stuck()
        with self.lock:
            present = [x for x in (self.arrays if names is None else names) if x in self.arrays]
            self._place(present)
            found = self.snapshot(present)
        return {name: transfers.gathered(transfers.viewed(x)) for name, x in found.items()}

    def as_feed(self, names: Iterable[str]) -> dict[str, Any]:
        """As `peek`, with the large values on the device, where they stay for later runs."""
        found = self.snapshot(names)
        for name, x in found.items():
            if type(x) is not np.ndarray or x.nbytes > MOST_ON_HOST:
                self._place([name])
                found[name] = transfers.gathered(self.arrays[name])
        return found

    def settle(self, device: Any) -> None:
        """Takes the default `device` for the placement, unless a run has chosen one."""
        with self.lock:
            if self.placement is None:
                self.placement, self.types = device, {}

    def copy(self) -> "State":
        with self.lock:
            other = State(self.snapshot(), self.placement)
            other._seeded = None if self._seeded is None else set(self._seeded)
        return other

    def assign(self, pairs: Iterable[tuple[str, Any]]) -> None:
        """Stores a copy of each value, or if one is refused, of none."""
        forks.refuse_if_orphan()
        arrays = {name: _own(name, x) for name, x in pairs}
        with self.lock:
            self.store({name: self._kept(name, x) for name, x in arrays.items()})
            if RANDOM_STATE in arrays:
                self._seeded = None

    def deposit(self, names: Collection[str], x: Any) -> None:
        """Stores a NumPy array that nothing will write to, or for several names, its fields."""
        forks.refuse_if_orphan()
        with self.lock:
            if self._may_wait(names):
                self.arrays.update(dict.fromkeys(names, x))
            else:
                self.store({name: self._kept(name, _field(name, x)) for name in names})

    def store(self, arrays: Values) -> None:
        """Stores arrays that are in place already or may wait, and that others may hold too."""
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
            arrays = sorted(self.snapshot().items())
            moved = {name: transfers.place(name, x, placement) for name, x in arrays}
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

    def _may_wait(self, names: Collection[str]) -> bool:
        """Not if runs take them without a look, nor on a mesh, whose processes move together."""
        if type(self.placement) is OnMesh or RANDOM_STATE in names:
            return False
        return all(group.isdisjoint(names) for group in self.types)

    def _kept(self, name: str, x: NDArray[Any]) -> Any:
        if self.placement is None or self._may_wait([name]):
            return x
        return transfers.place(name, x, self.placement)

    def _place(self, names: Iterable[str]) -> None:
        """Moves those that wait on the host, if there is a placement."""
        if self.placement is None:
            return
        for name in names:
            if type(x := self.arrays[name]) is np.ndarray:
                self._lent.add(name)  # It may share memory with a snapshot.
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
