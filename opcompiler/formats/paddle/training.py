"""Parts a saved training program from Paddle's own backward pass and optimizer."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from opcompiler.formats.paddle import quantization
from opcompiler.ir.passes import downstream, upstream
from opcompiler.ir.program import Operator, Variable


def forward_part(
    ops: Sequence[Operator], variables: Mapping[str, Variable], fetched: Iterable[str]
) -> list[Operator]:
    """The ops less those of training and those that use their results, unless those are fetched."""
    stored = {name for name, variable in variables.items() if variable.persistable}
    needed = set(upstream(ops, set(fetched) - stored))
    kept = [op for op in ops if not op.training_only or op in needed]
    lost = _written(ops) - _written(kept) - stored
    tainted = set(downstream(kept, lost, barriers=stored)) - needed
    return [op for op in kept if op not in tainted]


def stopped(forward: Sequence[Operator], variables: Mapping[str, Variable]) -> set[str]:
    """Where the saved backward pass ended on purpose: frozen parameters and `stop_gradient`."""
    reached = {name for name in variables if f"{name}@GRAD" in variables}
    for given, result in quantization.passed_through(forward):
        if given in reached:
            reached.add(result)
    parameters = {name for name, variable in variables.items() if variable.is_parameter}
    if reached.isdisjoint(parameters):
        return set()
    learnt = _written(downstream(forward, parameters & reached))
    differentiated = [op for op in forward if not reached.isdisjoint(op.output_arg_names)]
    read = {name for op in differentiated for name in op.input_arg_names}
    return (parameters | learnt & read) - reached


def frozen(declared: Iterable[Any]) -> set[str]:
    """The parameters that the file marks as frozen. If all are, it was only saved for inference."""
    flags = {desc.name: desc.stop_gradient for desc in declared if desc.is_parameter}
    return set() if all(flags.values()) else {name for name in flags if flags[name]}


def _written(ops: Collection[Operator]) -> set[str]:
    return {name for op in ops for name in op.output_arg_names}
