"""Products, extremes whose ties share the gradient, and reductions of truth values."""


from opcompiler.lowering.checks import normalize_axis
from opcompiler.lowering.paddle.conventions import Ints
from opcompiler.lowering.registry import Array, Flag, Number, register_op

_DTYPES = ["in_dtype", "out_dtype"]


def _axes(x: Array, dim: Ints, reduce_all: bool) -> tuple[int, ...]:
    axes = {normalize_axis(axis, x.ndim) for axis in dim}
    return tuple(range(x.ndim) if reduce_all or not dim or not x.ndim else sorted(axes))


@register_op("reduce_prod", inputs=["X"], outputs=["Out"], ignores=_DTYPES)
def reduce_prod(
    x: Number, *, dim: Ints = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Array:
    """The product over `dim`."""
    return x.prod(_axes(x, dim, reduce_all), keepdims=keep_dim).astype(x.dtype)


@register_op("reduce_all", inputs=["X"], outputs=["Out"], ignores=_DTYPES)
def reduce_all(
    x: Flag, *, dim: Ints = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Array:
    """Whether all of X holds over `dim`."""
    return x.all(_axes(x, dim, reduce_all), keepdims=keep_dim)


@register_op("reduce_any", inputs=["X"], outputs=["Out"], ignores=_DTYPES)
def reduce_any(
    x: Flag, *, dim: Ints = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Array:
    """Whether any of X holds over `dim`."""
    return x.any(_axes(x, dim, reduce_all), keepdims=keep_dim)


@register_op("reduce_amax", inputs=["X"], outputs=["Out"], ignores=_DTYPES)
def reduce_amax(
    x: Number, *, dim: Ints = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Array:
    """The maximum over `dim`. Tied elements split the gradient."""
    return x.max(_axes(x, dim, reduce_all), keepdims=keep_dim)


@register_op("reduce_amin", inputs=["X"], outputs=["Out"], ignores=_DTYPES)
def reduce_amin(
    x: Number, *, dim: Ints = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Array:
    """The minimum over `dim`. Tied elements split the gradient."""
    return x.min(_axes(x, dim, reduce_all), keepdims=keep_dim)
