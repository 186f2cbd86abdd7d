"""Every refusal is an `Error`, and also the built-in exception that a caller would expect."""

import difflib
from collections.abc import Collection, Iterable


class Error(Exception):
    """Base of every refusal, at build, load, compile or run."""

    op_type: str | None = None  # The op at fault, if there is one.

    def add_note(self, note: str) -> None:
        """Keeps the message last: JAX would note on every exception that it has hidden frames."""
        if "JAX_TRACEBACK_FILTERING" not in note:
            super().add_note(note)


class InvalidValueError(Error, ValueError):
    """A wrong name, shape, attribute, value or file."""


class InvalidTypeError(Error, TypeError, ValueError):
    """A wrong Python type or dtype. Paddle raises either built-in for these, so this is both."""


class OutOfRangeError(Error, IndexError, ValueError):
    """An index outside its bounds."""


class NumericsError(Error, FloatingPointError):
    """An op has made a NaN or an infinity."""


class RunError(Error, RuntimeError):
    """The device could not run a program, as when it has too little memory."""


class FileError(Error, OSError):
    """The system could not read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """A file is not there."""


class UnsupportedOpError(Error, NotImplementedError, ValueError):
    """A program uses ops that have no lowering. `ops` lists every one."""

    def __init__(self, message: str, ops: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.ops = tuple(ops)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns " (did you mean 'x'?)" for a known name of which `name` is a likely misspelling."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case)
    meant = next((x for x in nearest if _is_a_slip(name.lower(), x)), None)
    return "" if meant is None else f" (did you mean {by_lower_case[meant]!r}?)"


def require_one_of(value: object, known: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in known:
        hint = suggestion(str(value), known)
        raise InvalidValueError(f"{what} is {value!r}{hint}, expected one of {list(known)}")


def _is_a_slip(typed: str, meant: str) -> bool:
    """Whether they are a keystroke apart, or two in a long word. Another digit is another name."""
    steps = difflib.SequenceMatcher(None, typed, meant).get_opcodes()
    changes = [(typed[a:b], meant[c:d]) for kind, a, b, c, d in steps if kind != "equal"]
    if any(old.isdigit() and new.isdigit() for old, new in changes):
        return False
    keystrokes = [max(len(old.strip("_")), len(new.strip("_"))) for old, new in changes]
    is_swap, is_long = sorted(typed) == sorted(meant), len(typed.rpartition(".")[2]) >= 10
    return max(keystrokes, default=0) <= 1 and sum(keystrokes) <= 1 + (is_swap or is_long)
