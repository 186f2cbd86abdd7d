import json
import os

import numpy as np
import paths
import pytest
import safetensors
import safetensors.numpy
from helpers import assert_close, floats, noise, run, start

import opcompiler as oc
from opcompiler import layers

SAMPLE = paths.DATA / "format-1.oc"


@pytest.fixture
def saved(tmp_path):
    y = layers.fc(oc.data("x", [None, 3]), 2, param_attr="w")
    start()
    oc.save(oc.default_main_program(), tmp_path / "model")
    return tmp_path / "model", y


def test_the_sample_of_format_1_opens_whole():
    """It holds a step of gradient descent on sum((x @ w) ** 2), from w = (1, 2)."""
    model = oc.load(SAMPLE)
    block = model.program.global_block()
    assert (model.feed_names, model.program.random_seed) == (["x"], 5)
    assert (block.var("w").learning_rate, block.ops[0].scope) == (0.5, "net")
    assert block.ops[0].origin == "sample.py:6"
    assert "@random" in model.scope
    loss, steps, half = model.run({"x": floats([1, 1])})
    assert (loss, steps.tolist(), half, half.dtype) == (9, [2**40 + 2], 1.5, "bfloat16")
    assert_close(model.scope["w"], [[0.94], [1.94]])
    assert "gradients" not in str(model.program.clone(for_test=True))


def test_the_sample_of_format_2_opens_whole():
    model = oc.load(paths.DATA / "format-2.oc")
    assert (model.feed_names, model.fetch_names) == (["x"], ["y"])
    (loop,) = (op for op in model.program.global_block().ops if op.bodies)
    assert [op.type for op in loop.bodies["turn"].ops] == ["reduce_sum", "cast", "oc.cond"]
    assert model.run({"x": [1, 1]})[0].tolist() == [16, 9]  # Times w while the sum is under 10.


def test_the_sample_of_format_3_opens_whole():
    model = oc.load(paths.DATA / "format-3.oc")
    assert model.program.global_block().var("x").lod_level == 1
    (sums,) = model.run({"x": oc.create_lod_tensor(floats([1], [2], [3]), [[2, 1]])})
    assert sums.tolist() == [[6], [6]]  # Twice the sum of each sequence.


def test_a_loaded_model_has_its_own_scope(saved):
    path, y = saved
    (want,), model = run([y], x=noise(4, 3)), oc.load(path)
    oc.global_scope().clear()
    feed = {"x": noise(4, 3)}
    assert (model.feed_names, model.fetch_names) == (["x"], [y.name])
    assert_close(model.run(feed)[0], want)
    assert_close(oc.Executor().run(model.program.clone(), feed, [y.name])[0], want)
    compiled = oc.compile(model.program, model.fetch_names)
    assert_close(compiled.fn(compiled.state, feed)[0][0], want)


def test_random_state_resumes(tmp_path):
    y, feed = layers.dropout(oc.data("x", [64]), 0.5), {"x": np.ones(64, "float32")}
    run([y], **feed)
    oc.save(oc.default_main_program(), tmp_path / "model")
    assert_close(oc.load(tmp_path / "model").run(feed), run([y], **feed))


def test_weights_are_plain_safetensors(saved):
    assert_close(safetensors.numpy.load_file(saved[0])["state/w"], oc.global_scope()["w"])


def test_saving_before_startup_is_refused(tmp_path):
    layers.fc(oc.data("x", [None, 3]), 2, param_attr="w")
    with pytest.raises(oc.Error, match=r"no value for w: .*run the startup program"):
        oc.save(oc.default_main_program(), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path, before = saved[0], saved[0].read_bytes()
    oc.global_scope()["w"] = noise(3, 2)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(oc.Error, match="model: No space left"):
        oc.save(oc.default_main_program(), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_every_truncation_is_refused_by_name(saved):
    path, content = saved[0], saved[0].read_bytes()
    for size in [*range(0, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(oc.Error, match="model: the file is"):
            oc.load(path)


def test_a_header_that_claims_more_than_the_file_holds(tmp_path):
    tensor = {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}
    header = json.dumps({"state/w": tensor}).encode()
    for length in (len(header), 2**60):
        (tmp_path / "huge").write_bytes(length.to_bytes(8, "little") + header)
        with pytest.raises(oc.Error, match="huge: the file is truncated or damaged"):
            oc.load(tmp_path / "huge")


@pytest.mark.parametrize(
    ("metadata", "tensors", "cause"),
    [
        ({"opcompiler": "4"}, {}, "format version '4' .* upgrade"),
        ({"opcompiler": None}, {}, "holds no opcompiler program"),
        ({"program": "what"}, {}, "line 1 of the program"),
        ({"fetch_names": "7"}, {}, "no readable fetch_names"),
        ({}, {"state/w": noise(2, 3)}, r"do not match the program: it has w: float32\[3, 2\]"),
        ({}, {"state/w": None}, "no value for w"),
        ({}, {"state/other": noise(1)}, "no variable 'other'"),
    ],
)
def test_contents_that_do_not_fit(saved, metadata, tensors, cause):
    path = saved[0]
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | metadata
    tensors = safetensors.numpy.load_file(path) | tensors
    present = ({k: v for k, v in part.items() if v is not None} for part in (tensors, metadata))
    path.write_bytes(safetensors.numpy.save(*present))
    with pytest.raises(oc.Error, match=f"model: .*{cause}"):
        oc.load(path)


def test_what_is_no_model_at_all(tmp_path):
    (tmp_path / "notes.txt").write_text("Dear diary, today I saved a model.")
    with pytest.raises(ValueError, match=r"notes\.txt: the file is not a model"):
        oc.load(tmp_path / "notes.txt")
    with pytest.raises(FileNotFoundError, match="absent: No such file") as caught:
        oc.load(tmp_path / "absent")
    assert isinstance(caught.value, oc.Error)
    with pytest.raises(oc.Error, match=tmp_path.name):
        oc.load(tmp_path)


@pytest.mark.parametrize(("code", "size"), [("U16", 2), ("F8_E4M3", 1)])
def test_a_stored_type_that_no_program_holds_is_refused_with_the_file(code, size, tmp_path):
    about = {
        "opcompiler": "3",
        "program": "persistable w: ?",
        "feed_names": "[]",
        "fetch_names": "[]",
    }
    tensor = {"dtype": code, "shape": [1], "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": about, "state/w": tensor}).encode()
    (tmp_path / "odd.oc").write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    with pytest.raises(oc.Error, match=r"odd\.oc: "):
        oc.load(tmp_path / "odd.oc")


def test_complex_state_is_saved_in_single_precision_and_refused_in_double(tmp_path):
    def saved(dtype):
        program = oc.Program()
        program.global_block().create_var("w", [2], dtype, persistable=True)
        oc.global_scope()["w"] = np.array([1 + 2j, 3j], dtype)
        oc.save(program, tmp_path / "file")

    saved("complex64")
    with pytest.raises(oc.Error, match="complex128"):
        saved("complex128")
    assert oc.load(tmp_path / "file").scope["w"].tolist() == [1 + 2j, 3j]
