import importlib.util
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import apply, assert_close, floats, noise, start, variable

import opcompiler as oc
from opcompiler import layers

W = noise(3, 2)


def network():
    x = variable("x", [None, 3])
    with oc.name_scope("encoder"):
        h = layers.fc(x, 2, param_attr=oc.ParamAttr("w", oc.initializer.Assign(W)), bias_attr=False)
    return x, layers.reduce_sum(layers.relu(h))


def compile(*fetches, **options):
    start()
    return oc.compile(oc.default_main_program(), list(fetches), **options)


def load_exported(path):
    return jax.export.deserialize(bytearray(path.read_bytes()))


def test_jit_vmap_and_grad_apply():
    compiled, batches = compile(network()[1]), noise(5, 4, 3)

    def loss(state, x):
        return compiled.fn(state, {"x": x})[0][0]

    want = np.maximum(batches @ W, 0).sum((1, 2))
    assert_close(loss(compiled.state, batches[0]), want[0])
    assert_close(jax.jit(jax.vmap(loss, (None, 0)))(compiled.state, batches), want)
    dstate, dx = jax.grad(loss, (0, 1))(compiled.state, batches[0])
    assert_close(dstate["w"], batches[0].T @ (batches[0] @ W > 0))
    assert_close(dx, (batches[0] @ W > 0) @ W.T)


def test_the_function_is_pure_and_can_be_scanned():
    total = layers.create_global_var([1], 0, "float32", name="total")
    layers.assign(total + oc.data("x", [1]), output=total)
    compiled = compile(total)
    state = compiled.state
    final, (totals,) = jax.lax.scan(
        lambda state, x: compiled.fn(state, {"x": x})[::-1], state, floats([1], [2], [3])
    )
    oc.Executor().run(feed={"x": floats(10)})
    assert totals.ravel().tolist() == [1, 3, 6]
    assert (state["total"], final["total"], compiled.state["total"]) == (0, 6, 10)


def test_later_changes_to_the_program_do_not_reach_it():
    y = oc.data("x", [1]) * 2
    compiled = compile(y)
    layers.inplace_add(y, 1)
    assert compiled.fn({}, {"x": floats(1)})[0] == [2]


def test_jax_grad_honours_stop_gradient_inside_the_program():
    x = oc.data("x", [])
    h = x * x
    h.stop_gradient = True
    compiled = compile(h * x)
    assert jax.grad(lambda x: compiled.fn({}, {"x": x})[0][0])(3.0) == 9


def test_a_bad_index_raises_or_where_it_cannot_gives_nan():
    steps = layers.inplace_add(layers.create_global_var([1], 0, "float32", name="steps"), 1)
    rows = layers.lookup_table(oc.data("ids", [1, 1], "int64"), layers.assign(W))
    compiled = compile(rows, steps)
    with pytest.raises(IndexError, match="index 3"):
        compiled.fn(compiled.state, {"ids": [[3]]})
    mapped = jax.vmap(compiled.fn, (None, 0))
    (got, _), state = mapped(compiled.state, {"ids": np.array([[[1]], [[3]]])})
    assert_close(got[:, 0], [W[1], [np.nan, np.nan]])
    assert state["steps"].tolist() == [[1], [0]]


def test_float64_is_never_cut_silently():
    compiled, feed = compile(oc.data("x", [1], "float64") + 1e-12), {"x": np.ones(1)}
    with pytest.raises(TypeError, match="enable_x64"):
        jax.jit(compiled.fn)({}, feed)
    with jax.enable_x64(True):
        assert jax.jit(compiled.fn)({}, feed)[0][0].item() == 1 + 1e-12


def test_a_size_from_data_works_under_grad_and_is_explained_under_jit(tmp_path):
    pooled = layers.segment_max(oc.data("x", [3]), oc.data("ids", [3], "int32"))
    compiled, ids = compile(pooled), np.array([0, 0, 1], "int32")
    grad = jax.grad(lambda x: compiled.fn({}, {"x": x, "ids": ids})[0][0].sum())(floats(1, 2, 3))
    assert grad.tolist() == [0, 1, 1]
    feed = {"x": floats(1, 2, 3), "ids": ids}
    assert compiled.hlo(feed).count("module @") == 2
    with pytest.raises(oc.Error, match="segment_pool: a size depends on the data"):
        jax.jit(compiled.fn)({}, feed)
    with pytest.raises(oc.Error, match="segment_pool: a size depends on the data"):
        compiled.export(tmp_path / "f")


