"""Saves small programs with control flow, and Paddle's results for them, in control_flow/.

Run it with Paddle 2.6, and again with Paddle 1.8. For each program, NAME.npz holds `RUN/feed/NAME`,
`RUN/out/NUMBER` and, where Paddle's eager mode gives one, `RUN/grad`: that of the sum of the
squares of the first output, by x.
"""

import importlib
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import paddle

FOLDER = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "data" / "control_flow"
OLD = paddle.__version__.startswith("1.")
STATIC = importlib.import_module("paddle.fluid" if OLD else "paddle.static")
RANDOM = np.random.RandomState(0)
FEEDS = [
    {"x": (RANDOM.rand(rows, 3) * 2 + shift).astype("float32"), "n": np.array([n], "int64")}
    for rows, shift, n in [(4, -0.5, 3), (4, -2.0, 0), (4, 0.5, 1), (2, -0.7, 20)]
]


def save(name, program, outputs, gradient=None):
    """Writes the program without the call stacks that Paddle notes, and the results."""
    results = {}
    for number, feed in enumerate(FEEDS):
        feed = {k: v for k, v in feed.items() if program.global_block().has_var(k)}
        results.update({f"{number}/feed/{k}": v for k, v in feed.items()})
        # Paddle would start from the arrays that the run before left in its executor and scope.
        executor = STATIC.Executor(STATIC.cpu_places(1)[0])
        with STATIC.scope_guard(STATIC.Scope()):
            values = executor.run(program, feed, outputs)
        for index, value in enumerate(values):
            results[f"{number}/out/{index}"] = value
        if gradient:
            results[f"{number}/grad"] = gradient[number]
    for block in program.blocks:
        for op in block.ops:
            op.desc.remove_attr("op_callstack")
        block.desc.append_op()  # Paddle 1.8 writes a block anew only if it has gained an op.
        block.desc._remove_op(len(block.ops), len(block.ops) + 1)
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.pdmodel").write_bytes(program.desc.serialize_to_string())
    np.savez_compressed(FOLDER / f"{name}.npz", **results)


# Python, for paddle.jit.to_static.


def python_if(x, n):
    if x.sum() > 0:
        y = paddle.log(x.sum()) * x
        if n > 2:
            y = y * y
    else:
        y = x - 1
    if x.mean() > 1:
        return y + 1
    return y


def python_shapes(x, n):
    y = x[:1] if n > 2 else x * 2
    i = n * 0
    while i < n:
        y = paddle.concat([y, y[-1:] * 0.5])
        i += 1
    return y


def python_break(x, n):
    rows = [x.mean(0)]
    for i in range(paddle.shape(x)[0]):
        if x[i].sum() > n.astype("float32"):
            break
        rows.append(x[i] * x[i])
    return paddle.stack(rows), paddle.concat(rows)


def python_append(x, n):
    rows = []
    state = x * 1
    for _ in range(n):
        step = paddle.tanh(state)
        state = step + x
        rows.append(step * 2)
    rows.append(state)
    return paddle.stack(rows, axis=1), rows[0] * 1


def python_rows(x, n):
    total = 0.0
    for i in range(paddle.shape(x)[0]):
        total = total * 0.5 + x[i]
    return total, n + 1


def python_pop(x, n):
    rows = [x * 1, x * 2]
    for i in range(n):
        rows.append(x * paddle.to_tensor(i).astype("float32"))
    rows.pop(0)
    return paddle.concat(rows, axis=1)


def python_nested(x, n):
    rows = [x * 1]
    for i in range(n % 4):
        for _ in range(i + 1):
            x = paddle.sin(x)
            rows.append(x)
    return paddle.stack(rows), rows[-1] * 1


def from_python(function):
    paddle.disable_static()
    gradients = []
    for feed in FEEDS:
        x = paddle.to_tensor(feed["x"], stop_gradient=False)
        out = function(x, paddle.to_tensor(feed["n"]))
        (out[0] if isinstance(out, tuple) else out).square().sum().backward()
        gradients.append(x.grad.numpy())
    spec = paddle.static.InputSpec
    inputs = [spec([None, 3], name="x"), spec([1], "int64", name="n")]
    with tempfile.TemporaryDirectory() as folder:
        static = paddle.jit.to_static(function, input_spec=inputs, full_graph=True)
        paddle.jit.save(static, f"{folder}/model")
        paddle.enable_static()
        executor = paddle.static.Executor()
        program, _, outputs = paddle.static.load_inference_model(f"{folder}/model", executor)
    save(function.__name__, program, outputs, gradients)


# Layers, which both versions have.


def branches(nn, ops, x, n):
    total = ops.sum(x)
    a, b = nn.cond(total > 0, lambda: (x * 2, n + 1), lambda: (x - 1, n))
    c = nn.case([(total > 15, lambda: x + 10), (total > 0, lambda: x * x)], lambda: x * -1)
    d = nn.switch_case(n, {0: lambda: a + 1, 3: lambda: a * 3, 1: lambda: a - c})
    return [a, b, c, d]


