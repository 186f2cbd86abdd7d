"""The Triton kernels that a program has for a GPU, as lines with the ops that each is for."""

import re
from collections.abc import Iterable, Mapping

from opcompiler.explorer.graph import Facts
from opcompiler.explorer.listings import line_of
from opcompiler.lowering.runtime import inspection
from opcompiler.profiling.catalogue import Catalogue, Owner
from opcompiler.profiling.subject import Subject


def listing(ops: Mapping[int, Facts], subject: Subject) -> list[Facts]:
    """Also marks the `ops` that a kernel runs.

    Generated source names an op in a comment before its lines. A written kernel has only one.
    """
    tuned_for = subject.runner.options.tuned_for and "gpu"
    record = inspection.choices(subject.runner, subject.feed, subject.state, tuned_for=tuned_for)
    rows = []
    for choice, kernel in record:
        owners = _owners(choice.ops, subject.catalogue)
        if choice.engine == "triton":
            for owner in owners:
                ops[owner.op]["triton"] = True
        runs = "runs" if choice.engine == "triton" else "XLA runs in its place"
        heading = f"{choice.kernel}: {runs}, as {choice.reason}"
        rows.append(line_of(heading, owners) | {"heading": True})
        source = kernel.source[kernel.source.index("@triton.jit") :] if kernel else ""
        for line in source.splitlines():
            if line.lstrip().startswith("# "):
                owners = _owners([line.lstrip("# ")], subject.catalogue) or owners
            rows.append(line_of(line, owners))
    return rows


def _owners(labels: Iterable[str], catalogue: Catalogue) -> list[Owner]:
    paths = (re.sub("^gradient of ", "transpose(", label) for label in labels)
    return list(filter(None, map(catalogue.owner, paths)))
