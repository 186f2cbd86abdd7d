"""Tries each kernel of a run in each of its configurations, and records the verdicts."""

import dataclasses
import functools
import importlib.util
import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.backends.triton import runtime
from opcompiler.lowering.backends.triton.choosing import Record
from opcompiler.lowering.backends.triton.kernel import Kernel, Offer, Verdict
from opcompiler.lowering.backends.triton.parts import Part
from opcompiler.lowering.runtime import inspection
from opcompiler.lowering.runtime.boundary import entry_point
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.inspection import Traced
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.stage import Stages
from opcompiler.lowering.runtime.state import State
from opcompiler.lowering.runtime.tuning import trials, verdicts
from opcompiler.lowering.runtime.tuning.child import Child, ChildError
from opcompiler.lowering.runtime.tuning.trials import Clock, Job, Outcome

PATIENCE = 120.0
"""Seconds for one configuration, with the start of its process and its compiles."""

_CLEAR_WIN = 1.05
_NOISE = 1.02


@dataclasses.dataclass(frozen=True)
class Trial:
    """One configuration of a kernel. It has times unless it has a `fault`."""

    kernel: str
    ops: tuple[str, ...]
    configuration: str
    seconds: float | None
    xla_seconds: float | None
    fault: str
    wins: bool


class Findings(NamedTuple):
    """The times are those of the whole run, if any kernel was faster on its own."""

    trials: tuple[Trial, ...]
    seconds: float | None
    xla_seconds: float | None
    path: Path


@entry_point
def tune(
    runner: Runner, feed: Feed, state: State, now: Callable[[str], None], clock: Clock
) -> Findings:
    """`runner` uses no kernels. `now` is told what is being done."""
    device = runner.options.device
    if not runtime.has_kernels(device):
        raise InvalidValueError(f"tuning needs an NVIDIA GPU, and this is {device.device_kind}")
    for package in ["triton"] if runtime.is_interpreted(device) else ["triton", "jax_triton"]:
        if not importlib.util.find_spec(package):
            raise InvalidValueError(f"tuning needs {package}; install the extra triton")
    path = verdicts.path_for(device)
    outcomes: dict[Offer, dict[Kernel, Outcome]] = {}
    ops: dict[Offer, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder, Child() as child:
        now("Running with XLA")
        jobs = dict(_jobs(runner, feed, state, Path(folder), ops))
        for number, (offer, job) in enumerate(jobs.items(), start=1):
            now(f"Trying kernel {number} of {len(jobs)}, {offer.name}")
            outcomes[offer] = {x: _attempt(child, job, x, device, clock) for x in offer.kernels}
            # Faults are kept at once, so that an interrupt does not lose them.
            found = _verdicts(outcomes[offer])
            if failed := {k: x for k, x in found.items() if x.outcome == "fails"}:
                verdicts.record(device, failed)
    found = {k: x for tried in outcomes.values() for k, x in _verdicts(tried).items()}

    # XLA may have fused a part with its neighbours, which timing it alone cannot show.
    seconds = xla_seconds = None
    if winners := [kernel for kernel, verdict in found.items() if verdict.outcome == "wins"]:
        now("Timing the whole run")
        given = {kernel.digest: verdict for kernel, verdict in found.items()}
        with_them = Stages(runner.plan, runner.options._replace(kernels="auto"), verdicts=given)
        seconds = _seconds(inspection.trace(runner, feed, state, stages=with_them), clock, "run")
        xla_seconds = _seconds(inspection.trace(runner, feed, state), clock, "xla run")
        if seconds > _NOISE * xla_seconds:
            reason = f"tuning found the whole run {seconds / xla_seconds - 1:.0%} slower with it"
            found |= dict.fromkeys(winners, Verdict("loses", reason))
    verdicts.record(device, found)

    def trial(offer: Offer, kernel: Kernel, x: Outcome) -> Trial:
        about = offer.name, tuple(dict.fromkeys(ops[offer])), kernel.configuration
        return Trial(*about, x.seconds, x.xla_seconds, x.fault, found[kernel].outcome == "wins")

    rows = (trial(offer, *item) for offer, tried in outcomes.items() for item in tried.items())
    return Findings(tuple(rows), seconds, xla_seconds, path)


def _jobs(
    runner: Runner, feed: Feed, state: State, folder: Path, ops: dict[Offer, list[str]]
) -> Iterator[tuple[Offer, Path]]:
    """A file for each distinct kernel of the run. It adds the ops that each is for to `ops`."""
    record: Record = []
    ends: list[int] = []
    recorder = Stages(runner.plan, runner.options, record)
    stages = inspection.trace(runner, feed, state, lambda _: ends.append(len(record)), recorder)
    stages[-1].run()  # A bad feed raises here.
    platforms = [inspection.platform_of(runner.options.device)]
    for stage, (start, end) in zip(stages, itertools.pairwise([0, *ends]), strict=True):
        parts = []
        for _, part, _ in record[start:end]:
            if part and part.offer.kernels:
                if part.offer not in ops:
                    parts.append(part)
                ops.setdefault(part.offer, []).extend(part.ops)
        for part, operands in zip(parts, _operands(stage, parts), strict=True):
            exported = jax.export.export(jax.jit(part.plain), platforms=platforms)(operands)
            file = folder / part.offer.kernels[0].digest
            file.write_bytes(pickle.dumps(Job(exported.serialize(), operands)))
            yield part.offer, file


def _operands(stage: Traced, parts: Sequence[Part]) -> Any:
    if not parts:
        return []
    taps = jax.jit(functools.partial(parts[0].division.operands, parts))
    return jax.device_get(taps(jax.tree.leaves(stage.arrays)))


def _attempt(child: Child, job: Path, kernel: Kernel, device: Any, clock: Clock) -> Outcome:
    attempt = functools.partial(trials.attempt, job, kernel, (device.platform, device.id), clock)
    try:
        outcome = child.call(attempt, PATIENCE)
    except ChildError as error:
        return Outcome(str(error))
    if outcome.has_run_amiss:  # It may have written over the samples.
        child.stop()
    return outcome


def _verdicts(outcomes: Mapping[Kernel, Outcome]) -> dict[Kernel, Verdict]:
    """The fastest configuration wins, if it is clearly faster than XLA."""
    found = {kernel: Verdict("fails", x.fault) for kernel, x in outcomes.items() if x.fault}
    speeds = {
        k: x.xla_seconds / x.seconds for k, x in outcomes.items() if x.seconds and x.xla_seconds
    }
    if speeds:
        best = max(speeds, key=speeds.__getitem__)
        reason = f"tuning found it {speeds[best]:.2f} times as fast as XLA"
        found |= dict.fromkeys(speeds, Verdict("loses", reason))
        if speeds[best] >= _CLEAR_WIN:
            found[best] = Verdict("wins", reason)
    return found


def _seconds(stages: Sequence[Traced], clock: Clock, what: str) -> float:
    return sum(clock(stage.repeater(), what) for stage in stages)
