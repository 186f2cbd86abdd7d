"""Compiles a run stage by stage, and times each under JAX's profiler."""

import collections
import dataclasses
import statistics
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from opcompiler.ir.errors import RunError
from opcompiler.lowering.core.call import first_line, label
from opcompiler.lowering.runtime.inspection import Traced
from opcompiler.lowering.runtime.stage import Computed, Effects, Position
from opcompiler.profiling.catalogue import Owner
from opcompiler.profiling.optimized import Module
from opcompiler.profiling.products import Products
from opcompiler.profiling.subject import Subject

_END = "end: "


class Timing(NamedTuple):
    """The time in one run, and how often the work is done in it."""

    seconds: float
    calls: int = 1


@dataclasses.dataclass
class Stage:
    code: Traced
    module: Module
    stopped_for: Owner | None  # The op for which the host takes over.
    run_seconds: float = 0.0
    host_seconds: float = 0.0
    timings: dict[str, Timing] = dataclasses.field(default_factory=dict)  # Of fusions.


def stages(subject: Subject, repeats: int = 0) -> list[Stage]:
    """Each stage of the run. With `repeats`, it is measured too."""
    found: dict[Traced, Stage] = {}

    def add(code: Traced) -> None:
        products = Products(code.traced.jaxpr, subject.catalogue)
        module = Module(code.compiled.as_text(), subject.catalogue, products)
        found[code] = Stage(
            code, module, _stopped_for(subject, code.arguments.position, code.effects)
        )
        if repeats:
            _measure(found[code], repeats)

    return [found[code] for code in subject.trace(add)]


def _stopped_for(subject: Subject, position: Position, effects: Effects | None) -> Owner | None:
    if effects is None or effects.pause is None:
        return None
    op, within = effects.pause.question.op, effects.pause.question.within
    # An op calls a function on the host a second time only for its gradient.
    called = (x.question for x in position.answers if isinstance(x, Computed))
    again = any((earlier.op, earlier.within) == (op, within) for earlier in called)
    return Owner(subject.catalogue.numbers[label(op)], again)


def _measure(stage: Stage, repeats: int) -> None:
    code = stage.code
    _, (*_, effects) = code.run()
    stage.run_seconds = statistics.median(code.run()[0] for _ in range(repeats))
    stage.timings = _timings(_profiled(code.run, repeats), stage.module, repeats)
    if effects and effects.pause:
        code.resume(effects)  # A loop that the host steers compiles its bodies the first time.
        stage.host_seconds = statistics.median(code.resume(effects)[0] for _ in range(repeats))


def _profiled(run: Callable[[], object], repeats: int) -> Any:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with tempfile.TemporaryDirectory() as folder:
        try:
            jax.profiler.start_trace(folder, profiler_options=options)
        except RuntimeError as error:
            raise RunError(f"JAX's profiler could not start: {first_line(error)}") from error
        try:
            for _ in range(repeats):
                run()
        finally:
            jax.profiler.stop_trace()
        (file,) = Path(folder).rglob("*.xplane.pb")
        return jax.profiler.ProfileData.from_serialized_xspace(file.read_bytes())


def _timings(data: Any, module: Module, repeats: int) -> dict[str, Timing]:
    """The median time of each fusion in a run. A loop gives way to the fusions inside it."""
    timings = {}
    for name, durations in _durations(data, module.name).items():
        calls = max(1, round(len(durations) / repeats))
        runs = [sum(durations[i : i + calls]) for i in range(0, len(durations), calls)]
        timings[name] = Timing(statistics.median(runs) / 1e9, calls)

    def is_counted(name: str) -> bool:
        fusion = module.fusions.get(name)
        return bool(fusion and fusion.is_control and any(x.name in timings for x in fusion.members))

    return {name: timing for name, timing in timings.items() if not is_counted(name)}


def _durations(data: Any, module: str) -> dict[str, list[float]]:
    """The nanoseconds of each launch of each instruction, in order.

    On a CPU, the event of a launch may end once the work is handed to other threads. Another event
    then marks its true end.
    """
    planes = list(data.planes)
    planes = [plane for plane in planes if plane.name.startswith("/device:")] or planes
    launches, ends = collections.defaultdict(list), collections.defaultdict(list)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
        for event in (x for plane in planes for line in plane.lines for x in line.events):
            if event.name.startswith(_END):
                ends[event.name.removeprefix(_END)].append(event.start_ns)
            elif (stats := dict(event.stats)).get("hlo_module") == module and "hlo_op" in stats:
                launches[stats["hlo_op"]].append((event.start_ns, event.end_ns))
    durations = {}
    for name, spans in launches.items():
        marks = sorted(ends[name]) if len(ends[name]) == len(spans) else [0.0] * len(spans)
        pairs = zip(sorted(spans), marks, strict=True)
        durations[name] = [max(end, mark) - start for (start, end), mark in pairs]
    return durations
