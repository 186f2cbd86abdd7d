"""What scripts ask of their framework before they start: its version, and their memory."""

import math
import re

from opcompiler.building import arguments
from opcompiler.building.program import Program
from opcompiler.building.validation import check_type
from opcompiler.ir.dtypes import FREE

_OLDEST, _NEWEST = (1, 0), (2, 6)


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raises unless the range meets the static graphs of Paddle 1.0 to 2.6."""
    least, most = _release(min_version), _NEWEST if max_version is None else _release(max_version)
    if least > _NEWEST or most < _OLDEST:
        arguments.refuse(
            f"the script needs Paddle {min_version} to {max_version or 'the newest'}, "
            "and opcompiler runs scripts for 1.0 to 2.6"
        )


def _release(version: str) -> tuple[int, ...]:
    if not (isinstance(version, str) and re.fullmatch(r"\d+(\.\d+){0,3}", version)):
        arguments.refuse(f"the version is {version!r}, expected text such as '1.6.0'")
    return tuple(map(int, f"{version}.0".split(".")[:2]))


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """Paddle's estimate: 5% and 10% over the size of all that the ops write, and the unit.

    XLA keeps far less; `oc.explore` shows its true peak.
    """
    check_type(program, "program", Program, "memory_usage")
    size, block = arguments.count(batch_size, "batch_size"), program.global_block()
    written = {block.vars[name] for op in block.ops for name in op.output_arg_names}
    total: float = sum(
        x.dtype.itemsize * math.prod(size if n == FREE else n for n in x.shape)
        for x in written
        if x.dtype is not None and x.shape is not None
    )
    power = (total > 1024) + (total > 1024**2)
    return total / 1024**power * 1.05, total / 1024**power * 1.1, ("B", "KB", "MB")[power]
