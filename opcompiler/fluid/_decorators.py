"""Readers, which are functions that return an iterator of samples, made from other readers."""

import collections
import concurrent.futures
import functools
import itertools
import operator
import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from opcompiler.building import arguments
from opcompiler.fluid._reading_ahead import ReadAhead
from opcompiler.ir.errors import InvalidValueError

Reader: TypeAlias = Callable[[], Iterable[Any]]


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """A reader of lists of `batch_size` samples."""
    size = arguments.count(batch_size, "batch_size")

    def read() -> Iterator[list[Any]]:
        samples = iter(reader())
        while len(group := list(itertools.islice(samples, size))) >= (size if drop_last else 1):
            yield group

    return read


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffles each run of `buf_size` samples, by Python's `random`."""
    groups = batch(reader, buf_size)

    def read() -> Iterator[Any]:
        for group in groups():
            random.shuffle(group)
            yield from group

    return read


def firstn(reader: Reader, n: int) -> Reader:
    """The first `n` samples."""
    return lambda: itertools.islice(reader(), n)


def chain(*readers: Reader) -> Reader:
    """The samples of each reader in turn."""
    return lambda: itertools.chain.from_iterable(reader() for reader in readers)


def cache(reader: Reader) -> Reader:
    """Reads all the samples once, and keeps them."""
    return functools.partial(iter, list(reader()))


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """`func` of a sample from each reader."""
    return lambda: map(func, *(reader() for reader in readers))


class ComposeNotAligned(InvalidValueError):
    """The readers of `compose` have different numbers of samples."""


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Joins a sample from each reader into one flat tuple."""

    def read() -> Iterator[tuple[Any, ...]]:
        ended = object()
        for parts in itertools.zip_longest(*(reader() for reader in readers), fillvalue=ended):
            if any(part is ended for part in parts):
                if check_alignment:
                    raise ComposeNotAligned("the readers have different numbers of samples")
                return
            yield tuple(x for part in parts for x in (part if isinstance(part, tuple) else [part]))

    return read


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """`mapper` of each sample, by `process_num` threads. The samples always keep their order."""

    def read() -> Iterator[Any]:
        pool = concurrent.futures.ThreadPoolExecutor(max(process_num, 1))
        pending = collections.deque[concurrent.futures.Future[Any]]()
        try:
            for sample in reader():
                pending.append(pool.submit(mapper, sample))
                if len(pending) > buffer_size:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    return read


def buffered(reader: Reader, size: int) -> Reader:
    """The same samples, of which a thread reads `size` ahead."""
    return lambda: ReadAhead([reader], size)


def multiprocess_reader(
    readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """The samples of all readers as they come. Each has a thread, as XLA cannot be forked."""
    return lambda: ReadAhead(readers, queue_size)


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """This trainer's batch from each whole round, by PADDLE_TRAINERS_NUM and PADDLE_TRAINER_ID."""
    rounds = batch(batch_reader, int(os.environ.get("PADDLE_TRAINERS_NUM", 1)), drop_last=True)
    return map_readers(operator.itemgetter(int(os.environ.get("PADDLE_TRAINER_ID", 0))), rounds)
