"""Where a run's time goes: measured for each fusion, and attributed to the ops that it is for."""

import collections
import dataclasses
from collections.abc import Sequence

from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.building.variable import Names
from opcompiler.ir.errors import InvalidValueError
from opcompiler.lowering.backends.base import Kernels
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.lowering.runtime.options import Options
from opcompiler.models.model import Model
from opcompiler.profiling.catalogue import Owner
from opcompiler.profiling.sources import Sources
from opcompiler.profiling.subject import Subject
from opcompiler.profiling.tables import columns, ms, printable
from opcompiler.profiling.timing import Stage, stages
from opcompiler.running.scope import Scope

REPEATS = 10
HOST = "host"
"""Stands for a fusion's name where the host works between two stages."""


@dataclasses.dataclass(frozen=True)
class FusionTime:
    """The time of one instruction of the optimized HLO in a run, and the ops that it is for."""

    name: str
    stage: int
    seconds: float
    calls: int
    forward: tuple[str, ...]
    backward: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class OpTime:
    """An op's part of the time of its fusions."""

    op: str
    type: str
    origin: str
    source: str
    forward_seconds: float
    backward_seconds: float

    @property
    def seconds(self) -> float:
        return self.forward_seconds + self.backward_seconds


@dataclasses.dataclass(frozen=True)
class Profile:
    """What `profile` returns. `fusions` and `ops` start with the slowest."""

    device: str
    repeats: int
    trace_seconds: float
    compile_seconds: float
    run_seconds: float
    fusions: tuple[FusionTime, ...]
    ops: tuple[OpTime, ...]

    def table(self, top: int = 15) -> str:
        """The `top` slowest fusions and ops, as text."""
        total = sum(fusion.seconds for fusion in self.fusions)
        staged = any(fusion.stage for fusion in self.fusions)

        def time(seconds: float) -> list[str]:
            return [ms(seconds), f"{seconds / (total or 1):.1%}"]

        def fusion_row(x: FusionTime) -> list[str]:
            name = f"stage {x.stage}: " * staged + x.name
            ops = [*x.forward, *(f"gradient of {op}" for op in x.backward)]
            listed = ", ".join(ops[:3]) + f" and {len(ops) - 3} more" * (len(ops) > 3)
            return [*time(x.seconds), str(x.calls), name, listed]

        def op_row(x: OpTime) -> list[str]:
            passes = ms(x.forward_seconds), ms(x.backward_seconds)
            return [*time(x.seconds), *passes, x.op, f"{x.origin}  {x.source}"]

        lines = [
            f"Tracing took {self.trace_seconds:.2f} s, and compiling {self.compile_seconds:.2f} s.",
            f"A run takes {ms(self.run_seconds)} ms on {self.device}, the median of "
            f"{self.repeats}. Its fusions add up to {ms(total)} ms.",
            *columns("ms share calls", "fusion ops", [*map(fusion_row, self.fusions)], top),
            *columns("ms share forward backward", "op origin", [*map(op_row, self.ops)], top),
        ]
        return printable(lines)

    def __str__(self) -> str:
        return self.table()


def profile(
    program: Program | Model,
    feed: Feed | None = None,
    fetch_list: Names | None = None,
    *,
    scope: Scope | None = None,
    repeats: int = REPEATS,
    tuned: bool = True,
    kernels: Kernels = "auto",
) -> Profile:
    """Compiles a run afresh and measures it `repeats` times. The scope is left as it was."""
    subject = Subject(program, feed, fetch_list, scope, Options.on(tuned=tuned, kernels=kernels))
    return measure(subject, repeats, Sources())


def measure(subject: Subject, repeats: int, sources: Sources) -> Profile:
    check_type(repeats, "repeats", int, "profile")
    if repeats < 1:
        raise InvalidValueError(f"repeats is {repeats}, expected at least 1")
    subject.require_state()
    return summarize(subject, stages(subject, repeats), repeats, sources)


def summarize(subject: Subject, run: Sequence[Stage], repeats: int, sources: Sources) -> Profile:
    entries = subject.catalogue.entries
    seconds: dict[Owner, float] = collections.defaultdict(float)
    fusions = []

    def add(name: str, stage: int, time: float, calls: int, shares: dict[Owner, float]) -> None:
        owners = sorted(shares, key=lambda owner: -shares[owner])
        forward = tuple(entries[op].label for op, backward in owners if not backward)
        backward = tuple(entries[op].label for op, backward in owners if backward)
        fusions.append(FusionTime(name, stage, time, calls, forward, backward))
        for owner, share in shares.items():
            seconds[owner] += share * time

    for number, stage in enumerate(run):
        for name, timing in stage.timings.items():
            fusion = stage.module.fusions.get(name)
            add(name, number, *timing, fusion.shares if fusion else {})
        if stage.stopped_for:
            add(HOST, number, stage.host_seconds, 1, {stage.stopped_for: 1.0})

    def op_time(number: int) -> OpTime:
        op, passes = entries[number].op, (seconds[Owner(number, x)] for x in (False, True))
        return OpTime(entries[number].label, op.type, op.origin, sources.text(op.origin), *passes)

    ops = map(op_time, sorted({owner.op for owner in seconds}))
    return Profile(
        device=subject.device.device_kind,
        repeats=repeats,
        trace_seconds=sum(stage.code.trace_seconds for stage in run),
        compile_seconds=sum(stage.code.compile_seconds for stage in run),
        run_seconds=sum(stage.run_seconds + stage.host_seconds for stage in run),
        fusions=tuple(sorted(fusions, key=lambda x: -x.seconds)),
        ops=tuple(sorted(ops, key=lambda x: -x.seconds)),
    )
