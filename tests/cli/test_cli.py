import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import paths
import pytest
from helpers import assert_close

import opcompiler as oc
from opcompiler import cli, fluid, layers
from opcompiler.cli import output

MODEL = paths.DATA / "small.pdmodel"
CASE = dict(np.load(MODEL.with_suffix(".npz")))
SHAPES = "--shape", "image=2,2,6,6", "--shape", "shift=2,3"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in an empty folder. Returns what it printed, or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["opcompiler", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code or capsys.readouterr().out

    return run


def test_demo_beats_a_constant_and_writes_hlo(command):
    errors = dict(re.findall(r"(model|constant) +([\d.]+)", command("demo")))
    assert float(errors["model"]) < 0.8 * float(errors["constant"])
    assert "transpose(jvp(network/matmul_v2#0))" in Path("demo.hlo").read_text()


def test_run_takes_arrays_as_numpy_saves_them(command):
    np.save("image.npy", np.asfortranarray(CASE["image"], float))
    np.savez_compressed("rest.npz", shift=CASE["shift"])
    printed = command(
        "run", MODEL, "--feed", "image=image.npy", "--feed", "rest.npz", "-o", "o.npz"
    )
    assert "float32[3, 3]" in printed
    assert_close(next(iter(np.load("o.npz").values())), CASE["probabilities"])


def test_run_prints_any_variable(command):
    assert command("run", MODEL, "--shape", "shift=1,3", "--fetch", "shift") == (
        "shift: float32[1, 3]\n[[0. 0. 0.]]\n"
    )


def test_what_show_prints_is_the_program(command):
    printed = command("show", MODEL)
    assert printed.startswith("# inputs: shift: float32[?, 3], image: float32[?, 2, 6, 6]\n")
    assert str(oc.Program.parse(printed)) == str(oc.load(MODEL).program)


def test_prepare_leaves_a_later_run_nothing_to_compile(command, monkeypatch, compiles):
    ranges = "--shape", "image=1:9:2,2,6,6", "--shape", "shift=1:9:2,3"
    assert "the cache is off" in command("prepare", MODEL, *ranges)
    monkeypatch.setenv("OPCOMPILER_CACHE", "cache")
    assert "FIRST:LAST" in command("prepare", MODEL, "--shape", "image=1:9:0,2,6,6")
    assert "image[9, 2, 6, 6]" in command("prepare", MODEL, *ranges)
    compiles.clear()
    assert "float32[2" in command("run", MODEL, *SHAPES)
    assert not compiles


def test_hlo(command):
    assert "body/conv2d#4" in command("hlo", MODEL, *SHAPES)
    command("hlo", MODEL, *SHAPES, "--stage", "optimized", "-o", "out.txt")
    assert "fusion" in Path("out.txt").read_text()


def test_ops(command):
    assert re.search(r"^segment_pool +Reduces", command("ops"), re.MULTILINE)
    assert "pooltype = 'SUM', one of ['SUM', 'MEAN', 'MAX', 'MIN']" in command(
        "ops", "segment_pool"
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "absent"], "absent: No such file"),
        (["ops", "sofmax"], "did you mean 'softmax'"),
        (["hlo", MODEL], "give --shape"),
        (["explore", MODEL], "give --shape"),
        (["profile", MODEL, "--shape", "shift=2,3"], "the feed has no value for image"),
        (["run", MODEL], "the feed has no value for"),
        (["run", MODEL, "--shape", "image=1x2"], "--shape takes NAME=SIZE"),
        (["run", MODEL, "--shape", "imge=1"], "did you mean 'image'"),
        (["run", MODEL, "--feed", "image=absent.npy"], "absent.npy: No such file"),
        (["run", MODEL, "--feed", f"image={MODEL}"], "not a whole .npy or .npz"),
        (["run", MODEL, "--feed", "image=cut.npy"], "cut.npy: this is not a whole"),
        (["run", MODEL, "--feed", "whole.npy"], "say which of"),
    ],
)
def test_refusals(command, arguments, cause):
    np.save("whole.npy", CASE["image"])
    Path("cut.npy").write_bytes(Path("whole.npy").read_bytes()[:-1])
    message = command(*arguments)
    assert message.startswith("error: ")
    assert cause in message


