"""Programs that Paddle's passes have quantised. record/make_quantized.py made the files."""

import numpy as np
import pytest
from helpers import assert_close, floats
from paths import DATA

import opcompiler as oc

FOLDER = DATA / "quantized"


def assert_runs_as_in_paddle(model, case):
    for x, expected in zip(case["x"], case["expect"], strict=True):
        assert_close(model.run({"x": x}, [str(case["fetch"])])[0], expected)
    for name in model.scope:
        if f"state/{name}" in case:
            assert_close(model.scope[name], case[f"state/{name}"])


@pytest.mark.parametrize("name", ["frozen", "linear"])
def test_for_inference(name, tmp_path):
    model, case = oc.load(FOLDER / f"{name}.pdmodel"), np.load(FOLDER / f"{name}.npz")
    assert not any("scale" in x.name for x in model.program.all_parameters())
    oc.save(model, tmp_path / "again.oc")
    assert_runs_as_in_paddle(oc.load(tmp_path / "again.oc"), case)


def test_training_goes_on_with_paddles_losses_weights_and_scales():
    model, case = oc.load(FOLDER / "training.pdmodel"), np.load(FOLDER / "training.npz")
    with oc.program_guard(model.program, oc.Program()):
        oc.optimizer.SGD(0.1).minimize(model.program.global_block().var(str(case["fetch"])))
    assert_runs_as_in_paddle(model, case)


def test_a_gradient_passes_a_pair_whose_scale_is_zero():
    block, x = oc.default_main_program().global_block(), oc.data("x", [2])
    x.stop_gradient = False
    levels, scale, y = map(block.create_var, ["levels", "scale", "y"])
    block.append_op("fake_quantize_abs_max", {"X": x}, {"Out": levels, "OutScale": scale})
    inputs = {"X": levels, "Scale": scale}
    block.append_op("fake_dequantize_max_abs", inputs, {"Out": y}, {"max_range": 127})
    (slope,) = oc.Executor().run(feed={"x": floats(0, 0)}, fetch_list=oc.gradients(y, x))
    assert_close(slope, [1, 1])
