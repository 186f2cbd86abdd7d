"""Quotients are NumPy's, bit for bit, on a device whose float32 division is as rough as a GPU's."""

import jax
import jax.numpy as jnp
import numpy as np
import portability
import pytest
from helpers import apply, assert_close, floats, noise, variable
from jax import lax

import opcompiler as oc
from opcompiler import layers
from opcompiler.lowering.ops.maths.arithmetic import divide
from opcompiler.lowering.tracing import jaxprs
from opcompiler.testing import rewriting

ERRORS = np.array([-2, -1, 0, 1, 2], np.int32)
WHOLE = np.arange(1, 200, dtype=np.float32)


def roughly(closed, *arguments):
    """The results for each of ERRORS, when every float32 `div` is off by that many last places."""

    def results(error):
        def rough(eqn, operands):
            if eqn.primitive.name != "div" or eqn.outvars[0].aval.dtype != "float32":
                return jaxprs.bind(eqn, operands)
            x, y = (jnp.asarray(z, "float64") for z in operands)
            exact = (x / lax.optimization_barrier(y)).astype("float32")
            moved = (exact.view("int32") + error).view("float32")
            is_ordinary = (abs(exact) > 1e-37) & (abs(exact) < 3e38)
            return [jnp.where(is_ordinary, moved, exact)]

        return jaxprs.evaluate(closed, arguments, rough)

    with jax.enable_x64(True):
        function = jax.jit(results)
        return [list(map(np.asarray, function(error))) for error in ERRORS]


def run_roughly(fetches, **feed):
    compiled = oc.compile(oc.default_main_program(), fetches, tuned=False)
    with jax.enable_x64(True):
        closed = jax.make_jaxpr(lambda feed: compiled.fn({}, feed)[0])(feed)
    return roughly(closed, *jax.tree.leaves(feed))


def assert_all_equal(runs, *expected):
    for results in runs:
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got, want)


def positional(op_type, *inputs):
    block = oc.default_main_program().global_block()
    block.append_op(op_type, {"_": list(inputs)}, {"_": [y := block.create_var()]})
    return y


def test_a_plain_quotient_shows_the_fault():
    closed = jax.make_jaxpr(lambda x: jnp.floor(x / x))(WHOLE)
    assert [floors.min() for (floors,) in roughly(closed, WHOLE)] == [0, 0, 1, 1, 1]
    assert portability.rough_roundings(closed)


@pytest.mark.parametrize("dtype", ["float32", "float16", jnp.bfloat16])
def test_every_quotient_is_the_nearest(dtype):
    random = np.random.default_rng(0)
    scattered = noise(2, 20_000) * 2.0 ** random.integers(-60, 60, (2, 20_000))
    # Each of these quotients is within 2 ** -24 of a last place of the middle of two floats.
    odd = random.integers(2**23, 2**24, 5000) | 1
    middles = np.array([pow(int(n), -1, 2**25) for n in odd])
    near_ties = np.hstack([[(m * odd + 1) >> 25, odd] for m in (middles, 2**25 - middles)])
    edges = floats(0, -0.0, 1, 1 - 2**-24, 2 - 2**-23, -3, 2**-30, 2**124, np.inf, np.nan)
    grids = (np.reshape(np.meshgrid(x, x), (2, -1)) for x in (WHOLE, edges))
    with np.errstate(all="ignore"):
        x, y = np.hstack([scattered, near_ties, *grids]).astype(dtype)
        want = (x.astype("float64") / y.astype("float64")).astype(dtype).astype("float32")
    want[abs(want) < 2**-126] = 0  # A CPU flushes these.
    runs = roughly(jax.make_jaxpr(lambda x, y: divide(x, y).astype("float32"))(x, y), x, y)
    assert_all_equal(runs, want)


def test_floors_casts_and_remainders_of_multiples():
    tops, bottoms = np.outer(WHOLE, WHOLE), np.tile(WHOLE, (len(WHOLE), 1))
    x, y = variable("x", tops.shape), variable("y", tops.shape)
    fetches = [
        positional("tf.FloorDiv", x, y),
        positional("caffe2.Div", x, y).astype("int32"),
        apply("ceil", {"X": x / y}),
        x // y,
        -oc.gradients(x % y, y)[0],
    ]
    assert_all_equal(run_roughly(fetches, x=tops, y=bottoms), *[tops / bottoms] * 5)


def test_a_value_on_an_edge_of_a_histogram_is_in_the_upper_bin():
    counts = apply("histogram", {"X": oc.data("x", WHOLE.shape)}, bins=199, min=1, max=200)
    assert_all_equal(run_roughly([counts], x=WHOLE), np.ones(199))


def test_gradients_and_float64_checks_see_a_plain_division():
    x, y = variable("x", [3]), variable("y", [3])
    feed = {"x": floats(1, 2, 3), "y": floats(3, 7, 9)}
    (slope,) = oc.gradients(layers.reduce_sum(x / y), y)
    compiled = oc.compile(oc.default_main_program(), [x / y, slope], tuned=False)
    assert_close(compiled.fn({}, feed)[0][1], -feed["x"] / feed["y"] ** 2)
    closed = jax.make_jaxpr(lambda feed: compiled.fn({}, feed)[0][0])(feed)
    (wide,) = rewriting.in_float64(closed)([*feed.values()])
    assert wide.tolist() == [1 / 3, 2 / 7, 3 / 9]
