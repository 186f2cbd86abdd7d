"""The mean average precision of many batches."""

import jax.numpy as jnp

from opcompiler.lowering.core.checks import require_same_dtype, require_shape
from opcompiler.lowering.core.context import any_size, static_value, types_only
from opcompiler.lowering.core.registry import Array, Float, Index, RaggedFloat
from opcompiler.lowering.ops.dialects import OC
from opcompiler.lowering.ops.maths.precision import Rule, Verdicts, mean_average_precision


@OC.op(
    "running_map",
    inputs=["PosCount", "TruePos", "Totals", "Table"],
    outputs=["MAP", "TotalsOut", "TableOut"],
)
def running_map(
    positives: Index, batch: RaggedFloat, totals: Index, table: Float, *, ap_type: Rule = "integral"
) -> tuple[Array, Array, Array]:
    """Adds what `detection_map` found in a batch to the state, and gives the mAP of all so far.

    Table has rows of (class, score, hit), and spare ones of a class past the last. When it is
    full it grows fourfold, so that a long evaluation needs few compiles.
    """
    require_shape(positives, [None, 1], "PosCount")
    require_shape(totals, positives.shape, "Totals")
    require_shape(batch.rows, [None, 2], "TruePos")
    require_shape(table, [None, 3], "Table")
    require_same_dtype(batch.rows, table)
    if types_only():
        return jnp.zeros(1, table.dtype), totals, jnp.zeros((any_size(), 3), table.dtype)
    earlier = Verdicts(table[:, 0].astype(jnp.int32), table[:, 1], table[:, 2] == 1)
    verdicts, count, room = earlier.followed_by(Verdicts.of(batch)), totals.size, table.shape[0]
    while static_value((verdicts.classes < count).sum() > room):
        room = 4 * room or 1
    ranked, totals = verdicts.ranked(), totals + positives
    mean = mean_average_precision(ranked, totals[:, 0], totals[:, 0] > 0, ap_type)
    rows = jnp.stack([x.astype(table.dtype) for x in ranked], 1)
    return mean, totals, rows.at[jnp.arange(room)].get(mode="fill", fill_value=count)
