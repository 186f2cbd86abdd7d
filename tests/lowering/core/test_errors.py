"""A refusal names the op, the variable, what was expected and the user's line, in a few lines."""

import inspect
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import floats, noise, run, start

import opcompiler as oc
from opcompiler import layers
from opcompiler.ir.errors import suggestion


def next_line():
    return f"test_errors.py:{inspect.currentframe().f_back.f_lineno + 1}"


def refusal(kind, function, *args, **kwargs):
    with pytest.raises(kind) as caught:
        function(*args, **kwargs)
    assert isinstance(caught.value, oc.Error)
    assert len(str(caught.value).splitlines()) <= 5
    return str(caught.value)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "kind", "cause"),
    [
        ("reduse_sum", {"X": "x"}, {}, oc.UnsupportedOpError, "did you mean 'reduce_sum'"),
        ("relu", {"x": "x"}, {}, ValueError, "unknown input 'x' (did you mean 'X'?)"),
        ("elementwise_add", {"X": "x"}, {}, ValueError, "input Y is required"),
        ("relu", {"X": ["x", "x"]}, {}, ValueError, "input X takes one variable, got 2"),
        ("relu", {"X": "nowhere"}, {}, ValueError, "input X: the program has no variable"),
        ("relu", {"X": floats(1)}, {}, TypeError, "input X: expected a Variable"),
        ("relu", {"X": "ids"}, {}, TypeError, "input X is int64, expected floating-point"),
        ("scale", {"X": "x"}, {"bais": 1}, ValueError, "'bais' (did you mean 'bias'?)"),
        ("scale", {"X": "x"}, {"bias": "1"}, TypeError, "attribute bias: must be a number"),
        ("scale", {"X": "x"}, {"bias": {}}, TypeError, "attribute bias: expected numbers"),
        ("scale", {"X": "x"}, {"fuse_relu": True}, ValueError, "unknown attribute 'fuse_relu'"),
        ("cast", {"X": "x"}, {}, ValueError, "attribute out_dtype is required"),
        ("cast", {"X": "x"}, {"out_dtype": "real"}, TypeError, "'real' is not a supported dtype"),
        ("softmax", {"X": "x"}, {"axis": 2}, ValueError, "axis 2 is out of range for rank 2"),
        ("elementwise_add", {"X": "x", "Y": "ids"}, {}, TypeError, "got float32 and int64"),
        ("elementwise_add", {"X": "x", "Y": "y"}, {}, ValueError, "is 4, expected 3"),
        ("matmul_v2", {"X": "x", "Y": "z"}, {}, ValueError, "inner size of Y is 5, expected 3"),
    ],
)
def test_a_certain_mistake_is_refused_when_it_is_built(op_type, inputs, attrs, kind, cause):
    block = oc.data("x", [None, 3]).block
    oc.data("y", [None, 4]), oc.data("z", [5, 2]), oc.data("ids", [None, 3], "int64")
    out = block.create_var("out")
    line = next_line()
    message = refusal(kind, lambda: block.append_op(op_type, inputs, {"Out": out}, attrs))
    assert cause in message
    assert op_type in message
    assert line in message
    assert not block.ops


def test_a_mistake_that_needs_the_feed_still_names_the_line():
    a, b = oc.data("a", [None, 2]), oc.data("b", [None, 2])
    line = next_line()
    total = a + b
    assert refusal(ValueError, run, [total], a=noise(3, 2), b=noise(4, 2)).splitlines() == [
        "elementwise_add: the shapes do not broadcast: the second size at axis -2 is 4, expected 3",
        "  X = a: float32[3, 2]",
        "  Y = b: float32[4, 2]",
        f"  writing elementwise_add_0, built at {line}",
    ]


def test_a_mistake_inside_a_helper_names_its_caller_too():
    def double(x):
        return layers.bmm(x, x)

    x = oc.data("x", [2, 2])
    line = next_line()
    assert f"called from {line}" in refusal(ValueError, lambda: double(x))


