"""What commands say: progress for a person at a terminal, and a report as text or as JSON."""

import contextlib
import dataclasses
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import rich.console
import rich.progress
import rich.text


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[str], None]]:
    """Shows on stderr what is being done and for how long, if stderr is a terminal.

    It yields a function that says what is being done next. Print only after the block.
    """
    if not sys.stderr.isatty():
        yield lambda doing: None
        return
    with rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.TimeElapsedColumn(),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(doing)
        yield lambda doing: display.update(task, description=doing, refresh=True)


def report(as_json: bool, facts: object, text: str) -> None:
    """Prints `text`, or with `--json` the `facts`: dataclasses, arrays, paths and plain data."""
    if as_json:
        print(json.dumps(_plain(facts), allow_nan=False))
    elif text:
        print(text.removesuffix("\n"))


def report_changes(as_json: bool, facts: object, text: str) -> None:
    """As `report`, for text with diffs, which a terminal shows in colour."""
    if as_json or not sys.stdout.isatty():
        report(as_json, facts, text)
        return
    console = rich.console.Console(soft_wrap=True)
    styles = {"+": "green", "-": "red", "@": "cyan", "#": "bold"}
    for line in text.splitlines():
        console.print(rich.text.Text(line, styles.get(line[:1], "")))


def _plain(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number, so these are strings that Python reads back."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_odd = isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_odd or isinstance(value, os.PathLike | np.dtype) else value
