import re
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import apply, floats, noise, run, start, variable

import opcompiler as oc
from opcompiler import layers
from opcompiler.testing import check_loss

ONE_HOT = np.eye(3, dtype="f")[[0, 1, 2, 0]]


def failures(loss, feed, **options):
    """From the name of each trial that failed to what went wrong."""
    with pytest.raises(AssertionError) as caught:
        check_loss(loss, feed, **options)
    lines = str(caught.value).splitlines()
    return dict(line.strip().split(": ", 1) for line in lines if re.match("  [^ ]", line))


def test_a_naive_cross_entropy_breaks_in_every_way():
    z, y, w = variable("z", [None, 3]), oc.data("y", [None, 3]), oc.data("weights", [None, 1])
    p = layers.exp(z) / layers.reduce_sum(layers.exp(z), 1, keep_dim=True)
    loss = layers.reduce_sum(-y * layers.log(p) * w) / layers.reduce_sum(w)
    found = failures(loss, {"z": noise(4, 3) + 12, "y": ONE_HOT, "weights": np.ones((4, 1), "f")})
    origins = {trial: problem.split("from ")[1].split()[0] for trial, problem in found.items()}
    expected = {
        **{f"logits of {x} in z": "exp" for x in ("1e4", "±1e4", "∓1e4")},
        "logits of -1e4 in z": "elementwise_div",
        "weights of 0 in weights": "elementwise_div",
        "float16": "exp",  # bfloat16 has the range of float32.
    }
    assert expected.items() <= origins.items()
    assert {origins[trial] for trial in origins.keys() - expected.keys()} == {"log"}


def message(loss, feed, **options):
    with pytest.raises(AssertionError) as caught:
        check_loss(loss, feed, **options)
    return str(caught.value)


def pasted(text, feed):
    """The feed after the first example in a message has been pasted under it."""
    example = text.split("an input that fails:\n")[1].split("\n\n")[0]
    names = {"feed": dict(feed), "np": np, "oc": oc}
    exec(textwrap.dedent(example), names)
    return names["feed"]


def test_a_finite_value_with_a_gradient_that_is_not():
    p = variable("p", [None])
    found = failures(layers.reduce_sum(layers.sqrt(p) * 2), {"p": [0.5, 0.25]})
    assert found["probabilities of 0 in p"].startswith(
        "the gradient of p is inf, from the gradient of sqrt"
    )
    assert "probabilities of 1 in p" not in found


def test_constants_follow_half_precision():
    p = variable("p", [None])
    loss = layers.reduce_sum(layers.log(layers.fill_constant([], "float32", 1) - p))
    assert failures(loss, {"p": [0.999]}, skip="probabilities").keys() == {"bfloat16"}


def test_logits_inside_a_network_and_skipping():
    logits = layers.fc(oc.data("x", [None, 2]), 1)
    loss = layers.reduce_sum(layers.log(1 + layers.exp(logits)))
    start()
    found = failures(loss, {"x": noise(1, 2)}, logits=logits)
    assert found.keys() == {f"logits of {x} in {logits.name}" for x in ("1e4", "±1e4")}
    assert "float16" in check_loss(loss, {"x": noise(1, 2)}, skip=["logits"]).checked
    with pytest.raises(oc.Error, match="skip is 'logit'"):
        check_loss(loss, {"x": noise(1, 2)}, skip=["logit"])


def test_what_could_not_be_tried_is_noted():
    fixed = check_loss(layers.mean(variable("x", [2])), {"x": [1, 2]})
    assert "empty batch was not tried" in str(fixed)
    refusing = check_loss(layers.reduce_max(variable("y", [None])), {"y": [1, 2]})
    assert "an empty batch is refused: reduce_max" in str(refusing)


def test_a_mean_over_an_empty_batch_is_a_note_even_if_strict():
    loss = layers.mean((oc.data("p", [None]) - oc.data("y", [None])) ** 2)
    (note,) = check_loss(loss, {"p": [2.0, 3.0], "y": [1.5, 4.0]}, strict=True).notes
    assert note.startswith("on an empty batch the loss is nan")


