"""Runs programs on a device."""

import dataclasses
from typing import Any

import jax
import numpy as np

from opcompiler import feeds
from opcompiler.framework import Names, Program, default_main_program, names_of
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.lowering import registry
from opcompiler.lowering.executable import Executable
from opcompiler.lowering.plan import make_plan
from opcompiler.scope import Scope


@dataclasses.dataclass(frozen=True)
class Place:
    """A device, by its platform and its number there."""

    platform: str
    index: int = 0

    def device(self) -> Any:
        try:
            return jax.local_devices(backend=self.platform)[self.index]
        except (RuntimeError, IndexError):
            raise InvalidValueError(
                f"JAX has no {self.platform} device {self.index}; it has {jax.local_devices()}"
            ) from None


def CPUPlace() -> Place:
    return Place("cpu")


def CUDAPlace(index: int = 0) -> Place:
    return Place("cuda", index)


def TPUPlace(index: int = 0) -> Place:
    return Place("tpu", index)


class Executor:
    """Runs programs on `place`, a Place or a JAX device; by default the best device JAX has.

    With `tuned=False`, every op takes its plain lowering.
    """

    def __init__(self, place: Any = None, *, tuned: bool = True) -> None:
        if place is None:
            place = jax.local_devices()[0]
        self._device = place.device() if isinstance(place, Place) else place
        if not isinstance(self._device, jax.Device):
            raise InvalidTypeError(f"an Executor takes a place or a JAX device, got {place!r}")
        self._tuned_for: str | None = self._device.platform if tuned else None

    def run(
        self,
        program: Program | None = None,
        feed: feeds.Feed | None = None,
        fetch_list: Names | None = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Returns the values of `fetch_list`, and updates the persistable variables in the scope.

        Only the ops that those depend on are run. A run that raises leaves the scope as it was.
        """
        program = default_main_program() if program is None else program
        feed = {} if feed is None else feed
        executable = self._executable(program, feeds.fed_names(feed), names_of(fetch_list))
        scope = program._scope(scope)
        with jax.enable_x64(True):
            values = feeds.gather(executable.plan, feed)
            for name, value in values.items():
                if type(value) is not np.ndarray:
                    values[name] = jax.device_put(value, self._device)
            scope._prepare(executable.plan, program.random_seed)
            values |= scope._read(executable.constant, self._device)
            carried = scope._surrender(executable.carried, self._device)
            for result in executable.stages(values, carried):
                scope._store(result.carried)
        if error := result.failure():
            raise error
        scope._store(result.written)
        return [np.array(x) for x in result.fetches] if return_numpy else result.fetches

    def _executable(
        self, program: Program, fed: tuple[str, ...], fetched: tuple[str, ...]
    ) -> Executable:
        if not isinstance(program, Program):
            raise InvalidTypeError(f"expected a Program to run, got {type(program).__name__}")
        block, cache = program.global_block(), program._compiled
        version = (block.version, len(block.ops), registry.revision)
        if cache.get("version") != version:
            cache.clear()
            cache["version"] = version
        key = (frozenset(fed), fetched, self._device, self._tuned_for)
        if key not in cache:
            cache[key] = Executable(make_plan(block, fed, fetched), self._tuned_for, self._device)
        executable: Executable = cache[key]
        return executable
