"""Ops that rearrange, join, cut and pick elements."""

import itertools
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import core, lax

from opcompiler.lowering.core.checks import (
    Size,
    UndecidedError,
    at_least,
    checked_indices,
    integers,
    is_free,
    require,
    require_min_rank,
    require_rank,
    require_same_dtype,
    require_shape,
    require_size,
    scalar,
)
from opcompiler.lowering.core.context import static_value, types_only
from opcompiler.lowering.core.registry import Array, Index
from opcompiler.lowering.ops.caffe2.conventions import (
    Ints,
    Order,
    as_matrix,
    axis_of,
    channel_axis,
    real_rows,
)
from opcompiler.lowering.ops.dialects import CAFFE2
from opcompiler.lowering.ops.maths import gathering
from opcompiler.lowering.ops.maths.counted import padded
from opcompiler.lowering.tracing import padded_rows
from opcompiler.lowering.values import ragged
from opcompiler.lowering.values.ragged import Ragged


@CAFFE2.op("Shape")
def shape_of(x: Array, *, axes: Ints = ()) -> Array:
    """The sizes of X, or of its `axes`, as int64."""
    return jnp.array([x.shape[axis_of(x, axis)] for axis in axes or range(x.ndim)], jnp.int64)


@CAFFE2.op("Size")
def size_of(x: Array) -> Array:
    """The number of elements of X, as an int64 scalar."""
    return jnp.array(x.size, jnp.int64)


@CAFFE2.op("IsEmpty")
def is_empty(x: Array) -> Array:
    """Whether X has no elements, as a scalar."""
    return jnp.asarray(x.size) == 0


@CAFFE2.op("HasElements")
def has_elements(xs: Sequence[Array]) -> Array:
    """Whether any input has an element, as a scalar."""
    return jnp.asarray(sum(x.size for x in xs)) > 0


def _reshaped(x: Array, sizes: Sequence[Size]) -> Array:
    if types_only() and is_free(x.size - math.prod(sizes)):
        return jnp.zeros(sizes, x.dtype)  # Only the feed can tell if it fits.
    require(x.size == math.prod(sizes), f"the {x.size} elements of X do not fill the shape {sizes}")
    return x.reshape(sizes)


@CAFFE2.op("Reshape", inputs=["X", "Shape"], outputs=["Y", "OldShape"])
def reshape(
    x: Array, given: Index | None = None, *, shape: Ints | None = None
) -> tuple[Array, ...]:
    """X in a new shape, in which one -1 takes what is left, and 0 copies unless X is empty."""
    require((given is None) != (shape is None), "give either a second input or shape")
    sizes: list[Size] = list(shape or ()) if given is None else integers(given, "Shape")
    require(sizes.count(-1) <= 1, f"the shape {sizes} has more than one -1")
    require(all(at_least(size, -1) for size in sizes), f"the shape {sizes} has a size below -1")
    if x.size != 0:
        sizes[: x.ndim] = [old if n == 0 else n for n, old in zip(sizes, x.shape, strict=False)]
    if -1 in sizes:
        rest = -math.prod(sizes)
        sizes[sizes.index(-1)] = 0 if rest == 0 else x.size // rest
    return _reshaped(x, sizes), jnp.array(x.shape, jnp.int64 if given is None else given.dtype)


@CAFFE2.op("ResizeLike", inputs=["X", "Like"])
def resize_like(x: Array, like: Array) -> Array:
    """X in the shape of Like."""
    return _reshaped(x, like.shape)


