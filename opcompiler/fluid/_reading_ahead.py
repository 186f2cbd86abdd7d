"""Runs readers in threads, so that the next batch is ready when a step ends."""

import contextvars
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

_PATIENCE = 2.0  # Seconds to wait for a reader to finish its sample; it may wait for ever itself.


class _End(NamedTuple):
    error: BaseException | None = None


class ReadAhead:
    """An iterator over the samples of readers that it starts at once, and stops when it is dropped.

    What a reader raises is raised in its place among the samples.
    """

    def __init__(self, readers: Sequence[Callable[[], Iterable[Any]]], capacity: int) -> None:
        self._samples, self._running = queue.SimpleQueue[Any](), len(readers)
        self._room, stop = threading.Semaphore(max(capacity, 1)), threading.Event()
        shared = self._samples, self._room, stop
        threads = [
            threading.Thread(
                target=contextvars.copy_context().run, args=(_fill, reader, *shared), daemon=True
            )
            for reader in readers
        ]
        for thread in threads:
            thread.start()
        self.close = weakref.finalize(self, _stop, threads, self._room, stop)
        self.close.atexit = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while self._running:
            if not isinstance(sample := self._samples.get(), _End):
                self._room.release()
                return sample
            self._running -= 1
            if sample.error is not None:
                raise sample.error
        raise StopIteration

    def size(self) -> int:
        """About how many samples are ready."""
        return self._samples.qsize()


def _fill(
    reader: Callable[[], Iterable[Any]],
    samples: queue.SimpleQueue[Any],
    room: threading.Semaphore,
    stop: threading.Event,
) -> None:
    try:
        for sample in reader():
            room.acquire()
            if stop.is_set():
                return
            samples.put(sample)
        samples.put(_End())
    except BaseException as error:
        samples.put(_End(error))


def _stop(
    threads: Sequence[threading.Thread], room: threading.Semaphore, stop: threading.Event
) -> None:
    stop.set()
    room.release(len(threads) + 1)
    for thread in threads:  # It is waited for, as the next pass may use the same reader.
        if thread is not threading.current_thread():
            thread.join(_PATIENCE)