@pytest.mark.parametrize(
    ("feed", "kind", "cause"),
    [
        ({}, ValueError, "the feed has no value for x: float32[?, 3]"),
        ({"x": noise(2, 4)}, ValueError, "x is float32[2, 4], expected float32[?, 3]"),
        ({"x": noise(3)}, ValueError, "x is float32[3], expected float32[?, 3]"),
        ({"x": np.zeros((2, 3))}, TypeError, "x is float64[2, 3], expected float32[?, 3]"),
        ({"x": [[1, 2, 3], [4]]}, TypeError, "x is a list that is not an array of numbers"),
        ({"x": np.array([["a"] * 3])}, TypeError, "not an array of numbers"),
        ({"x": None}, TypeError, "not an array of numbers"),
    ],
)
def test_bad_feeds(feed, kind, cause):
    x = oc.data("x", [None, 3])
    line = next_line()
    y = layers.relu(x)
    run([y], x=noise(2, 3))
    message = refusal(kind, run, [y], **feed)
    assert cause in message
    assert f"relu reads it, built at {line}" in message


def test_fractions_are_not_cut_to_fit_an_integer_feed():
    assert "expected int64" in refusal(TypeError, run, [oc.data("ids", [1], "int64")], ids=[1.5])


def test_misspelt_feeds_and_fetches():
    y = oc.data("image", [1]) + 1
    assert "did you mean 'image'" in refusal(ValueError, run, [y], imgae=floats(1))
    assert "did you mean 'image'" in refusal(ValueError, run, ["imgae"], image=floats(1))


def test_state_that_is_missing_or_belongs_to_another_program():
    y = layers.create_parameter([2], "float32", "w") + 1
    assert "w has no value in the scope; run the startup" in refusal(ValueError, run, [y])
    start()
    oc.global_scope()["w"] = noise(1)
    assert "w is float32[1], expected float32[2]" in refusal(ValueError, run, [y])


def test_every_missing_op_is_listed_and_those_off_the_path_do_no_harm():
    program = oc.Program.parse("""
        data x: float32[1]
        relu(X=x) -> (Out=fine: ?)
        warp(X=x) -> (Out=a: ?)
        weft(X=a) -> (Out=b: ?)
    """)
    assert oc.Executor().run(program, {"x": floats(1)}, ["fine"]) == [1]
    with pytest.raises(oc.UnsupportedOpError, match=r"(?s)warp.*weft.*register_op") as caught:
        oc.Executor().run(program, {"x": floats(1)}, ["b"])
    assert pickle.loads(pickle.dumps(caught.value)).ops == ("warp", "weft")


@pytest.mark.parametrize(
    "function",
    [lambda x: x[x > 0], lambda x: x if x.sum() > 0 else -x, np.sort, lambda x: jnp.nonzero(x)[0]],
)
@pytest.mark.parametrize("size", [2, None])
def test_no_tracer_error_reaches_the_user(function, size):
    oc.register_op("peeks", inputs=["X"], outputs=["Out"], replace=True)(lambda x: function(x))

    def build_and_run():
        x = oc.data("x", [size])
        run([x.block.emit("peeks", {"X": x})], x=floats(1, 2))

    assert "peeks: its function needs the value" in refusal(oc.Error, build_and_run)


def test_a_near_name_is_suggested_only_for_a_likely_misspelling():
    known = ["tf.Erfc", "tf.Conv2D", "sequence_pool", "softmax", "roi_pool"]
    for other in "tf.Mfcc", "tf.Conv3D", "sequence_erase", "softmin", "psroi_pool":
        assert suggestion(other, known) == ""
    for slip, meant in ("sotfmax", "softmax"), ("RoiPool", "roi_pool"), ("seqence_pol", known[2]):
        assert meant in suggestion(slip, known)