@CAFFE2.op("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    """X as a matrix, whose rows are the axes before `axis`."""
    require(0 <= axis <= x.ndim, f"axis is {axis}, expected 0 to {x.ndim}")
    return as_matrix(x, axis)


@CAFFE2.op("FlattenToVec")
def flatten_to_vector(x: Array) -> Array:
    """The elements of X as a vector."""
    require_min_rank(x, 1, "X")
    return x.ravel()


def _distinct(dims: Ints, rank: int) -> list[int]:
    require(dims and all(0 <= d < rank for d in dims), f"dims is {dims}, expected 0 to {rank - 1}")
    return sorted(set(dims))


@CAFFE2.op("Squeeze")
def squeeze(x: Array, *, dims: Ints) -> Array:
    """X without the axes `dims`, each of which has size 1."""
    axes = _distinct(dims, x.ndim)
    for axis in axes:
        require_size(x.shape[axis], 1, f"axis {axis} of X")
    return x.squeeze(axes)


@CAFFE2.op("ExpandDims")
def expand_dims(x: Array, *, dims: Ints) -> Array:
    """X with axes of size 1, which are the axes `dims` of the result."""
    return jnp.expand_dims(x, _distinct(dims, x.ndim + len(set(dims))))


@CAFFE2.op("Transpose")
def transpose(x: Array, *, axes: Ints = ()) -> Array:
    """X with its axes in the order `axes`, by default reversed."""
    order = axes or range(x.ndim)[::-1]
    require(sorted(order) == list(range(x.ndim)), f"{axes} is not an order of {x.ndim} axes")
    return x.transpose(order)


@CAFFE2.op("NCHW2NHWC")
def channels_last(x: Array) -> Array:
    """X with axis 1 moved to the end."""
    require_min_rank(x, 3, "X")
    return jnp.moveaxis(x, 1, -1)


@CAFFE2.op("NHWC2NCHW")
def channels_first(x: Array) -> Array:
    """X with its last axis moved to 1."""
    require_min_rank(x, 3, "X")
    return jnp.moveaxis(x, -1, 1)


@CAFFE2.op("ChannelShuffle", ignores=["kernel"])
def channel_shuffle(x: Array, *, group: int = 1, order: Order = "NCHW") -> Array:
    """X with its channels dealt in turn from each of `group` runs."""
    axis = channel_axis(x, order)
    require(group > 0, f"group is {group}, expected at least 1")
    require_size(x.shape[axis] % group, 0, "the number of channels, modulo group,")
    grouped = x.reshape(*x.shape[:axis], group, x.shape[axis] // group, *x.shape[axis + 1 :])
    return grouped.swapaxes(axis, axis + 1).reshape(x.shape)


def _joint(axis: int | None, order: Order | None) -> int:
    require(axis is None or order is None, "give either axis or order, not both")
    return (3 if order == "NHWC" else 1) if axis is None else axis


@CAFFE2.op("Concat", outputs=["Y", "SplitInfo"])
@CAFFE2.op("DepthConcat", outputs=["Y", "SplitInfo"])
def concat(
    xs: Sequence[Ragged | Array],
    *,
    axis: int | None = None,
    add_axis: bool = False,
    order: Order | None = None,
) -> tuple[Ragged | Array, Array]:
    """The tensors joined along `axis` or the channels, or stacked; then their sizes along it."""
    along, stacks = _joint(axis, order), add_axis and axis is not None
    if along == 0 and not stacks and all(ragged.is_padded(x) and not x.lod for x in xs):
        # Reading the counts of a pyramid's levels would compile again for each set of empty ones.
        rows, _ = _joined([ragged.rows_of(x) for x in xs], 0, False)
        counts = jnp.stack([ragged.count_of(x) for x in xs]).astype(jnp.int32)
        real = jnp.concatenate([real_rows(x) for x in xs])
        return padded(rows[jnp.argsort(~real)], counts), counts

    def lower(given: Mapping[str, Array]) -> dict[str, Array]:
        y, sizes = _joined([given[name] for name in inputs], along, stacks)
        return {"y": y, "sizes": sizes}

    inputs = {f"input {index}": x for index, x in enumerate(xs)}
    outputs = padded_rows.apply(lower, inputs)
    return outputs["y"], outputs["sizes"]


def _joined(xs: Sequence[Array], along: int, stacks: bool) -> tuple[Array, Array]:
    require_same_dtype(*xs)
    if stacks:
        xs = [jnp.expand_dims(x, axis_of(x[None], along)) for x in xs]
    along = axis_of(xs[0], along)
    expected = [None if other == along else size for other, size in enumerate(xs[0].shape)]
    for index, x in enumerate(xs):
        require_shape(x, expected, f"input {index}")
    return jnp.concatenate(xs, along), jnp.array([x.shape[along] for x in xs], jnp.int32)


@CAFFE2.op("Split", inputs=["X", "Sizes"], outputs=["Parts"])
@CAFFE2.op("DepthSplit", inputs=["X", "Sizes"], outputs=["Parts"])
def split_up(
    x: Array,
    given: Index | None = None,
    *,
    num_outputs: int,
    split: Ints = (),
    axis: int | None = None,
    add_axis: bool = False,
    order: Order | None = None,
) -> list[Array]:
    """X cut along `axis` or the channels, by default evenly. `add_axis` drops that axis."""
    require(given is None or not split, "give either a second input or split, not both")
    along = axis_of(x, _joint(axis, order))
    sizes: list[Size] = list(split) if given is None else integers(given, "Sizes")
    sizes = sizes or [x.shape[along] // num_outputs] * num_outputs
    require_size(len(sizes), num_outputs, "the number of sizes")
    require(all(at_least(size, 0) for size in sizes), f"the sizes {sizes} have a negative one")
    if types_only() and is_free(sum(sizes) - x.shape[along]):  # Only the feed can tell if they fit.
        x = jnp.zeros((*x.shape[:along], sum(sizes), *x.shape[along + 1 :]), x.dtype)
    require_size(x.shape[along], sum(sizes), f"the parts are {sizes}, but axis {along} of X")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    parts = [lax.slice_in_dim(x, start, stop, axis=along) for start, stop in bounds]
    return [squeeze(p, dims=[along]) for p in parts] if add_axis and axis is not None else parts


@CAFFE2.op("Slice", inputs=["X", "Starts", "Ends"])
def sliced(
    x: Array,
    given_starts: Index | None = None,
    given_ends: Index | None = None,
    *,
    starts: Ints = (),
    ends: Ints = (),
) -> Array:
    """X between bounds, which may cut one axis. A negative bound counts from the size plus 1."""
    first = starts if given_starts is None else integers(given_starts, "Starts")
    last = ends if given_ends is None else integers(given_ends, "Ends")
    require(len(first) == len(last) <= x.ndim, f"expected a start and an end for {x.ndim} axes")
    y = x
    for axis, (size, *bounds) in enumerate(zip(x.shape, first, last, strict=False)):
        if size != 0:
            start, end = (core.min_dim(n if at_least(n, 0) else size + 1 + n, size) for n in bounds)
            inside = at_least(start, 0) and at_least(end, start)
            require(inside, f"the bounds {bounds} are no range in axis {axis}, of size {size}")
            y = lax.slice_in_dim(y, start, end, axis=axis)
    cut = [axis for axis in range(x.ndim) if not at_least(y.shape[axis], x.shape[axis])]
    require(len(cut) < 2 or x.size == 0, f"the bounds cut the axes {cut}; use a Slice for each")
    return y


@CAFFE2.op("SpatialNarrowAs", inputs=["X", "Like"])
def narrow_as(x: Array, like: Array) -> Array:
    """The top left of NCHW images, as high and wide as Like, which may lack the channel axis."""
    require_rank(x, 4, "X")
    require_shape(like, [*x.shape[: 1 if like.ndim == 3 else 2], None, None], "Like")
    fits = all(map(at_least, x.shape[2:], like.shape[-2:]))
    require(fits, f"X is {x.shape[2:]} pixels, which is less than Like's {like.shape[-2:]}")
    return lax.slice(x, (0, 0, 0, 0), (*x.shape[:2], *like.shape[-2:]))


def _integer(argument: int | None, given: Array | None, name: str) -> Size:
    return argument if given is None else static_value(scalar(given, name)).item()


@CAFFE2.op("Tile", inputs=["X", "Tiles", "Axis"], ignores=["dynamic"])
def tile(
    x: Array,
    given_tiles: Index | None = None,
    given_axis: Index | None = None,
    *,
    tiles: int | None = None,
    axis: int = 0,
) -> Array:
    """Copies of X, `tiles` in all, joined along `axis`."""
    require(tiles is not None or given_tiles is not None, "give either a second input or tiles")
    count, along = _integer(tiles, given_tiles, "Tiles"), _integer(axis, given_axis, "Axis")
    if is_free(along):
        raise UndecidedError("the axis is not known")
    require(at_least(count, 0), f"tiles is {count}, expected 0 or more")
    along = axis_of(x, along)
    return jnp.tile(x, [count if other == along else 1 for other in range(x.ndim)])


@CAFFE2.op("Gather", inputs=["X", "Indices"], ignores=["dense_gradient"])
def gather(
    x: Array,
    indices: Index,
    *,
    axis: int = 0,
    match_outer: bool = False,
    wrap_indices: bool | None = None,
) -> Array:
    """The slices of X at Indices along `axis`. Negative indices wrap, by default only on axis 0."""
    along = axis_of(x, axis)
    if axis == 0 if wrap_indices is None else wrap_indices:
        wrapped = indices + jnp.asarray(x.shape[along]).astype(indices.dtype)
        indices = jnp.where((indices < 0) & (wrapped >= 0), wrapped, indices)
    if not match_outer:
        return gathering.gather(x, indices, along, "Indices")
    require(along > 0, "match_outer needs an axis of at least 1")
    require_shape(indices, [*x.shape[:along], *[None] * (indices.ndim - along)], "Indices")
    outer = math.prod(x.shape[:along])
    rows = checked_indices(as_matrix(indices, along), x.shape[along], "Indices")
    tables = x.reshape(outer, *x.shape[along:])
    picked = jax.vmap(lambda table, row: jnp.take(table, row, 0, mode="clip"))(tables, rows)
    return jnp.reshape(picked, (*indices.shape, *x.shape[along + 1 :]))


@CAFFE2.op("BatchGather", inputs=["X", "Indices"])
def batch_gather(x: Array, indices: Index, *, match_outer: bool = False) -> Array:
    """The slices of X at Indices along axis 1. With `match_outer` each row has its own."""
    return gather(x, indices, axis=1, match_outer=match_outer)


@CAFFE2.op("OneHot", inputs=["Indices", "Size"])
def one_hot(indices: Index, size: Index) -> Array:
    """A float32 row of Size zeros for each index, with a 1 at that index."""
    require_rank(indices, 1, "Indices")
    count = _integer(None, size, "Size")
    require(at_least(count, 0), f"Size is {count}, expected 0 or more")
    return jax.nn.one_hot(checked_indices(indices, count, "Indices"), count, dtype=jnp.float32)
