"""LayerHelper, through which a layer function declares variables and appends ops."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias

from opcompiler.building import unique_name
from opcompiler.building.defaults import default_main_program, default_startup_program
from opcompiler.building.initializer import Constant, Initializer, Xavier
from opcompiler.building.marks import training_only
from opcompiler.building.origin import user_line
from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names, Variable
from opcompiler.ir.dtypes import FREE, DType, DTypeLike, as_dtype, as_shape, is_floating
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError
from opcompiler.ir.program import Operator


@dataclasses.dataclass
class ParamAttr:
    """How to make a parameter. Two with the same name are one parameter."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Callable[[Variable], Variable] | None = None  # Gives a term of its gradient.
    trainable: bool = True
    do_model_average: bool | None = None  # If False, fluid's moving averages leave it out.

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """As in Paddle: a ParamAttr for what a layer was given, but False for no parameter."""
        if isinstance(arg, list | tuple):
            return list(map(ParamAttr._to_attr, arg))
        return arg is not False and as_param_attr(arg)


ParamAttrLike: TypeAlias = ParamAttr | Initializer | str | bool | None


def as_param_attr(attr: ParamAttrLike) -> ParamAttr:
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if isinstance(attr, ParamAttr):
        return attr
    raise InvalidTypeError(f"expected a ParamAttr, a name or an initializer, got {attr!r}")