def test_two_inputs_that_are_zero_together():
    p, y = variable("prob", [None]), oc.data("mask", [None])
    loss = 1 - 2 * layers.reduce_sum(p * y) / layers.reduce_sum(p + y)
    assert list(failures(loss, {"prob": [0.2, 0.7], "mask": [0.0, 1.0]})) == ["0 in prob and mask"]


def test_the_example_is_small_and_fails_when_pasted():
    p, y = variable("p", [None, 3]), oc.data("y", [None, 3])
    loss = layers.mean(layers.sqrt(layers.reduce_sum(layers.square(p - y), 1)))  # The root.
    feed = {"p": noise(500, 3), "y": noise(500, 3, seed=1)}
    text = message(loss, feed)
    assert "# The root." in text
    assert "the usual cure: add an epsilon inside the root" in text
    assert text == message(loss, feed)
    small = pasted(text, feed)
    assert len(small["p"]) == 2
    assert np.isnan(run(oc.gradients(loss, p), **small)[0]).any()


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("log", lambda x: jnp.log(jnp.abs(x[0] - 3 * x[1] + 2.5))),
        ("div", lambda x: 1 / (x[0] + 2 * x[1] - 7)),
        ("sqrt", lambda x: jnp.sqrt((x[0] - 2) ** 2 + (x[1] + 5) ** 2)),
        ("pow", lambda x: ((x[0] - 3) ** 2) ** 0.3),
        ("acos", lambda x: jnp.arccos(1.01 / (1 + (x[0] - 2) ** 2))),
        ("exp", lambda x: jnp.exp(100 / (1 + (x[0] - 2) ** 2))),
    ],
)
def test_the_search_reaches_an_edge_that_no_trial_does(name, loss):
    feed, halves = {"x": floats(0.3, -0.4)}, ["float16", "bfloat16"]
    assert check_loss(loss, feed, logits="x", skip=["search", *halves]).checked
    text = message(loss, feed, logits="x", skip=halves)
    assert re.search(f"a search for the edge of .* {name} at test_check_loss.py", text)
    assert not np.isfinite(np.append(*jax.value_and_grad(loss)(pasted(text, feed)["x"]))).all()


def test_the_search_keeps_to_roles_and_leaves_a_guarded_pole():
    def loss(x):
        return jnp.sum(jnp.log(x + 0.01) + 1 / (x[0] - x[1] + 1e-3))

    assert check_loss(loss, {"x": floats(0.3, 0.6)}, probabilities="x", strict=True).checked
    assert check_loss(loss, {"x": floats(3, 6)}, ranges={"x": (0, 9)}, strict=True).checked
    assert "from log" in message(loss, {"x": floats(3, 6)}, ranges={"x": (-1, 9)})


def test_boxes_stay_ordered_and_an_input_with_no_role_keeps_its_sign():
    def loss(boxes, deviation):
        return jnp.sum(jnp.sqrt(boxes[:, 2:] - boxes[:, :2] + 0.01).sum(1) / deviation)

    corners = noise(4, 2)
    feed = {"boxes": np.hstack([corners, corners + 2]), "deviation": floats(1, 2, 3.5, 0.2)}
    assert check_loss(loss, feed, logits="boxes", strict=True).checked


def test_a_ragged_feed_with_labels_for_its_rows():
    z = oc.data("z", [None, 3], lod_level=1)
    z.stop_gradient = False
    each = -layers.log(layers.reduce_sum(layers.sigmoid(z) * oc.data("y", [None, 3]), 1, True))
    loss = layers.mean(oc.fluid.layers.sequence_pool(each, "sum"))
    feed = {
        "z": oc.create_lod_tensor(noise(40, 3), [[3, 7] * 4]),
        "y": np.resize(ONE_HOT, (40, 3)),
    }
    small = pasted(message(loss, feed, logits="z", properties="order_invariant"), feed)
    assert small["z"].recursive_sequence_lengths() == [[3, 7]]
    assert np.isinf(run([loss], **small)[0])


