"""What other tools are given: parameters for `jax.grad`, exports, and StableHLO for a platform."""

import jax
import numpy as np
import paths
import pytest
from helpers import assert_close, noise, start
from kernel_programs import user_op

import opcompiler as oc
from opcompiler import fluid, layers

FEED = {"x": noise(4, 3)}


def test_parameters_are_the_part_of_the_state_to_differentiate():
    frozen = oc.ParamAttr("frozen", trainable=False)
    x = layers.fc(oc.data("x", [None, 3]), 3, param_attr=frozen, bias_attr=False)
    x = fluid.layers.batch_norm(x, param_attr="scale", bias_attr="shift")
    y = layers.fc(layers.dropout(x, 0.5), 2, param_attr="w", bias_attr="b")
    oc.optimizer.Adam(0.1).minimize(layers.mean(y))
    start()
    compiled = oc.compile(oc.default_main_program(), [y])
    assert compiled.parameters.keys() == {"scale", "shift", "w", "b"} < compiled.state.keys()

    def total(parameters):
        return compiled.fn(compiled.state | parameters, FEED)[0][0].sum()

    assert jax.jit(jax.grad(total))(compiled.parameters)["b"].tolist() == [4, 4]


def test_a_loaded_models_statistics_are_no_parameters():
    model = oc.load(paths.DATA / "small.pdmodel")
    (norm,) = (op for op in model.program.global_block().ops if op.type == "batch_norm")
    parameters = oc.compile(model.program, model.fetch_names).parameters
    assert {*norm.inputs["Scale"], *norm.inputs["Bias"]} < parameters.keys()
    assert parameters.keys().isdisjoint([*norm.inputs["Mean"], *norm.inputs["Variance"]])


def exported(y, path, **options):
    oc.compile(oc.default_main_program(), [y]).export(path, **options)
    return jax.export.deserialize(bytearray(path.read_bytes()))


@pytest.mark.parametrize("order", [0, 1, 2])
def test_an_export_is_differentiated_as_often_as_was_asked(order, tmp_path):
    x, n = oc.data("x", [None, 3]), oc.data("n", [None], "int32")
    y = layers.reduce_sum(layers.reduce_sum(x * x * x, 1) * n.astype("float32"))
    function = exported(y, tmp_path / "f", vjp_order=order)
    x, n = FEED["x"], np.arange(4, dtype="int32")
    derivatives = [lambda x: function.call({"x": x, "n": n})[0]]
    for _ in range(3):
        derivatives.append(lambda x, f=derivatives[-1]: jax.grad(lambda x: f(x).sum())(x))
    for k, expected in [(1, 3 * x**2), (2, 6 * x)][:order]:
        assert_close(derivatives[k](x), expected * n[:, None])
    with pytest.raises(ValueError, match="No VJP is available"):
        derivatives[order + 1](x)


def test_an_export_has_paddles_gradient_and_its_weights(tmp_path):
    y = layers.reduce_sum(abs(oc.data("x", [3])) * layers.create_parameter([3], "float32", "w"))
    oc.global_scope()["w"] = np.float32([2, 3, 4])
    function = exported(y, tmp_path / "f", vjp_order=1, platforms=["cpu", "cuda"])
    gradient = jax.grad(lambda x: function.call({"x": x})[0])(np.float32([-1, 0, 1]))
    assert gradient.tolist() == [-2, 0, 4]


def test_an_export_that_cannot_be_differentiated_is_refused(tmp_path):
    def small(x):
        return layers.reduce_sum(x) < 100

    (y,) = layers.while_loop(small, lambda x: [x * x + 1], [oc.data("x", [3])])
    with pytest.raises(oc.Error, match="while"):
        exported(y, tmp_path / "f", vjp_order=1)
    with pytest.raises(oc.Error, match="vjp_order is -1"):
        exported(y, tmp_path / "f", vjp_order=-1)
    assert not (tmp_path / "f").exists()


def test_hlo_for_a_platform(own_registry):
    image = fluid.layers.conv2d(oc.data("x", [1, 3, 8, 8]), 4, 3)
    y = user_op(lambda x: jax.numpy.linalg.cholesky(x), oc.data("m", [2, 2]))
    compiled = oc.compile(y.block.program, [image, y])
    feed = {"x": noise(1, 3, 8, 8), "m": np.eye(2, dtype="float32")}
    texts = {x: compiled.hlo(feed, platform=x) for x in ("cpu", "cuda", "tpu")}
    assert texts["cpu"] == compiled.hlo(feed)
    assert [x for x, text in texts.items() if "lapack" in text] == ["cpu"]
    assert [x for x, text in texts.items() if "[b, f, 0, 1]x" in text] == ["cuda", "tpu"]
    assert "cholesky" in compiled.hlo(feed, "hlo", platform="tpu")
    assert "ENTRY" in compiled.hlo(feed, "optimized", platform="cpu")
    for options, message in [
        ({"platform": "cuda", "stage": "optimized"}, "JAX has no cuda device 0.* give a target"),
        ({"platform": "gpu"}, r"platform is 'gpu'.* expected one of \['cpu', 'cuda'"),
    ]:
        with pytest.raises(oc.Error, match=message):
            compiled.hlo(feed, **options)


@pytest.mark.heavy
def test_iree_compiles_the_stablehlo_and_gets_numpys_results():
    compiler, runtime = pytest.importorskip("iree.compiler"), pytest.importorskip("iree.runtime")
    scores = layers.fc(oc.data("x", [None, 3]), 5, param_attr="w", bias_attr=False)
    table = noise(5, 100)  # JAX would make so large a constant a parameter.
    y = fluid.layers.argsort(layers.softmax(scores @ fluid.layers.assign(table)))[0]
    start()  # Its weights are now on a device.
    text = oc.compile(y.block.program, [y]).hlo(FEED)
    code = compiler.compile_str(text, input_type="stablehlo", target_backends=["vmvx"])
    weights = np.array(oc.global_scope()["w"])
    result = runtime.load_vm_flatbuffer(code, driver="local-sync").main(weights, FEED["x"])
    powers = np.exp(FEED["x"] @ weights @ table)
    assert_close(np.asarray(result), np.sort(powers / powers.sum(1, keepdims=True)))
