"""What check_loss finds in losses that stay finite, and the look-alikes that it must leave."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from helpers import floats, noise, start, variable
from jax import lax, nn

import opcompiler as oc
from opcompiler import layers
from opcompiler.testing import LossWarning, check_loss

QUICK = ["search", "empty", "float16", "bfloat16"]
LABELS = np.int32([0, 2, 1, 1, 0])
PAIR = {"p": noise(5), "y": noise(5, seed=1)}
CLASSES = {"logits": noise(5, 3), "labels": LABELS}
MASK = floats([1, 1, 1, 0], [1, 1, 1, 1], [1, 0, 0, 0])
TOKENS = {"logits": noise(3, 4, 5), "labels": np.resize(LABELS, (3, 4)), "mask": MASK}
VIEWS = {"a": noise(4, 4), "b": noise(4, 4, seed=1)}


def failure(loss, feed, **options):
    with pytest.raises(AssertionError) as caught:
        check_loss(loss, feed, **{"strict": True, "skip": QUICK} | options)
    return str(caught.value)


def entropy(logits, labels):
    return -jnp.take_along_axis(nn.log_softmax(logits), labels[..., None], -1)[..., 0]


def masked_mean(x, mask):
    return (x * mask).sum() / jnp.maximum(mask.sum(), 1)


def test_a_suspicion_is_a_note_and_a_warning_and_fails_if_strict():
    loss = layers.mean((variable("p", [None, 1]) - oc.data("y", [None])) ** 2)
    feed = {"p": [[1.0], [2.0], [3.0]], "y": [1.0, 2.0, 3.0]}
    with pytest.warns(LossWarning, match=r"broadcasts \[3, 1\] and \[3\] to \[3, 3\]") as caught:
        report = check_loss(loss, feed, skip=QUICK)
    assert report.notes == [str(caught[0].message)]
    assert caught[0].filename == __file__
    assert failure(loss, feed).startswith(report.notes[0])
    assert not check_loss(loss, feed, skip=[*QUICK, "broadcast"], strict=True).notes


PROGRAMS = {
    "gradient of p is 0 for every input tried, since it passes through round": lambda p, y: (
        layers.square(oc.fluid.layers.round(p) - y)
    ),
    "passes through oc.stop_gradient": lambda p, y: layers.square(layers.stop_gradient(p) - y),
    "is given the result of softmax": lambda p, y: oc.fluid.layers.softmax_with_cross_entropy(
        layers.softmax(p), y, soft_label=True
    ),
    "is given the result of sigmoid": lambda p, y: oc.losses.sigmoid_cross_entropy(
        y, layers.sigmoid(p)
    ),
    "over the batch": lambda p, y: -y * layers.log_softmax(p, axis=0),
    "look for a sign": lambda p, y: y * layers.log_softmax(p),
    "the same whatever is in y": lambda p, y: layers.square(layers.stop_gradient(p) - y) + p * p,
}


@pytest.mark.parametrize("finding", PROGRAMS)
def test_findings_in_programs(finding):
    loss = layers.mean(PROGRAMS[finding](variable("p", [None, 3]), oc.data("y", [None, 3])))
    feed = {"p": noise(5, 3), "y": np.eye(3, dtype="f")[LABELS]}
    with pytest.raises(AssertionError, match=finding):
        check_loss(loss, feed, logits="p", strict=True, skip=QUICK)


def test_a_parameter_that_only_its_penalty_trains_and_one_that_starts_behind_zeros():
    zeros = oc.ParamAttr(initializer=oc.initializer.Constant(0))
    hidden = layers.fc(oc.data("x", [None, 2]), 3, act="tanh")
    error = layers.mean(
        layers.square(layers.fc(hidden, 1, param_attr=zeros) - oc.data("y", [None, 1]))
    )
    unused = layers.create_parameter([2], "float32", "unused")
    start()
    feed = {"x": noise(4, 2), "y": noise(4, 1)}
    assert not check_loss(error, feed, strict=True, skip=QUICK).notes
    text = failure(error + layers.reduce_sum(unused * unused), feed)
    assert "the gradient of unused is the same whatever the data" in text


def test_weights_that_a_program_forgets():
    oc.data("w", [None])
    loss = layers.mean(layers.square(variable("p", [None])))
    assert "does not depend on w" in failure(loss, {"p": noise(3), "w": noise(3)}, weights="w")


def triplet(anchor, positive, negative):
    near, far = (((anchor - x) ** 2).sum(1) for x in (positive, negative))
    return nn.relu(near - far + 1).mean()


SUSPECTS = {
    "lower when anchor equals negative": (
        lambda anchor, positive, negative: triplet(anchor, negative, positive),
        {"anchor": VIEWS["a"], "positive": VIEWS["b"], "negative": noise(4, 4, seed=2)},
    ),
    "lower when p is wrong about y": (lambda p, y: ranking(-p, y), PAIR),
    "lower when logits is wrong about labels": (
        lambda logits, labels: (jnp.exp(-2 * (x := entropy(logits, labels))) * x).mean(),
        CLASSES,
    ),
    "the gradient of kernel is 0": (
        lambda a, kernel: jnp.mean(nn.softplus(a @ lax.stop_gradient(kernel))),
        {"a": noise(5, 3), "kernel": noise(3, 2)},
    ),
    "[2, 1, 3, 3] and [2, 3, 3]": (
        lambda p, y: jnp.mean((p - y) ** 2),
        {"p": noise(2, 1, 3, 3), "y": noise(2, 3, 3)},
    ),
    "[5, 1] and [5]": (lambda p, y: jnp.mean((p[:, None] - y) ** 2), PAIR),
    "needs keepdims": (lambda a, b: ((m := nn.sigmoid(a @ b.T) + 1) / m.sum(1)).var(), VIEWS),
    "does not depend on b": (lambda a, b: jnp.mean(a**2), VIEWS),
    "where mask is 0, logits still changes": (
        lambda logits, labels, mask: entropy(logits, labels).sum() / jnp.maximum(mask.sum(), 1),
        TOKENS,
    ),
    "padding that mask masks": (
        lambda logits, labels, mask: (entropy(logits, labels) * mask).mean(),
        TOKENS,
    ),
    "is given the probabilities in logits": (
        lambda logits, labels: entropy(logits, labels).mean(),
        CLASSES | {"logits": scipy.special.softmax(noise(5, 3), 1)},
    ),
    "clipped to [0, 1], but it holds logits": (
        lambda logits, labels: -jnp.log(jnp.clip(logits, 1e-7, 1))[jnp.arange(5), labels].mean(),
        CLASSES,
    ),
}


@pytest.mark.parametrize("finding", SUSPECTS)
def test_findings_in_functions(finding):
    assert finding in failure(*SUSPECTS[finding])


def contrastive(a, b):
    scores, rows = nn.tanh(a) @ nn.tanh(b).T / 0.1, jnp.arange(len(a))
    return entropy(scores, rows).mean() + entropy(scores.T, rows).mean()


def hardest(a, b):
    squares = (a * a).sum(1, keepdims=True) + (b * b).sum(1) - 2 * a @ b.T
    return nn.relu(jnp.diag(squares) - squares.min(1) + 1).mean()


def clusters(embeddings, labels):
    squares = ((embeddings[:, None] - embeddings[None]) ** 2).sum(-1)
    return jnp.where(labels[:, None] == labels, squares, nn.relu(1 - squares)).mean()


def ranking(p, y):
    return masked_mean(nn.softplus(p - p[:, None]), y[:, None] > y)


def next_token(logits, labels, mask):
    return masked_mean(entropy(logits[:, :-1], labels[:, 1:]), mask[:, 1:])


def per_sequence(logits, labels, mask):
    return jax.vmap(masked_mean)(entropy(logits, labels), mask).mean()


def siamese(a, b):
    return jnp.mean((a - lax.stop_gradient(b)) ** 2)


def by_class(logits, labels, weights):
    return jnp.mean(entropy(logits, labels) * weights[labels])


def listwise(logits, y):
    return -(nn.softmax(y) * nn.log_softmax(logits)).sum(1).mean()


def poisson(log_rate, counts):
    return jnp.mean(jnp.exp(log_rate) - counts * log_rate)


def dice(prob, mask):
    return 1 - (2 * (prob * mask).sum() + 1) / ((prob + mask).sum() + 1)


def two_heads(logits, labels, offsets, mask):
    return entropy(logits, labels).mean() + masked_mean((offsets**2).sum(1), mask)


def inpainting(p, y, mask):
    return jnp.mean(abs(p - y) * mask + 6 * abs(p - y) * (1 - mask))


def unrelated(a, b):
    return jnp.mean(nn.tanh((a * b).sum(1)) ** 2)


def pixels(prob, target):
    return jnp.mean((prob - target / 255) ** 2)


def attention(logits, x):
    return jnp.sum(nn.softmax(logits, 0) * x**2)


LOOK_ALIKES = [
    (two_heads, CLASSES | {"offsets": noise(5, 2), "mask": floats(1, 0, 1, 1, 0)}),
    (inpainting, PAIR | {"mask": floats(1, 0, 1, 1, 0)}),
    (unrelated, VIEWS),
    (pixels, {"prob": floats(0.2, 0.5, 0.7), "target": np.uint8([30, 250, 90])}),
    (attention, {"logits": noise(5, 1), "x": noise(5, 3)}),
    (contrastive, VIEWS),
    (hardest, VIEWS),
    (ranking, PAIR),
    (next_token, TOKENS | {"mask": MASK[:, ::-1]}),
    (per_sequence, TOKENS),
    (siamese, VIEWS),
    (triplet, {"anchor": VIEWS["a"], "positive": VIEWS["b"], "negative": noise(4, 4, seed=2)}),
    (clusters, {"embeddings": noise(5, 3), "labels": LABELS + 7}),
    (by_class, {"logits": noise(3, 3), "labels": LABELS[:3], "weights": floats(1, 2.5, 3)}),
    (listwise, {"logits": noise(3, 4), "y": scipy.special.expit(noise(3, 4))}),
    (poisson, {"log_rate": noise(5), "counts": floats(0, 3, 1, 7, 2)}),
    (dice, {"prob": scipy.special.expit(noise(3, 4)), "mask": MASK}),
]


@pytest.mark.parametrize(("loss", "feed"), LOOK_ALIKES, ids=[x.__name__ for x, _ in LOOK_ALIKES])
def test_a_look_alike_passes_strictly(loss, feed):
    assert "masks" in check_loss(loss, feed, strict=True, skip=QUICK).checked


def test_a_stopped_input_fails_only_if_it_is_said_to_learn():
    assert "the gradient of b is 0" in failure(siamese, VIEWS, wrt=["a", "b"])


def test_a_rule_that_is_wrong_only_away_from_the_feed():
    huber = jax.custom_jvp(lambda x: jnp.where(abs(x) < 1, x * x / 2, abs(x) - 0.5))
    huber.defjvp(lambda x, t: (huber(*x), x[0] * t[0]))
    feed = {"x": floats(0.3, -0.6, 0.1, 0.5)}
    assert oc.testing.check_grad(lambda x: huber(x).sum(), feed).checked
    assert "rules: at random values" in failure(lambda x: huber(x).sum(), feed)


def variance(x):
    return layers.mean(x * x) - layers.mean(x) * layers.mean(x)


def test_accuracy_fails_only_in_a_dtype_that_the_loss_uses():
    x, feed = variable("prob", [None]), {"prob": np.linspace(0.8, 0.88, 64, dtype="f")}
    (note,) = check_loss(variance(x), feed, strict=True, skip=["empty", "float16"]).notes
    assert note.startswith("in bfloat16, which it does not use")
    text = failure(variance(x.astype("bfloat16")).astype("float32"), feed)
    assert f"and {feed['prob'].var():.4g} in float64; the error starts in elementwise_sub" in text


def test_a_half_precision_sum_overflows_at_a_real_size_and_a_mean_does_not():
    def loss(prob, y, dtype):
        return abs(prob - y).astype("float16").sum(dtype=dtype) / len(y)

    feed = {"prob": floats(0.1, 0.3, 0.9), "y": floats(1, 1, 0), "dtype": "float16"}
    assert "times as many examples: the loss is" in failure(loss, feed, strict=False)
    assert check_loss(loss, feed | {"dtype": "float32"}, strict=True, skip=QUICK).checked


def mean_entropy(logits, labels):
    return entropy(logits, labels).mean()


def numpy_entropy(logits, labels):
    return -scipy.special.log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()


@pytest.mark.parametrize("reference", [numpy_entropy, mean_entropy])
def test_a_reference_is_compared_in_every_trial_and_in_gradient(reference):
    def clipped(logits, labels):
        return mean_entropy(jnp.clip(logits, -50, 50), labels)

    steeper = jax.custom_jvp(lambda x: x)
    steeper.defjvp(lambda x, t: (x[0], 1.01 * t[0]))
    options = {"reference": reference, "skip": [*QUICK, "rules"], "strict": False}
    assert "reference" in check_loss(mean_entropy, CLASSES, **options).checked
    assert "reference: on logits of ±1e4 in logits, the loss is" in failure(
        clipped, CLASSES, **options
    )
    text = failure(lambda **xs: steeper(mean_entropy(**xs)), CLASSES, **options)
    assert "reference: on the feed as given, the gradient of logits at element" in text


def test_a_reference_for_a_program_may_choose_other_slopes_at_kinks():
    loss = layers.mean(abs(variable("p", [None]) - oc.data("y", [None])))
    for xp in (np, jnp):
        assert check_loss(
            loss, PAIR, reference=lambda p, y, xp=xp: xp.abs(p - y).mean(), skip=QUICK
        )
    assert "reference gives" in failure(loss, PAIR, reference=lambda p, y: abs(p - y).sum())


PROPERTIES = {
    "non_negative": lambda p, y: jnp.mean((p - y) ** 2 - 0.01),
    "least_at_target": lambda p, y: jnp.mean((p - y - 0.1) ** 2),
    "independent_rows": lambda p, y: jnp.sqrt(jnp.mean((p - y) ** 2) + 1),
    "order_invariant": lambda p, y: jnp.mean((p - y) ** 2 * jnp.arange(len(p))),
}


@pytest.mark.parametrize("name", PROPERTIES)
def test_each_property_fails_alone(name):
    text = failure(PROPERTIES[name], PAIR, properties=list(PROPERTIES), strict=False)
    assert [x for x in PROPERTIES if f"{x}: " in text] == [name]


def test_a_cross_entropy_has_every_property():
    report = check_loss(per_sequence, TOKENS, properties=list(PROPERTIES), skip=QUICK)
    assert set(PROPERTIES) < set(report.checked)


def test_a_sigmoid_loss_is_least_at_one_hot_labels():
    z, labels = variable("z", [None, 3]), oc.data("labels", [None, 3])
    feed = {"z": noise(5, 3), "labels": np.eye(3, dtype="f")[LABELS]}
    loss = oc.losses.sigmoid_focal_loss(z, labels)
    assert check_loss(loss, feed, properties="least_at_target", skip=QUICK).checked


def test_a_feed_outside_its_role_is_suspicious_and_the_way_out_is_named():
    text = failure(lambda p: jnp.sum(p * p), {"p": floats(-3, 7)}, probabilities="p")
    assert "the feed has -3.0 in it" in text
    assert text.endswith("if that is meant, pass skip=['softmax']")
