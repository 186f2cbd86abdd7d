"""Paddle 1's training loop: loaders, several devices, averages, and what prints."""

import itertools
import threading

import fluid_loop
import fluid_scripts
import jax
import numpy as np
import pytest

import opcompiler as oc
from opcompiler import fluid

L = fluid.layers
X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.parametrize("name", fluid_loop.NAMES, ids=lambda name: name[:24])
def test_the_same_text_gives_what_it_does_in_paddle(name):
    fluid_scripts.compare(fluid_loop.outcome(name), fluid_scripts.recorded("fluid-loop.json")[name])


def counting_loader(reader):
    x = fluid.data("x", [1], "int64")
    loader = L.double_buffer(L.create_py_reader_by_data(2, [x]))
    loader.decorate_tensor_provider(reader)
    return loader, lambda: fluid.Executor().run(fetch_list=[x])[0].item()


def test_a_loader_reads_ahead_and_stops_when_it_is_reset():
    buffer, is_ahead, threads = np.zeros(1, "int64"), threading.Event(), set()

    def reader():
        threads.add(threading.current_thread())
        for buffer[0] in itertools.count():
            if buffer[0] == 2:
                is_ahead.set()
            yield [buffer]

    loader, run = counting_loader(reader)
    with pytest.raises(oc.Error, match="start"):
        run()
    loader.start()
    assert is_ahead.wait(60)
    assert [run(), run(), run(), run()] == [0, 1, 2, 3]
    loader.reset()
    assert not threads.pop().is_alive()
    loader.start()
    assert run() == 0
    loader.reset()