def loops(nn, ops, x, n):
    def turn(i, y):
        y = nn.cond(ops.sum(y) > 2, lambda: y * 0.5, lambda: y + x * x)
        return [i + 1, y]

    return nn.while_loop(lambda i, y: i < n, turn, [n * 0, x * 1])


def blocks(nn, ops, x, n):
    """While and Switch, which write the variables around them."""
    i, last = nn.fill_constant([1], "int64", 0), nn.create_tensor("float32")
    rows, running = nn.array_write(x, i), nn.less_equal(i, n)
    with nn.While(running).block():
        row = nn.array_read(rows, i)
        with nn.Switch() as switch:
            with switch.case(ops.sum(row) > 10):
                nn.assign(row * 0.25, last)
            with switch.case(ops.sum(row) > 0):
                nn.assign(row * 2, last)
            with switch.default():
                nn.assign(row + 1, last)
        nn.array_write(last, nn.increment(i), rows)
        nn.less_equal(i, n, cond=running)
    joined, sizes = nn.tensor_array_to_tensor(rows, axis=1)
    stacked, counts = nn.tensor_array_to_tensor(rows, axis=0, use_stack=True)
    return [joined, sizes, stacked, counts, last, nn.array_length(rows)]


def scalars(nn, ops, x, n):
    """What had the shape [1] in Paddle 1 and is now a scalar, where its shape matters."""
    rows, columns = nn.shape(x)[0], nn.shape(x)[1]
    labels = nn.cast(x[:, :1] > 0, "int64")
    chosen = nn.cond(n > 2, lambda: nn.mean(x), lambda: nn.reduce_min(x))
    return [
        nn.reshape(x, nn.concat([columns, rows])),
        nn.reshape(x, [columns, rows, -1]),
        nn.stack([rows, columns * 2], axis=1),
        nn.concat([nn.mean(x), nn.sqrt(ops.sum(x * x)), nn.accuracy(x, labels), chosen]),
        nn.expand(nn.matmul(x[0], x[1]), [rows]),
    ]


def recurrences(nn, ops, x, n):
    """A StaticRNN and a DynamicRNN, whose sequences are the columns of x and their ends."""
    columns, static = nn.transpose(x, [1, 0]), nn.StaticRNN()
    steps = nn.unsqueeze(x, [2]) + nn.cast(n, "float32")
    with static.step():
        row, total = static.step_input(steps), static.memory(shape=[-1, 1], batch_ref=steps)
        static.update_memory(total, nn.tanh(row - total))
        static.output(total)
    lengths = nn.assign(np.array([1, 2, 2], "int64"))
    words = nn.sequence_unpad(nn.unsqueeze(columns, [2]), lengths)
    first, dynamic = nn.reduce_sum(columns, 1, keep_dim=True), nn.DynamicRNN()
    with dynamic.block():
        word, whole = dynamic.step_input(words), dynamic.static_input(words)
        memories = [
            dynamic.memory(first, need_reorder=True),
            dynamic.memory(first),
            dynamic.memory(shape=[1], value=0.5),
        ]
        mixed = word * memories[0] + memories[1] * memories[2] - nn.sequence_pool(whole, "sum")
        for memory in memories:
            dynamic.update_memory(memory, nn.tanh(mixed + memory))
        dynamic.output(mixed)
    return [static(), nn.sequence_pool(dynamic(), "sum")]


def from_layers(build):
    nn = STATIC.layers if OLD else STATIC.nn
    ops = types.SimpleNamespace(sum=nn.reduce_sum if OLD else paddle.sum)
    program, executor = STATIC.Program(), STATIC.Executor(STATIC.cpu_places(1)[0])
    with STATIC.program_guard(program), tempfile.TemporaryDirectory() as folder:
        x, n = STATIC.data("x", [-1, 3]), STATIC.data("n", [1], "int64")
        outputs = build(nn, ops, x, n)
        io, path = STATIC.io, f"{folder}/model"
        io.save_inference_model(path, ["x", "n"] if OLD else [x, n], outputs, executor)
        program, _, outputs = io.load_inference_model(path, executor)
    save(f"{build.__name__}{18 if OLD else 26}", program, outputs)


def with_assertions():
    """Saved whole, as for training: saving for inference mostly prunes an `assert`."""
    program = STATIC.Program()
    with STATIC.program_guard(program):
        x = STATIC.data("x", [-1, 3])
        finite = paddle.isfinite(x).all()
        STATIC.nn.control_flow.Assert(finite, [x])
        y = x * 2 + 1
    save("assertions", program, [finite, y])


if __name__ == "__main__":
    for name, function in list(globals().items()):
        if name.startswith("python_") and not OLD:
            from_python(function)
    for build in [branches, loops] + [blocks, scalars, recurrences] * OLD:
        from_layers(build)
    if not OLD:
        with_assertions()
