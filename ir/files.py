"""Reading and writing files so that a refusal names the file and a failed write loses nothing."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from opcompiler.ir.errors import Error, FileError, MissingFileError


@contextlib.contextmanager
def about(path: Path) -> Iterator[None]:
    """Makes every refusal and system error inside the block an `Error` that names `path`."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"{path}: {error.strerror or error}") from None


def write_atomically(path: Path, content: bytes | bytearray, mode: int | None = None) -> None:
    """Replaces the file at `path` in one step: a reader sees the old file or the new, whole.

    Unless a `mode` is given, it keeps the permissions that it had.
    """
    with about(path):
        target = path.resolve()  # Write through a symbolic link, not over it.
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.parent / f".{secrets.token_hex(8)}.tmp"
        try:
            draft.touch(0o666 if mode is None else mode, exist_ok=False)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if mode is None and target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
