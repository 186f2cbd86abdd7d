"""What an Executor compiles when sizes change, and when. Exactness is in test_padding.py."""

import io
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bounding import poison
from helpers import apply, assert_close, noise, start

import opcompiler as oc
from opcompiler import fluid, layers
from opcompiler.lowering.runtime import bounding, disk_cache, dispatch, terminal, transfers


def centred():
    x = oc.data("x", [None, None])
    return x - layers.reduce_mean(x)


def serve(executor, y, shapes, program=None):
    for shape in shapes:
        x = noise(*shape)
        assert_close(executor.run(program, {"x": x}, [y])[0], x - x.mean())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPCOMPILER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "WORTH_KEEPING", 0)
    return tmp_path / "cache"


def as_in_a_new_process():
    return oc.Executor(), oc.default_main_program().clone()


def test_one_shape_gets_exact_code_and_many_share_a_few_bounds():
    y, executor = centred(), oc.Executor()
    serve(executor, y, [(3, 4)] * 3)
    assert [x.cause for x in executor.compilations] == ["the first run"]
    serve(executor, y, [(rows, 4) for rows in range(2, 400, 3)])
    assert executor.compile_count <= 5
    cause, _, from_disk = second = executor.compilations[1]
    assert (cause, from_disk) == ("x went from float32[3, 4] to float32[2, 4]", False)
    assert [executor.compilations[0].bound, second.bound] == ["", "x[3, 4]"]


def test_it_can_be_turned_off():
    y, executor = centred(), oc.Executor(dynamic_shapes=False)
    serve(executor, y, [(rows, 4) for rows in range(2, 7)])
    assert executor.compile_count == 5


def test_a_common_shape_gets_exact_code_once_that_pays():
    y, executor = centred(), oc.Executor()
    serve(executor, y, [(3, 4), (9, 4), *[(5, 4)] * 50])
    assert executor.compile_count == 2
    feed = {"x": noise(5, 4)}
    for _ in range(1500):
        executor.run(None, feed, [y])
    assert executor.compile_count == 3
    assert executor.compilations[-1].cause.endswith("these sizes are common")


def test_a_tighter_bound_is_compiled_once_that_pays(monkeypatch):
    monkeypatch.setattr(bounding, "_SECONDS_TO_COPY", 2e-7)
    y, executor = centred(), oc.Executor()
    serve(executor, y, [(3, 4), (4000, 4), *[(n, 4) for n in range(20, 60)]])
    assert executor.compile_count == 3
    room = int(executor.compilations[-1].bound.removeprefix("x[").split(",")[0])
    assert 59 <= room < 400


def test_an_op_that_needs_exact_sizes_is_named_and_other_sizes_still_vary(own_registry):
    @oc.register_op("spectrum", inputs=["X"], outputs=["Out"])
    def spectrum(x):
        return jnp.fft.fft(x, axis=1).real

    y, executor = apply("spectrum", {"X": oc.data("x", [None, None])}), oc.Executor()

    def run(*shapes):
        for shape in shapes:
            (got,) = executor.run(None, {"x": noise(*shape)}, [y])
            assert_close(got, np.fft.fft(noise(*shape)).real.astype("float32"), 1e-4)

    run((1, 4), (1, 5))
    assert "; spectrum needs exact sizes, built at " in executor.compilations[-1].cause
    run((9, 6))
    assert executor.compilations[-1].bound
    assert "; spectrum needs exact sizes" in executor.compilations[-1].cause
    before = executor.compile_count
    run((8, 6), (3, 6))
    assert executor.compile_count == before


def test_a_bad_shape_gets_the_ops_own_error_and_spoils_nothing():
    y = oc.data("a", [None]) + oc.data("b", [None])
    executor = oc.Executor()
    for size in (3, 9):
        executor.run(None, {"a": noise(size), "b": noise(size)}, [y])
    with pytest.raises(oc.Error, match=r"elementwise_add: .* is 4, expected 5"):
        executor.run(None, {"a": noise(5), "b": noise(4)}, [y])
    assert_close(executor.run(None, {"a": noise(5), "b": noise(5)}, [y])[0], 2 * noise(5))
    assert executor.compile_count == 2
    assert_close(executor.run(None, {"a": noise(5), "b": noise(1)}, [y])[0], noise(5) + noise(1))


def test_counts_from_the_data_share_code():
    x = oc.data("x", [40])
    y = layers.reduce_mean(apply("masked_select", {"X": x, "Mask": x > 0}, "Y"))
    executor = oc.Executor()
    for count in range(5, 40):
        values = np.where(np.arange(40) < count, 1 + abs(noise(40)), -1).astype("float32")
        assert_close(executor.run(None, {"x": values}, [y])[0], values[:count].mean())
    assert executor.compile_count == 3


