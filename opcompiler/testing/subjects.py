"""A loss under test. A program and a JAX function look alike from here on."""

import abc
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from opcompiler.building import unique_name
from opcompiler.building.backward import gradients
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import FREE
from opcompiler.ir.errors import InvalidTypeError, InvalidValueError, suggestion
from opcompiler.ir.program import with_nested
from opcompiler.lowering.core import registry
from opcompiler.lowering.core.call import first_line
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.runtime.feeds import Feed, fed_names
from opcompiler.lowering.tracing import jaxprs
from opcompiler.lowering.tracing.blame.graph import Call, is_float
from opcompiler.lowering.tracing.blame.sites import is_users
from opcompiler.lowering.values.lod import create_lod_tensor
from opcompiler.running.compiled import Compiled, compile
from opcompiler.running.scope import Scope
from opcompiler.testing import sequences
from opcompiler.testing.derivatives import Settings
from opcompiler.testing.excerpt import Excerpt, call_of, evaluate
from opcompiler.testing.function_gradients import FunctionCheck
from opcompiler.testing.program_gradients import ProgramCheck
from opcompiler.testing.rewriting import has_own_gradient
from opcompiler.testing.sequences import Arrays

Loss: TypeAlias = Variable | Callable[..., Any]


class Outcome(NamedTuple):
    value: HostArray
    gradients: Arrays  # Of the sum of the value.

    @property
    def fault(self) -> str | None:
        """As "the loss is nan", if anything is not finite."""
        named = {"the loss": self.value}
        named |= {f"the gradient of {name}": x for name, x in self.gradients.items()}
        for text, x in named.items():
            if not (finite := np.isfinite(x)).all():
                return f"{text} is {x[~finite][0]}"
        return None


class Subject(abc.ABC):
    """What a method cannot do for some inputs, such as those of another shape, raises an Error."""

    inputs: Arrays
    stored: Collection[str] = ()  # The inputs that come from the scope.
    declared: Sequence[str] = ()  # Those that a program says take a gradient.

    def __init__(self) -> None:
        self._calls: dict[Any, Call] = {}

    @property
    def floats(self) -> list[str]:
        return [name for name, x in self.inputs.items() if is_float(x)]

    def call(self, inputs: Arrays, wrt: Sequence[str] = ()) -> Call:
        """The jaxpr of the loss and then its gradients."""
        if (key := _types(inputs, wrt)) in self._calls:
            return self._calls[key].at(inputs)
        if (call := self._trace(inputs, wrt)).is_general:
            self._calls[key] = call
        return call

    def differentiate(self, inputs: Arrays, wrt: Sequence[str]) -> Outcome:
        return self.outcome(self.call(inputs, wrt).results(), wrt)

    def outcome(self, results: Sequence[Any], wrt: Sequence[str]) -> Outcome:
        """From the results of a `call`."""
        value, *grads = filter(is_float, results)
        return Outcome(value, dict(zip(wrt, grads, strict=False)))

    def members(self, name: str) -> list[str]:
        """The inputs that a name stands for."""
        return [name] if name in self.inputs else []

    def is_free(self, name: str, axis: int) -> bool:
        """Whether users may feed an input with another size on this axis."""
        return True

    def has_own_rules(self, call: Call) -> bool:
        """Whether the gradient of any part is written by hand, and not by JAX or by us."""
        rules = filter(has_own_gradient, jaxprs.equations(call.graph.closed.jaxpr))
        return any(is_users(jaxprs.called(eqn).jaxpr.debug_info.func_filename) for eqn in rules)

    @abc.abstractmethod
    def keywords(self, inputs: Arrays) -> dict[str, Any]:
        """The inputs as users feed them."""

    @abc.abstractmethod
    def gradient_check(
        self, inputs: Arrays, wrt: Sequence[str], settings: Settings, targets: Collection[str] = ()
    ) -> FunctionCheck | ProgramCheck: ...

    @abc.abstractmethod
    def _trace(self, inputs: Arrays, wrt: Sequence[str]) -> Call: ...


