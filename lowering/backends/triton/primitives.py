"""Triton's source for each of JAX's primitives. Half precision is held in float32 throughout."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn

from opcompiler.ir.dtypes import DType, is_floating
from opcompiler.lowering.tracing.jaxprs import is_division
from opcompiler.lowering.tracing.primitives import known

DTYPES = {
    "bool": "tl.int1",
    "int32": "tl.int32",
    "int64": "tl.int64",
    "bfloat16": "tl.bfloat16",
    "float16": "tl.float16",
    "float32": "tl.float32",
}

_PROPAGATE = "propagate_nan=tl.PropagateNan.ALL"
_ON_FLOATS = {
    **{name: f"tl.{name}({{0}})" for name in ("ceil", "erf", "exp", "exp2", "floor", "log")},
    **{
        name: f"libdevice.{name}({{0}})"
        for name in ("acos", "asin", "atan", "cos", "cosh", "erfc", "expm1", "log1p")
    },
    **{name: f"libdevice.{name}({{0}})" for name in ("sin", "sinh", "tan", "tanh")},
    "div": "{0} / {1}",
    "is_finite": 'tl.abs({0}) < float("inf")',
    "logistic": "tl.sigmoid({0})",
    "max": f"tl.maximum({{0}}, {{1}}, {_PROPAGATE})",
    "min": f"tl.minimum({{0}}, {{1}}, {_PROPAGATE})",
    "neg": "{0} * -1.0",  # Triton's minus subtracts from 0, which loses the sign of a zero.
    "one_minus_square": "(1.0 - {0}) * (1.0 + {0})",
    "pow": "libdevice.pow({0}, {1})",
    "rsqrt": "tl.rsqrt({0})",
    "sqrt": "tl.sqrt_rn({0})",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ON_NUMBERS = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in COMPARISONS.items()},
    "abs": "tl.abs({0})",
    "add": "{0} + {1}",
    "add_any": "{0} + {1}",
    "max": "tl.maximum({0}, {1})",
    "min": "tl.minimum({0}, {1})",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "sign": "tl.where({0} > 0, 1, tl.where({0} < 0, -1, {0}))",
    "square": "{0} * {0}",
    "sub": "{0} - {1}",
}
_ON_FLAGS = {
    "and": "{0} & {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "not": "~{0}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}


class Reduction(NamedTuple):
    combine: str  # Two values, element by element.
    across: str  # A tile, along its rows.
    identity: Any


def _with_nan(function: str) -> str:
    """Triton's own reductions pass over a NaN."""
    nan = "tl.sum(tl.where({0} != {0}, {0}, 0.0), 1, keep_dims=True)"
    return f"tl.{function}({{0}}, 1, keep_dims=True) + {nan}"


_SUM = Reduction("{0} + {1}", "tl.sum({0}, 1, keep_dims=True)", 0)
_REDUCTIONS: Mapping[tuple[str, str], Reduction] = {
    ("reduce_sum", "f"): _SUM,
    ("reduce_sum", "i"): _SUM,
    ("reduce_max", "f"): Reduction(_ON_FLOATS["max"], _with_nan("max"), -np.inf),
    ("reduce_min", "f"): Reduction(_ON_FLOATS["min"], _with_nan("min"), np.inf),
    ("reduce_or", "b"): Reduction(
        "{0} | {1}", "tl.max({0}.to(tl.int32), 1, keep_dims=True) > 0", 0
    ),
    ("reduce_and", "b"): Reduction(
        "{0} & {1}", "tl.min({0}.to(tl.int32), 1, keep_dims=True) > 0", 1
    ),
}


def aval(atom: Any) -> Any:
    return atom.aval


def _kind(dtype: DType) -> str:
    return "f" if is_floating(dtype) else dtype.kind


def held_as(dtype: DType) -> str:
    return "tl.float32" if is_floating(dtype) else DTYPES[dtype.name]


def rounded(value: str, dtype: DType) -> str:
    """`value` with the bits that it would have in memory."""
    narrow = DTYPES[dtype.name]
    return value if narrow == held_as(dtype) else f"{value}.to({narrow}).to(tl.float32)"


def _plain_types(eqn: JaxprEqn) -> bool:
    types = [aval(atom) for atom in (*eqn.invars, *eqn.outvars)]
    usable = all(str(getattr(x, "dtype", "")) in DTYPES and x.size > 0 for x in types)
    return usable and len(eqn.outvars) == 1 and not eqn.effects


def reduction(eqn: JaxprEqn) -> Reduction | None:
    if not (eqn.primitive.name.startswith("reduce_") and _plain_types(eqn)):
        return None
    return _REDUCTIONS.get((eqn.primitive.name, _kind(aval(eqn.outvars[0]).dtype)))


def elementwise(eqn: JaxprEqn) -> str | None:
    """The expression, with a {} for each operand, if the equation has one."""
    if not _plain_types(eqn):
        return None
    name, dtype = eqn.primitive.name, aval(eqn.outvars[0]).dtype
    given = [aval(atom).dtype for atom in eqn.invars]
    if is_division(eqn):  # Triton's `/`, like XLA's, is off by up to two units in the last place.
        return rounded("tl.div_rn({0}, {1})", dtype)
    if name == "iota":
        return f"({{0}}).to({held_as(dtype)})"
    if known(eqn).keeps_order:  # No element changes, and Triton broadcasts by itself.
        return None if eqn.params.get("dimensions") and name == "reshape" else "{0}"
    if name == "select_n":
        return "tl.where({0}, {2}, {1})" if len(given) == 3 and given[0] == "bool" else None
    if name == "convert_element_type":
        return _conversion(given[0], dtype)
    if len(set(given)) != 1:
        return None
    if name == "integer_pow" and 0 < abs(power := eqn.params["y"]) <= 8:
        product = " * ".join(["{0}"] * abs(power))
        return product if power > 0 else f"1.0 / ({product})"
    tables = {"f": _ON_NUMBERS | _ON_FLOATS, "i": _ON_NUMBERS, "b": _ON_FLAGS}[_kind(given[0])]
    if name == "clamp" and "max" in tables:
        return tables["min"].format(tables["max"].format("{1}", "{0}"), "{2}")
    return tables.get(name)


def _conversion(source: DType, target: DType) -> str | None:
    if target == "bool":
        return f"{rounded('{0}', source)} != 0"
    if is_floating(source):  # To an integer, XLA saturates and LLVM leaves it undefined.
        return rounded("{0}", target) if is_floating(target) else None
    return rounded(f"{{0}}.to({held_as(target)})", target)
