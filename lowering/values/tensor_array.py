"""A list of tensors as one value, which a loop can carry."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from opcompiler.ir.dtypes import DType
from opcompiler.ir.errors import InvalidValueError, OutOfRangeError
from opcompiler.lowering.core.checks import checked_indices, require
from opcompiler.lowering.core.context import check, static_value
from opcompiler.lowering.values.ragged import Ragged, rows_of


class ArrayFullError(InvalidValueError):
    """A write found no room. The loop that watches the array starts again with more."""


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["stacked", "items", "count"],
    meta_fields=["room", "dtype", "grows", "watched"],
)
@dataclasses.dataclass(frozen=True)
class TensorArray:
    """While its length is fixed and its elements have one shape, they are `stacked`.

    An index may then be anything, and a loop over it compiles whole. Otherwise they are `items`,
    and an index has to be read on the host. Until the first write, there is neither. Ragged
    elements are always items.

    One that `grows` can be stacked too, with `room` to spare and a `count` of the rows in use. It
    is written in that form only while it is `watched` by a loop.
    """

    room: int
    dtype: DType
    grows: bool = False
    stacked: Array | None = None
    items: tuple[Any, ...] = ()
    count: Any = None
    watched: bool = False

    @property
    def shape(self) -> tuple[int]:
        return (self.room,)

    @property
    def length(self) -> int:
        """The number of elements. If only the data can tell, the program is cut here."""
        return self.room if self.count is None else int(static_value(self.count))

    @property
    def is_blank(self) -> bool:
        return self.stacked is None and not self.items

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """The elements, stacked. If their shapes differ, a vector of objects holds them."""
        if self.stacked is not None:
            return np.array(np.asarray(self.stacked)[: self.length], dtype)
        items = [None if x is None else np.asarray(rows_of(x)) for x in self.items]
        if len({None if x is None else x.shape for x in items}) > 1:
            return np.fromiter(items, object)
        return np.array(items, dtype) if items else np.zeros(0, dtype or self.dtype)

    def elements(self) -> list[Any]:
        return [self._item(index) for index in range(self.length)]

    def get(self, position: Array) -> Any:
        """The element at a vector of one index, which may be ragged."""
        if self.stacked is None:
            return self._item(static_value(position).item())
        return self.read(position)[0]

    def put(self, position: Array, value: Ragged | Array) -> Self:
        """A copy with an element, which may be ragged, at a vector of one index."""
        if not isinstance(value, Ragged):
            return self.write(position, value[None])
        require(value.dtype == self.dtype, f"the value is {value.dtype}, expected {self.dtype}")
        return self._with_items(position, [value])

    def read(self, indices: Array) -> Array:
        """The elements at a vector of indices, stacked."""
        if self.stacked is None:
            return jnp.stack([rows_of(self._item(i)) for i in static_value(indices).tolist()])
        if self.count is None:
            rows = checked_indices(indices, self.room, "the index")
        else:
            rows = _from_zero(indices, self.count, "is outside the tensor array")
        return self.stacked[rows] if self.room else self._rows(len(rows))

    def write(self, indices: Array, values: Array) -> Self:
        """A copy with the rows of `values` at a vector of indices."""
        require(values.dtype == self.dtype, f"the value is {values.dtype}, expected {self.dtype}")
        blank = jnp.zeros((self.room, *values.shape[1:]), self.dtype)
        stacked = blank if self.stacked is None else self.stacked
        if self.watched and stacked.shape == blank.shape:
            rows = _from_zero(indices, np.iinfo(np.int32).max, "is out of range")
            count = jnp.maximum(self.count, rows.max(initial=-1) + 1)
            check(count <= self.room, "the tensor array outgrew its room", kind=ArrayFullError)
            return dataclasses.replace(self, stacked=stacked.at[rows].set(values), count=count)
        if not (self.grows or self.items) and stacked.shape == blank.shape:
            rows = checked_indices(indices, self.room, "the index")
            return dataclasses.replace(
                self, stacked=stacked.at[rows].set(values) if self.room else blank
            )
        return self._with_items(indices, values)

    def _with_items(self, indices: Array, values: Any) -> Self:
        items = dict(enumerate(self.items if self.stacked is None else self.elements()))
        length = self.length
        for row, index in enumerate(static_value(indices).tolist()):
            inside = index >= 0 and (self.grows or index < length)
            require(inside, f"the index is {index}, expected one in [0, {length})")
            items[index] = values[row]
        length = max(length, max(items, default=-1) + 1)
        return type(self)(
            length, self.dtype, self.grows, None, tuple(map(items.get, range(length)))
        )

    def packed(self) -> Self:
        """With its items stacked, if they are all there and have one shape."""
        items = [x for x in self.items if x is not None]
        if (
            not items
            or len(items) < len(self.items)
            or any(isinstance(x, Ragged) or x.shape != items[0].shape for x in items)
        ):
            return self
        return dataclasses.replace(self, stacked=jnp.stack(items), items=())

    def with_room(self, room: int, *, watched: bool) -> Self:
        """With a count, and at least this much room, if it grows and can be stacked."""
        array, room = self.packed(), max(room, self.room)
        if not self.grows or array.items:
            return self
        stacked = array.stacked
        if stacked is not None and room > self.room:
            stacked = jnp.concatenate([stacked, array._rows(room - self.room)])
        count = np.asarray(self.room, np.int32) if self.count is None else self.count
        return type(self)(room, self.dtype, True, stacked, (), count, watched)

    def trimmed(self, length: int) -> Self:
        """Without a count, which is known to be `length`."""
        stacked = None if self.stacked is None or not length else self.stacked[:length]
        return type(self)(length, self.dtype, self.grows, stacked)

    def _rows(self, count: int) -> Array:
        assert self.stacked is not None
        return jnp.zeros((count, *self.stacked.shape[1:]), self.dtype)

    def _item(self, index: int) -> Any:
        if self.stacked is not None:
            return self.stacked[index]
        item = self.items[index] if 0 <= index < len(self.items) else None
        require(item is not None, f"element {index} of the tensor array has not been written")
        return item


def _with_parts(*names: str) -> Any:
    fields = ["stacked", "items", "count", *names], ["room", "dtype", "grows", "watched"]
    return functools.partial(
        jax.tree_util.register_dataclass, data_fields=fields[0], meta_fields=fields[1]
    )


@_with_parts("writes", "latest", "number")
@dataclasses.dataclass(frozen=True)
class Journal(TensorArray):
    """Stands for an array in a turn of a loop, and lists the writes for the host.

    The turn's code is then the same however many elements there are, and whatever their shapes.
    Only the element that was written last can be read. Any other use is an error, upon which the
    host runs the turn again with the whole array.
    """

    writes: tuple[tuple[Array, Any], ...] = ()  # Vectors of one index, each with its element.
    latest: tuple[Array, Any] | None = None  # The last write before this turn.
    number: Any = None  # Which of the loop's values it is.

    @classmethod
    def of(cls, array: TensorArray, number: int, *, is_read: bool) -> Self:
        room, tag = 0 if array.grows else array.room, np.asarray(number, np.int32)
        journal = cls(room, array.dtype, array.grows, number=tag)
        if not is_read:
            return journal
        length, items = array.length, _written(array)
        latest: Any = (np.array([length - 1], np.int32), items[length - 1]) if items else None
        return dataclasses.replace(journal, count=np.asarray(length, np.int32), latest=latest)

    def continued(self) -> Self:
        """For the next turn."""
        is_read = self.count is not None
        latest = self.writes[-1] if self.writes and is_read else self.latest
        return dataclasses.replace(self, writes=(), latest=latest)

    @property
    def length(self) -> int:
        raise InvalidValueError("a turn needs the whole of a tensor array")

    @property
    def is_blank(self) -> bool:
        return not (self.writes or self.latest)

    def with_room(self, room: int, *, watched: bool) -> Self:
        raise InvalidValueError("a turn needs the whole of a tensor array")

    def get(self, position: Array) -> Any:
        index, value = self.writes[-1] if self.writes else self.latest or (None, None)
        require(index is not None, "a turn reads an element that has not been written")
        check(position == index, "a turn reads an earlier element of a tensor array")
        return value

    def read(self, indices: Array) -> Array:
        require(indices.shape == (1,), "a turn reads several elements of a tensor array")
        return jnp.expand_dims(rows_of(self.get(indices)), 0)

    def put(self, position: Array, value: Ragged | Array) -> Self:
        require(value.dtype == self.dtype, f"the value is {value.dtype}, expected {self.dtype}")
        if self.grows:
            index = _from_zero(position, np.iinfo(np.int32).max, "is out of range")
        else:
            index = checked_indices(position, self.room, "the index")
        count = None if self.count is None else jnp.maximum(self.count, index[0] + 1)
        writes = *self.writes, (index, value)
        return dataclasses.replace(self, writes=writes, latest=None, count=count)

    def write(self, indices: Array, values: Array) -> Self:
        require(indices.shape == (1,), "a turn writes several elements of a tensor array")
        return self.put(indices, values[0])


@_with_parts("rows", "lengths", "levels")
@dataclasses.dataclass(frozen=True)
class Joined(TensorArray):
    """Elements of different lengths, end to end, so that their number is only one more size."""

    rows: Any = None
    lengths: Any = None
    levels: tuple[tuple[Any, Any], ...] = ()  # If they are ragged, their offsets in the same way.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(jax.device_get(self).divided(), dtype)

    def divided(self) -> TensorArray:
        """In the form that ops work on. The program is cut here."""

        def parts(joined: Array, lengths: Array) -> list[Array]:
            ends = itertools.accumulate(static_value(lengths).tolist(), initial=0)
            return [joined[start:end] for start, end in itertools.pairwise(ends)]

        columns = itertools.starmap(parts, [(self.rows, self.lengths), *self.levels])
        items = [Ragged(x, tuple(lod)) if lod else x for x, *lod in zip(*columns, strict=True)]
        return TensorArray(len(items), self.dtype, self.grows, items=tuple(items))


def _written(array: TensorArray) -> dict[int, Any]:
    """On the host, the elements by their indices."""
    every = array.items if array.stacked is None else np.asarray(array.stacked)[: array.length]
    return {i: jax.tree.map(np.asarray, x) for i, x in enumerate(every) if x is not None}


def with_writes(array: TensorArray, journals: Iterable[Journal]) -> TensorArray:
    """On the host, an array after the writes of some turns."""
    items = _written(array)
    for index, value in (write for journal in journals for write in journal.writes):
        items[np.asarray(index).item()] = jax.tree.map(np.asarray, value)
    if not items:
        return array
    length, some = max(array.length, max(items) + 1), items[min(items)]
    shapes = {x.shape for x in items.values()}
    if len(shapes) == 1 and not any(isinstance(x, Ragged) for x in items.values()):
        stacked: Any = np.stack([items.get(i, np.zeros_like(some)) for i in range(length)])
        return TensorArray(length, some.dtype, array.grows, stacked)
    listed = tuple(map(items.get, range(length)))
    kinds = {(jax.tree.structure(x), len(x.shape), x.shape[1:]) for x in items.values()}
    if len(items) < length or len(kinds) > 1:
        return TensorArray(length, some.dtype, array.grows, items=listed)
    (rows, lengths), *levels = (
        (np.concatenate(parts), np.array(list(map(len, parts)), np.int64))
        for parts in zip(*map(jax.tree.leaves, listed), strict=True)
    )
    return Joined(0, some.dtype, array.grows, rows=rows, lengths=lengths, levels=tuple(levels))


def _from_zero(indices: Array, bound: Any, fault: str) -> Array:
    lowest, highest = indices.min(initial=0), indices.max(initial=-1)
    worst = jnp.where(lowest < 0, lowest, highest)
    check((lowest >= 0) & (highest < bound), f"the index {{}} {fault}", worst, OutOfRangeError)
    return indices.astype(jnp.int32)


@jax.tree_util.register_static
class Unset(TensorArray):
    """What a variable holds before the branch or the turn that first writes it."""

    def __init__(self) -> None:
        super().__init__(0, np.dtype(bool))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise InvalidValueError("a variable has no value, as no branch or turn that ran wrote it")


def zeros(types: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), types)


def same_types(*values: Any) -> bool:
    def described(value: Any) -> Any:
        leaves, structure = jax.tree.flatten(value)
        return structure, [(x.shape, x.dtype) for x in leaves]

    return all(described(value) == described(values[0]) for value in values)


def matched(value: Any, other: Any) -> Any:
    """`value`, in the form that can also hold a value of the type of `other`, if there is one."""
    if isinstance(value, Unset):
        return zeros(other)
    both = isinstance(value, TensorArray) and isinstance(other, TensorArray)
    if not both or isinstance(other, Unset) or same_types(value, other):
        return value
    value = value.with_room(other.room, watched=value.watched or other.watched)
    stacked = jax.eval_shape(lambda x: x.packed().stacked, other)
    if value.is_blank and stacked is not None:  # It learns the type of its elements.
        rows = jnp.zeros((value.room, *stacked.shape[1:]), stacked.dtype)
        return dataclasses.replace(value, stacked=rows, dtype=stacked.dtype)
    return value
