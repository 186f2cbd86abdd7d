"""`check_op`: for a user's op, the tests that every built-in one gets."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from opcompiler.building import unique_name
from opcompiler.building.program import Program
from opcompiler.building.variable import Variable
from opcompiler.ir.dtypes import as_dtype, fits, format_type, is_floating
from opcompiler.ir.errors import Error, InvalidTypeError, InvalidValueError
from opcompiler.ir.program import Operator
from opcompiler.lowering.core import registry
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.running.compiled import compile
from opcompiler.running.eager import run_op
from opcompiler.running.scope import Scope
from opcompiler.testing.derivatives import Settings
from opcompiler.testing.excerpt import Excerpt, evaluate
from opcompiler.testing.program_gradients import ProgramCheck
from opcompiler.testing.report import Report
from opcompiler.testing.sequences import Arrays

_TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 1e-5, "float64": 1e-10}


def check_op(
    op_type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    order: int = 1,
    tolerance: float | None = None,
) -> Report:
    """Raises AssertionError unless the op passes every check on these inputs.

    `inputs` has an array for each slot, or a list of them for a slot of several. `reference` is the
    op in NumPy: it takes the inputs in the op's order and `attrs` as keywords, and returns what the
    op's function does. `tolerance` is for values, and by default suits their dtype.
    """
    __tracebackhide__ = True
    checks = _Checks(op_type, inputs, attrs or {}, reference, tolerance)
    gradient_settings = Settings.of(order)
    steps: Mapping[str, Callable[[], str | None]] = {
        "reference": checks.against_reference,
        "inferred types": checks.inferred_types,
        "jit against no jit": checks.without_jit,
        "gradients": lambda: checks.gradients(gradient_settings),
        "export": checks.export,
    }
    failures = []
    for name, step in steps.items():
        try:
            if reason := step():
                checks.report.notes.append(f"{name}: not checked, as {reason}")
            else:
                checks.report.checked.append(name)
        except (AssertionError, Error) as error:
            failures.append(f"{op_type} fails the check of {name}: {str(error).strip()}")
    if failures:
        raise AssertionError("\n\n".join(failures))
    return checks.report


class _Checks:
    """Each check raises, or returns why it does not apply."""

    def __init__(
        self,
        op_type: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any],
        reference: Callable[..., Any] | None,
        tolerance: float | None,
    ) -> None:
        if not isinstance(inputs, Mapping):
            raise InvalidTypeError(f"inputs is {type(inputs).__name__}, expected a dict of arrays")
        self._definition = definition = registry.definition(Operator(op_type, {}, {}, {}))
        self._attrs, self._tolerance, self.report = attrs, tolerance, Report()
        many = {spec.slot for spec in definition.inputs if spec.many}
        self._inputs = {slot: _named(slot, x, slot in many) for slot, x in inputs.items()}
        self._feed = {k: x for members in self._inputs.values() for k, x in members.items()}

        self._outputs = {slot: [_output(slot, inputs)] for slot in definition.outputs}
        self._expected: Arrays | None = None
        if reference is not None:
            self._expected = self._apply_reference(reference, inputs, many)
        self._names = [name for names in self._outputs.values() for name in names]
        self._program, self._variables = self._build(free=False)
        self._compiled = compile(self._program, self._names, scope=Scope())
        self._actual = dict(zip(self._names, evaluate(self._compiled, self._feed), strict=True))

    def _apply_reference(
        self, reference: Callable[..., Any], inputs: Mapping[str, Any], many: set[str]
    ) -> Arrays:
        given = []
        for spec in self._definition.inputs:
            arrays = [x.copy() for x in self._inputs.get(spec.slot, {}).values()]
            given.append(arrays if spec.slot in many else next(iter(arrays), None))
        while given and self._definition.inputs[len(given) - 1].slot not in inputs:
            given.pop()
        slots = self._definition.outputs
        result = reference(*given, **self._attrs)
        results = [result] if len(slots) == 1 else result
        if not isinstance(results, list | tuple) or len(results) != len(slots):
            raise InvalidValueError(f"reference must return a result for each of {list(slots)}")
        expected: Arrays = {}
        for slot, value in zip(slots, results, strict=True):
            if value is not None:
                named = _named(self._outputs[slot][0], value, isinstance(value, list | tuple))
                self._outputs[slot] = list(named)
                expected |= named
        return expected

    def _build(self, *, free: bool) -> tuple[Program, list[Variable]]:
        program = Program()
        block = program.global_block()
        for name, x in self._feed.items():
            block.create_var(name, [None] * x.ndim if free else x.shape, x.dtype, is_data=True)
        outputs = [block.create_var(name) for name in self._names]
        inputs = {slot: list(members) for slot, members in self._inputs.items()}
        with unique_name.guard():
            block.append_op(self._definition.type, inputs, self._outputs, self._attrs)
        return program, outputs

    def _assert_matches(self, expected: Mapping[str, Any]) -> None:
        import chex  # Here, since it takes a tenth of the package's time to import.

        for name, want in expected.items():
            got, want = self._actual[name], np.asarray(want)
            with _about(name):
                chex.assert_shape(got, want.shape)
                if not is_floating(got.dtype):
                    chex.assert_trees_all_equal(got, want, strict=False)
                    continue
                given = self._tolerance
                tolerance = _TOLERANCES[got.dtype.name] if given is None else given
                wide = got.astype(np.float64), want.astype(np.float64)
                chex.assert_trees_all_close(*wide, rtol=tolerance, atol=tolerance)

    def against_reference(self) -> str | None:
        if self._expected is None:
            return "none was given"
        self._assert_matches(self._expected)
        return None

    def inferred_types(self) -> None:
        for x in self._variables + self._build(free=True)[1]:
            got = self._actual[x.name]
            if not fits(got.shape, x.shape) or (x.shape is not None and x.dtype != got.dtype):
                found = format_type(got.dtype, got.shape)
                raise AssertionError(f"the program has {x!r}, and the run gives {found}")

    def without_jit(self) -> str | None:
        if self._definition.is_random:
            return "the op is random"
        with jax.disable_jit():
            inputs = entry_point(jax.device_put)(self._feed)
            self._assert_matches(run_op(self._program.global_block().ops[0], inputs, Scope()))
        return None

    def gradients(self, settings: Settings) -> str | None:
        floats = [x for x in self._variables if is_floating(self._actual[x.name].dtype)]
        excerpt = Excerpt.of(floats, self._feed, Scope()) if floats else None
        if excerpt is None or not excerpt.floats:
            return "the op has no floating-point input and output"
        check = ProgramCheck(excerpt, excerpt.floats, settings, holds_stops=False)
        if failure := check.failure():
            raise AssertionError(failure)
        self.report.notes += check.report.notes
        return None

    def export(self) -> str | None:
        if self._compiled.hlo(self._feed, "hlo").count("HloModule") > 1:  # One for each stage.
            return "a size depends on the data"
        with tempfile.TemporaryDirectory() as folder:
            self._compiled.export(path := Path(folder, "op"))
            exported = jax.export.deserialize(bytearray(path.read_bytes()))
            needed = {name: self._feed[name] for name in self._compiled.feed_names}
            results = entry_point(exported.call)(needed)
        if not self._definition.is_random:
            self._assert_matches(dict(zip(self._names, results, strict=True)))
        return None


def _output(slot: str, inputs: Mapping[str, Any]) -> str:
    return f"{slot} (output)" if slot in inputs else slot


def _named(slot: str, given: Any, many: bool) -> Arrays:
    """A slot's arrays under the names that failures will use."""
    several = many and isinstance(given, Sequence)
    members = {f"{slot}[{i}]": x for i, x in enumerate(given)} if several else {slot: given}
    arrays = {name: np.asarray(x) for name, x in members.items()}
    for name, x in arrays.items():
        try:
            as_dtype(x.dtype)
        except Error:
            raise InvalidTypeError(f"{name} is {x.dtype}, expected an array of numbers") from None
    return arrays


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{name} differs. {str(error).strip()}") from None