def test_results_on_the_device_and_state_of_varying_size():
    x = oc.data("x", [None, 2])
    kept = layers.create_global_var([1, 2], 0, "float32", persistable=True)
    y = layers.assign(x * 2, kept)
    executor = oc.Executor()
    for rows in 3, 9, 5:
        (got,) = executor.run(None, {"x": jnp.asarray(noise(rows, 2))}, [y], return_numpy=False)
        for value in got, oc.global_scope()[kept.name]:
            assert isinstance(value, jax.Array)
            assert_close(value, 2 * noise(rows, 2))
    assert executor.compile_count == 2


@pytest.mark.heavy
def test_a_transformer_on_thirty_lengths():
    x, label = oc.data("x", [None, None, 8]), oc.data("label", [None, None, 1], "int64")
    heads = layers.transpose(layers.reshape(layers.fc(x, 8, 2), [0, 0, 2, 4]), [0, 2, 1, 3])
    weights = layers.dropout(layers.softmax(layers.matmul(heads, heads, transpose_y=True)), 0.1)
    mixed = layers.reshape(layers.transpose(layers.matmul(weights, heads), [0, 2, 1, 3]), [0, 0, 8])
    scores = layers.fc(fluid.layers.layer_norm(x + mixed, begin_norm_axis=2), 5, 2)
    loss = layers.mean(fluid.layers.softmax_with_cross_entropy(scores, label))
    oc.optimizer.Adam(0.01).minimize(loss)

    def train(executor, lengths):
        with oc.scope_guard(oc.Scope()):
            oc.seed(3)
            start()
            feeds = (
                {"x": noise(4, n, 8), "label": np.arange(4 * n).reshape(4, n, 1) % 5}
                for n in lengths
            )
            return [executor.run(None, feed, [loss])[0] for feed in feeds]

    executor, lengths = oc.Executor(), range(2, 62, 2)
    losses = train(executor, lengths)
    assert executor.compile_count <= 5
    assert_close(losses[:5], train(oc.Executor(dynamic_shapes=False), lengths[:5]))


ROWS = {
    "apart": (lambda y: layers.softmax(y), lambda y: jax.nn.softmax(y), True),
    "summed": (lambda y: y - layers.reduce_mean(y, 0), lambda y: y - y.mean(0), False),
    "running": (lambda y: apply("cumsum", {"X": y}, axis=0), lambda y: y.cumsum(0), False),
    "paired": (lambda y: layers.matmul(y, y, transpose_y=True), lambda y: y @ y.T, False),
    "first": (lambda y: y + y[:1], lambda y: y + y[:1], False),
}


@pytest.mark.parametrize("name", ROWS)
def test_slow_rows_that_do_not_interact_need_no_bound(name, monkeypatch):
    monkeypatch.setattr(bounding, "_SLOW_ROW", 0)
    build, meaning, loops = ROWS[name]
    y, executor = build(layers.tanh(oc.data("x", [None, 3]))), oc.Executor()
    for rows in 2, 4, 3, 90:
        x = noise(rows, 3)
        assert_close(executor.run(None, {"x": x}, [y])[0], meaning(np.tanh(x)), 1e-4)
    assert executor.compile_count == (2 if loops else 3)
    assert (executor.compilations[1].bound == "x[any, 3]") == loops


def test_memory_holds_only_so_many_shapes(monkeypatch):
    monkeypatch.setattr(dispatch._remember, "__defaults__", (8,))
    y, executor = centred(), oc.Executor()
    serve(executor, y, [(rows, 2) for rows in range(600, 1, -1)])
    (runner,) = (x for x in oc.default_main_program()._cache().values() if hasattr(x, "stages"))
    (wants,) = runner.dispatcher._demands.values()
    assert (len(runner.dispatcher._served), executor.compile_count) == (8, 2)
    assert len(wants._calls) < 300


def test_a_later_process_uses_a_bound_from_disk_for_new_sizes(cache):
    y = centred()
    serve(oc.Executor(), y, [(3, 4), (9, 5)])
    executor, program = as_in_a_new_process()
    serve(executor, y, [(7, 3), (11, 6)], program)
    assert [x.from_disk for x in executor.compilations] == [True]


@pytest.mark.parametrize("part", ["notes", "code"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"?")])
def test_half_of_a_bound_on_disk_is_only_a_miss(cache, part, harm):
    y = centred()
    serve(oc.Executor(), y, [(3, 4), (9, 5)])
    for path in cache.iterdir():
        if ("-" in path.name) == (part == "notes"):
            harm(path)
    executor, program = as_in_a_new_process()
    serve(executor, y, [(7, 3), (11, 6)], program)
    assert executor.compile_count == 2


