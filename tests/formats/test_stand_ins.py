"""Graphs that take a WAV file or hold quantised weights, which programs have no types for."""

import io
import json
import wave

import numpy as np
import pytest
from case_format import cases_of
from google.protobuf import text_format
from helpers import assert_close

import opcompiler as oc
from opcompiler.cli.feeding import read_feed
from opcompiler.formats.graphdef import schema

CASES = {case["id"]: case for case in cases_of("tensorflow")}


def load(name, folder):
    (folder / "graph.pbtxt").write_text(CASES[name]["graph"])
    return oc.load(folder / "graph.pbtxt")


def wav(samples):
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((samples.shape[1], 2, 44100, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return content.getvalue()


@pytest.mark.parametrize("name", ["kws_crnn", "kws_ds_cnn"])
def test_a_keyword_spotter_runs_from_its_file(name, models):
    folder = models / name
    model = oc.load(folder / json.loads((folder / "about.json").read_text())["path"])
    (got,) = model.run({"wav_data:0": (folder / "input.wav").read_bytes()})
    assert_close(got, np.load(folder / "case.npz")["expect/labels_softmax"], 1e-4)


def test_files_of_many_lengths_share_their_code(tmp_path):
    model, random = load("DecodeWav/all-samples", tmp_path), np.random.default_rng(0)
    for count in (40, 31, 35, 38, 33, 36):
        samples = random.integers(-(2**15), 2**15, (count, 3))
        audio, rate = model.run({"in": wav(samples)})
        np.testing.assert_array_equal(audio, samples / 2**15)
        assert rate == 44100
    assert model.executor.compile_count <= 4  # Each of two stages, exactly and then with bounds.


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"WAVE", b"AVI ", "not a WAV file"),
        (b"data", b"LIST", "no data chunk"),
        (b"fmt \x10\0\0\0\1", b"fmt \x10\0\0\0\3", "encoding 3"),
    ],
)
def test_a_file_that_cannot_be_decoded_is_refused(old, new, cause, tmp_path):
    with pytest.raises(oc.Error, match=cause):
        load("DecodeWav/all-samples", tmp_path).run({"in": wav(np.ones((4, 1))).replace(old, new)})


def test_the_command_line_gives_a_wav_file_only_to_an_input_of_bytes(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(wav(np.ones((4, 1))))
    feed = read_feed(load("DecodeWav/all-samples", tmp_path), [str(path)], None)
    assert feed["in"].tobytes() == path.read_bytes()
    with pytest.raises(oc.Error, match="takes no WAV file"):
        read_feed(load("Dequantize/weights", tmp_path), [str(path)], None)


@pytest.mark.parametrize(
    ("name", "wanted"), [("Dequantize/weights", "quint8"), ("Mfcc/of-a-short-file", "string")]
)
def test_a_written_graph_has_its_types_back(name, wanted, tmp_path):
    def nodes(text):
        graph = text_format.Parse(text, schema.GraphDef())
        typed = (node for node in graph.node if "dtype" in node.attr)
        return [x for x in typed if schema.get_attr(x.attr["dtype"]) == wanted]

    oc.tf.write_graph(load(name, tmp_path), tmp_path, "again.pbtxt")
    assert nodes((tmp_path / "again.pbtxt").read_text()) == nodes(CASES[name]["graph"]) != []
