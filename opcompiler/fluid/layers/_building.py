"""What fluid's layers share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opcompiler import layers
from opcompiler.building import arguments
from opcompiler.building.initializer import Initializer
from opcompiler.building.layer_helper import LayerHelper
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import FREE, DTypeLike

Layer: TypeAlias = Callable[..., Any]


def weight_of(
    helper: LayerHelper,
    shape: Sequence[int],
    dtype: DTypeLike | None = None,
    default_initializer: Initializer | None = None,
) -> Any:
    """The parameter that the layer's `param_attr` describes, by default of its input's dtype."""
    if helper.param_attr is False:
        arguments.refuse(f"{helper.layer_type}: param_attr is False, but the layer needs a weight")
    dtype = helper.input_dtype() if dtype is None else dtype
    return helper.create_parameter(helper.param_attr, shape, dtype, False, default_initializer)


def size_of(x: Variable, axis: int, name: str = "input") -> int:
    """A size that the shape of a parameter hangs on."""
    shape = arguments.variable(x, name).shape or ()
    if not -len(shape) <= axis < len(shape) or shape[axis] == FREE:
        arguments.refuse(f"{name} is {x!r}, expected a fixed size on axis {axis}")
    return shape[axis]


def sizes_of(x: Variable) -> list[int | Variable]:
    """Its shape, with a Variable for each free size."""
    if x.shape is None:
        arguments.refuse(f"{x!r} needs a known number of axes")
    return [layers.shape(x)[i : i + 1] if n == FREE else n for i, n in enumerate(x.shape)]


def channel_axis(x: Variable, layout: str, name: str = "data_format") -> int:
    arguments.choice(layout, name, ["NCHW", "NHWC", "NCDHW", "NDHWC"])
    return 1 if layout[1] == "C" else (arguments.variable(x, "input").ndim or len(layout)) - 1
