"""The conformance cases of every dialect on a GPU. One for each op comes first, as time may end."""

import pytest
from case_format import cases_of
from dialects import FRAMEWORKS, a_case_of_every_op, assert_matches, build
from helpers import over

import opcompiler as oc

FIRST = a_case_of_every_op()
OTHERS = [x for name in FRAMEWORKS for x in cases_of(name) if not x.get("error") and x not in FIRST]


@pytest.mark.gpu
@over(FIRST + OTHERS)
def test_with_xla_and_with_kernels(case):
    program, feed, expected = build(case)
    for kernels in ("xla", "triton"):
        with oc.scope_guard(oc.Scope()):
            executor = oc.Executor(kernels=kernels)
            assert_matches(executor.run(program, feed, list(expected)), expected, case)
            if not executor.kernels(program, feed, list(expected)):
                break
