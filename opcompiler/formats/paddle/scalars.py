"""Before Paddle 2.5 there were no scalars: what is now of shape [] had the shape [1]."""

import dataclasses
from collections.abc import Mapping, Sequence

from opcompiler.ir.program import Operator, Variable
from opcompiler.structure import derived

_GIVE_SCALARS = frozenset(
    """
    slice strided_slice squeeze squeeze2 unstack unbind gather_nd arg_max arg_min is_empty size
    mean logsumexp frobenius_norm p_norm trace dot matmul matmul_v2 equal_all kldiv_loss nll_loss
    accuracy allclose kthvalue dist
    reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_all reduce_any
    """.split()  # noqa: SIM905
)


def as_declared(
    blocks: Sequence[Sequence[Operator]], variables: Mapping[str, Variable]
) -> list[list[Operator]]:
    """Reshapes to [1] each such result that is declared so, and is read as more than a size."""
    read = {
        name
        for ops in blocks
        for op in ops
        for slot, names in op.inputs.items()
        for name in names
        if not (op.training_only or op.type == "fetch" or "Tensor" in slot)
        and name in variables
        and variables[name].shape == (1,)
    }

    def with_reshapes(op: Operator) -> list[Operator]:
        vectors = [x for x in op.output_arg_names if x in read and op.type in _GIVE_SCALARS]
        reshapes = (derived(op, "reshape2", name, name) for name in vectors)
        return [op, *(dataclasses.replace(x, attrs={"shape": (1,)}) for x in reshapes)]

    return [[x for op in ops for x in with_reshapes(op)] for ops in blocks]
