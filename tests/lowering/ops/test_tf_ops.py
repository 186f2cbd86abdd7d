"""The `tf` ops against values, gradients and refusals from TensorFlow; see cases/README.md."""

import re

import dialects
import numpy as np
import pytest
from case_format import cases_of
from helpers import over
from portability import assert_portable, is_wide

import opcompiler as oc
from opcompiler.ir.dtypes import fits
from opcompiler.lowering.core.registry import registered
from opcompiler.lowering.ops.dialects import TF

CASES = cases_of("tensorflow")
VALID = [case for case in CASES if not case.get("error")]
REFUSED = [case for case in CASES if case.get("error")]
TESTED_BY_DISTRIBUTION = {
    "Multinomial",
    "RandomShuffle",
    "RandomStandardNormal",
    "RandomUniform",
    "RandomUniformInt",
    "StatelessRandomGetKeyCounter",
    "StatelessRandomNormalV2",
    "StatelessRandomUniformV2",
    "TruncatedNormal",
}


@over(VALID)
def test_values_gradients_and_inferred_shapes(case):
    program, _ = dialects.run(case)
    for name, value in case["expect"].items():
        assert fits(tuple(value["shape"]), program.global_block().var(name).shape)


@over(REFUSED)
def test_refusals(case):
    with pytest.raises(oc.Error) as caught:
        oc.Executor().run(*dialects.build(case)[:2], case["fetch"])
    assert not isinstance(caught.value, oc.UnsupportedOpError)
    assert caught.value.__cause__ is None, "the op should say what is wrong, not leave it to JAX"


def append(op_type, *inputs, **attrs):
    block = oc.default_main_program().global_block()
    output = block.create_var(oc.unique_name.generate(op_type))
    block.append_op(f"tf.{op_type}", {"_": list(inputs)}, {"_": [output]}, attrs)
    return output


def draw(op_type, *inputs, **attrs):
    """The results of two runs."""
    feed = {f"in{i}": np.asarray(x) for i, x in enumerate(inputs)}
    output = append(op_type, *(oc.data(k, x.shape, x.dtype) for k, x in feed.items()), **attrs)
    assert_portable(oc.default_main_program(), feed, [output], is_wide(output))
    executor, oc.default_main_program().random_seed = oc.Executor(), 1
    return [executor.run(feed=feed, fetch_list=[output])[0] for _ in range(2)]


@pytest.mark.parametrize(
    ("op_type", "bounds", "mean", "deviation"),
    [
        ("RandomUniform", (0, 1), 0.5, 12**-0.5),
        ("RandomStandardNormal", (-6, 6), 0, 1),
        ("TruncatedNormal", (-2, 2), 0, 0.8796),
    ],
)
def test_random_floats(op_type, bounds, mean, deviation):
    x, again = draw(op_type, [200, 100], dtype="float32", seed=87654321, seed2=-3)
    assert (x.dtype, x.shape) == ("float32", (200, 100))
    assert bounds[0] <= x.min() < x.max() < bounds[1]
    np.testing.assert_allclose([x.mean(), x.std()], [mean, deviation], atol=0.025)
    assert not np.array_equal(x, again)


@pytest.mark.parametrize(("kind", "moments"), [("Uniform", (0.5, 12**-0.5)), ("Normal", (0, 1))])
def test_stateless_numbers_follow_from_the_seed(kind, moments):
    block = oc.default_main_program().global_block()
    parts = [block.create_var(name) for name in ("key", "counter")]
    seed, shape = oc.data("seed", [2], "int64"), oc.layers.fill_constant([1], "int32", 9000)
    block.append_op("tf.StatelessRandomGetKeyCounter", {"_": [seed]}, {"_": parts})
    y = append(f"StatelessRandom{kind}V2", shape, *parts, oc.layers.fill_constant([], "int32", 3))
    seeds = [1, 2], [1, 2], [1, 2 + 2**32]
    x, same, other = (oc.Executor().run(feed={"seed": x}, fetch_list=[y])[0] for x in seeds)
    np.testing.assert_allclose([x.mean(), x.std()], moments, atol=0.04)
    assert x.tolist() == same.tolist() != other.tolist()


def test_random_integers_leave_out_maxval():
    x, _ = draw("RandomUniformInt", [300], -1, 3)
    assert (x.dtype, set(x)) == ("int64", {-1, 0, 1, 2})


def test_a_shuffle_keeps_rows_whole():
    rows = np.arange(40).reshape(20, 2)
    x, _ = draw("RandomShuffle", rows)
    assert x.tolist() != sorted(x.tolist()) == rows.tolist()


def test_multinomial_follows_the_softmax_of_each_row():
    x, _ = draw("Multinomial", np.log(np.float32([[1, 3], [9, 1]])), 4000)
    np.testing.assert_allclose(x.mean(axis=1), [0.75, 0.1], atol=0.03)


def test_xla_does_not_rearrange_arithmetic_on_constants():
    def constant(value):
        return oc.layers.fill_constant([], "float32", value)

    x, values = oc.data("x", [None]), np.arange(200, dtype="float32")
    fetches = [
        append("Add", append("Sub", constant(1), x), constant(1e-7)),
        append("RealDiv", x, constant(41)),
        append("RealDiv", x, x),
    ]
    with np.errstate(invalid="ignore"):
        expected = [1 - values + np.float32(1e-7), values / 41, values / values]
    np.testing.assert_array_equal(
        oc.Executor().run(feed={"x": values}, fetch_list=fetches), expected
    )


def test_a_partition_keeps_the_order_of_rows():
    block, rows, ids = oc.default_main_program().global_block(), np.eye(4), np.array([2, 0, 2, 0])
    inputs = [oc.data("rows", [None, 4], "float64"), oc.data("ids", [None], "int64")]
    parts = [block.create_var(f"part{i}") for i in range(3)]
    block.append_op("tf.DynamicPartition", {"_": inputs}, {"_": parts}, {"num_partitions": 3})
    for i, part in enumerate(oc.Executor().run(feed={"rows": rows, "ids": ids}, fetch_list=parts)):
        np.testing.assert_array_equal(part, rows[ids == i], strict=True)


def test_every_op_has_a_case():
    ours = {name.removeprefix("tf.") for name, op in registered().items() if op.dialect is TF}
    # Ops of state and of tensor arrays mean nothing alone, and are tested in whole graphs.
    ours -= {name for name in ours if re.search("^Assign|TensorArray|TensorList", name)}
    ours -= {"Assert", "MergeIndex", "NoOp", "PlaceholderWithDefault", "Switch"}
    covered = {name for case in VALID for name in re.findall(r'\bop: "(\w+)"', case["graph"])}
    assert ours - covered == TESTED_BY_DISTRIBUTION
