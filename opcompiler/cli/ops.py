"""The command that lists and describes ops."""

from typing import Annotated

import rich.console
import rich.table
import rich.text
import typer

from opcompiler import reference
from opcompiler.ir.program import Operator
from opcompiler.lowering import registry


def ops(name: Annotated[str | None, typer.Argument(help="An op to describe.")] = None) -> None:
    """List the ops, or describe one."""
    if name is not None:
        print(reference.describe(registry.definition(Operator(name, {}, {}, {}))))
        return
    table = rich.table.Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True, style="bold")
    for op_type, definition in sorted(registry.registered().items()):
        table.add_row(op_type, rich.text.Text(reference.summary(definition)))
    rich.console.Console().print(table)
