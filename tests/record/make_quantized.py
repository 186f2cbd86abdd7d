"""Makes the files in quantized/ with Paddle 2.6's own passes, each with what Paddle gave for it."""

from pathlib import Path

import numpy as np
import paddle
from paddle import static
from paddle.base.framework import IrGraph
from paddle.framework import core
from paddle.static import quantization

FOLDER = Path(__file__).parents[1] / "data" / "quantized"
MAGNITUDES = np.float32([3, 1, 0.5, 1, 2])[:, None, None]  # The first leaves a window of 2.
BATCHES = np.random.default_rng(0).normal(size=(5, 2, 3)).astype("float32") * MAGNITUDES
TYPES = {"weight_quantize_type": "channel_wise_abs_max", "quantizable_op_type": ["mul"]}

paddle.enable_static()
place, scope, executor = paddle.CPUPlace(), static.global_scope(), static.Executor()


def build():
    """The graphs for training and for testing, and the names of the loss and of the result."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), paddle.utils.unique_name.guard():
        paddle.seed(0)
        hidden = static.nn.fc(static.data("x", [None, 3]), 4, bias_attr=False, activation="tanh")
        y = static.nn.fc(hidden, 2, bias_attr=False)
        loss, test = y.square().mean(), main.clone(for_test=True)
        paddle.optimizer.SGD(0.1).minimize(loss)
    executor.run(startup)
    graphs = [IrGraph(core.Graph(x.desc), for_test=x is test) for x in (main, test)]
    return *graphs, loss.name, y.name


def keep(name, graph, fetch, batches):
    program = graph.to_program()
    for op in program.global_block().ops:
        op._remove_attr("op_callstack")
    (FOLDER / f"{name}.pdmodel").write_bytes(program.desc.serialize_to_string())
    stored = [x for x in program.list_vars() if x.persistable]
    static.save_vars(executor, str(FOLDER), program, stored, filename=f"{name}.pdiparams")
    results = [executor.run(program, {"x": x}, [fetch])[0] for x in batches]
    after = {f"state/{x.name}": np.array(scope.find_var(x.name).get_tensor()) for x in stored}
    np.savez_compressed(FOLDER / f"{name}.npz", x=batches, fetch=fetch, expect=results, **after)


FOLDER.mkdir(exist_ok=True)
train, test, loss, y = build()
for graph in (train, test):
    quantization.QuantizationTransformPass(
        scope, place, activation_quantize_type="range_abs_max", window_size=2, **TYPES
    ).apply(graph)
quantization.OutScaleForTrainingPass(scope, place).apply(train)
keep("training", train, loss, BATCHES)
quantization.OutScaleForInferencePass(scope).apply(test)
quantization.QuantizationFreezePass(scope, place, **TYPES).apply(test)
keep("frozen", test, y, BATCHES[:1])

train, test, loss, y = build()
for graph in (train, test):
    quantization.QuantizationTransformPassV2(
        scope, place, activation_quantize_type="moving_average_abs_max", **TYPES
    ).apply(graph)
executor.run(train.to_program(), {"x": BATCHES[0]})
quantization.QuantWeightPass(scope, place).apply(test)
keep("linear", test, y, BATCHES[:1])