def test_a_readers_error_arrives_in_its_place():
    loader, run = counting_loader(lambda: ([np.int64([4 // n])] for n in (1, 0)))
    loader.start()
    assert run() == 4
    with pytest.raises(ZeroDivisionError):
        run()
    with pytest.raises(fluid.core.EOFException):
        run()


def test_leaving_a_loop_stops_its_thread():
    before = threading.active_count()
    for n in fluid.io.buffered(itertools.count, 2)():
        assert (n, threading.active_count()) == (0, before + 1)
        break
    assert threading.active_count() == before


def test_readers_combine():
    io, numbers = fluid.io, lambda: iter(range(3))
    doubled = io.xmap_readers(lambda n: 2 * n, io.buffered(numbers, 1), 2, 2)
    reader = io.cache(io.firstn(io.chain(numbers, doubled), 5))
    assert list(io.batch(reader, 2)()) == [[0, 1], [2, 0], [2]]
    assert list(io.batch(reader, 2, drop_last=True)()) == [[0, 1], [2, 0]]
    assert sorted(io.multiprocess_reader([numbers, doubled])()) == [0, 0, 1, 2, 2, 4]
    assert list(io.compose(io.compose(numbers, doubled), numbers)())[2] == (2, 4, 2)
    with pytest.raises(io.ComposeNotAligned):
        list(io.compose(numbers, reader)())


def test_a_parallel_executor_uses_the_mesh_and_a_failed_step_changes_nothing(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "2")
    ids = L.data("ids", [1], dtype="int64", lod_level=1)
    ones = fluid.initializer.Constant(1)
    rows = L.embedding(ids, [3, 1], param_attr=fluid.ParamAttr("table", ones))
    fluid.optimizer.SGD(1.0).minimize(loss := L.reduce_sum(rows))
    fluid.Executor().run(fluid.default_startup_program())
    exe = fluid.ParallelExecutor(False, loss.name)
    batch = fluid.create_lod_tensor([[0], [1, 1], [1]], [[1, 2, 1]])
    losses, found = exe.run([loss, rows], {"ids": batch})
    assert (exe.device_count, losses.tolist(), found.lod()) == (2, [3, 1], batch.lod())
    assert fluid.global_scope()["table"].devices() == set(jax.devices()[:2])
    with pytest.raises(oc.Error, match="7"):
        exe.run([loss], [{"ids": fluid.create_lod_tensor([[n]], [[1]])} for n in (7, 0)])
    assert fluid.global_scope()["table"].ravel().tolist() == [0.5, -0.5, 1]


@pytest.mark.parametrize("seed", [0, 7])
def test_each_device_draws_its_own_random_numbers(seed):
    noise = L.uniform_random([1, 4])
    noise.block.program.random_seed = seed
    program = fluid.CompiledProgram(noise.block.program)
    program.with_data_parallel(places=fluid.cpu_places(5))  # More than there are devices.
    exe = fluid.Executor()
    drawn = [exe.run(program, fetch_list=[noise], return_merged=False)[0] for _ in range(2)]
    assert len(np.unique(drawn)) == 2 * 5 * 4


def test_an_average_can_be_applied_twice():
    w = L.create_parameter([1], "float32", attr=fluid.ParamAttr("w", fluid.initializer.Constant(4)))
    fixed = fluid.ParamAttr("own", fluid.initializer.Constant(4), do_model_average=False)
    fluid.optimizer.SGD(1.0).minimize(w + L.create_parameter([1], "float32", attr=fixed))
    average, exe = fluid.optimizer.ExponentialMovingAverage(0.5), fluid.Executor()
    average.update()
    for program in fluid.default_startup_program(), None, None:
        exe.run(program)
    for _ in range(2):
        with average.apply(exe):
            values = [fluid.global_scope()[name].item() for name in ("w", "own")]
        assert values == pytest.approx([(3 / 4 + 2 / 2) / 0.75, 2])


@pytest.mark.parametrize("spared", [(), ("mul", "matmul")])
def test_mixed_precision_in_two_halves(spared):
    amp, x = fluid.contrib.mixed_precision, fluid.data("x", [1, 1])
    w = L.create_parameter([1, 1], "float32", attr=fluid.initializer.Constant(1))
    lists = amp.AutoMixedPrecisionLists(custom_black_list=spared)
    inner = fluid.optimizer.RecomputeOptimizer(fluid.optimizer.SGD(1.0))
    optimizer = amp.decorator.decorate(inner, lists, 8.0, use_dynamic_loss_scaling=False)
    scale = optimizer.get_loss_scaling()
    optimizer.apply_gradients(optimizer.backward(L.mean(L.mul(x, w))))
    exe, value = fluid.Executor(), np.float32([[0.1]])
    exe.run(fluid.default_startup_program())
    got = exe.run(feed={"x": value}, fetch_list=[optimizer.get_scaled_loss(), scale, w])
    seen = value.item() if spared else value.astype("float16").item()
    assert [x.item() for x in got] == [8 * seen, 8, np.float32(1 - seen)]


def test_print_shows_a_value_that_nothing_reads_and_a_gradient(capsys):
    x = L.data("x", [3], stop_gradient=False)
    L.Print(x + 1, first_n=1, message="unused", summarize=4)
    fluid.append_backward(L.reduce_sum(L.Print(x, print_phase="backward", summarize=2) * 5))
    for _ in range(2):
        fluid.Executor().run(feed={"x": X})
    printed = capsys.readouterr().out
    assert (
        printed.count("unused\n  - shape: [2, 3]\n  - type: float32\n  - data: [1.0 2.0 3.0 4.0]")
        == 1
    )
    assert printed.count("data: [5.0 5.0]") == 2


def test_py_func_sees_and_gives_sequences():
    x = L.data("x", [3], lod_level=1)
    out = x.block.create_var("out", [-1, 1], "int64")
    L.py_func(lambda t: fluid.create_lod_tensor([t.lod()[0]], [[3]]), x, out)
    feed = {"x": fluid.create_lod_tensor(X, [[0, 2]])}
    (got,) = fluid.Executor().run(feed=feed, fetch_list=[out])
    assert (got.ravel().tolist(), got.lod()) == ([0, 0, 2], [[0, 3]])


def test_the_profiler_counts_runs_and_names_ops(tmp_path, capsys):
    y, exe = L.tanh(L.data("x", [3])), fluid.Executor()
    with fluid.profiler.profiler("CPU", "total", tmp_path / "report"):
        for step in range(4):
            if step == 1:
                fluid.profiler.reset_profiler()
            exe.run(feed={"x": X}, fetch_list=[y])
    report = (tmp_path / "report").read_text()
    assert report == capsys.readouterr().out
    assert report.splitlines()[1].split()[0] == "3"
    assert "L.tanh(" in report


def test_a_bad_line_of_a_dataset_is_named(tmp_path):
    (tmp_path / "a").write_text("3 1 2 3\n3 1 2\n")
    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([L.data("x", [3])])
    dataset.set_filelist([str(tmp_path / "a")])
    with pytest.raises(oc.Error, match="a, line 2: expected a count"):
        dataset.load_into_memory()


def test_versions():
    fluid.require_version("1.6.0")
    fluid.require_version("2.0.0", "2.1")
    for bad, cause in ("3.0.0", "1.0 to 2.6"), ("1.x", "1.6.0"):
        with pytest.raises(oc.Error, match=cause):
            fluid.require_version(bad)


def test_only_the_older_data_layer_takes_another_type_than_it_declares():
    ended, strict = L.data("ended", [], dtype="bool"), fluid.data("strict", [None], "bool")
    exe, flags = fluid.Executor(), np.float32([[0, 1]])
    assert exe.run(feed={"ended": flags}, fetch_list=[ended])[0].tolist() == [[False, True]]
    for variable, value in (ended, flags / 2), (strict, flags[0]):
        with pytest.raises(oc.Error, match="is float32"):
            exe.run(feed={variable.name: value}, fetch_list=[variable])


def test_a_parameter_with_a_slash_is_saved_in_a_folder(tmp_path):
    L.create_parameter(
        [1], "float32", attr=fluid.ParamAttr("cell/w", fluid.initializer.Constant(3))
    )
    fluid.Executor().run(fluid.default_startup_program())
    fluid.io.save_params(None, tmp_path / "weights")
    fluid.global_scope().clear()
    fluid.io.load_params(None, tmp_path / "weights")
    assert (tmp_path / "weights" / "cell" / "w").is_file()
    assert fluid.global_scope()["cell/w"].tolist() == [3]
