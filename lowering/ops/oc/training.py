"""What optimizers need beyond their update rules."""

from collections.abc import Sequence

import jax.numpy as jnp

from opcompiler.lowering.core.checks import require, scalar
from opcompiler.lowering.core.handles import held
from opcompiler.lowering.core.registry import Array, Flag
from opcompiler.lowering.ops.dialects import OC


@OC.op("python_function", inputs=["X"], outputs=["Out"], calls_users_code=True)
def python_function(xs: Sequence[Array], *, handle: str) -> list[Array]:
    """Applies a JAX function from the process that built the program, such as one of optax's."""
    function = held(
        handle,
        "this program trains with an optax transformation or schedule, which a file cannot hold; "
        "to resume, build the program again and call opcompiler.restore, and to predict, "
        "run program.clone(for_test=True)",
    )
    return list(function(*xs))


@OC.op("select", inputs=["Condition", "X", "Y"], outputs=["Out"])
def select(condition: Flag, xs: Sequence[Array], ys: Sequence[Array]) -> list[Array]:
    """Every X if the one element of Condition is set, and otherwise every Y."""
    require(len(xs) == len(ys), f"X has {len(xs)} variables and Y has {len(ys)}")
    return [jnp.where(scalar(condition, "Condition"), x, y) for x, y in zip(xs, ys, strict=True)]