@pytest.mark.usefixtures("own_registry")
def test_a_program_that_is_cut_by_a_size_and_by_numpy():
    twice = oc.register_numpy_op(
        "twice", inputs=["X"], outputs=["Out"], gradient=lambda x, g: 2 * g
    )
    twice(lambda x: 2 * x)
    p, y = variable("p", [None]), oc.data("y", [None])
    kept = oc.fluid.layers.gather(apply("twice", {"X": p}), oc.fluid.layers.where(y > 0.5))
    loss = -layers.reduce_sum(layers.log(kept))
    found = failures(loss, {"p": [0.2, 0.4, 0.3], "y": [1.0, 0.0, 1.0]})
    assert found["probabilities of 0 in p"].startswith("the loss is inf, from log (")


def test_a_function_takes_trees_and_settings_and_may_return_more():
    def loss(params, x, power, name):
        assert (power, name) == (2.0, "plain")
        return jnp.sum(jnp.abs(x @ params["w"]) ** power) + jnp.linalg.norm(params["w"]), {}

    feed = {"params": {"w": noise(3, 2)}, "x": noise(4, 3).tolist(), "power": 2.0, "name": "plain"}
    small = pasted(message(loss, feed, logits="params"), feed | {"params": {}})
    assert small["params"]["w"].tolist() == [[0, 0]] * 3


@pytest.mark.parametrize(
    ("loss", "options", "cause"),
    [
        (3, {}, "loss is int, expected a Variable or a JAX function"),
        (lambda y: y, {}, r"loss\(\*\*feed\)"),
        (lambda x: x[x > 0].sum(), {}, "must work under jax.jit"),
        (lambda x: x.argmax(), {}, "int32, which has no gradient"),
        (lambda x: {"loss": x}, {}, "loss returns dict"),
        (lambda x: x.shaep, {}, "loss raises AttributeError"),
        (lambda x: x, {"logits": "xx"}, r"no array 'xx' \(did you mean 'x'"),
        (lambda x: x, {"logits": "x", "weights": "x"}, "both logits and weights"),
        (lambda x: x, {"ranges": {"x": (5, 6)}}, "outside its range"),
        (lambda x: x, {"ranges": {"x": 5}}, r"expected \(low, high\)"),
        (lambda x: x, {"properties": "positive"}, "properties is 'positive'"),
        (lambda x: x, {"properties": "least_at_target"}, "needs one batch of predictions"),
        (lambda x: x, {"reference": lambda z: z}, "reference is called with"),
        (lambda x: x, {"reference": lambda x: x.sum()}, "reference returns the shape"),
        (lambda x: x, {"scope": oc.Scope()}, "scope is for a program"),
    ],
)
def test_bad_arguments(loss, options, cause):
    with pytest.raises(oc.Error, match=cause):
        check_loss(loss, {"x": floats(1, -2)}, skip=["float16", "bfloat16", "empty"], **options)


def test_a_constant_or_a_gradient_that_a_dtype_cannot_hold_is_a_note_unless_the_loss_uses_it():
    def loss(p, y, dtype=None):
        p, y = p.astype(dtype or p.dtype), y.astype(dtype or y.dtype)
        return jnp.sum(y * jnp.log(y + 1e-8) + (p - y) ** 2)

    feed = {"p": floats(0.3, 0.6), "y": floats(0, 1)}
    (note,) = check_loss(loss, feed, strict=True).notes
    assert note.endswith("the loss is nan; the constant 1e-08 does not fit")
    assert "the feed as given: the loss is nan" in message(loss, feed | {"dtype": "float16"})
    (note,) = check_loss(lambda p: jnp.sum(1 / (p + 1e-3)), {"p": floats(1e-3)}, strict=True).notes
    assert note.endswith("only the gradient is lost")


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_feeds_of_other_dtypes_and_with_infinite_masks(dtype):
    def loss(logits, bias, labels):
        scores = jax.nn.log_softmax((logits + bias).astype(jnp.result_type(logits, "float32")))
        return -scores[jnp.arange(len(labels)), labels].mean()

    feed = {"logits": noise(4, 3), "bias": np.tile(floats(0, 0, -np.inf), (4, 1))}
    feed = {k: x.astype(jnp.dtype(dtype)) for k, x in feed.items()} | {"labels": [0, 1, 1, 0]}
    with jax.enable_x64(dtype == "float64"):
        assert check_loss(loss, feed, logits="logits", strict=True).checked
        assert oc.testing.check_grad(loss, feed, wrt="logits").checked


