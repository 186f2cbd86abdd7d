"""The command that lists and describes ops, and checks those of a model."""

import os
from pathlib import Path
from typing import Annotated

import rich.console
import rich.table
import rich.text
import typer

from opcompiler.cli import op_reference
from opcompiler.cli.options import Json
from opcompiler.cli.output import progress, report
from opcompiler.formats.finding import file_for
from opcompiler.ir.program import Operator
from opcompiler.lowering.core import registry
from opcompiler.models.audit import Audit, audit

_MODEL_SUFFIXES = (".pdmodel", ".json", ".pb", ".pbtxt", ".meta", ".index", ".oc")


def ops(
    name: Annotated[
        str | None, typer.Argument(help="An op to describe, or a saved model to check.")
    ] = None,
    as_json: Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page.")] = False,
) -> None:
    """List the ops, describe one, or say what a saved model needs that is missing."""
    if markdown:
        if name is not None or as_json:
            raise typer.BadParameter("--markdown prints every op, and goes with nothing else")
        print(op_reference.page(), end="")
    elif name is None:
        _list(as_json)
    elif name in registry.registered() or not _is_path(name):
        definition = registry.definition(Operator(name, {}, {}, {}))
        report(as_json, op_reference.facts(definition), op_reference.describe(definition))
    else:
        with progress(f"Checking {name}"):
            result = audit(Path(name))
        report(as_json, result, _verdict(result))
        raise typer.Exit(int(not result.supported))


def _is_path(name: str) -> bool:
    return os.sep in name or name.endswith(_MODEL_SUFFIXES) or file_for(Path(name)).exists()


def _list(as_json: bool) -> None:
    summaries = {
        name: op_reference.summary(op) for name, op in sorted(registry.registered().items())
    }
    if as_json:
        return report(as_json, summaries, "")
    table = rich.table.Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True, style="bold")
    for op_type, summary in summaries.items():
        table.add_row(op_type, rich.text.Text(summary))
    rich.console.Console().print(table)


def _verdict(result: Audit) -> str:
    lines = [f"{result.model}: {sum(result.ops.values())} ops of {len(result.ops)} types"]
    if result.missing:
        lines += ["Missing:", *(f"{count:6}  {name}" for name, count in result.missing.items())]
    if result.refused:
        lines += ["Refused:", *(f"{x.count:6}  {x.op}: {x.cause}" for x in result.refused)]
    if result.supported:
        lines.append("No op is missing, and no attribute is refused.")
    return "\n".join(lines)