@pytest.mark.parametrize("stage", ["stablehlo", "hlo", "optimized"])
def test_instructions_name_their_ops(stage):
    x, loss = network()
    compiled = oc.compile(oc.default_main_program(), [loss, *oc.gradients(loss, x)])
    text = compiled.hlo({"x": jax.ShapeDtypeStruct((4, 3), "float32")}, stage)  # Before startup.
    arithmetic = r"(stablehlo\.| )(dot|dot_general|maximum|compare|select)[ (]"
    lines = [line for line in text.splitlines() if re.search(arithmetic, line)]
    assert all(re.search(r"encoder/matmul_v2#0|relu#1", line) for line in lines)
    products = [line for line in lines if "matmul_v2" in line]
    assert sorted("transpose(jvp(" in line for line in products) == [False, True]
    assert len(lines) > len(products)
    assert ".py" not in text


def test_float32_products_are_full_precision_unless_asked():
    compiled, feed = compile(network()[1]), {"x": noise(4, 3)}
    assert "HIGHEST" in compiled.hlo(feed)
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in compiled.hlo(feed)


def test_tuning_can_be_switched_off():
    inputs = {"Input": oc.data("x", [1, 2, 4, 4]), "Filter": oc.data("w", [2, 1, 3, 3])}
    y = apply("depthwise_conv2d", inputs, "Output", groups=2)
    feed = {"x": noise(1, 2, 4, 4), "w": noise(2, 1, 3, 3)}
    assert "stablehlo.convolution" in compile(y, tuned=False).hlo(feed)
    assert ("stablehlo.convolution" in compile(y).hlo(feed)) == (jax.default_backend() != "cpu")


CONSUMER = """
import sys, jax, numpy as np
exported = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
for rows in (1, 5):
    print(*exported.call({"x": np.ones((rows, 3), "float32")}))
assert not any(name.startswith("opcompiler") for name in sys.modules)
"""


def test_an_export_runs_at_any_batch_size_without_opcompiler(tmp_path):
    compile(network()[1]).export(tmp_path / "model.jax")
    command = [sys.executable, "-c", CONSUMER, tmp_path / "model.jax"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert_close(floats(*printed.split()), np.maximum(W.sum(0), 0).sum() * floats(1, 5))


def test_free_sizes_pass_through_shape_arithmetic(tmp_path):
    x, other = oc.data("x", [None, None, 4]), oc.data("other", [None, 1, 1])
    sizes = layers.shape(x)
    y = layers.reshape(x + other, layers.concat([sizes[:1] * 2, sizes[1:2] * 2]))
    compile(y).export(tmp_path / "f", platforms=["cpu", "cuda", "tpu"])
    exported = load_exported(tmp_path / "f")
    (got,) = exported.call({"x": noise(3, 5, 4), "other": noise(3, 1, 1)})
    assert_close(got, (noise(3, 5, 4) + noise(3, 1, 1)).reshape(6, 10))
    assert exported.platforms == ("cpu", "cuda", "tpu")


def test_an_export_that_needs_more_about_a_size_says_so(tmp_path):
    compiled = compile(layers.reshape(oc.data("x", [None]), [-1, 2]))
    with pytest.raises(oc.Error, match="reshape2"):
        compiled.export(tmp_path / "f")
    compiled.export(tmp_path / "f", shapes={"x": "2 * pairs"})
    assert load_exported(tmp_path / "f").call({"x": noise(6)})[0].shape == (3, 2)


@jax.custom_vjp
def steep(x):
    return 2 * x


steep.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (7 * cotangent,))


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (steep, 7),
        (jax.checkpoint(lambda x: x + x), 2),
        (lambda x: jax.lax.cond(x[0] > 0, lambda: 2 * x, lambda: x), 2),
        (lambda x: jax.lax.scan(lambda total, _: (total + x, None), 0 * x, length=2)[0], 2),
        (lambda x: jax.numpy.linalg.solve(jax.numpy.eye(2, dtype=x.dtype) / 2, x), 2),
    ],
    ids=["custom_vjp", "checkpoint", "cond", "scan", "solve"],
)
def test_a_users_op_may_use_jaxs_higher_order_functions(function, slope):
    oc.register_op("doubled", inputs=["X"], outputs=["Out"], replace=True)(function)
    x, feed = variable("x", [2]), {"x": floats(1, 2)}
    y = apply("doubled", {"X": x})
    compiled = compile(y, *oc.gradients(y, x))
    assert_close(compiled.fn({}, feed)[0], [[2, 4], [slope, slope]])
    assert all("doubled#0" in compiled.hlo(feed, stage) for stage in ("stablehlo", "hlo"))
    assert "doubled#0" in compile(y).hlo(feed)


def test_a_target_is_refused_by_name_or_for_want_of_the_compiler():
    y = layers.relu(oc.data("x", [1]))
    compiled = oc.compile(y.block.program, y)
    with pytest.raises(oc.Error, match=r"no target 'h200'; the targets are \['a100', 'h100'"):
        compiled.hlo({"x": [1]}, target="h200")
    if not importlib.util.find_spec("jax_plugins"):
        with pytest.raises(oc.Error, match="install the extra cuda-compile"):
            compiled.hlo({"x": [1]}, target="h100")
