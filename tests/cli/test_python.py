"""`opcompiler python` runs a script for Paddle as Python would."""

import signal
import subprocess
import sys
import types

import pytest

import opcompiler as oc
from opcompiler.paddle import _installing

COMMAND = [sys.executable, "-m", "opcompiler", "python"]

TRAIN = """
import collections, sys
import numpy as np
import paddle
import paddle.fluid as fluid
import paddle.fluid.layers.control_flow as control_flow
from paddle.fluid.param_attr import ParamAttr
from paddle.fluid.layers.rnn import RNNCell
from paddle.static import nn
import sibling, opcompiler, paddle.fluid.layer_helper_base

assert fluid is opcompiler.fluid and control_flow.While is fluid.layers.While
assert callable(fluid.layers.rnn) and np.float is float and isinstance([], collections.Iterable)
print(__name__, sys.argv[1:])
for line in "import paddle.dataset.mnist", "from paddle.fluid.layers import conv2":
    try:
        exec(line)
    except ImportError as error:
        print(error)

x = fluid.layers.data("x", [2])
dataset = fluid.DatasetFactory().create_dataset()
dataset.set_use_var([x])
dataset.set_filelist([sibling.__file__])
dataset.set_pipe_command("python3 scripts/lengths.py")
fluid.Executor().train_from_dataset(None, dataset, fetch_list=[x], print_period=1)
fluid.layers.reshape(x, [-1, -1])
"""
LENGTHS = """
from paddle.fluid.incubate.data_generator import MultiSlotStringDataGenerator

class Lengths(MultiSlotStringDataGenerator):
    def generate_sample(self, line):
        return lambda: [[("x", [str(len(line)), "0.5"])]]

Lengths().run_from_stdin()
"""
WAITS = """
import time
import paddle.fluid as fluid

loader = fluid.layers.py_reader(2, [[1]], ["float32"])
loader.decorate_tensor_provider(lambda: print("waiting", flush=True) or time.sleep(600))
loader.start()
fluid.Executor().run(fetch_list=[fluid.layers.read_file(loader)])
"""


def test_a_script_runs_unedited(tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    for name, source in ("train", TRAIN), ("lengths", LENGTHS), ("sibling", "pass\n"):
        (folder / f"{name}.py").write_text(source)
    command = [*COMMAND, "-u", "scripts/train.py", "--help", "-m", "x"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    arguments, dataset, layer, fetched = done.stdout.splitlines()
    assert arguments == "__main__ ['--help', '-m', 'x']"
    assert "no data is downloaded" in dataset
    assert "did you mean 'conv2d'" in layer
    assert fetched == "x: [[5.  0.5]]"
    assert done.returncode == 1
    assert 'Traceback (most recent call last):\n  File "scripts/train.py", line 27' in done.stderr


def test_ctrl_c_stops_a_run_that_waits_for_its_reader(tmp_path):
    """A shell's background jobs ignore SIGINT, so the script asks for it."""
    listening = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    (tmp_path / "waits.py").write_text(listening + WAITS)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "-m", "waits"], cwd=tmp_path, **pipes) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    assert process.returncode == 130


def test_the_real_paddle_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", sys)
    with pytest.raises(oc.Error, match="already imported"):
        oc.paddle.install()


def test_older_calls_of_pillow_and_yaml_work(monkeypatch):
    image = types.SimpleNamespace(LANCZOS=1)
    yaml = types.SimpleNamespace(FullLoader="full", load=lambda stream, Loader: (stream, Loader))
    yaml.load_all = yaml.load
    monkeypatch.setitem(sys.modules, "PIL.Image", image)
    monkeypatch.setitem(sys.modules, "yaml", yaml)
    _installing._restore_in_optional_packages()
    assert image.ANTIALIAS == 1
    assert (yaml.load("a"), yaml.load_all("a", Loader="safe")) == (("a", "full"), ("a", "safe"))
