"""Compares compiled derivatives with finite differences, in float64."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from opcompiler.building import arguments
from opcompiler.ir.errors import Error, InvalidValueError
from opcompiler.lowering.core.context import HostArray
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.tracing.blame.culprits import culprit
from opcompiler.lowering.tracing.blame.graph import Call
from opcompiler.testing.differences import DIRECTIONS, Differences, Finding, Verdict
from opcompiler.testing.sequences import Arrays

Evaluate: TypeAlias = Callable[[Mapping[str, Any]], list[HostArray]]

MOST_SHOWN = 3
NO_VALUE = "the value is not finite, so its gradient cannot be checked"
_ELEMENTS = 256  # How many are checked one by one, over all inputs.


class Settings(NamedTuple):
    order: int
    rtol: float
    atol: float

    @classmethod
    def of(cls, order: int = 1, rtol: float = 1e-4, atol: float = 1e-12) -> "Settings":
        if order not in (1, 2):
            raise InvalidValueError(f"order is {order!r}, expected 1 or 2")
        rtol, atol = (arguments.number(*x, "[0, inf)") for x in [(rtol, "rtol"), (atol, "atol")])
        return cls(int(order), rtol, atol)


class Result(NamedTuple):
    """The worst that was found for one input, at one order."""

    name: str
    order: int
    finding: Finding

    def __str__(self) -> str:
        verdict, element, computed, measured = self.finding
        place = f"at element {list(element)}"
        if verdict is Verdict.NOT_FINITE:
            return f"{place} it is {computed}"
        off = f" ({abs(computed / measured - 1):.2%} off)" if measured else ""
        return f"{place} it is {computed:.8g}, and finite differences give {measured:.8g}{off}"

    @property
    def derivative(self) -> str:
        return "gradient" if self.order == 1 else f"gradient of order {self.order}"

    def fault(self, culprit: str, operand: str) -> str:
        """For the result of checking one op or call alone."""
        return (
            f"  the {self.derivative} of {culprit} is wrong\n    on its own, for {operand}: {self}"
        )


class Level(NamedTuple):
    """A function, the names of weights for its results, and the gradient of their weighted sum."""

    function: Evaluate
    weights: Sequence[str]
    gradient: Evaluate


class Derivatives:
    """Each order is the gradient of a randomly weighted sum of the order before."""

    def __init__(self, levels: Sequence[Level], wrt: Sequence[str], settings: Settings) -> None:
        self._levels, self._wrt, self._settings = levels, wrt, settings

    def alone(self, inputs: Arrays) -> list[Result]:
        """As `compare`, for one op of a loss, whose infinite slope another op may mask.

        A kink could hide a fault, so this looks beside it too: towards 0, or from 0 towards 1.
        """
        results = list(map(_finite, self.compare(inputs, is_inside=True)))
        if not results or max(x.finding.verdict for x in results) is not Verdict.KINK:
            return results
        rng, moved = np.random.default_rng(0), dict(inputs)
        for name in self._wrt:
            shift = rng.uniform(1e-4, 1e-2, inputs[name].shape)
            moved[name] = np.where(inputs[name] == 0, shift, inputs[name] * (1 - shift))
        try:
            return results + [
                x for x in self.compare(moved, True) if x.finding.verdict is Verdict.WRONG
            ]
        except Error:
            return results

    def compare(self, inputs: Arrays, is_inside: bool = False) -> list[Result]:
        """The results that are not agreements, worst first, of the lowest order that is wrong."""
        rng = np.random.default_rng(0)
        feed = entry_point(jax.device_put)(inputs)
        results: list[Result] = []
        for order, level in enumerate(self._levels, start=1):
            for name, finding in self._findings(level, feed, rng, is_inside):
                results += [Result(name, order, finding)] * (finding.verdict > Verdict.AGREES)
            if any(result.finding.verdict >= Verdict.WRONG for result in results):
                break
        return sorted(results, key=lambda result: result.finding.severity, reverse=True)

    def _findings(
        self, level: Level, feed: dict[str, Any], rng: np.random.Generator, is_inside: bool
    ) -> Iterator[tuple[str, Finding]]:
        """Adds the level's weights to `feed`, as the next level needs them too."""
        base = level.function(feed)
        # Inside a loss, even a single number has a weight, which a rule might ignore.
        is_plain = len(base) == 1 and base[0].size == 1 and not is_inside
        weights = [np.where(np.isfinite(y), 1.0 if is_plain else _weights(y, rng), 0) for y in base]
        feed |= zip(level.weights, weights, strict=True)
        largest = max(
            np.abs(w[w != 0] * y[w != 0]).max(initial=0) for w, y in zip(weights, base, strict=True)
        )

        def change(name: str, x: HostArray) -> tuple[float, float]:
            try:
                after = level.function(feed | {name: x})
            except Error as error:
                if error.op_type is None:
                    raise
                # The step has left the values that an op accepts.
                return np.nan, 0
            total = size = 0.0
            for w, old, new in zip(weights, base, after, strict=True):
                if new.shape != old.shape:
                    return np.nan, 0
                moved = (new != old) & (w != 0)  # The rest would only add rounding.
                total += (w[moved] * (new[moved] - old[moved])).sum()
                size += np.abs(w[moved] * old[moved]).sum()
            return total, size or largest

        _, rtol, atol = self._settings
        most = max(_ELEMENTS // len(self._wrt), DIRECTIONS + 1)
        for name, grad in zip(self._wrt, level.gradient(feed), strict=True):
            x = np.asarray(feed[name])
            differences = Differences(functools.partial(change, name), x, grad, rtol, atol)
            with np.errstate(all="ignore"):
                findings = list(differences.findings(most, rng))
            if findings:
                yield name, max(findings, key=lambda finding: finding.severity)


def failure(overall: Sequence[Result], causes: Sequence[str], kinks: Sequence[str]) -> str:
    """The message for results of which some are wrong, or for `causes` that others have hidden."""
    wrong = [x for x in overall if x.finding.verdict >= Verdict.WRONG]
    lines = [f"the {x.derivative} of {x.name} is wrong: {x}" for x in wrong[:MOST_SHOWN]]
    if len(wrong) > MOST_SHOWN:
        lines.append(f"and so for {len(wrong) - MOST_SHOWN} more inputs")
    if kinks and not causes:
        causes = [f"  the choices made at these kinks do not add up: {', '.join(kinks)}"]
    causes = causes or ["  no op is wrong on its own, within the tolerance"]
    return "\n".join([*(lines or ["an op's gradient is wrong"]), *causes])


def kink_notes(overall: Sequence[Result], kinks: Sequence[str]) -> list[str]:
    kinked = dict.fromkeys(x.name for x in overall if x.finding.verdict is Verdict.KINK)
    notes = [f"the slopes on the two sides of {name} differ" for name in kinked]
    return notes + [f"{culprit} is at a kink, or rounds coarsely" for culprit in kinks]


def not_finite(call: Call) -> list[str]:
    """Lines that say where the first result that is not finite stops being so."""
    found = culprit(call)
    return [f"  it starts in {found}", *(f"    {x}" for x in found.advice())] if found else []


def _finite(result: Result) -> Result:
    if result.finding.verdict is not Verdict.NOT_FINITE:
        return result
    return result._replace(finding=result.finding._replace(verdict=Verdict.KINK))


def _weights(y: HostArray, rng: np.random.Generator) -> HostArray:
    """A plain sum would hide faults: the sum of a softmax has no gradient at all."""
    return np.asarray(rng.uniform(0.5, 1.5, y.shape) * rng.choice([-1, 1], y.shape))
