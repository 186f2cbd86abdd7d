"""The LayerHelper with which a script for Paddle 1 defines layers of its own."""

from collections.abc import Mapping
from typing import Any

from opcompiler.building import layer_helper, versions
from opcompiler.building.variable import Names, Variable, names_of
from opcompiler.fluid._modules import explaining
from opcompiler.ir.program import Operator

__all__ = ["LayerHelper"]
__getattr__ = explaining(__name__)


class LayerHelper(layer_helper.LayerHelper):
    """`opcompiler.LayerHelper`, whose ops have Paddle 1.8's meaning if an input is fluid's."""

    @property
    def param_attr(self) -> Any:
        """A ParamAttr, even if none was given, or False. Layers test it with `if`."""
        return layer_helper.ParamAttr._to_attr(super().param_attr)

    @property
    def bias_attr(self) -> Any:
        return layer_helper.ParamAttr._to_attr(super().bias_attr)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Names | None] | None = None,
        outputs: Mapping[str, Names | None] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> Operator:
        known = self.main_program.global_block().vars
        slots = inputs.values() if isinstance(inputs, Mapping) else ()
        version = versions.of(*(known.get(name) for slot in slots for name in names_of(slot)))
        with versions.building_as(version):
            return super().append_op(type, inputs, outputs, attrs, stop_gradient)

    def append_bias_op(
        self, input_var: Variable, dim_start: int = 1, dim_end: int | None = None
    ) -> Variable:
        with versions.building_as(versions.of(input_var)):
            return super().append_bias_op(input_var, dim_start, dim_end)

    def append_activation(self, input_var: Variable) -> Variable:
        with versions.building_as(versions.of(input_var)):
            return super().append_activation(input_var)