def subject_of(loss: Loss, feed: Feed, scope: Scope | None, named: Collection[str]) -> Subject:
    """`named` are what the caller asks about: perhaps inner variables, or Python numbers."""
    fed_names(feed)
    if isinstance(loss, Variable):
        return _Program(loss, feed, scope, named)
    if not callable(loss):
        found = type(loss).__name__
        raise InvalidTypeError(f"loss is {found}, expected a Variable or a JAX function")
    if scope is not None:
        raise InvalidValueError("scope is for a program; give a function its parameters in feed")
    return _Function(loss, feed, named)


class _Program(Subject):
    def __init__(
        self, loss: Variable, feed: Feed, scope: Scope | None, named: Collection[str]
    ) -> None:
        super().__init__()
        self._block, excerpt = loss.block, Excerpt.of([loss], feed, scope)
        made = {name for op in excerpt.ops for name in op.output_arg_names}
        variables = [self._block.var(name) for name in named]
        if inner := [x for x in variables if x.name in made and x.name not in excerpt.inputs]:
            part = Excerpt.of(inner, feed, scope)
            values = part.values(part.build(), part.outputs)
            pairs = zip(inner, part.outputs, strict=True)
            given = {x.name: _as_fed(values, name) for x, name in pairs}
            excerpt = Excerpt.of([loss], {**feed, **given}, scope)
        self._excerpt, self.inputs, self.stored = excerpt, excerpt.inputs, excerpt.stored
        self.declared = excerpt.differentiable
        self._compiled: dict[Any, Compiled] = {}

    def differentiate(self, inputs: Arrays, wrt: Sequence[str]) -> Outcome:
        return self.outcome(evaluate(self._compile(inputs, wrt), inputs), wrt)

    def has_own_rules(self, call: Call) -> bool:
        definitions = registry.definitions(with_nested(self._excerpt.ops))
        return any(x.gradient for x in definitions) or super().has_own_rules(call)

    def is_free(self, name: str, axis: int) -> bool:
        shape = self._block.vars[name].shape
        return name not in self.stored and (shape is None or shape[axis] == FREE)

    def keywords(self, inputs: Arrays) -> dict[str, Any]:
        return {name: _as_fed(inputs, name) for name in inputs if not sequences.is_offsets(name)}

    def gradient_check(
        self, inputs: Arrays, wrt: Sequence[str], settings: Settings, targets: Collection[str] = ()
    ) -> ProgramCheck:
        return ProgramCheck(self._excerpt.with_inputs(inputs), wrt, settings)

    def _trace(self, inputs: Arrays, wrt: Sequence[str]) -> Call:
        return call_of(self._compile(inputs, wrt), inputs)

    def _compile(self, inputs: Arrays, wrt: Sequence[str]) -> Compiled:
        if (key := _types(inputs, wrt)) not in self._compiled:
            program = self._excerpt.with_inputs(inputs).build()
            block = program.global_block()
            loss = block.var(self._excerpt.outputs[0])
            if loss.dtype is not None and not is_float(loss):
                raise InvalidValueError(f"loss is {loss.dtype}, which has no gradient")
            for name in set(self._excerpt.stopped).difference(inputs).intersection(block.vars):
                block.vars[name].stop_gradient = True
            with unique_name.guard():
                grads = gradients(loss, list(map(block.var, wrt))) if wrt else []
            self._compiled[key] = compile(program, [loss, *grads], scope=Scope())
        return self._compiled[key]


