"""Loaders, which read batches ahead in a thread, and functions that make readers from readers."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from opcompiler.building import arguments
from opcompiler.building.variable import Variable
from opcompiler.fluid._decorators import (
    ComposeNotAligned,
    Reader,
    batch,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    multiprocess_reader,
    shuffle,
    xmap_readers,
)
from opcompiler.fluid._feeder import DataFeeder as DataFeeder
from opcompiler.fluid._modules import explaining
from opcompiler.fluid._reading_ahead import ReadAhead
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.values.lod import LoDTensor

__all__ = [
    "ComposeNotAligned",
    "DataLoader",
    "PyReader",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]
__getattr__ = explaining(__name__)


class EOFException(Exception):
    """A started loader has no more batches. It ends an epoch, and so is no `oc.Error`."""


class DataLoader:
    """Gives the feeds that a reader's samples make. Make one with `from_generator`.

    If it is not `iterable`, then after `start()` it feeds each `fluid.Executor.run` of the program,
    until that raises `fluid.core.EOFException`.
    """

    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
    ) -> None:
        if not (isinstance(feed_list, list | tuple) and feed_list):
            arguments.refuse("feed_list needs the Variables to feed; see DataLoader.from_generator")
        self._feeder, self._as_lists = DataFeeder(feed_list, None), return_list
        self._capacity = arguments.count(capacity or 2, "capacity")
        self.iterable, self._drop_last, self._devices = iterable, True, 1
        self._feeds: Reader | None = None
        self.queue: ReadAhead | None = None  # From `start` to `reset`.
        if not iterable:
            self._feeder._variables[0].block.program._loaders += (self,)

    @classmethod
    def from_generator(
        cls,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> Self:
        """A loader that is then given its reader, and keeps `capacity` batches ready.

        With `drop_last`, the last batches are dropped if there is not one for each device.
        """
        loader = cls(feed_list, capacity, use_double_buffer, iterable, return_list)
        loader._drop_last = drop_last
        return loader

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: object = None
    ) -> Self:
        """Takes a reader of samples."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def set_sample_list_generator(self, reader: Reader, places: object = None) -> Self:
        """Takes a reader of lists of samples."""
        return self._reading(map_readers(self._feeder.feed, reader), places)

    def set_batch_generator(self, reader: Reader, places: object = None) -> Self:
        """Takes a reader of batches, each an array for every variable."""

        def feed(arrays: Any) -> dict[str, Any]:
            copies = map(_copy, self._feeder._whole(arrays))
            return dict(zip(self._feeder.feed_names, copies, strict=True))

        return self._reading(map_readers(feed, reader), places)

    def _reading(self, feeds: Reader, places: object) -> Self:
        self._feeds, self._devices = feeds, len(places) if isinstance(places, list | tuple) else 1
        return self

    def _read(self) -> ReadAhead:
        if self._feeds is None:
            raise InvalidValueError("the loader has no reader; call set_sample_list_generator")
        return ReadAhead([self._feeds], self._capacity)

    def __iter__(self) -> Iterator[list[Any]]:
        """For each step, a list with a feed for each of the `places`."""
        if not self.iterable:
            raise InvalidValueError("iterable is False; call start(), and run without a feed")
        feeds = self._read()
        steps = batch(lambda: feeds, self._devices, self._drop_last)()
        return ([list(x.values()) if self._as_lists else x for x in step] for step in steps)

    __call__ = __iter__

    def start(self) -> None:
        """Starts an epoch."""
        if self.iterable:
            raise InvalidValueError(
                "iterable is True; loop over the loader, and feed what it yields"
            )
        self.reset()
        self.queue = self._read()

    def reset(self) -> None:
        """Ends the epoch, and drops the batches that are left."""
        started, self.queue = self.queue, None
        if started is not None:
            started.close()

    def _next(self, devices: int) -> list[dict[str, Any]]:
        """A feed for each device, from a loader that has been started."""
        started = self.queue or ()
        for step in batch(lambda: started, devices, self._drop_last)():
            return list(step)
        raise EOFException("the loader has no more batches; call reset() and start() for more")


class PyReader(DataLoader):
    """The loader under its older names."""

    decorate_sample_generator = DataLoader.set_sample_generator
    decorate_sample_list_generator = decorate_paddle_reader = DataLoader.set_sample_list_generator
    decorate_batch_generator = decorate_tensor_provider = DataLoader.set_batch_generator


def _copy(value: Any) -> Any:
    """A reader may fill the same array again while its last batch still waits."""
    return value.copy() if isinstance(value, np.ndarray | LoDTensor) else value
