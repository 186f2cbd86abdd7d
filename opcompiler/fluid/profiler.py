"""Paddle 1's profiler: the time of each kind of run, and of the ops in the costliest."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opcompiler import profiling
from opcompiler.building import arguments
from opcompiler.building.program import Program
from opcompiler.fluid._modules import explaining
from opcompiler.ir.errors import Error
from opcompiler.lowering.runtime.feeds import Feed
from opcompiler.running.scope import Scope, scope_of

__all__ = ["profiler", "reset_profiler", "start_profiler", "stop_profiler"]
__getattr__ = explaining(__name__)

_COLUMNS: dict[str, Any] = {"calls": len, "total": sum, "min": min, "max": max}
_COLUMNS["ave"] = lambda times: sum(times) / len(times)
_NOT_TIMED = contextlib.nullcontext()


@dataclasses.dataclass
class _Runs:
    """Those of one program with the same fetches."""

    milliseconds: list[float] = dataclasses.field(default_factory=list)
    last: tuple[Feed, Scope | None] = ({}, None)


_recorded: dict[tuple[Program, tuple[str, ...]], _Runs] | None = None


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Starts to time each `fluid.Executor.run`."""
    global _recorded
    arguments.choice(state, "state", ["CPU", "GPU", "All"])
    _recorded = _recorded or {}


def reset_profiler() -> None:
    """Forgets the runs so far, such as the first ones, which compile."""
    if _recorded:
        _recorded.clear()


def stop_profiler(sorted_key: str | None = None, profile_path: str = "/tmp/profile") -> None:
    """Prints the report, and writes it to `profile_path` as text."""
    global _recorded
    order = arguments.choice(sorted_key or "default", "sorted_key", ["default", *_COLUMNS])
    recorded, _recorded = _recorded, None
    if recorded is not None:
        print(report := _report(recorded, order))
        Path(profile_path).write_text(f"{report}\n", "utf-8")


@contextlib.contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: str = "/tmp/profile",
    tracer_option: str = "Default",
) -> Iterator[None]:
    """Times the runs inside the block, and reports at its end."""
    global _recorded
    start_profiler(state, tracer_option)
    try:
        yield
    except KeyboardInterrupt:  # The report would compile first.
        _recorded = None
        raise
    finally:
        stop_profiler(sorted_key, profile_path)


def timing(
    program: Program, feed: Feed, names: tuple[str, ...], scope: Scope | None
) -> contextlib.AbstractContextManager[None]:
    """Counts the block as a run, if the profiler is on."""
    if _recorded is None:
        return _NOT_TIMED
    return _timed(_recorded.setdefault((program, names), _Runs()), feed, scope_of(program, scope))


@contextlib.contextmanager
def _timed(runs: _Runs, feed: Feed, scope: Scope) -> Iterator[None]:
    start = time.perf_counter()
    yield
    runs.milliseconds.append((time.perf_counter() - start) * 1e3)
    runs.last = feed, scope


def _report(recorded: dict[tuple[Program, tuple[str, ...]], _Runs], order: str) -> str:
    rows = [(*key, runs) for key, runs in recorded.items() if runs.milliseconds]
    if not rows:
        return "The profiler saw no run."
    if order in _COLUMNS:
        rows.sort(key=lambda row: -_COLUMNS[order](row[2].milliseconds))
    lines = ["".join(f"{name:>12}" for name in _COLUMNS) + "  run (times in ms, with compiling)"]
    for program, names, runs in rows:
        figures = "".join(f"{measure(runs.milliseconds):>12.6g}" for measure in _COLUMNS.values())
        lines.append(f"{figures}  {len(program.global_block().ops)} ops, fetching {list(names)}")
    program, names, runs = max(rows, key=lambda row: sum(row[2].milliseconds))
    try:
        ops = str(profiling.profile(program, runs.last[0], names, scope=runs.last[1]))
    except Error as error:
        ops = f"Its ops cannot be timed: {error}"
    return "\n".join([*lines, "", "The costliest of these, measured again on its last feed:", ops])
