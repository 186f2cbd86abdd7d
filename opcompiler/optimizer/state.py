"""What an optimizer keeps from step to step."""

from collections.abc import Iterable

from opcompiler import layers
from opcompiler.building import unique_name
from opcompiler.building.defaults import default_main_program
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import DTypeLike, as_dtype


def new_state(
    prefix: str, shape: Iterable[int], dtype: DTypeLike | None, value: float = 0
) -> Variable:
    name = unique_name.generate(prefix, default_main_program().global_block().vars)
    return layers.create_global_var(shape, value, as_dtype(dtype), name=name)


def set_if(flag: Variable, changes: dict[Variable, Variable]) -> None:
    """Gives each variable its new value if `flag` is set."""
    values = {"X": [*changes.values()], "Y": [*changes]}
    flag.block.append_op("oc.select", {"Condition": flag, **values}, {"Out": [*changes]})
