"""Layers of arithmetic, reductions and matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.ir.errors import InvalidValueError
from opcompiler.layers._base import apply, emit
from opcompiler.lowering.core.registry import registered

Axes = int | Sequence[int] | None


class _Unary(Protocol):
    def __call__(self, x: Variable, name: str | None = None) -> Variable: ...


class _Binary(Protocol):
    def __call__(
        self,
        x: Variable,
        y: Variable,
        axis: int = -1,
        act: str | None = None,
        name: str | None = None,
    ) -> Variable: ...


class _Comparison(Protocol):
    def __call__(
        self, x: Variable, y: Variable, *, cond: Variable | None = None, name: str | None = None
    ) -> Variable: ...


class _Reduction(Protocol):
    def __call__(
        self, input: Variable, dim: Axes = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable: ...


class _Segment(Protocol):
    def __call__(
        self, data: Variable, segment_ids: Variable, name: str | None = None
    ) -> Variable: ...


def _name(layer: object, name: str, doc: str | None = None) -> None:
    doc = doc or registered()[name].function.__doc__
    for attribute, value in (("__name__", name), ("__qualname__", name), ("__doc__", doc)):
        setattr(layer, attribute, value)


def _unary(op_type: str, build: Callable[..., Variable] = emit) -> _Unary:
    def layer(x: Variable, name: str | None = None) -> Variable:
        return build(op_type, {"X": x}, name=name)

    _name(layer, op_type)
    return layer


def _binary(op_type: str) -> _Binary:
    def layer(
        x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable:
        result = emit(op_type, {"X": x, "Y": y}, {"axis": axis}, name=name)
        return result if act is None else emit(act, {"X": result})

    _name(layer, op_type)
    return layer


def _comparison(op_type: str) -> _Comparison:
    def layer(
        x: Variable, y: Variable, *, cond: Variable | None = None, name: str | None = None
    ) -> Variable:
        return emit(op_type, {"X": x, "Y": y}, name=name, dtype="bool", out=cond)

    _name(layer, op_type)
    return layer


def reduction(op_type: str, what: str) -> _Reduction:
    def layer(
        input: Variable, dim: Axes = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        attrs = {"dim": dim, "keep_dim": keep_dim, "reduce_all": dim is None}
        return emit(op_type, {"X": input}, attrs, name=name)

    _name(layer, op_type, f"The {what} over `dim`, by default over all axes.")
    return layer


def _segment(how: str) -> _Segment:
    def layer(data: Variable, segment_ids: Variable, name: str | None = None) -> Variable:
        return segment_pool(data, segment_ids, how, name)

    _name(layer, f"segment_{how}", f"The {how} of the rows that share a sorted id.")
    return layer


abs = _unary("abs")
acos = _unary("acos")
exp = _unary("exp")
log = _unary("log")
mean = _unary("mean")
relu = _unary("relu")
sigmoid = _unary("sigmoid")
sqrt = _unary("sqrt")
square = _unary("square")
tanh = _unary("tanh")

atan = _unary("atan", apply)
cos = _unary("cos", apply)
logsigmoid = _unary("logsigmoid", apply)
rsqrt = _unary("rsqrt", apply)
sin = _unary("sin", apply)
softplus = _unary("softplus", apply)

elementwise_add = _binary("elementwise_add")
elementwise_div = _binary("elementwise_div")
elementwise_max = _binary("elementwise_max")
elementwise_min = _binary("elementwise_min")
elementwise_mul = _binary("elementwise_mul")
elementwise_sub = _binary("elementwise_sub")

less_equal = _comparison("less_equal")
less_than = _comparison("less_than")

reduce_max = reduction("reduce_max", "maximum")
reduce_mean = reduction("reduce_mean", "mean")
reduce_min = reduction("reduce_min", "minimum")
reduce_sum = reduction("reduce_sum", "sum")

segment_max = _segment("max")
segment_mean = _segment("mean")
segment_min = _segment("min")
segment_sum = _segment("sum")


def segment_pool(
    data: Variable, segment_ids: Variable, pool_type: str, name: str | None = None
) -> Variable:
    """The "sum", "mean", "max" or "min" of the rows that share a sorted id."""
    inputs = {"X": data, "SegmentIds": segment_ids}
    return emit("segment_pool", inputs, {"pooltype": str(pool_type).upper()}, name=name)


def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """log(1 + x), which is accurate for a small `x` too."""
    return apply("log1p", {"X": x}, name=name, out=out)


def logsumexp(
    x: Variable,
    dim: Axes = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """log(sum(exp(x))) over `dim`, by default over all axes, without overflow."""
    attrs = {"axis": dim, "keepdim": keepdim, "reduce_all": dim is None}
    return apply("logsumexp", {"X": x}, attrs, name=name, out=out)


def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """The running sum, by default along the last axis. An `exclusive` one starts at 0."""
    return apply("cumsum", {"X": x}, {"axis": axis, "exclusive": exclusive, "reverse": reverse})


def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    *,
    name: str | None = None,
) -> Variable:
    """x * scale + bias, or (x + bias) * scale."""
    tensor, number = (scale, None) if isinstance(scale, Variable) else (None, scale)
    attrs = {"scale": number, "bias": bias, "bias_after_scale": bias_after_scale}
    return emit("scale", {"X": x, "ScaleTensor": tensor}, attrs, name=name)


def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    """`x` within [min, max]."""
    return emit("clip", {"X": x}, {"min": min, "max": max}, name=name)


def where(condition: Variable, x: Variable, y: Variable, name: str | None = None) -> Variable:
    """`x` where `condition` holds, and `y` elsewhere. All three have one shape."""
    return emit("where", {"X": x, "Y": y, "Condition": condition}, name=name)


def inplace_add(x: Variable, bias: float) -> Variable:
    """Overwrites `x` with x + bias."""
    return emit("scale", {"X": x}, {"bias": bias}, out=x)


def frobenius_norm(
    input: Variable, dim: Axes = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    """The root of the sum of squares over `dim`, by default over all axes."""
    attrs = {"dim": dim, "keep_dim": keepdim, "reduce_all": dim is None}
    return emit("frobenius_norm", {"X": input}, attrs, name=name)


def inf_norm(
    input: Variable,
    porder: float = math.inf,
    axis: Axes = None,
    keepdim: bool = False,
    asvector: bool = False,
    name: str | None = None,
) -> Variable:
    """The largest magnitude over `axis`, or the smallest if `porder` is -inf."""
    if porder not in (math.inf, -math.inf):
        raise InvalidValueError(f"inf_norm: porder is {porder!r}, expected inf or -inf")
    reduce = reduce_max if porder > 0 else reduce_min
    return reduce(abs(input), None if asvector else axis, keepdim, name)


def histogram(input: Variable, bins: int = 100, min: float = 0, max: float = 0) -> Variable:
    """Counts in equal bins over [min, max]; if those are equal, over the range of the data."""
    return emit("histogram", {"X": input}, {"bins": bins, "min": min, "max": max}, dtype="int64")


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    """x @ y."""
    attrs = {"trans_x": transpose_x, "trans_y": transpose_y}
    return emit("matmul_v2", {"X": x, "Y": y}, attrs, name=name)


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """[B, M, K] @ [B, K, N]."""
    return emit("bmm", {"X": x, "Y": y}, name=name)


def fused_matmul_bias(
    x: Variable,
    y: Variable,
    bias: Variable | None = None,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    """x @ y + bias."""
    if bias is None:
        return matmul(x, y, transpose_x, transpose_y, name)
    attrs = {"trans_x": transpose_x, "trans_y": transpose_y}
    return emit("fused_gemm_epilogue", {"X": x, "Y": y, "Bias": bias}, attrs, name=name)


def check_finite_and_unscale(
    x: Sequence[Variable], scale: Variable, name: str | None = None
) -> tuple[Sequence[Variable], Variable]:
    """Overwrites each of `x` with itself over `scale`. Also returns whether any was not finite."""
    helper = LayerHelper("check_finite_and_unscale", name=name)
    found = helper.create_variable_for_type_inference("bool")
    helper.append_op(
        helper.layer_type, {"X": x, "Scale": scale}, {"Out": x, "FoundInfinite": found}
    )
    return x, found