def test_an_error_has_no_traceback_and_a_failing_status(tmp_path):
    command = [sys.executable, "-m", "opcompiler", "show", "absent"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith("error: absent: No such file or directory\n")
    assert "Traceback" not in result.stderr


def test_reports_as_json(command):
    def strict(*arguments):
        return json.loads(command(*arguments, "--json"), parse_constant=pytest.fail)

    np.save("shift.npy", [[1, np.nan, -np.inf]])
    assert strict("run", MODEL, "--feed", "shift=shift.npy", "--fetch", "shift")["results"] == [
        {"name": "shift", "dtype": "float32", "shape": [1, 3], "value": [[1, "nan", "-inf"]]}
    ]
    shown = strict("show", MODEL)
    assert shown["variables"]["image"]["shape"] == [None, 2, 6, 6]
    assert (shown["ops"][4]["type"], shown["ops"][4]["scope"]) == ("conv2d", "body")
    assert strict("strip", MODEL, "-o", "cut.oc")["ops_before"] == len(shown["ops"])
    assert "body/conv2d#4" in strict("hlo", MODEL, *SHAPES)["text"]
    profile = strict("profile", MODEL, *SHAPES, "--repeats", 1)
    assert any("body/conv2d#4" in fusion["forward"] for fusion in profile["fusions"])


def test_explore_and_profile_find_the_source_beside_the_model(command):
    source = 'y = oc.layers.tanh(oc.data("x", [3]))'
    Path("net.py").write_text(source)
    exec(compile(source, "net.py", "exec"), {"oc": oc})
    oc.save(oc.default_main_program(), "net.oc")
    assert command("explore", "net.oc", "-o", "net.html") == "Wrote net.html\n"
    assert json.dumps(source) in Path("net.html").read_text("utf-8")
    assert re.search(rf"tanh#0 +net.py:1.*  {re.escape(source)}", command("profile", "net.oc"))


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")  # As CI services set, for their pipes.
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with output.progress("Loading") as now:
        now("Compiling [x]")
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "Compiling [x]" in printed.err if is_terminal else printed.err == ""


@pytest.fixture
def doubling(command):
    oc.data("x", [None, 2]) * 2
    oc.save(oc.default_main_program(), "m.oc")
    return lambda *arguments: command("run", "m.oc", *arguments)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_no_damage_to_a_feed_file_gives_a_traceback(save, doubling):
    with open("whole", "wb") as file:
        save(file, np.ones((3, 2), "float32"))
    whole, refused = Path("whole").read_bytes(), 0
    for at in range(0, len(whole), 3):
        for content in whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]:
            Path("damaged").write_bytes(content)
            refused += doubling("--feed", "x=damaged").startswith("error: ")
    assert refused > len(whole) / 3


def test_names_and_paths_of_feeds(doubling, capsys):
    np.save("lr=0.1.npy", [[1.0, 2.0]])
    np.savez("one.npz", [[3.0, 4.0]])
    np.savez("two.npz", x=[[5.0, 6.0]], other=[0])
    assert "[[2. 4.]]" in doubling("--feed", "x=lr=0.1.npy")
    assert "[[2. 4.]]" in doubling("--feed", "lr=0.1.npy")
    assert "[[6. 8.]]" in doubling("--feed", "x=one.npz")
    assert "[[10. 12.]]" in doubling("--feed", "x=two.npz")
    assert "no variable 'y'" in doubling("--feed", "y=one.npz")
    assert "no array 'y'" in doubling("--feed", "y=two.npz")
    assert "no array can be that large" in doubling("--shape", f"x={10**22},2")
    assert doubling("--shape", f"x={10**14},2").startswith("error: ")


def test_a_saved_model_is_chosen_by_its_signature_and_tags(command):
    served = paths.DATA / "tensorflow" / "served"
    np.save("value.npy", [1, -2])
    printed = command("run", served, "--signature", "negate", "--feed", "value.npy")
    assert printed == "negated: float32[2]\n[-1.  2.]\n"
    assert command("show", served).startswith("# inputs: size: float32[?, 2]\n")
    assert command("show", served, "--tags", "serve,gpu").startswith("# inputs: value: ")


def save_a_ragged_model(levels=1):
    words = fluid.data("words", [None, 2], lod_level=levels)
    sums = fluid.layers.sequence_pool(words, "sum")
    oc.save(oc.default_main_program(), "m.oc", fetch_list=[sums, words * 2])
    np.save("rows.npy", rows := np.arange(12).reshape(6, 2))
    return sums.name, rows


