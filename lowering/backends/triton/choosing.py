"""Decides, for each kernel on offer in a stage, whether it runs or XLA does."""

import contextlib
import functools
import warnings
from typing import Any, Literal, NamedTuple, TypeAlias

from opcompiler.lowering.backends.base import Pass, Rewritten, Target
from opcompiler.lowering.backends.triton import runtime
from opcompiler.lowering.backends.triton.handwritten import Marks
from opcompiler.lowering.backends.triton.kernel import OUTCOMES, Kernel, Offer, Verdict
from opcompiler.lowering.backends.triton.parts import Division, Function, Part
from opcompiler.lowering.core import context

_UNTRIED = Verdict("loses", "it has not been tuned on this card")


class Choice(NamedTuple):
    """What runs for one part of a program, and why."""

    kernel: str
    ops: tuple[str, ...]
    engine: Literal["triton", "xla"]
    reason: str


class Decision(NamedTuple):
    """A choice, with the part that it is about and the configuration that runs, if one does."""

    choice: Choice
    part: Part | None = None
    kernel: Kernel | None = None


Record: TypeAlias = list[Decision]


class TritonKernels(Pass):
    """Puts the chosen kernels in place of parts of a stage."""

    name = "triton_kernels"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.mode, self.device, self._record = target.kernels, target.device, target.choices
        self._marks, self._warned = Marks(), False

    def applies(self) -> bool:
        return bool(self.mode == "triton" or self.target.winners or self._record is not None)

    def tracing(self) -> contextlib.AbstractContextManager[None]:
        return context.replacing(self._marks.replacements)

    def rewrite(self, closed: Any) -> Rewritten | None:
        if self.target.order > 1:
            reason = "a gradient of a gradient uses the JAX lowering"
            self._note(Decision(Choice("all", (), "xla", reason)))
            return None
        division = Division(closed, self._marks)
        replaced: dict[Part, Function] = {}
        for part in division.parts:
            kernel, reason = self._decide(part.offer)
            choice = Choice(part.offer.name, part.ops, "triton" if kernel else "xla", reason)
            self._note(Decision(choice, part, kernel))
            if kernel:
                replaced[part] = functools.partial(
                    runtime.results, kernel, types=part.types, device=self.device
                )
        return functools.partial(division.evaluate, replaced) if replaced else None

    def _decide(self, offer: Offer) -> tuple[Kernel | None, str]:
        if not offer.kernels:
            return None, offer.reason
        if self.mode == "xla":
            return None, "XLA was asked for"
        if self.mode == "auto" and not runtime.has_kernels(self.device):
            return None, "this is not an NVIDIA GPU"
        verdicts = {x: self.target.verdicts.get(x.digest, _UNTRIED) for x in offer.kernels}
        kernels = sorted(verdicts, key=lambda x: OUTCOMES.index(verdicts[x].outcome))
        reason = "Triton was asked for"
        if self.mode == "auto":
            kernels, (outcome, reason) = kernels[:1], verdicts[kernels[0]]
            if outcome != "wins":
                return None, reason
        failures = []
        for kernel in kernels:
            outcome, fault = verdicts[kernel]
            if failure := fault if outcome == "fails" else runtime.failure(kernel, self.device):
                failures.append(failure)
            else:
                return kernel, reason
        self._warn(f"XLA runs in place of the Triton kernel {offer.name}: {failures[0]}")
        return None, failures[0]

    def _warn(self, message: str) -> None:
        if not self._warned and self._record is None:
            self._warned = True
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _note(self, decision: Decision) -> None:
        if self._record is not None:
            self._record.append(decision)
