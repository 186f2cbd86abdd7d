"""Every conformance case under a caller's `jax.jit`, and through an export."""

import re

import jax
import numpy as np
import pytest
from dialects import assert_matches, build, over_every_case

import opcompiler as oc

pytestmark = pytest.mark.sampled
ON_THE_HOST = ("CTCBeamSearchDecoder",)
ROWS_FROM_DATA = re.compile(
    "(?i)nms|proposals|sequence_(unpad|slice|erase)|ctc_align|mine_hard|detection_(map|output)"
    "|(rpn|retinanet)_target_assign|generate_(proposal|mask)_labels"
)


def survives_32_bits(feed):
    """Whether a caller without `jax.enable_x64` can pass these values unharmed."""
    wide = [x for x in map(np.asarray, feed.values()) if x.dtype.itemsize > 4]
    return all(x.dtype == "int64" and (abs(x) < 2**31).all() for x in wide)


def has_sizes_from_data(case):
    """Whether an Executor needs several stages, or finds the number of rows of a result."""
    program, feed, expected = build(case)
    executor = oc.Executor()
    executor.run(program, feed, list(expected))
    return executor.compile_count > 1 or ROWS_FROM_DATA.search(case["id"])


def transformed(case, transform):
    """Asserts that `transform(compiled, feed)` gives the results, or rightly refuses."""
    program, feed, expected = build(case)
    inputs = {program.global_block().var(name): x for name, x in feed.items()}
    for variable, x in inputs.items():
        variable.dtype = x.dtype  # Caffe2's nets declare none.
    feed = {variable.name: x for variable, x in inputs.items()}
    try:
        results = transform(oc.compile(program, list(expected)), feed)
    except oc.Error as error:
        cause = "runs on the host" if case["id"] in ON_THE_HOST else "depends on the data"
        if cause not in str(error) or not has_sizes_from_data(case):
            raise
    else:
        assert_matches(results, expected, case)


@over_every_case()
def test_under_jit(case):
    def jitted(compiled, feed):
        with jax.enable_x64(not survives_32_bits(feed)):
            return jax.jit(compiled.fn)(compiled.state, feed)[0]

    transformed(case, jitted)


@over_every_case(lambda case: not any("lengths" in x for x in case["feeds"].values()))
def test_in_an_export(case, tmp_path):
    """An exported function takes plain arrays, so the ragged cases are left out."""

    def exported(compiled, feed):
        compiled.export(tmp_path / "f", {name: feed[name].shape for name in compiled.feed_names})
        function = jax.export.deserialize(bytearray((tmp_path / "f").read_bytes()))
        with jax.enable_x64(True):
            return function.call({name: feed[name] for name in compiled.feed_names})

    transformed(case, exported)