def test_nothing_is_compiled_after_preparing(cache, compiles):
    y, executor = centred(), oc.Executor()
    executor.prepare(None, {"x": [range(1, 20), range(1, 20)]}, [y])
    assert 1 <= len(compiles) <= 4
    compiles.clear()
    shapes = [(1, 1), (19, 19), (1, 7), (7, 1), (2, 19), *[(5, 5)] * 1500]
    serve(executor, y, shapes)
    later, program = as_in_a_new_process()
    serve(later, y, shapes[:5], program)
    assert not compiles


def test_prepared_exact_code_is_found_whatever_the_inputs_are_called(compiles, own_registry):
    oc.register_op("reversed", inputs=["X"], outputs=["Out"])(lambda x: x[np.arange(len(x))[::-1]])
    total = oc.data("z", [None, 3]) + oc.data("a", [None, 3])
    executor, fetches = oc.Executor(), [apply("reversed", {"X": total})]
    executor.prepare(None, dict.fromkeys("za", (range(2, 5), 3)), fetches)
    compiles.clear()
    for rows, names in (2, "za"), (3, "az"), (4, "za"):
        (result,) = executor.run(None, dict.fromkeys(names, noise(rows, 3)), fetches)
        np.testing.assert_array_equal(result, 2 * noise(rows, 3)[::-1])
    assert not compiles


def test_an_earlier_exact_trace_holds_no_size_fixed(compiles):
    """JAX's caches compare the shape of a draw with those that they have met."""
    fetches = [layers.dropout(oc.data("x", [None, 1]), 0.1)]
    exact, executor = oc.Executor(dynamic_shapes=False), oc.Executor()
    for rows in 64, 2:
        exact.run(None, {"x": noise(rows, 1)}, fetches)
    executor.prepare(None, {"x": [range(1, 65), 1]}, fetches)
    compiles.clear()
    for rows in 64, 1, 2, 33:
        executor.run(None, {"x": noise(rows, 1)}, fetches)
    assert not compiles


def test_preparing_a_training_step_changes_no_state(compiles):
    x, label = oc.data("x", [None, 3]), oc.data("label", [None, 1])
    loss = layers.mean(layers.square(layers.dropout(layers.fc(x, 1, param_attr="w"), 0.1) - label))
    oc.optimizer.SGD(0.1).minimize(loss)
    executor, shapes = oc.Executor(), {"x": [range(1, 65), 3], "label": [range(1, 65), 1]}
    with pytest.raises(oc.Error, match="run the startup program"):
        executor.prepare(None, shapes, [loss])
    start()
    before = jax.tree.map(np.array, dict(oc.global_scope()))
    executor.prepare(None, shapes, [loss])
    np.testing.assert_equal(jax.tree.map(np.array, dict(oc.global_scope())), before)
    compiles.clear()
    for rows in 64, 1, 2, 33:
        executor.run(None, {"x": noise(rows, 3), "label": noise(rows, 1)}, [loss])
    assert not compiles
    assert not np.array_equal(oc.global_scope()["w"], before["w"])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": [(1, 9), 3]}, "expected ints and ranges"),
        ({"x": [range(5, 5), 3]}, "an empty range"),
        ({"x": [range(1, 9), 4]}, r"expected float32\[\?, 3\]"),
        ({"x": [range(2, 99), 3]}, "more than 32 compiles, since counted needs exact sizes"),
        ({}, "no value for x"),
    ],
)
def test_ranges_that_cannot_be_prepared(shapes, message, own_registry):
    oc.register_op("counted", inputs=["X"], outputs=["Out"])(lambda x: x * int(x.shape[0]))
    y = apply("counted", {"X": oc.data("x", [None, 3])})
    with pytest.raises(oc.Error, match=message):
        oc.Executor().prepare(None, shapes, [y])


