"""`opcompiler.fluid` against what Paddle 1.8.5 gave for the same text, and on its own."""

import importlib
import json
import re
from pathlib import Path

import fluid_scripts as scripts
import numpy as np
import optax
import paths
import pytest

import opcompiler as oc
import opcompiler.fluid as fluid
from opcompiler.fluid.layers import _table

L = fluid.layers
X = np.arange(6, dtype="float32").reshape(2, 3)


def run(fetches, **feed):
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    return exe.run(feed=feed, fetch_list=fetches)


@pytest.mark.parametrize(
    "name", ["resnet", "word2vec", "tagger", *scripts.calls(until="#")], ids=lambda name: name[:24]
)
def test_the_same_text_gives_what_it_does_in_paddle(name, plain_starts):
    scripts.check(name)


def test_signatures_begin_with_paddles():
    recorded = json.loads((scripts.CASES / "fluid-signatures.json").read_text("utf-8"))
    differing, compared = [], 0
    for path, theirs in recorded.items():
        try:
            ours = scripts.signature(path)
        except AttributeError:
            continue
        compared += 1
        differing += [] if f"{ours},".startswith(f"{theirs},") else [path]
    # The first spells out its one keyword. The second is always persistable, and says so.
    assert differing == ["io.compose", "layers.create_global_var"]
    assert compared > 280


def test_every_row_of_the_table_is_a_layer_that_is_called():
    rows = set(re.findall(r"^(\w+)\(", Path(_table.__file__).read_text("utf-8"), re.MULTILINE))
    assert rows == _table.LAYERS.keys()
    callers = [*paths.ROOT.glob("tests/record/fluid_*.py"), *paths.ROOT.glob("tests/fluid/*.py")]
    used = " ".join([*scripts.calls(), *(path.read_text("utf-8") for path in callers)])
    control_flow = set(oc.layers.control_flow.__all__)
    assert set(L.__all__) - set(re.findall(r"(?<=\bL\.)\w+|\w+(?=\()", used)) - control_flow <= {
        *oc.layers.__all__,
        "multiclass_nms2",  # Under detection_output.
        *("Decoder", "DecodeHelper"),  # Only bases.
    }


def test_a_fetched_scalar_has_no_axes_but_takes_an_index():
    (loss,) = run([L.mean(L.data("x", [3]))], x=X)
    assert (loss.shape, loss.dtype, repr(loss)) == ((), "float32", repr(np.float32(2.5)[...]))
    assert loss[0] == loss[-1] == float(loss) == loss[()] == pytest.approx(loss) == 2.5
    assert (list(loss), f"{loss:.2f}", round(loss * 2), np.mean([loss, loss])) == (
        [2.5],
        "2.50",
        5,
        2.5,
    )
    with pytest.raises(IndexError):
        loss[1]


def test_calls_in_the_order_of_opcompilers_layers_still_work():
    assert set(oc.layers.__all__) <= set(L.__all__)
    ids = L.data("ids", [2], "int64", append_batch_size=False)
    assert (ids.dtype, ids.shape) == ("int64", (2,))
    x = L.data("x", [3], "float32", True)
    product = L.matmul(x, x, False, True, "gram")
    assert product.name.startswith("gram")
    gram, chosen = run([product, L.where(x > 2, x, -x)], x=X)
    np.testing.assert_array_equal(gram, X @ X.T)
    np.testing.assert_array_equal(chosen, np.where(X > 2, X, -X))


def test_modules_can_be_imported_by_their_dotted_names():
    for path, member in {
        "layer_helper.LayerHelper": fluid.LayerHelper,
        "param_attr.ParamAttr": oc.ParamAttr,
        "contrib.layers.partial_sum": L.partial_sum,
        "initializer.MSRAInitializer": oc.initializer.MSRA,
        "core.VarDesc": oc.VarDesc,
        "layers.nn.conv2d": L.conv2d,
        "io.batch": fluid.reader.batch,
    }.items():
        module, _, name = path.rpartition(".")
        assert getattr(importlib.import_module(f"opcompiler.fluid.{module}"), name) is member
    out = L.fc(L.data("x", [3]), 1, bias_attr=False)
    variables = out.block.program.list_vars()
    assert [x.name for x in variables if isinstance(x, fluid.framework.Parameter)] == ["fc_0.w_0"]


def test_a_missing_name_says_what_to_use():
    for module, name, advice in [
        (L, "conv2", "did you mean 'conv2d'"),
        (L, "cumprod", r"LayerHelper\('cumprod'\)"),
        (fluid, "dygraph", "build a Program"),
        (fluid.incubate, "fleet", "no parameter servers"),
        (fluid, "fc", "opcompiler.fluid.layers.fc"),
        (fluid.optimizer, "AdamW", "opcompiler.optimizer.AdamW"),
        (fluid.initializer, "XavierInitialiser", "XavierInitializer"),
    ]:
        with pytest.raises(oc.Error, match=advice):
            getattr(module, name)
        with pytest.raises(ImportError, match=advice):
            exec(f"from {module.__name__} import {name}")
        assert not hasattr(module, name)


