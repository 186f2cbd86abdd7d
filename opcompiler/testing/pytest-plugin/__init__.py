"""A pytest plugin with no hooks, which imports opcompiler only when a test asks for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from opcompiler import Program


@pytest.fixture
def fresh_program() -> Iterator[Program]:
    """Gives the test default programs, a global scope and names of its own. Yields the main one."""
    import opcompiler as oc

    with (
        oc.program_guard(main := oc.Program(), oc.Program()),
        oc.scope_guard(oc.Scope()),
        oc.unique_name.guard(),
    ):
        yield main