class _Function(Subject):
    """Each array in the arguments is an input. Whatever else they hold is a setting, and stays."""

    def __init__(self, function: Callable[..., Any], feed: Feed, named: Collection[str]) -> None:
        super().__init__()
        try:
            inspect.signature(function).bind(**feed)
        except TypeError as error:
            raise InvalidValueError(f"loss is called as loss(**feed), and fails: {error}") from None
        self._function = function
        self._trees: dict[str, tuple[Any, dict[str, Any]]] = {}
        for key, value in feed.items():
            pairs, tree = jax.tree.flatten_with_path(value, is_leaf=_is_list_of_numbers)
            self._trees[key] = tree, {key + jax.tree_util.keystr(path): x for path, x in pairs}
        leaves = {name: x for _, own in self._trees.values() for name, x in own.items()}
        self.inputs = {k: _array(k, x) for k, x in leaves.items() if _is_array(x)}
        numbers = [
            k for k, x in leaves.items() if type(x) is float and (k in named or not self.floats)
        ]
        self.inputs |= {name: _array(name, leaves[name]) for name in numbers}
        if not self.floats:
            raise InvalidValueError("loss has no floating-point input to check")
        for name in named:
            if not self.members(name):
                hint = suggestion(name, self.inputs)
                raise InvalidValueError(f"the feed has no array {name!r}{hint}")

    def members(self, name: str) -> list[str]:
        return [x for x in self.inputs if x == name or x.startswith((f"{name}[", f"{name}."))]

    def keywords(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: tree.unflatten([inputs.get(name, x) for name, x in leaves.items()])
            for key, (tree, leaves) in self._trees.items()
        }

    def gradient_check(
        self, inputs: Arrays, wrt: Sequence[str], settings: Settings, targets: Collection[str] = ()
    ) -> FunctionCheck:
        return FunctionCheck(lambda xs: [self._value(xs)], inputs, wrt, settings, targets)

    def _value(self, inputs: Mapping[str, Any]) -> Any:
        try:
            result = self._function(**self.keywords(inputs))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InvalidValueError(
                "loss must work under jax.jit, so use jnp.where in place of a Python if or a "
                f"boolean index, and jax.numpy in place of NumPy. {first_line(error)}"
            ) from error
        except Exception as error:
            raise InvalidValueError(f"loss raises {first_line(error)}") from error
        value = result[0] if isinstance(result, tuple) and result else result  # As with has_aux.
        if not isinstance(value, jax.Array | np.ndarray | np.generic | float):
            found = type(value).__name__
            raise InvalidTypeError(f"loss returns {found}, expected an array or (array, aux)")
        if not is_float(value := jnp.asarray(value)):
            raise InvalidValueError(f"loss is {value.dtype}, which has no gradient")
        return value

    def _trace(self, inputs: Arrays, wrt: Sequence[str]) -> Call:
        def results(inputs: dict[str, Any]) -> list[Any]:
            if not wrt:
                return [self._value(inputs)]
            value, pull_back = jax.vjp(
                lambda xs: self._value(inputs | xs), {k: inputs[k] for k in wrt}
            )
            try:
                (grads,) = pull_back(jnp.ones_like(value))
            except Exception as error:
                raise InvalidValueError(
                    f"the gradient of loss raises {first_line(error)}"
                ) from error
            return [value, *(grads[name] for name in wrt)]

        return Call.of(jax.make_jaxpr(results)(inputs), inputs)


def _types(inputs: Arrays, wrt: Sequence[str]) -> Any:
    return tuple(wrt), tuple(
        (name, inputs[name].shape, inputs[name].dtype) for name in sorted(inputs)
    )


def _as_fed(arrays: Arrays, name: str) -> Any:
    lengths = sequences.lengths(arrays, name)
    return create_lod_tensor(arrays[name], lengths) if lengths else arrays[name]


def _is_list_of_numbers(x: Any) -> bool:
    return type(x) is list and all(isinstance(y, int | float) or _is_list_of_numbers(y) for y in x)


def _is_array(x: Any) -> bool:
    is_key = isinstance(x, jax.Array) and not isinstance(x.dtype, np.dtype)
    return type(x) is list or (
        hasattr(x, "__array__") and not (is_key or isinstance(x, type | str))
    )


def _array(name: str, x: Any) -> HostArray:
    """In the dtype that JAX would give it."""
    try:
        return np.asarray(jnp.asarray(np.asarray(x)))
    except (TypeError, ValueError):
        raise InvalidTypeError(f"the value for {name} is not an array of numbers") from None