def test_the_example_for_many_tokens_and_classes_is_small():
    def loss(logits, labels, mask):
        scores = jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1)[..., 0]
        return -(scores * mask).sum() / mask.sum()

    labels = np.arange(120).reshape(4, 30) % 50
    feed = {"logits": noise(4, 30, 50), "labels": labels, "mask": np.ones((4, 30), "f")}
    with pytest.raises(AssertionError) as caught:
        check_loss(loss, feed, skip=["search", "float16", "bfloat16"])
    small = pasted(str(caught.value), feed)
    np.testing.assert_equal([small], caught.value.feeds)
    assert small["logits"].shape == (2, 4, 4)
    assert np.isnan(loss(**small))
    assert np.isfinite(loss(**small | {"mask": np.ones((2, 4))}))


def test_ctrl_c_inside_a_change_of_precision_leaves_the_callers():
    def interrupted(x):
        jax.enable_x64(True).__enter__()
        raise KeyboardInterrupt

    with jax.enable_x64(False):
        with pytest.raises(KeyboardInterrupt):
            check_loss(interrupted, {"x": [1.0]})
        assert jnp.zeros(1).dtype == "float32"


def test_a_nan_or_an_infinity_that_marks_part_of_the_feed_is_not_uncovered():
    def observed(pred, target):
        return jnp.sum(
            jnp.where(known := ~jnp.isnan(target), pred - jnp.where(known, target, 0), 0) ** 2
        )

    def allowed(logits, labels):
        return -jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels].mean()

    assert check_loss(observed, {"pred": noise(3), "target": floats(1, np.nan, 2)}, strict=True)
    logits = floats([0, 1, -np.inf], [2, -np.inf, 0])
    assert check_loss(allowed, {"logits": logits, "labels": [1, 2]}, strict=True)
    assert "from an input" in message(allowed, {"logits": logits, "labels": [2, 2]})


def test_data_inside_a_tree_has_roles_and_parameters_are_no_examples():
    def loss(params, batch, log):
        return -jnp.mean(batch["y"] * log(batch["x"] @ params["w"]))

    feed = {"params": {"w": noise(4)}, "batch": {"x": noise(4, 4), "y": floats(0, 1, 1, 0)}}
    assert check_loss(
        loss, feed | {"log": jax.nn.log_sigmoid}, properties="order_invariant", strict=True
    )
    naive = feed | {"log": lambda z: jnp.log(jax.nn.sigmoid(z))}
    assert not np.isfinite(loss(**pasted(message(loss, naive), naive)))


def test_a_feed_of_python_numbers_alone():
    text = message(lambda p, y: jnp.sqrt((p - y) ** 2), {"p": 1.5, "y": -0.2})
    assert "p equal to y" in text
    with pytest.raises(oc.Error, match="no floating-point input"):
        check_loss(lambda p: p * 0.5, {"p": [1, 2]})


def test_an_overflow_at_a_real_size_can_be_pasted():
    def loss(prob):
        return prob.astype("float16").sum()

    feed = {"prob": floats(0.3, 0.6, 0.9)}
    assert np.isinf(loss(jnp.asarray(pasted(message(loss, feed), feed)["prob"])))
