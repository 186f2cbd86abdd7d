"""Losses against TensorFlow 1.15 and MegEngine 1.13; see cases/README.md."""

import numpy as np
import paths
import pytest
from case_format import array, compare, read_cases
from helpers import assert_close, floats, noise, over, run, variable
from portability import assert_portable, is_wide

import opcompiler as oc
from opcompiler import losses

CASES = read_cases(paths.CASES / "losses.jsonl")
OF_EACH_KIND = list({x["call"]["fn"]: x for x in reversed(CASES) if "grad" in x}.values())
LABELS, LOGITS = floats([0, 1], [1, 1], [0, 0]), floats([0.5, 2], [-1, 0.25], [-3, 0])
HINGE = floats([1.5, 0], [2, 0.75], [0, 1])


def build(case, free=False):
    """Returns the feed, and the results by name."""
    feed = {name: array(value) for name, value in case["feeds"].items()}
    known = {k: variable(k, [None] * x.ndim if free else x.shape, x.dtype) for k, x in feed.items()}
    call = case["call"]
    tensors = {argument: known[name] for argument, name in call["tensors"].items()}
    result = getattr(losses, call["fn"])(**tensors, **call["kwargs"])
    named = zip(["mean", "variance"], result, strict=True) if type(result) is tuple else ()
    return feed, known | (dict(named) or {"loss": result})


@over([case for case in CASES if not case.get("error")])
def test_values_and_gradients(case):
    feed, known = build(case, free=len(case["id"]) % 2)  # Sizes are free in half of the cases.
    expected = {known[name].name: array(value) for name, value in case["expect"].items()}
    if grad := case.get("grad"):
        cotangent = oc.layers.assign(array(grad["cotangent"]))
        grads = oc.gradients(known[grad["of"]], [known[name] for name in grad["expect"]], cotangent)
        expected |= {g.name: array(t) for g, t in zip(grads, grad["expect"].values(), strict=True)}
    for got, (name, want) in zip(run(list(expected), **feed), expected.items(), strict=True):
        compare(name, got, want, case)
    if case in OF_EACH_KIND:
        tensors = [*feed.values(), *expected.values()]
        assert_portable(oc.default_main_program(), feed, [*expected], any(map(is_wide, tensors)))


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@over([case for case in CASES if case.get("error")])
def test_refusals_name_the_argument(case, free):
    def build_and_run():
        feed, known = build(case, free)
        run([known["loss"]], **feed)

    words = ["weights", "reduction", "loss_type"]
    with pytest.raises(oc.Error, match=next((x for x in words if x in case["id"][-30:]), "label")):
        build_and_run()


def test_the_older_forms_take_the_predictions_first():
    assert_close(run([losses.unreduced_hinge_loss(LOGITS, LABELS)])[0], HINGE)
    total = losses.sum_of_squares(LOGITS, LABELS, weight=[2, 0, 1])
    assert_close(run([total])[0], (2 * 1.25 + 9) / 4)


@pytest.mark.parametrize("target", [LABELS[:, 0], LABELS[:, :1].astype("int64")])
@pytest.mark.parametrize("logits", [LOGITS[:, 0], LOGITS[:, :1]])
def test_the_binary_hinge_gives_a_column(logits, target):
    assert_close(run([losses.binary_hinge_loss(logits, target)])[0], HINGE[:, :1])


def test_the_binary_hinge_asserts_the_rank_even_if_only_the_feed_tells():
    message = r"target has rank 3, expected \[batch_size, 1\] or \[batch_size\]"
    with pytest.raises(oc.Error, match=message):
        losses.binary_hinge_loss(LOGITS[:, :1], LABELS[:, :1, None])
    target = oc.default_main_program().global_block().create_var("target", is_data=True)
    loss = losses.binary_hinge_loss(LOGITS[:, :1], target)
    assert_close(run([loss], target=LABELS[:, 0])[0], HINGE[:, :1])
    with pytest.raises(oc.Error, match=message):
        run([loss], target=LABELS[:, :1, None])


def sdca_arguments():
    examples = {
        "sparse_features": [([0, 0, 1, 2], [0, 2, 1, 2], [1, 0.5, 2, -1])],
        "dense_features": [floats([1, 2], [0.5, -1], [0, 3])],
        "example_weights": [1, 2, 0.5],
        "example_labels": [1, 0, 1],
    }
    sparse, dense = floats(0.25, -0.5, 0.75), floats(0.5, -0.25)
    return examples, {"sparse_features_weights": [sparse], "dense_features_weights": [dense]}


@pytest.mark.parametrize(
    ("loss_type", "from_tensorflow"),
    [
        ("logistic_loss", 0.636446081608031),
        ("squared_loss", 0.5379464285714285),
        ("hinge_loss", 0.75),
        ("poisson_loss", 0.9479635305519154),
    ],
)
def test_sdca_from_features(loss_type, from_tensorflow):
    (loss,) = run([losses.sdca_linear_loss(*sdca_arguments(), loss_type)])
    assert loss.dtype == "float64"
    assert_close(loss, from_tensorflow, 1e-13)


