"""Paddle 1's training loops, which run the same here and in Paddle 1.8.5.

Run by a Python with that Paddle, this file records tests/cases/fluid-loop.json.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from fluid_scripts import L, afresh, fit_a_line, fluid, generator, record, started


def batches(sizes, width=3):
    random = generator("batches")
    return [(random.randn(n, width).astype("f"), random.randn(n, 1).astype("f")) for n in sizes]


def inputs():
    return L.data("x", [3]), L.data("y", [1])


def regression(x, y):
    return L.mean(L.square_error_cost(L.fc(x, 1), y))


def flat(*values):
    return [float(x) for value in values for x in np.ravel(np.array(value))]


def weights():
    parameters = fluid.default_main_program().all_parameters()
    return flat(*(fluid.executor._fetch_var(x.name) for x in parameters))


def epochs(reader, run, count=2):
    seen = []
    for _ in range(count):
        reader.start()
        try:
            while True:
                seen += flat(*run())
        except fluid.core.EOFException:
            reader.reset()
    return seen


def started_reader():
    """Its sequences are shorter than declared, as scripts' are."""
    reader = L.py_reader(4, [[-1, 9, 2], [-1, 1]], ["float32", "float32"])
    x, y = L.read_file(reader)
    loss = regression(L.reduce_max(x, 1), y)
    fluid.optimizer.SGD(0.1).minimize(loss)
    exe = started(fluid.default_startup_program())
    reader.decorate_tensor_provider(
        lambda: ([x.reshape(2, 3, 2), y] for x, y in batches([2, 2, 2], 6))
    )
    return epochs(reader, lambda: exe.run(fetch_list=[loss]))


def on_two_devices():
    """Each device has its own moments and loss, and the second has the smaller part."""
    x, y = inputs()
    errors = L.square_error_cost(L.fc(L.batch_norm(L.fc(x, 2, bias_attr=False)), 1), y)
    loss, rate = L.reduce_sum(errors), L.exponential_decay(0.05, 1, 0.5)
    fluid.optimizer.Momentum(rate, 0.9).minimize(loss)
    exe, seen = started(fluid.default_startup_program()), []
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    for x, y in batches([7, 7]):
        seen += flat(*exe.run(program, {"x": x, "y": y}, [loss.name, errors.name, rate.name]))
    return seen + weights()


def loader_on_two_devices():
    """The fifth batch has no partner, and is dropped."""
    x, y = inputs()
    loader = fluid.io.DataLoader.from_generator([x, y], 4, iterable=False)
    loss = regression(x, y)
    fluid.optimizer.SGD(0.1).minimize(loss)
    exe = started(fluid.default_startup_program())
    program = fluid.CompiledProgram(fluid.default_main_program())
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    loader.set_batch_generator(lambda: iter(batches([2] * 5)))
    return epochs(loader, lambda: exe.run(program, fetch_list=[loss.name]), 1) + weights()


def averaged(make, steps):
    loss = regression(*inputs())
    fluid.optimizer.SGD(0.1).minimize(loss)
    average = make()
    exe = started(fluid.default_startup_program())
    for x, y in batches([2] * steps):
        exe.run(feed={"x": x, "y": y})
    with average.apply(exe):
        inside = weights()
    return inside + weights()


def exponential_average():
    def make():
        steps = L.cast(L.autoincreased_step_counter(), "float32")
        average = fluid.optimizer.ExponentialMovingAverage(0.3, steps)
        average.update()
        return average

    return averaged(make, 4)


def windowed_average():
    return averaged(lambda: fluid.optimizer.ModelAverage(0.5, 2, 3), 11)


def python_function():
    x, y = inputs()
    hidden = L.fc(x, 2)
    out = hidden.block.create_var(name="out", shape=[-1, 2], dtype="float32")
    L.py_func(
        lambda h: np.tanh(h), hidden, out, lambda t, g: np.array(g) * (1 - np.square(t)), hidden
    )
    loss, seen = regression(out, y), []
    L.py_func(lambda value: seen.extend(flat(value)), loss, None)
    fluid.optimizer.SGD(0.1).minimize(loss)
    exe = started(fluid.default_startup_program())
    for x, y in batches([2, 2]):
        exe.run(feed={"x": x, "y": y})
    return seen + weights()


def own_rates():
    """A rate for one parameter, and a decay after the step, as ERNIE has them."""
    main, loss = fluid.default_main_program(), regression(*inputs())
    weight = main.all_parameters()[0]
    weight.optimize_attr["learning_rate"] *= 3
    with main._lr_schedule_guard():
        rate = 0.1 / (1 + L.learning_rate_scheduler._decay_step_counter())
    optimizer = fluid.optimizer.Adam(rate)
    optimizer._learning_rate_map[main] = rate
    before = weight * 1.0
    before.stop_gradient = True
    optimizer.minimize(loss)
    with main._optimized_guard([weight]):
        L.assign(weight - before * 0.5 * rate, weight)
    exe, test = started(fluid.default_startup_program()), main.clone(for_test=True)
    for program, (x, y) in zip([main, test, main], batches([2, 2, 2])):  # noqa: B905 - Python 3.7
        exe.run(program, {"x": x, "y": y}, [loss])
    return weights()