class LayerHelper:
    """Made as `LayerHelper("my_layer", **locals())`, so that it can see the layer's arguments."""

    def __init__(self, layer_type: str, /, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.name: str = kwargs.get("name") or unique_name.generate(layer_type)

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

    @property
    def param_attr(self) -> ParamAttrLike:
        """The layer's argument of that name, or None."""
        return self.kwargs.get("param_attr")

    @property
    def bias_attr(self) -> ParamAttrLike:
        return self.kwargs.get("bias_attr")

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Names | None] | None = None,
        outputs: Mapping[str, Names | None] | None = None,
        attrs: Mapping[str, Any] | None = None,
        stop_gradient: bool = False,
    ) -> Operator:
        """Appends an op to the main program. As in Paddle's, `stop_gradient` changes nothing."""
        return self.main_program.global_block().append_op(type, inputs, outputs, attrs)

    def multiple_input(self, input_param_name: str = "input") -> list[Variable]:
        """The Variables in one of the layer's arguments, which is a Variable or a list of them."""
        if input_param_name not in self.kwargs:
            self._refuse(f"the LayerHelper was given no argument {input_param_name!r}")
        given = self.kwargs[input_param_name]
        variables = list(given) if isinstance(given, list | tuple) else [given]
        for variable in variables:
            check_type(variable, input_param_name, Variable, self.layer_type)
        return variables

    def input(self, input_param_name: str = "input") -> Variable:
        """The one Variable in that argument."""
        variables = self.multiple_input(input_param_name)
        if len(variables) != 1:
            self._refuse(f"{input_param_name} holds {len(variables)} Variables, expected one")
        return variables[0]

    def iter_inputs_and_params(
        self, input_param_name: str = "input"
    ) -> Iterator[tuple[Variable, ParamAttrLike]]:
        """Each of those Variables with its `param_attr`, which is a list, or one for all."""
        variables, given = self.multiple_input(input_param_name), self.kwargs.get("param_attr")
        attrs = list(given) if isinstance(given, list | tuple) else [given]
        if len(attrs) not in (1, len(variables)):
            self._refuse(f"param_attr has {len(attrs)} entries for {len(variables)} inputs")
        return zip(variables, attrs * (len(variables) // len(attrs)), strict=True)

    def input_dtype(self, input_param_name: str = "input") -> DType | None:
        """The dtype that those Variables share."""
        variables = self.multiple_input(input_param_name)
        dtypes = {variable.dtype for variable in variables} - {None}
        if len(dtypes) > 1:
            raise InvalidTypeError(
                f"{self.layer_type}: expected one dtype in {input_param_name}, got {variables}"
                f"\n  built at {user_line()}"
            )
        return next(iter(dtypes), None)

    def create_variable(self, *args: Any, **kwargs: Any) -> Variable:
        """Declares a variable in the main program; see `Block.create_var`."""
        return self.main_program.global_block().create_var(*args, **kwargs)

    def create_variable_for_type_inference(
        self,
        dtype: DTypeLike | None = None,
        stop_gradient: bool = False,
        shape: Iterable[int | None] | None = None,
    ) -> Variable:
        """Declares a temporary. The op that writes it sets its shape and its final dtype."""
        return self.create_variable(
            self._new_name("tmp"), shape, dtype, stop_gradient=stop_gradient
        )

    create_tmp_variable = create_variable_for_type_inference

    def create_global_variable(self, persistable: bool = False, **kwargs: Any) -> Variable:
        return self.create_variable(persistable=persistable, **kwargs)

    def create_or_get_global_variable(
        self, name: str, *args: Any, **kwargs: Any
    ) -> tuple[Variable, bool]:
        """Returns the variable of that name, and whether this call made it."""
        is_new = not self.main_program.global_block().has_var(name)
        return self.create_variable(name, *args, **kwargs), is_new

    def set_variable_initializer(self, var: Variable, initializer: Initializer) -> None:
        """Has the startup program give `var` its first value. A loaded program gets it at once."""
        check_type(var, "var", Variable, self.layer_type)
        if not callable(initializer):
            check_type(initializer, "initializer", Initializer, self.layer_type)
        main, startup = var.block.program, self.startup_program.global_block()
        target = startup.create_var(var.name, var.shape, var.dtype, persistable=True)
        earlier = len(startup.ops)
        with training_only(False):
            initializer(target, startup)
        var.persistable, main._startup = True, startup.program
        if main._home is not None:
            main._home.initialize(var.name, startup.ops[earlier:])

    def create_parameter(
        self,
        attr: ParamAttrLike,
        shape: Iterable[int],
        dtype: DTypeLike | None = "float32",
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        stop_gradient: bool = False,
    ) -> Any:
        """Declares a parameter and its initializer. Returns None if `attr` is False.

        By default a weight is initialized by `Xavier`, and a bias to zero.
        """
        if attr is False:
            return None
        attr, shape = as_param_attr(attr), as_shape(shape)
        dtype = as_dtype("float32" if dtype is None else dtype)
        name = attr.name or self._new_name("b" if is_bias else "w")
        if FREE in shape:
            self._refuse(f"the parameter {name} needs a fixed shape, got {list(shape)}")
        if not (attr.regularizer is None or callable(attr.regularizer)):
            self._refuse(f"the regularizer of {name} is {attr.regularizer!r}, expected an L2Decay")
        parameter, is_new = self.create_or_get_global_variable(name, shape, dtype, persistable=True)
        if is_new:
            parameter.is_parameter = True
            parameter.stop_gradient = stop_gradient or not attr.trainable
            parameter.learning_rate = float(attr.learning_rate)
            parameter.regularizer = attr.regularizer
            parameter.do_model_average = attr.do_model_average
            startup = self.startup_program.global_block()
            # Two main programs may share a parameter, and one startup program.
            if startup is parameter.block or not startup.has_var(name):
                usual = Xavier() if is_floating(dtype) and not is_bias else Constant(0)
                initializer = attr.initializer or default_initializer or usual
                self.set_variable_initializer(parameter, initializer)
        return parameter

    def get_parameter(self, name: str) -> Variable:
        """The parameter of that name, which another layer has made."""
        variable = self.main_program.global_block().vars.get(name)
        if variable is None or not variable.is_parameter:
            self._refuse(f"the program has no parameter {name!r}")
        return variable

    def append_bias_op(
        self, input_var: Variable, dim_start: int = 1, dim_end: int | None = None
    ) -> Variable:
        """Adds a bias over the axes from `dim_start` to `dim_end`, as `bias_attr` describes it."""
        shape = (input_var.shape or (FREE,) * (dim_start + 1))[dim_start:dim_end]
        bias = self.create_parameter(self.bias_attr, shape, input_var.dtype, is_bias=True)
        if bias is None:
            return input_var
        inputs = {"X": input_var, "Y": bias}
        return input_var.block.emit("elementwise_add", inputs, {"axis": dim_start})

    def append_activation(self, input_var: Variable) -> Variable:
        """Applies the op that the layer's `act` argument names, if it names one.

        That may also be a dict of the op's "type" and its attributes.
        """
        act = self.kwargs.get("act")
        if act is None:
            return input_var
        attrs = dict(act) if isinstance(act, Mapping) else {"type": act}
        return input_var.block.emit(attrs.pop("type", None), {"X": input_var}, attrs)

    def _refuse(self, cause: str) -> NoReturn:
        raise InvalidValueError(f"{self.layer_type}: {cause}\n  built at {user_line()}")

    def _new_name(self, kind: str) -> str:
        return unique_name.generate(f"{self.name}.{kind}", self.main_program.global_block().vars)
