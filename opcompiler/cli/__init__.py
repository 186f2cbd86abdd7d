"""The `opcompiler` command."""

import sys

import typer

from opcompiler.cli import comparing, debug, inspecting, models, ops, python
from opcompiler.ir.errors import Error

app = typer.Typer(
    help="Run and inspect static programs, compiled by XLA.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(models.demo)
app.command()(models.run)
app.command()(models.prepare)
app.command()(models.show)
app.command()(models.hlo)
app.command()(inspecting.explore)
app.command()(inspecting.profile)
app.command()(inspecting.tune)
app.command()(debug.dump)
app.command()(comparing.diff)
app.command()(comparing.passes)
app.command()(models.strip)
app.command()(ops.ops)
app.command(context_settings=python.PASSING_ON)(python.python)


def main() -> None:
    try:
        app()
    except Error as error:
        sys.exit(f"error: {error}")
