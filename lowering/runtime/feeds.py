"""Checks what is fed to a run against what the program declares."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from opcompiler.ir.dtypes import (
    DTYPES,
    FREE,
    DType,
    as_dtype,
    fits,
    format_type,
    is_complex,
    is_floating,
)
from opcompiler.ir.errors import Error, InvalidTypeError, InvalidValueError
from opcompiler.lowering.core.registry import Values
from opcompiler.lowering.planning.plan import Plan, Source
from opcompiler.lowering.runtime import transfers
from opcompiler.lowering.runtime.buckets import with_zeros
from opcompiler.lowering.runtime.options import Options
from opcompiler.lowering.runtime.sharding import OnMesh
from opcompiler.lowering.values.lod import LoDTensor, to_ragged
from opcompiler.lowering.values.ragged import like, rows_of

Feed = Mapping[str, Any]


def fed_names(feed: Feed) -> frozenset[str]:
    if type(feed) is not dict and not isinstance(feed, Mapping):
        raise InvalidTypeError(f"feed is a dict from names to arrays, got {type(feed).__name__}")
    return frozenset(feed)


def gather(plan: Plan, feed: Feed, options: Options, borrow: bool) -> Values:
    """The values that a plan needs from `feed`, ready for the device. It needs 64-bit types.

    With `borrow`, the run may read the caller's arrays in place.
    """
    values = {}
    for name, source in plan.feeds.items():
        if source.key not in feed:
            raise _missing(plan, feed)
        value, variable = feed[source.key], source.variable
        if not (
            type(value) is np.ndarray
            and (
                value.dtype is variable.dtype or (variable.dtype is None and value.dtype in DTYPES)
            )
            and fits(value.shape, variable.shape)
        ):
            value = _converted(value, source, options.placement)
        if not borrow:
            value = transfers.without_views(value)
        elif type(value) is np.ndarray and value.nbytes >= transfers.LARGE_FEED:
            value = transfers.aligned(value) if options.tuned_for == "cpu" else value
        values[name] = value
    if options.buckets:
        values = with_zeros(values, plan, options.buckets)
    if type(options.placement) is OnMesh:
        values = jax.tree.map(lambda x: _on_mesh(x, options.placement), values)
    return values


def _converted(given: Any, source: Source, placement: Any) -> Any:
    value = as_declared(rows_of(given), source)
    if not fits(value.shape, source.variable.shape):
        raise _mismatch(InvalidValueError, format_type(value.dtype, value.shape), source)
    if isinstance(placement, jax.Device) and isinstance(value, jax.Array):
        value = value if value.device is placement else jax.device_put(value, placement)
    if isinstance(given, LoDTensor):
        return to_ragged(given, value, source.variable.name)
    return like(given, value)


def _on_mesh(x: Any, mesh: OnMesh) -> Any:
    if isinstance(x, jax.ShapeDtypeStruct):
        return x
    return transfers.put(x, mesh.of_feed(x.shape))


def as_declared(value: Any, source: Source) -> Any:
    """An array must have the declared dtype. Python's numbers and lists have none, and take it.

    The content of a file, as `bytes`, is a vector of uint8.
    """
    dtype = source.variable.dtype
    if isinstance(value, bytes):
        value = np.frombuffer(value, np.uint8)
    if isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        if value.dtype == "int32" and dtype == "int64" and isinstance(value, jax.Array):
            return value.astype(dtype)  # Outside 64-bit mode, JAX has no other way to hold it.
        if value.dtype == "float32" and dtype == "float64":
            found = "float32 (JAX cuts float64 down outside `with jax.enable_x64(True)`)"
            raise _mismatch(InvalidTypeError, found, source)
    else:
        typed = hasattr(value, "__array__")
        try:
            value = np.asarray(value)
            value = value.astype(as_dtype(value.dtype), copy=False)
        except ValueError:
            found = f"a {type(value).__name__} that is not an array of numbers"
            raise _mismatch(InvalidTypeError, found, source) from None
        if not typed and dtype is not None and _holds(dtype, value):
            value = value.astype(dtype)
    if dtype is not None and value.dtype != dtype:
        raise _mismatch(InvalidTypeError, format_type(value.dtype, value.shape), source)
    return value


def declared_type(
    source: Source,
    symbols: Any = None,
    override: str | Sequence[int | None] | None = None,
    prefix: str = "",
) -> jax.ShapeDtypeStruct:
    """The type of an input. Its free sizes are named in the SymbolicScope `symbols`."""
    variable = source.variable
    sizes = variable.shape if override is None else override
    if sizes is None or variable.dtype is None or (symbols is None and FREE in sizes):
        raise InvalidValueError(f"the type of {variable!r} is not known{source.describe()}")
    if not isinstance(sizes, str):
        free = ["batch", *(f"{prefix}_axis{axis}" for axis in range(1, len(sizes)))]
        sizes = ", ".join(free[i] if n in (None, FREE) else str(n) for i, n in enumerate(sizes))
    try:
        shape = jax.export.symbolic_shape(sizes, scope=symbols)
    except ValueError as error:
        raise InvalidValueError(f"cannot read the shape for {variable.name}: {error}") from None
    return jax.ShapeDtypeStruct(shape, variable.dtype)


def _holds(dtype: DType, values: Any) -> bool:
    if is_complex(dtype) or is_complex(values.dtype):
        return is_complex(dtype)
    if is_floating(dtype):
        return True
    return bool(np.isfinite(values).all() and (values.astype(dtype) == values).all())


def _mismatch(kind: type[Error], found: str, source: Source) -> Error:
    name = source.variable.name
    return kind(f"the value for {name} is {found}, expected {source.expected()}{source.describe()}")


def _missing(plan: Plan, feed: Feed) -> Error:
    missing = [source for source in plan.feeds.values() if source.key not in feed]
    listed = ", ".join(f"{s.variable.name}: {s.expected()}" for s in missing[:6])
    return InvalidValueError(f"the feed has no value for {listed}{missing[0].describe()}")