def test_sdca_takes_unsorted_features_and_examples_that_have_none():
    weights = variable("w", [2], "float64")
    examples = {"sparse_features": [([1, 0, 1], [0, 1, 1], None)], "dense_features": []}
    examples |= {"example_labels": [0, 0, 3], "example_weights": [1, 1, 1]}
    variables = {"sparse_features_weights": [weights], "dense_features_weights": []}
    loss = losses.sdca_linear_loss(examples, variables, "squared_loss")
    value, grad = run([loss, *oc.gradients(loss, weights)], w=[1, 2])
    assert_close(value, (2**2 + 3**2 + 3**2) / 6)
    assert_close(grad, [3 / 3, 5 / 3])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"example_labels": None}, "examples has no 'example_labels'"),
        ({"dense_features": np.ones((3, 2))}, "dense_features is ndarray, expected a list"),
        ({"dense_features": []}, "0 dense_features and 1 dense_features_weights"),
        ({"dense_features": [np.ones((1, 2))]}, "dense_features, which needs the shape of"),
        ({"sparse_features": [([0], [0, 1], None)]}, "feature_indices, which needs the shape"),
        ({"sparse_features": [([3], [0], None)]}, "index 3"),
    ],
)
def test_sdca_refusals(change, cause):
    examples, variables = sdca_arguments()
    with pytest.raises(oc.Error, match=cause):
        run([losses.sdca_linear_loss(examples | change, variables, "hinge_loss")])


def test_the_total_is_of_the_collection_and_survives_a_file(tmp_path):
    with oc.name_scope("head"):
        hinge = losses.hinge_loss(LABELS, LOGITS)
    losses.hinge_loss(LABELS, LOGITS, reduction="none")
    losses.hinge_loss(LABELS, LOGITS, loss_collection=None)
    aside = losses.absolute_difference(LABELS, LOGITS, loss_collection="aside")
    own = losses.add_loss(oc.layers.fill_constant([], "float64", 10))
    assert [x.name for x in losses.get_losses()] == [hinge.name, own.name]
    assert losses.get_losses("head")[0] is hinge
    assert losses.get_losses("he") == []
    assert losses.get_losses(loss_collection="aside")[0] is aside
    oc.save(oc.default_main_program().clone(for_test=True), tmp_path / "losses.oc")
    with oc.program_guard(oc.load(tmp_path / "losses.oc").program):
        assert_close(run([losses.get_total_loss()])[0], HINGE.mean() + 10)


def test_a_loss_joins_the_program_of_its_arguments_and_shows_in_hlo():
    with oc.program_guard(program := oc.Program()):
        logits = oc.data("logits", [3, 2])
    loss = losses.hinge_loss(LABELS, logits)
    assert not oc.default_main_program().global_block().ops
    assert "hinge_loss/relu" in oc.compile(program, loss).hlo({"logits": LOGITS})


def test_cross_entropy_with_weights_masked_classes_and_half_precision():
    logits = floats([0, -np.inf, 0], [1, 2, 3])
    each = np.array([np.log(2), np.log(np.exp([1, 2, 3]).sum()) - 2])
    assert_close(run([losses.cross_entropy(logits, [0, 1], weights=[3, 1])])[0], each @ [3, 1] / 4)
    (half,) = run([losses.cross_entropy(np.zeros((2, 70000), "float16"), [0, 1])])
    assert (half.dtype, half) == (np.float16, np.float16(np.log(70000)))


def test_small_constants_are_not_lost_beside_large_ones():
    p = oc.data("p", [1])
    assert run([1 - p + 1e-7], p=[1])[0] == np.float32(1e-7)


def test_division_by_a_constant_rounds_as_division_does():
    x = np.arange(200, dtype="float32")
    assert run([oc.data("x", [None]) / 41], x=x)[0].tolist() == (x / 41).tolist()


def test_eagerly():
    oc.disable_static()
    loss = losses.hinge_loss(oc.to_tensor(LABELS), oc.to_tensor(LOGITS), reduction="weighted_sum")
    oc.enable_static()
    assert loss.numpy() == HINGE.sum()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: losses.hinge_loss(None, LOGITS), "labels is None"),
        (lambda: losses.hinge_loss(LABELS, "logits"), "logits is str"),
        (lambda: losses.sum_of_squares(LOGITS, LABELS, None), "weights is None"),
        (lambda: losses.hinge_loss(LABELS, LOGITS, noise(3, 2, 1)), "weights has rank 3"),
        (lambda: losses.huber_loss(LABELS, LOGITS, delta=-1), "delta is -1"),
        (lambda: losses.log_loss(LABELS, LOGITS, epsilon="small"), "epsilon is 'small'"),
        (lambda: losses.cross_entropy(LOGITS, [0, 1, 1], label_smooth=-0.1), "label_smooth is"),
        (lambda: losses.cross_entropy(LOGITS, [0, 1, 1], axis=2), "axis 2"),
        (lambda: run([losses.cross_entropy(LOGITS, [0, 2, 1])]), "label holds the index 2"),
        (lambda: run([losses.cross_entropy(LOGITS, [0, -1, 1])]), "label holds the index -1"),
        (lambda: losses.add_loss(1.0), "loss is float"),
        (losses.get_total_loss, "loss_collection 'losses' is empty"),
    ],
)
def test_bad_arguments(make, cause):
    with pytest.raises(oc.Error, match=cause):
        make()
