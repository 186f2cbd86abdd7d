"""`program.desc`, through which a script writes a program's file itself."""

from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.formats.paddle import writer


class ProgramDesc:
    """A program as Paddle's message, which is made afresh each time that it is asked for."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def serialize_to_string(self) -> bytes:
        """The contents of a `.pdmodel` file, without feeds, fetches or weights."""
        return writer.encode(self._program, [], [])

    def flush(self) -> None:
        """Does nothing, as the message is never behind the program."""

    def _set_version(self) -> None:
        """Does nothing, as each op is written with the version that it needs."""


def save_op_compatible_info(desc: ProgramDesc) -> None:
    """Adds nothing. Paddle notes here which releases have each op, and loads a file without."""
    check_type(desc, "desc", ProgramDesc, "save_op_compatible_info")


Program._describe = ProgramDesc
