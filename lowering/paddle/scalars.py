"""Before Paddle 2.5 there were no scalars: what now has the shape [] had the shape [1]."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from opcompiler.lowering.registry import register_version, registered

GIVE_SCALARS = frozenset(
    """
    slice strided_slice squeeze squeeze2 unstack unbind gather_nd arg_max arg_min is_empty size
    mean logsumexp frobenius_norm p_norm trace matmul matmul_v2 equal_all kldiv_loss nll_loss
    accuracy auc allclose kthvalue dist
    reduce_sum reduce_mean reduce_max reduce_min reduce_amax reduce_amin reduce_prod reduce_all
    reduce_any
    """.split()  # noqa: SIM905
)


def with_an_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    def widened(result: Any) -> Any:
        if isinstance(result, tuple | list):
            return [widened(x) for x in result]
        return jnp.reshape(result, 1) if getattr(result, "ndim", None) == 0 else result

    @functools.wraps(function)
    def older(*inputs: Any, **attrs: Any) -> Any:
        return widened(function(*inputs, **attrs))

    return older


def register_without_scalars() -> None:
    """Comes after the ops themselves, and after their other differences in Paddle 1."""
    for op_type in GIVE_SCALARS:
        usual = registered()[op_type]
        register_version(op_type, "1.8")(with_an_axis(usual.versions.get("1.8", usual).function))
        register_version(op_type, "2.0")(with_an_axis(usual.versions.get("2.0", usual).function))