def test_ragged_feeds(command, capsys):
    sums, rows = save_a_ragged_model()
    np.savez("offsets.npz", **{"words": rows, "lod/words": [0, 1, 1, 6]})
    np.savez("case.npz", **{"feed/words": rows, "lod/words": [0, 1, 1, 6], "expect/y": rows})
    for feed in ["rows.npy", "--lengths", "words=1,0,5"], ["offsets.npz"], ["case.npz"]:
        first, second = json.loads(command("run", "m.oc", "--feed", *feed, "--json"))["results"]
        assert first["value"] == [[0, 1], [0, 0], [30, 35]]
        assert second["lengths"] == [[1, 0, 5]]
    assert "float32[7, 2] in sequences of 3, 4\n" in command(
        "run", "m.oc", "--lengths", "words=3,4"
    )
    assert f"{sums}: float32[1, 2]" in command("run", "m.oc", "--shape", "words=5,2")
    for words in ["hlo"], ["explore"], ["passes"], ["profile", "--repeats=1"], ["dump", "-o", "d"]:
        assert not command(*words, "m.oc", "--lengths", "words=3,4").startswith("error")

    np.savez("late.npz", **{"words": rows, "lod/words": [1, 6]})
    for options, message in [
        (["--feed", "rows.npy", "--lengths", "words=1,2"], "add up to 3, but there are 6 rows"),
        (["--lengths", "words=1,-2"], "--lengths takes NAME=LENGTH,LENGTH,..."),
        (["--lengths", "words=" + "9" * 30], "no array can be that large"),
        (["--feed", "late.npz"], "late.npz: lod/words is not a vector of offsets that starts"),
        ([], "give --lengths words=LENGTH"),
    ]:
        assert message in command("hlo", "m.oc", *options)
    assert "not divided into sequences" in command("run", "m.oc", "--feed", "rows.npy")
    assert "words is declared ragged, and has no --lengths" in capsys.readouterr().err


def test_nested_sequences_are_written_as_they_are_read(command):
    _, rows = save_a_ragged_model(levels=2)
    given = "--feed", "rows.npy", "--lengths", "words=1,2/2,3,1"
    command("run", "m.oc", *given, "--fetch", "words", "-o", "o.npz")
    (result,) = json.loads(command("run", "m.oc", "--feed", "o.npz", "--fetch=words", "--json"))[
        "results"
    ]
    assert (result["value"], result["lengths"]) == (rows.tolist(), [[1, 2], [2, 3, 1]])


@pytest.mark.heavy
def test_a_public_segmenter_runs_from_its_recorded_case(command, models):
    command("run", models / "lac_seg", "--feed", models / "lac_seg" / "case.npz", "-o", "o.npz")
    case, name = np.load(models / "lac_seg" / "case.npz"), "save_infer_model/scale_0"
    np.testing.assert_array_equal(np.load("o.npz")[name], case[f"expect/{name}"])
    np.testing.assert_array_equal(np.load("o.npz")[f"lod/{name}"], case[f"expect_lod/{name}"])


def test_diff_of_models(command, capsys):
    def differences(*words):
        assert command("diff", *words) == 1
        return capsys.readouterr().out

    y = layers.relu(oc.data("x", [None, 3]))
    oc.save(oc.default_main_program(), "a.oc", fetch_list=[y])
    oc.save(oc.default_main_program(), "b.oc", fetch_list=[layers.tanh(y) + oc.data("z", [3])])
    text = differences("a.oc", "b.oc", "--shape", "x=2,3", "--shape", "z=3", "-o", "diff.html")
    assert text.startswith("--- a.oc\n+++ b.oc\n@@ ")
    assert "\n+    %tanh.x = stablehlo.tanh %maximum.x" in text
    assert "\nFLOPs: 6 -> 18 (+12)\n" in text
    assert "stablehlo.tanh" in Path("diff.html").read_text()
    words = "a.oc", "a.oc", "--shape", "x=2,3", "--stage", "optimized"
    assert command("diff", *words).startswith("No line differs")
    found = json.loads(differences(*words, "--other-shape", "x=5,3", "--json"))
    assert found["peak_memory"] == {"before": 48, "after": 120}
    assert "transpose" in differences(MODEL, MODEL, *SHAPES, "--other-plain")
    assert "no variable 'y'" in command("diff", "a.oc", "b.oc", "--shape", "y=2,3")


def test_passes(command):
    printed = command("passes", MODEL, *SHAPES)
    assert re.findall(r"^# (\w+): ", printed, re.MULTILINE)[:2] == [
        "program",
        "drop_undemanded_writes",
    ]
    assert re.search(
        r"^# channels_last: \+\d+ -\d+ lines\n# On a CPU.*\n@@ ", printed, re.MULTILINE
    )
    only = command("passes", MODEL, *SHAPES, "--only", "find_sources")
    assert only in printed
    assert "\n+feed image: float32[?, 2, 6, 6]\n" in only
    plain = command("passes", MODEL, *SHAPES, "--after", "trace", "--plain")
    assert plain == command("hlo", MODEL, *SHAPES, "--stable", "--plain")
    assert "did you mean 'prune'" in command("passes", MODEL, "--after", "prun")
    assert "sdy." not in command("hlo", MODEL, *SHAPES, "--platform", "tpu")
