"""Every conformance case under a caller's `jax.jit`, and through an export."""

import jax
import numpy as np
from dialects import assert_matches, build, over_every_case

import opcompiler as oc

CUT = "a size depends on the data here"


def survives_32_bits(feed):
    """Whether a caller without `jax.enable_x64` can pass these values unharmed."""
    wide = [x for x in map(np.asarray, feed.values()) if x.dtype.itemsize > 4]
    return all(x.dtype == "int64" and (abs(x) < 2**31).all() for x in wide)


def is_cut(program, feed, names):
    """Whether an Executor needs several stages, which no caller's transformation can follow."""
    executor = oc.Executor()
    executor.run(program, feed, names)
    return executor.compile_count > 1


def transformed(case, transform):
    """Asserts that `transform(compiled, feed)` gives the results, or rightly refuses."""
    program, feed, expected = build(case)
    try:
        results = transform(oc.compile(program, list(expected)), feed)
    except oc.Error as error:
        if CUT not in str(error) or not is_cut(program, feed, list(expected)):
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
        compiled.export(tmp_path / "f")
        function = jax.export.deserialize(bytearray((tmp_path / "f").read_bytes()))
        with jax.enable_x64(True):
            return function.call({name: feed[name] for name in compiled.feed_names})

    transformed(case, exported)
