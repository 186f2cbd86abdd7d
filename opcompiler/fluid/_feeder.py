"""Feeds from lists of samples."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from opcompiler.building import arguments
from opcompiler.building.defaults import default_main_program
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.fluid._decorators import Reader, batch, map_readers
from opcompiler.fluid._devices import places_like
from opcompiler.ir.dtypes import FREE
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.values.lod import create_lod_tensor


class DataFeeder:
    """Turns a list of samples, each with a value for every variable in `feed_list`, into a feed."""

    def __init__(
        self, feed_list: Sequence[Variable | str], place: object, program: Program | None = None
    ) -> None:
        block = (program or default_main_program()).global_block()
        self._variables = [
            block.var(x) if isinstance(x, str) else arguments.variable(x, "each of feed_list")
            for x in feed_list
        ]
        self._place = place
        self.feed_names = [variable.name for variable in self._variables]

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, Any]:
        """The feed, with each variable's dtype, shape and sequences."""
        samples = list(map(self._whole, iterable))
        return {
            variable.name: _stacked(variable, [sample[i] for sample in samples])
            for i, variable in enumerate(self._variables)
        }

    def feed_parallel(
        self, iterable: Iterable[Iterable[Sequence[Any]]], num_places: int | None = None
    ) -> Iterator[dict[str, Any]]:
        """A feed for each device's list of samples."""
        return map(self.feed, iterable)

    def decorate_reader(
        self,
        reader: Reader,
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Reader:
        """A reader of feeds, or with `multi_devices` of lists that have one for each device."""
        feeds = map_readers(self.feed, reader)
        count = num_places or len(places_like(self._place))
        return batch(feeds, count, drop_last) if multi_devices else feeds

    def _whole(self, values: Sequence[Any]) -> Sequence[Any]:
        count = len(values) if hasattr(values, "__len__") else "no list of"
        if count != len(self.feed_names):
            raise InvalidValueError(
                f"got {count} values, expected one for each of {self.feed_names}"
            )
        return values


def _stacked(variable: Variable, rows: list[Any]) -> Any:
    lengths, shape = [], variable.shape
    try:
        for _ in range(variable.lod_level):
            lengths.append(list(map(len, rows)))
            rows = list(itertools.chain.from_iterable(rows))
        array = np.array(rows, variable.dtype)
        if shape is not None and array.ndim != len(shape) and shape.count(FREE) <= 1:
            array = array.reshape(shape)
    except (TypeError, ValueError) as error:
        raise InvalidValueError(f"the samples do not fit {variable!r}: {error}") from None
    return create_lod_tensor(array, lengths) if lengths else array


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]],
    base_shape: Sequence[int],
    place: object,
    low: int,
    high: int,
) -> Any:
    """Sequences of those lengths, with rows of int64 from `low` to `high`, by NumPy's `random`."""
    shape = sum(recursive_seq_lens[-1]), *base_shape
    return create_lod_tensor(np.random.randint(low, high + 1, shape, np.int64), recursive_seq_lens)
