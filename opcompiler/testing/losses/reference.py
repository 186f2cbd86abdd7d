"""Compares the loss with another implementation, in value and gradient, over all the trials."""

import inspect
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.core.call import first_line
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.core.precision import wide_types
from opcompiler.lowering.tracing.blame.graph import jit_for_few_runs
from opcompiler.testing.derivatives import Settings
from opcompiler.testing.differences import DIRECTIONS, Differences, Finding, Verdict
from opcompiler.testing.losses import examples
from opcompiler.testing.losses.inquiry import Inquiry, Remark, Run, distance, norm
from opcompiler.testing.losses.trials import RANDOM
from opcompiler.testing.sequences import Arrays, in_dtype
from opcompiler.testing.subjects import Outcome

_TOLERANCE = 1e-4


class Reference:
    """Both are judged in float64. A trial in which the reference is not finite is passed over."""

    def __init__(self, inquiry: Inquiry, function: Callable[..., Any]) -> None:
        self._inquiry, self._function = inquiry, function
        self._parameters = inspect.signature(function).parameters
        try:
            value = self._value(in_dtype(inquiry.feed, "float64"))
        except Exception as error:
            cause = f"reference is called with the feed's names, and raises {first_line(error)}"
            raise InvalidValueError(cause) from error
        if value.size != (own := inquiry.base.value).size:
            cause = f"reference returns the shape {value.shape}, and the loss has {own.shape}"
            raise InvalidValueError(cause)
        if not np.isfinite(value).all():
            raise InvalidValueError("reference is not finite on the feed")
        taken = (
            x
            for key in inquiry.subject.keywords(inquiry.feed)
            if self._takes(key)
            for x in inquiry.subject.members(key)
        )
        self._wrt = [name for name in taken if name in inquiry.wrt]
        self._gradients = self._by_jax()

    def differences(self) -> Iterator[str]:
        """The first trial whose value differs, or else the first whose gradient does."""
        for compare in (self._in_value, self._in_gradient):
            for run in self._inquiry.runs:
                if text := compare(run):
                    example = examples.written(self._inquiry, run.trial.inputs)
                    lines = [f"on {run.trial.name}, {text}", textwrap.indent(example, "    ")]
                    yield text if isinstance(text, Remark) else "\n".join(lines).rstrip()
                    return

    def _in_value(self, run: Run) -> str | None:
        wanted = self._value_if_any(in_dtype(run.trial.inputs, "float64"))

        def differs(outcome: Outcome) -> bool:
            bar = _TOLERANCE * max(norm(wanted), self._inquiry.scale)
            return distance(outcome.value.ravel(), wanted.ravel()) > bar

        if not (np.isfinite(wanted).all() and differs(run.outcome)):
            return None
        if not differs(own := self._inquiry.exact(run.trial.inputs)):
            return None
        worst = np.argmax(abs(own.value.ravel() - wanted.ravel()))
        return _differs("the loss", own.value.flat[worst], wanted.flat[worst])

    def _in_gradient(self, run: Run) -> str | None:
        """At a kink, each may choose its own slope. Finite differences tell a kink from a fault."""
        inputs, is_smooth = in_dtype(run.trial.inputs, "float64"), run.trial.name == RANDOM
        if not (self._gradients or is_smooth or run.trial.is_listed):
            return None
        if not np.isfinite(self._value_if_any(inputs)).all():
            return None
        wanted = self._gradients(inputs) if self._gradients else {}
        for name in self._wrt:
            if wanted and self._agree(name, run.outcome.gradients[name], wanted[name]):
                continue
            own = self._inquiry.exact(run.trial.inputs, self._inquiry.wrt).gradients[name]
            if wanted and self._agree(name, own, wanted[name]):
                continue
            if wanted and is_smooth:
                element = np.unravel_index(np.argmax(abs(own - wanted[name])), own.shape)
                return _differs(_place(name, element), own[element], wanted[name][element])
            if finding := self._by_differences(name, inputs, own):
                if stop := self._stop(name):
                    return Remark(f"the gradient of {name} is not the reference's slope: {stop}")
                return _differs(_place(name, finding.element), finding.computed, finding.measured)
        return None

    def _agree(self, name: str, own: HostArray, wanted: HostArray) -> bool:
        """Also if the reference's gradient is not finite."""
        return not distance(own, wanted) > _TOLERANCE * max(norm(wanted), self._usual(name))

    def _usual(self, name: str) -> float:
        return max(norm(self._inquiry.base.gradients[name]), 1e-12)

    def _by_differences(self, name: str, inputs: Arrays, own: HostArray) -> Finding | None:
        base = self._value_if_any(inputs)

        def change(x: HostArray) -> tuple[float, float]:
            return (self._value_if_any(inputs | {name: x}) - base).sum(), abs(base).sum()

        tolerances = 10 * _TOLERANCE, _TOLERANCE * self._usual(name)
        differences = Differences(change, inputs[name], own, *tolerances)
        with np.errstate(all="ignore"):
            findings = differences.findings(DIRECTIONS + 1, np.random.default_rng(0))
            return next((x for x in findings if x.verdict is Verdict.WRONG), None)

    def _stop(self, name: str) -> str | None:
        """The note on a stop_gradient, if that is why the loss's gradient is not its own slope."""
        check = self._inquiry.subject.gradient_check(self._inquiry.feed, [name], Settings.of())
        notes = [] if check.failure() else check.report.notes
        return next(
            (x for x in notes if "stop" in x and x.split()[0] not in self._inquiry.feed), None
        )

    def _takes(self, name: str) -> bool:
        takes_all = any(x.kind is x.VAR_KEYWORD for x in self._parameters.values())
        return takes_all or name in self._parameters

    def _apply(self, inputs: Arrays) -> Any:
        keywords = self._inquiry.subject.keywords(inputs)
        result = self._function(**{k: x for k, x in keywords.items() if self._takes(k)})
        return result[0] if isinstance(result, tuple) else result

    def _value(self, inputs: Arrays) -> HostArray:
        with wide_types(), np.errstate(all="ignore"):
            return np.asarray(self._apply({k: x.copy() for k, x in inputs.items()}), np.float64)

    def _value_if_any(self, inputs: Arrays) -> HostArray:
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                return self._value(inputs)
        except (ArithmeticError, ValueError):
            return np.array(np.nan)

    def _by_jax(self) -> Callable[[Arrays], Arrays] | None:
        """The reference's own gradients, if JAX can trace it."""
        compiled = jit_for_few_runs(jax.grad(lambda xs, inputs: jnp.sum(self._apply(inputs | xs))))

        def gradients(inputs: Arrays) -> Arrays:
            with wide_types():
                return dict(jax.device_get(compiled({k: inputs[k] for k in self._wrt}, inputs)))

        try:
            gradients(in_dtype(self._inquiry.feed, "float64"))
        except Exception:  # It ran on NumPy's arrays, so what fails is the tracing.
            return None
        return gradients


def _place(name: str, element: Sequence[Any]) -> str:
    return f"the gradient of {name} at element {list(map(int, element))}"


def _differs(what: str, own: float, wanted: float) -> str:
    return f"{what} is {own:.8g}, and the reference gives {wanted:.8g}"