def looking_ahead():
    x, y = inputs()
    loss = L.mean(L.square_error_cost(L.fc(x, 1, param_attr=fluid.initializer.Constant(1)), y))
    fluid.optimizer.LookaheadOptimizer(fluid.optimizer.SGD(0.1), 0.25, 2).minimize(loss)
    exe = started(fluid.default_startup_program())
    for x, y in batches([2] * 5):
        exe.run(feed={"x": x, "y": y})
    return weights()


def from_files():
    words, y = L.data("words", [1], dtype="int64", lod_level=1), L.data("y", [1])
    loss = regression(L.sequence_pool(L.embedding(words, [6, 2]), "sum"), y)
    fluid.optimizer.SGD(0.1).minimize(loss)
    exe = started(fluid.default_startup_program())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "part-0")
        path.write_text("2,1,5,1,0.5\n1,3,1,-1\n3,2,2,4,1,2\n")
        dataset = fluid.DatasetFactory().create_dataset()
        dataset.set_use_var([words, y])
        dataset.set_batch_size(2)
        dataset.set_pipe_command("tr , ' '")
        dataset.set_filelist([str(path)])
        exe.train_from_dataset(fluid.default_main_program(), dataset)
    return weights()


def stored_statistics():
    """The optimizer steps them by the batch's own."""
    x, y = inputs()
    starts = {"batch_size": 9.0, "batch_sum": 2.0, "batch_square": 20.0, "bias": 0.5}
    x = L.fc(L.data_norm(x), 3)
    x = L.data_norm(x, "tanh", param_attr=starts, name="own", enable_scale_and_shift=True)
    loss = regression(x, y)
    fluid.optimizer.SGD(0.1).minimize(loss)
    exe = started(fluid.default_startup_program())
    losses = [exe.run(feed={"x": x, "y": y}, fetch_list=[loss]) for x, y in batches([4, 4, 4])]
    return flat(*losses) + weights()


def cell_states():
    """`fc` is given both results of an LSTM, and only the first passes a gradient back."""
    x, y = L.data("x", [12], lod_level=1), L.data("y", [1])
    both = L.fc(L.dynamic_lstm(x, 12), 12)
    loss = regression(L.sequence_pool(L.fc(L.dynamic_lstmp(both, 12, 2), 2), "sum"), y)
    fluid.optimizer.SGD(0.1).minimize(loss)
    exe, [(rows, y)] = started(fluid.default_startup_program()), batches([5], 12)
    feed = {"x": fluid.create_lod_tensor(rows, [[2, 3]], fluid.CPUPlace()), "y": y[:2]}
    return flat(*(exe.run(feed=feed, fetch_list=[loss]) for _ in range(3)))


def spare_axes():
    """`fc` flattens what it is fed, and not what was declared."""
    result = L.fc(L.tanh(inputs()[0]), 2)
    exe, [(x, _)] = started(fluid.default_startup_program()), batches([2])
    (value,) = exe.run(feed={"x": x[:, None]}, fetch_list=[result])
    return flat(value.shape, value)


def persistable_input():
    """Scripts mark all that they might fetch, and then save their state."""
    x = inputs()[0]
    total, x.persistable = L.reduce_sum(L.fc(x, 1)), True
    exe = started(fluid.default_startup_program())
    totals = [exe.run(feed={"x": x}, fetch_list=[total]) for x, _ in batches([2, 3])]
    with tempfile.TemporaryDirectory() as folder:
        fluid.io.save_persistables(exe, folder)
        exe.run(fluid.default_startup_program())
        fluid.io.load_persistables(exe, folder)
    return flat(*totals) + weights()


def memory_estimate():
    L.relu(L.scale(L.data("x", [300])))
    return list(fluid.contrib.memory_usage(fluid.default_main_program(), 10)[:2])


LOOPS = [
    *(started_reader, on_two_devices, loader_on_two_devices, exponential_average),
    *(windowed_average, python_function, own_rates, looking_ahead, from_files, memory_estimate),
    *(stored_statistics, cell_states, spare_axes, persistable_input),
]
OPTIMIZERS = [
    "LambOptimizer(0.05, 0.1, exclude_from_weight_decay_fn=lambda x: 'b_' in x.name)",
    "LarsMomentum(0.5, 0.9, 0.1, 0.0)",
]
NAMES = [loop.__name__ for loop in LOOPS] + OPTIMIZERS


def outcome(name):
    return afresh(fit_a_line, name) if name in OPTIMIZERS else afresh(globals()[name])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # Paddle leaves files in the working folder.
        record("fluid-loop.json", {name: outcome(name) for name in NAMES})
