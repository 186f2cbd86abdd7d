"""check_loss, check_grad and check_numerics name the same culprit."""

import re

import jax
import jax.numpy as jnp
import pytest
from helpers import apply, floats, variable
from jax import lax

import opcompiler as oc
from opcompiler import layers
from opcompiler.layers.control_flow import cond
from opcompiler.testing import check_grad, check_loss

pytestmark = pytest.mark.usefixtures("own_registry")
ZERO = {"x": floats(0, 0, 0)}


def said(check, *arguments, **options):
    with pytest.raises((AssertionError, FloatingPointError)) as caught:
        check(*arguments, **options)
    return str(caught.value)


def by_all_three(loss, x):
    fetches = oc.gradients(loss, x)
    return [
        said(check_loss, loss, {"x": floats(1, 2, 3)}, skip=["float16", "bfloat16"]),
        said(check_grad, loss, ZERO),
        said(oc.Executor().run, None, ZERO, fetches, check_numerics=True),
    ]


def test_zero_times_the_slope_of_a_root():
    x = variable("x", [3])
    loss = layers.reduce_sum(x / (layers.sqrt(layers.reduce_sum(x * x)) + 1e-6))
    for text in by_all_three(loss, x):
        assert re.search(r"the gradient of sqrt \(|^sqrt: its gradient", text)
        assert "elementwise_div" not in text


def normalized(x):
    norm = jnp.linalg.norm(x)
    return jnp.sum(x / (norm + 1e-6))


def test_the_line_inside_an_op_or_a_function():
    oc.register_op("normalized", inputs=["X"], outputs=["Out"])(normalized)
    x = variable("x", [3])
    texts = by_all_three(apply("normalized", {"X": x}), x)
    texts += [said(check_grad, normalized, ZERO), said(check_loss, normalized, {"x": [1.0, 2, 3]})]
    for text in texts:
        assert f"sqrt at test_blame.py:{normalized.__code__.co_firstlineno + 1}" in text
        assert "the line: norm = jnp.linalg.norm(x)" in text


def test_an_infinity_that_does_no_harm_is_passed_by():
    x = variable("x", [3])
    loss = layers.reduce_sum(layers.exp(layers.log(x) * 2) + layers.rsqrt(x))
    text = said(oc.Executor().run, None, ZERO, [loss], check_numerics=True)
    assert text.startswith("rsqrt: it makes an infinity")


def test_the_branch_that_was_taken():
    x = variable("x", [3])

    def first():
        return layers.log(x)  # Not this.

    def second():
        return layers.log(x)  # This.

    loss = layers.reduce_sum(cond(layers.mean(x) > 5, first, second))
    assert "the line: return layers.log(x)  # This." in said(check_grad, loss, ZERO)


def summed(function, x):
    return lax.scan(lambda total, x: (total + function(x), total), 0.0, x)


def looped(x):
    def turn(state):
        return state[0] - 1, state[1] + jnp.log(state[0])

    return lax.while_loop(lambda state: state[0] >= 0, turn, (2.0, 0.0))[1] * x.sum()


@pytest.mark.parametrize(
    ("loss", "culprit", "cure"),
    [
        (lambda x: jnp.where(x > 0, jnp.log(x), 0).sum(), "the gradient of log", "its argument"),
        (lambda x: jnp.arccos(x).sum(), "the gradient of acos", "clip"),
        (lambda x: jnp.std(x * 0), "the gradient of sqrt", "root"),
        (lambda x: (1 / (1 + jnp.exp(1e3 * x))).sum(), "the gradient of exp", "maximum"),
        (lambda x: x @ jax.nn.log_softmax(jnp.where(x > 0, x, -jnp.inf)), "dot_general", "mask"),
        (lambda x: summed(jnp.sqrt, x)[0], "the gradient of sqrt", "root"),
        (lambda x: summed(jnp.log, x)[1].sum(), "log", "logits"),
        (looped, "log", "logits"),
        (
            lambda x: lax.cond(x[0] > 0, lambda: x**0.5, lambda: x).sum(),
            "the gradient of pow",
            "base",
        ),
    ],
)
def test_the_primitive_that_was_written_and_its_cure(loss, culprit, cure):
    text = said(check_grad, loss, {"x": floats(1, 0, 1)})
    assert f"it starts in {culprit} at test_blame.py:" in text
    assert cure in text.split("the usual cure: ")[1]