def test_an_interrupted_compile_leaves_the_executor_usable(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    y, executor = centred(), oc.Executor()
    serve(executor, y, [(3, 4)])
    with monkeypatch.context() as patch:
        patch.setattr(bounding.Template, "trace", interrupt)
        with pytest.raises(KeyboardInterrupt):
            serve(executor, y, [(9, 4)])
    serve(executor, y, [(9, 4), (5, 4)])
    assert executor.compile_count == 2


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_progress_on_a_terminal(is_terminal, monkeypatch, own_registry):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    @oc.register_op("slow", inputs=["X"], outputs=["Out"])
    def slow(x):
        while stream is sys.stderr and is_terminal and not stream.getvalue():
            time.sleep(0.01)
        return x

    stream = Stream()
    y = apply("slow", {"X": oc.data("x", [2])})
    monkeypatch.setattr(terminal, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", stream)
    oc.Executor().run(None, {"x": noise(2)}, [y])
    assert ("opcompiler: " in stream.getvalue()) == is_terminal
    assert stream.getvalue().endswith(" \r") == is_terminal


@pytest.mark.heavy
def test_a_face_detector_compiles_nothing_for_a_second_picture(models, compiles):
    case, model = np.load(models / "mtcnn/case.npz"), oc.load(models / "mtcnn/mtcnn.pb")
    feed = {name[5:]: case[name] for name in case if name.startswith("feed/")}
    names = [name[7:] for name in case if name.startswith("expect/")]
    for got, name in zip(model.run(feed, names), names, strict=True):
        assert_close(got, case[f"expect/{name}"], 1e-3)
    compiles.clear()
    cropped = model.run(feed | {"input": feed["input"][9:-14, 5:-20]}, names)
    assert not compiles
    assert [len(x) for x in cropped] == [1] * len(names)


def test_an_axis_that_is_fed_is_no_size_to_pad():
    x, axes = oc.data("x", [2, 3, 4, 5]), oc.data("axes", [1], "int32")
    graph, executor = oc.default_main_program().global_block(), oc.Executor()
    graph.append_op("tf.Sum", {"_": [x, axes]}, {"_": graph.create_var("y")})
    values = noise(2, 3, 4, 5)
    for axis in 2, 3, 1, 2:
        (got,) = executor.run(None, {"x": values, "axes": [axis]}, ["y"])
        assert_close(got, values.sum(axis), 1e-4)


@pytest.mark.heavy
def test_a_convolutional_network_trains_on_pictures_of_any_size_with_one_bound(monkeypatch):
    y = x = oc.data("x", [None, 3, None, None])
    y = fluid.layers.batch_norm(fluid.layers.conv2d(y, 4, 3, 2, "SAME"), act="relu")
    y = fluid.layers.conv2d(y, 4, 3, 2, 1, groups=4)
    y = fluid.layers.pool2d(fluid.layers.conv2d(y, 4, 3, 2, 1), 2, "max", 2, ceil_mode=True)
    y = fluid.layers.resize_bilinear(
        fluid.layers.conv2d_transpose(y, 2, None, 2, stride=2), scale=1.7
    )
    loss = layers.mean(fluid.layers.pool2d(y * y, pool_type="avg", global_pooling=True))
    x.stop_gradient = False
    weights = [w for w in oc.default_main_program().all_parameters() if w.trainable]
    fetches = [y, loss, *oc.gradients(loss, [x, *weights])]
    start()
    monkeypatch.setattr(transfers, "padded", poison)
    executor, exact = oc.Executor(), oc.Executor(dynamic_shapes=False)
    executor.prepare(None, {"x": [range(2, 4), 3, range(33, 49), range(33, 49)]}, fetches)
    for shape in (2, 3, 33, 46), (3, 3, 44, 35):
        feed = {"x": noise(*shape)}
        results = executor.run(None, feed, fetches)
        for got, want in zip(results, exact.run(None, feed, fetches), strict=True):
            assert_close(got, want, 1e-4)
    assert executor.compile_count == 1


def test_a_last_smaller_batch_runs_on_the_full_ones_code(cache, monkeypatch):
    y = layers.softmax(oc.data("x", [None, 3]))
    monkeypatch.setattr(transfers, "padded", poison)
    runs = [(oc.Executor(), None, (8, 5, 1), 1), (*as_in_a_new_process(), (4,), 0)]
    for executor, program, batches, compiles in runs:
        for rows in batches:
            (got,) = executor.run(program, {"x": noise(rows, 3)}, [y])
            assert_close(got, jax.nn.softmax(noise(rows, 3)))
        assert executor.compile_count == compiles


def test_ragged_rows_outgrow_a_bound_whose_stage_reads_only_their_offsets():
    x, executor = oc.data("x", [None, 2], lod_level=1), oc.Executor()
    padded, _ = oc.fluid.layers.sequence_pad(x, oc.fluid.layers.zeros([1], "float32"))
    total = oc.layers.reduce_sum(padded)
    for lengths in ([3, 2, 1], [9, 5, 4, 2, 1], [12, 3, 4, 5, 6, 7], [30] * 5, [300, 100, 79]):
        feed = {"x": oc.create_lod_tensor(np.ones((sum(lengths), 2), "f"), [lengths])}
        assert executor.run(feed=feed, fetch_list=[total])[0] == 2 * sum(lengths)
