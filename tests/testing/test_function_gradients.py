"""check_grad on plain JAX functions."""

import jax
import jax.numpy as jnp
import pytest
from helpers import floats, noise
from jax import lax

from opcompiler.testing import check_grad


def failure(loss, feed, **options):
    with pytest.raises(AssertionError) as caught:
        check_grad(loss, feed, **options)
    return str(caught.value)


@jax.custom_vjp
def square(x):
    return x * x


square.defvjp(lambda x: (x * x, x), lambda x, grad: (2.02 * x * grad,))


def test_a_wrong_rule_is_named_with_its_line():
    def loss(x, y):
        right = jax.nn.softplus(x * y)
        return jnp.sum(right + square(x))

    text = failure(loss, {"x": noise(3), "y": noise(3)})
    line = loss.__code__.co_firstlineno + 2
    assert f"the gradient of square at test_function_gradients.py:{line} is wrong" in text
    assert "(1.00% off)" in text
    assert "of y" not in text


def test_a_rule_that_ignores_its_cotangent_is_named():
    total = jax.custom_vjp(lambda x: x.sum())
    total.defvjp(lambda x: (x.sum(), x), lambda x, grad: (jnp.ones_like(x),))
    assert "on its own" in failure(lambda x: 3 * total(x), {"x": noise(3)})


def test_a_rule_inside_a_loop_is_listed():
    text = failure(lambda x: lax.scan(lambda c, x: (c + square(x), c), 0.0, x)[0], {"x": noise(3)})
    assert "in a loop or a branch: square at" in text


FUNCTIONS = {
    "indexing": lambda x: jax.nn.log_softmax(x)[jnp.arange(3), jnp.array([0, 2, 2])].mean(),
    "scan": lambda x: lax.scan(lambda c, x: (jnp.tanh(c + x), c), x[0], x, reverse=True)[1].sum(),
    "cond": lambda x: lax.cond(x[0, 0] > 9, jnp.sin, jnp.cos, x).sum(),
    "checkpoint": lambda x: jax.checkpoint(jnp.tanh)(x).sum(),
    "solve": lambda x: jnp.linalg.solve(x.astype("float32") + 4 * jnp.eye(3), x[0]).sum(),
    "dropout": lambda x: (x * x * jax.random.bernoulli(jax.random.key(0), 0.5, x.shape)).sum(),
    "sort": lambda x: (jnp.sort(x) * jnp.cumsum(x, 0)).sum(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_casts_are_no_fault(name):
    feed = {"x": noise(3, 3)}
    report = check_grad(lambda x: FUNCTIONS[name](x.astype("bfloat16")), feed, rtol=1e-6)
    assert (report.checked, report.notes) == (["x"], [])


def test_a_stop_gradient_is_held_and_hides_no_fault():
    def loss(x, inner=jnp.square):
        def turn(total, x):
            return total * lax.stop_gradient(x) + inner(x), None

        return lax.scan(turn, jax.nn.softmax(x)[0], x)[0]

    (note,) = check_grad(loss, {"x": noise(3)}, order=2).notes
    assert f"test_function_gradients.py:{loss.__code__.co_firstlineno + 2}" in note
    assert "square at" in failure(loss, {"x": noise(3), "inner": square})


def test_kinks():
    report = check_grad(lambda x: jnp.abs(x).sum(), {"x": floats(0, 1)})
    assert any(note.startswith("abs at") for note in report.notes)

    def softplus(x):
        return jnp.sum(jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x))))

    assert "kinks do not add up: max at" in failure(softplus, {"x": floats(0, 1)})


def test_a_target_needs_no_gradient_unless_it_is_asked_for():
    def loss(p, labels):
        return jax.scipy.special.xlogy(labels, labels / p).sum()

    feed = {"p": floats(0.2, 0.7), "labels": floats(0, 1)}
    assert check_grad(lambda p, labels: jnp.sum(p * labels**0.5), feed).checked == ["p"]
    assert "the gradient of labels" in failure(loss, feed, wrt="labels")


def test_trees_numbers_and_half_precision_feeds():
    def loss(params, x, scale):
        return jnp.tanh(x @ params["w"] * scale).sum()

    feed = {"params": {"w": noise(3, 2)}, "x": noise(2, 3).astype("float16"), "scale": 0.5}
    assert check_grad(loss, feed).checked == ["params['w']", "x"]
    assert check_grad(loss, feed, wrt=["params", "scale"]).checked == ["params['w']", "scale"]
