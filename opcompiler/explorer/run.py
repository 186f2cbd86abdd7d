"""Gathers what the page shows of one run: types, listings, costs and, on request, times."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from opcompiler.explorer import graph, kernels, listings, passes
from opcompiler.explorer.costs import Cost, of_run
from opcompiler.explorer.graph import Facts
from opcompiler.ir.dtypes import format_type
from opcompiler.ir.program import AFTER
from opcompiler.lowering.runtime import inspection
from opcompiler.lowering.runtime.runner import Runner
from opcompiler.lowering.runtime.text import hlo
from opcompiler.profiling import summarize
from opcompiler.profiling.catalogue import Owner
from opcompiler.profiling.sources import Sources
from opcompiler.profiling.subject import Subject
from opcompiler.profiling.timing import Stage, stages


def describe(subject: Subject, sources: Sources, repeats: int) -> Facts:
    """The page's data. With `repeats`, the run is measured too."""
    planned = list(dict.fromkeys(subject.plan.ops))
    engines = graph.engines(subject.plan)
    ops = graph.describe(subject.catalogue, planned, _types(subject), engines, sources)
    facts: Facts = {
        "source": graph.source_lines(ops, sources),
        "device": subject.device.device_kind,
    }
    facts |= {"stablehlo": [], "optimized": [], "fusions": [], "memory": []}
    run = stages(subject, repeats)
    for number, stage in enumerate(run):
        _add_stage(facts, ops, subject, stage, number)
    _add_costs(ops, of_run([stage.code for stage in run], subject.catalogue))
    _type_body_inputs(ops, subject)
    facts["triton"] = kernels.listing(ops, subject)
    facts["passes"] = [step.facts() for step in passes.steps(subject)]
    if repeats:
        profile = summarize(subject, run, repeats, sources)
        for x in profile.ops:
            ops[subject.catalogue.numbers[x.op]]["seconds"] = x.forward_seconds, x.backward_seconds
        facts["seconds"] = {"run": profile.run_seconds, "compile": profile.compile_seconds}
    return facts | {"ops": list(ops.values())}


def _types(subject: Subject) -> dict[str, str]:
    """The type of every value for this feed, from tracing a run that fetches them all."""
    plan, ops = subject.plan, subject.plan.ops
    names = [*plan.feeds, *plan.state, *(name for op in ops for name in op.output_arg_names)]
    everything = Runner(dataclasses.replace(plan, fetches=names), subject.runner.options)
    last = inspection.trace(everything, subject.feed, subject.state)[-1]
    return dict(zip(names, map(_type, last.traced.out_info[0]), strict=True))


def _type(x: Any) -> str:
    return format_type(x.dtype, x.shape)


def _add_stage(
    facts: Facts, ops: Mapping[int, Facts], subject: Subject, stage: Stage, number: int
) -> None:
    catalogue = subject.catalogue
    heading = {"text": f"Stage {number}", "heading": True}
    if stage.stopped_for:
        ops[stage.stopped_for.op]["cut"] = True
        heading["text"] = f"Stage {number}, up to {catalogue.entries[stage.stopped_for.op].label}"
        heading |= listings.passes([stage.stopped_for])
    headings = [heading] if number or stage.stopped_for else []
    text = hlo.module(stage.code, "stablehlo")
    facts["stablehlo"] += [*headings, *listings.stablehlo(text, catalogue)]

    facts["optimized"] += headings
    _add_optimized(facts, stage, number)
    if memory := stage.code.memory:
        facts["memory"].append(memory)


def _add_costs(ops: Mapping[int, Facts], costs: Mapping[Owner, Cost]) -> None:
    for (op, backward), cost in costs.items():
        for key in ("flops", "bytes"):
            ops[op].setdefault(key, [0, 0])[backward] = getattr(cost, key)
        outputs, results = ops[op]["outputs"], [*map(_type, cost.results)]
        if not backward and len(results) == len(outputs) and len(set(results)) == 1:
            for output in outputs:  # Nothing else tells the types in a body.
                output["type"] = output["type"] or results[0]


def _add_optimized(facts: Facts, stage: Stage, number: int) -> None:
    """Adds a stage's lines and its fusions, which refer to each other by their indices."""
    rows, start = listings.optimized(stage.module), len(facts["optimized"])
    for name, fusion in stage.module.fusions.items():
        if fusion.is_control and name not in stage.timings:
            continue  # The fusions in its bodies are listed.
        members = [] if fusion.is_control else fusion.members
        for x in [fusion.instruction, *members]:
            rows[x.line]["fusion"] = len(facts["fusions"])
        parts = [
            x._asdict() | {"share": share, "line": start + fusion.main_instruction(x).line}
            for x, share in fusion.shares.items()
        ]
        about = {
            "name": name,
            "kind": fusion.instruction.kind,
            "product": any(x.is_product for x in fusion.work),
            "stage": number,
            "bytes": fusion.bytes,
            "line": start + fusion.instruction.line,
            "parts": parts,
        }
        if fusion.instruction.opcode == "fusion":
            about["body"] = start + members[0].line
        if name in stage.timings:
            about["seconds"] = stage.timings[name].seconds
        facts["fusions"].append(about | listings.passes(fusion.shares))
    facts["optimized"] += rows


def _type_body_inputs(ops: Mapping[int, Facts], subject: Subject) -> None:
    """A body's parameters are its op's last inputs. If the host steers, their shapes may change."""
    entries = subject.catalogue.entries
    for number, op in ops.items():
        if (parent := entries[number].parent) is None or "cut" in ops[parent]:
            continue
        parameters = entries[parent].op.bodies[entries[number].body].parameters
        given = [x["type"] for x in ops[parent]["inputs"] if x["slot"] != AFTER]
        known = dict(zip(reversed(parameters), reversed(given), strict=False))
        for x in op["inputs"]:
            written = {y["name"]: y["type"] for y in ops[x["from"]]["outputs"]}
            x["type"] = (known if x["from"] == parent else written).get(x["name"], "")
