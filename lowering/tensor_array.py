"""A list of tensors as one value, which a loop can carry."""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from opcompiler.ir.dtypes import DType
from opcompiler.lowering.checks import checked_indices, require
from opcompiler.lowering.context import static_value


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["stacked", "items"],
    meta_fields=["length", "dtype", "grows"],
)
@dataclasses.dataclass(frozen=True)
class TensorArray:
    """While its length is fixed and its elements have one shape, they are `stacked`.

    An index may then be anything, and a loop over it compiles whole. Otherwise they are `items`,
    and an index has to be read on the host. Until the first write, there is neither.
    """

    length: int
    dtype: DType
    grows: bool = False
    stacked: Array | None = None
    items: tuple[Array | None, ...] = ()

    @property
    def shape(self) -> tuple[int]:
        return (self.length,)

    @property
    def is_blank(self) -> bool:
        return self.stacked is None and not self.items

    def elements(self) -> list[Array]:
        return [self._item(index) for index in range(self.length)]

    def read(self, indices: Array) -> Array:
        """The elements at a vector of indices, stacked."""
        if self.stacked is None:
            return jnp.stack([self._item(index) for index in static_value(indices).tolist()])
        return self.stacked[checked_indices(indices, self.length, "the index")]

    def write(self, indices: Array, values: Array) -> Self:
        """A copy with the rows of `values` at a vector of indices."""
        require(values.dtype == self.dtype, f"the value is {values.dtype}, expected {self.dtype}")
        blank = jnp.zeros((self.length, *values.shape[1:]), self.dtype)
        stacked = blank if self.stacked is None else self.stacked
        if not (self.grows or self.items) and stacked.shape == blank.shape:
            rows = checked_indices(indices, self.length, "the index")
            return dataclasses.replace(
                self, stacked=stacked.at[rows].set(values) if self.length else blank
            )
        items = dict(enumerate(self.items if self.stacked is None else self.elements()))
        for row, index in enumerate(static_value(indices).tolist()):
            inside = index >= 0 and (self.grows or index < self.length)
            require(inside, f"the index is {index}, expected one in [0, {self.length})")
            items[index] = values[row]
        length = max(self.length, max(items, default=-1) + 1)
        listed = tuple(map(items.get, range(length)))
        return dataclasses.replace(self, length=length, stacked=None, items=listed)

    def _item(self, index: int) -> Array:
        if self.stacked is not None:
            return self.stacked[index]
        item = self.items[index] if 0 <= index < len(self.items) else None
        require(item is not None, f"element {index} of the tensor array has not been written")
        assert item is not None
        return item
