"""The Triton kernels that a program has for a GPU, as lines with the ops that each is for."""

import re
from collections.abc import Iterable, Mapping

from opcompiler.explorer.graph import Facts
from opcompiler.explorer.listings import line_of
from opcompiler.lowering.runtime import inspection
from opcompiler.lowering.runtime.text import reports
from opcompiler.profiling.catalogue import Catalogue, Owner
from opcompiler.profiling.subject import Subject


def listing(ops: Mapping[int, Facts], subject: Subject) -> list[Facts]:
    """Also marks the `ops` that a kernel runs.

    Generated source names an op in a comment before its lines. A written kernel has only one.
    """
    options = subject.runner.options.for_platform("gpu")
    rows = []
    for decision in inspection.choices(subject.runner, subject.feed, subject.state, options):
        owners = _owners(decision.choice.ops, subject.catalogue)
        if decision.kernel:
            for owner in owners:
                ops[owner.op]["triton"] = True
        heading = reports.described(decision, subject.device)
        rows.append(line_of(heading, owners) | {"heading": True})
        kernel, _ = reports.shown(decision, subject.device)
        for line in kernel.functions.splitlines() if kernel else ():
            if line.lstrip().startswith("# "):
                owners = _owners([line.lstrip("# ")], subject.catalogue) or owners
            rows.append(line_of(line, owners))
    return rows


def _owners(labels: Iterable[str], catalogue: Catalogue) -> list[Owner]:
    paths = (re.sub("^gradient of ", "transpose(", label) for label in labels)
    return list(filter(None, map(catalogue.owner, paths)))