def test_bad_arguments_are_refused_by_name():
    x, image = L.data("x", [3]), L.data("image", [-1, -1, 4, 4])
    for call, cause in [
        (lambda: L.leaky_relu(x, slope=1), r"leaky_relu\(x, alpha=0.02.*'slope'"),
        (lambda: L.cos(X), "input X: expected a Variable"),
        (lambda: L.conv2d(image, 2, 3), "fixed size on axis 1"),
        (lambda: L.pool2d(image, 2, pool_padding=[[1, 0]] * 4), "batch and channel"),
        (lambda: L.pool2d(image), "pool_size or global_pooling"),
        (lambda: L.fc([x, x], 1, param_attr=["a", "b", "c"]), "3 entries for 2 inputs"),
        (lambda: L.crf_decoding(x, "crfw"), "no parameter 'crfw'"),
        (lambda: fluid.optimizer.SGD(0.1, regularization=0.1), "L2Decay"),
        (lambda: fluid.io.DataLoader.from_generator([x]).start(), "iterable"),
        (lambda: fluid.DataFeeder([x], None).feed([([1, 2],), ([1],)]), "do not fit x"),
        (lambda: fluid.DataFeeder([x], None).feed([(1, 2)]), "got 2 values"),
        (lambda: fluid.Executor().run(use_prune=True), "use_prune"),
    ]:
        with pytest.raises(oc.Error, match=cause):
            call()


def test_a_loader_feeds_a_compiled_program():
    x = fluid.data("x", [None, 3])
    program = fluid.CompiledProgram(x.block.program).with_data_parallel(loss_name="loss")
    total, exe = L.reduce_sum(x), fluid.Executor(fluid.cpu_places()[0])
    samples = fluid.io.shuffle(lambda: (([i] * 3,) for i in range(4)), 3)
    loader = fluid.io.DataLoader.from_generator([x], capacity=4).set_sample_generator(samples, 2)
    totals = [
        exe.run(program, feed, [total], "feed", "fetch", None, True, True) for feed in loader()
    ]
    assert (len(totals), np.sum(totals)) == (2, 18)

    (feed,) = loader.set_batch_generator(lambda: [[X]])
    with pytest.warns(UserWarning, match="label"):
        assert exe.run(program, feed[0] | {"label": X}, [total]) == [15]


def test_accuracy_is_weighted():
    accuracy = fluid.metrics.Accuracy()
    accuracy.update(1.0, 1)
    accuracy.update(value=0.5, weight=4)
    assert accuracy.eval() == 0.6


def test_a_parameters_regularizer_outranks_the_optimizers_in_a_clone_too():
    ones = fluid.initializer.Constant(1)
    own = fluid.ParamAttr("own", ones, 1.0, fluid.regularizer.L2Decay(0.5))
    loss = sum(
        L.create_parameter([1], "float32", attr=x) for x in (own, fluid.ParamAttr("w", ones))
    )
    with fluid.program_guard(clone := loss.block.program.clone()):
        sgd = fluid.optimizer.SGD(0.125, regularization=fluid.regularizer.L2Decay(2))
        sgd.apply_gradients(sgd.backward(clone.global_block().var(loss.name)))
        assert run(["own", "w"]) == [1 - 1.5 / 8, 1 - 3 / 8]


def test_adadelta_is_the_published_rule():
    """Paddle 1.8 reads an average after overwriting it, so optax is the reference."""
    w = L.create_parameter([2, 3], "float32", attr=fluid.initializer.NumpyArrayInitializer(X))
    fluid.optimizer.Adadelta(0.001, 0.01, 0.9).minimize(L.reduce_sum(w * 2))
    rule = optax.adadelta(1.0, rho=0.9, eps=0.01)
    change, _ = rule.update(np.full_like(X, 2), rule.init(X), X)
    np.testing.assert_allclose(run([w])[0], X + change, rtol=1e-6)


def test_filters_start_with_paddles_spread():
    L.conv2d(L.data("image", [8, 4, 4]), 64, 3, groups=2)
    assert run(["conv2d_0.w_0"])[0].std() == pytest.approx((2 / (8 * 3 * 3)) ** 0.5, rel=0.1)


def test_a_variable_is_an_index_or_a_bound():
    x, i = fluid.data("x", [2, 3]), fluid.data("i", [1], "int32")
    assert x[..., i].shape == (2,)
    got = run([x[..., i], x[i, :i], x[None, :, i:]], x=X, i=[1])
    assert [part.tolist() for part in got] == [[1, 4], [3], [[[1, 2], [4, 5]]]]


def test_a_guard_prefixes_names_as_paddle_does():
    with fluid.unique_name.guard("A"):
        fluid.layers.fc(fluid.data("x", [None, 3]), 2)
    names = [x.name for x in fluid.default_main_program().all_parameters()]
    assert names == ["AAfc_0.w_0", "AAfc_0.b_0"]  # From Paddle 1.8.5.
    with pytest.raises(oc.Error, match="prefix"), fluid.unique_name.guard(3):
        pass
