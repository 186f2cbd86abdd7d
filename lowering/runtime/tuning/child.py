"""Calls functions in a child process, which a crash or a hang takes down in place of this one.

A bad address on a GPU spoils every later launch of its process, so any failure ends the child, and
the next call starts another. `multiprocessing` would run the user's script again in it.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, NamedTuple, Self, TypeVar

from opcompiler.ir.errors import RunError
from opcompiler.lowering.core.call import first_line

T = TypeVar("T")

# The path comes first, so that the child imports what this process did.
_START = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as x; x.serve(sys.argv[1])"


class ChildError(RunError):
    """A call has raised, crashed or run out of time."""


class _Process(NamedTuple):
    popen: subprocess.Popen[bytes]
    connection: Connection
    output: IO[bytes]


class Child:
    """A context manager. The child starts at the first call."""

    def __init__(self) -> None:
        self._process: _Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(self, function: Callable[[], T], seconds: float) -> T:
        """The result of a function that can be pickled."""
        process = self._process = self._process or _start()
        result: T
        try:
            process.connection.send(function)
            if process.connection.poll(seconds):
                failure, result = process.connection.recv()
            else:
                failure = f"it did not finish in {seconds:.0f} s"
        except (EOFError, OSError):
            failure = _last_words(process)
        if failure:
            self.stop()
            raise ChildError(failure)
        return result

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.popen.kill()
            process.popen.wait()
            process.connection.close()
            process.output.close()


def serve(descriptor: str) -> None:
    """The child's loop. It ends with its parent."""
    connection = Connection(int(descriptor))
    while True:
        answer: tuple[str, Any]
        try:
            answer = "", connection.recv()()
        except EOFError:
            return
        except Exception as error:
            answer = first_line(error), None
        connection.send(answer)


def _start() -> _Process:
    ours, theirs = Pipe()
    output = tempfile.TemporaryFile()  # noqa: SIM115
    with theirs:
        popen = subprocess.Popen(
            [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            # JAX would ask for three quarters of the card, which this process may hold already.
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        )
    return _Process(popen, ours, output)


def _last_words(process: _Process) -> str:
    status = process.popen.wait()
    process.output.seek(0)
    lines = process.output.read().decode(errors="replace").strip().splitlines()
    how = signal.strsignal(-status) if status < 0 else f"status {status}"
    return ": ".join([f"it crashed its process ({how})", *(x[:200] for x in lines[-1:])])
