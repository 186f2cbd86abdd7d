"""`oc.tune` in Triton's interpreter with a given clock, or on a card."""

import dataclasses
import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import typer.testing
from clocks import Given
from helpers import assert_close, noise, start, variable
from kernel_programs import user_op

import opcompiler as oc
from opcompiler import cli, layers
from opcompiler.lowering.backends.triton import building, generator
from opcompiler.lowering.runtime import disk_cache
from opcompiler.lowering.runtime.tuning import child, trials, tuner, verdicts

pytest.importorskip("triton")
pytestmark = pytest.mark.usefixtures("own_registry")
FEED = {"x": noise(4, 10)}
SOFTMAX = np.exp(FEED["x"]) / np.exp(FEED["x"]).sum(1, keepdims=True)
FAULTS = {
    "wrong": lambda code: code.replace("column < 10", "column < 9"),
    "wrong but for zeros": lambda code: code.replace("tl.exp(", "tl.exp2("),
    "crashing": lambda code: code.replace("tl.store(out0 +", "tl.store(out0 - 2**45 +"),
    "broken": lambda code: code.replace("tl.exp(", "tl.no_such_function("),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPCOMPILER_CACHE", str(folder := tmp_path / "cache"))
    return folder


@pytest.fixture
def in_this_process(monkeypatch):
    """Spares the start of a child, where the test is not about that."""
    monkeypatch.setattr(child.Child, "call", lambda self, function, seconds: function())


@pytest.fixture
def offer(monkeypatch):
    """Gives each generated kernel the named configurations, and those the given times."""

    def configure(seconds, *others):
        def generate(graph, region, plain=generator.generate):
            first = (found := plain(graph, region)).kernels[0]
            kernels = (
                dataclasses.replace(first, tile=name, source=FAULTS.get(name, str)(first.source))
                for name in (*others, *(x for x in seconds if "run" not in x))
            )
            return found._replace(kernels=tuple(kernels))

        monkeypatch.setattr(generator, "generate", generate)
        monkeypatch.setattr(trials, "clock", Given(seconds))

    return configure


def softmax():
    return [layers.softmax(oc.data("x", [None, 10]))]


def tune(feed, fetches):
    return oc.tune(oc.default_main_program(), feed, fetches)


def choice(fetches, feed=FEED, **options):
    (found,) = oc.Executor(**options).kernels(None, feed, fetches)
    return found.engine, found.reason


@pytest.mark.heavy
def test_only_the_fastest_of_the_right_kernels_wins(offer, launches, with_kernels):
    offer({"wrong": 0.1, "crashing": 0.1, "broken": 0.1, "quick": 0.5, "fastest": 0.25, "slow": 2})
    executor, fetches = oc.Executor(), softmax()
    executor.run(None, FEED, fetches)
    found = tune(FEED, fetches)
    wrong, crashing, broken, *sound = found.trials
    assert wrong.fault.startswith("it is wrong in 40 of 40 elements of result 0, first with ")
    crash = "it crashed its process (Segmentation" if building.interprets() else "ILLEGAL_ADDRESS"
    assert crash in crashing.fault
    assert broken.fault
    assert [(x.seconds, x.xla_seconds, x.wins) for x in sound] == [
        (0.5, 1, False),
        (0.25, 1, True),
        (2, 1, False),
    ]
    assert {x.ops for x in found.trials} == {("softmax#0",)}
    rows = str(found).splitlines()
    assert rows[5].split()[:3] == ["1000.000", "250.000", "4.00x"]
    assert rows[5].endswith("wins")
    assert "1 of 1" in rows[-1]

    launches.clear()
    assert_close(executor.run(None, FEED, fetches)[0], SOFTMAX)
    assert {x.tile for x in launches} == {"fastest"}
    assert choice(fetches) == ("triton", "tuning found it 4.00 times as fast as XLA")
    assert_close(with_kernels.run(None, FEED, fetches)[0], SOFTMAX)
    assert {x.tile for x in launches} == {"fastest"}


def test_a_winner_is_for_one_card_set_of_versions_and_shape(offer, in_this_process, monkeypatch):
    offer({"fast": 0.5})
    fetches = softmax()
    tune(FEED, fetches)
    untuned = "xla", "it has not been tuned on this card"
    assert choice(fetches)[0] == "triton"
    assert choice(fetches, kernels="xla")[0] == choice(fetches, tuned=False)[0] == "xla"
    assert choice(fetches, {"x": noise(5, 10)}) == untuned
    with oc.program_guard(oc.Program()), oc.name_scope("elsewhere"):
        assert choice(softmax())[0] == "triton"
    for change in ({"card": "another"}, {"triton": "9.9"}, {"jaxlib": "9.9"}):
        setting = verdicts._setting(jax.devices()[0])
        assert change.keys() <= setting.keys()
        with monkeypatch.context() as patch:
            patch.setattr(verdicts, "_setting", lambda device, new=setting | change: new)
            assert choice(fetches) == untuned


def test_changing_sizes_give_right_results_after_tuning(offer, in_this_process):
    offer({"fast": 0.5})
    fetches, executor = softmax(), oc.Executor()
    tune(FEED, fetches)
    for rows in (4, 3, 1, 4, 2):
        assert_close(executor.run(None, {"x": FEED["x"][:rows]}, fetches)[0], SOFTMAX[:rows])


@pytest.mark.parametrize(
    ("seconds", "reason"),
    [
        ({"slow": 2}, "tuning found it 0.50 times as fast as XLA"),
        ({"much the same": 0.98}, "tuning found it 1.02 times as fast as XLA"),
        ({"fast": 0.5, "run": 1.5}, "tuning found the whole run 50% slower with it"),
    ],
)
def test_a_kernel_that_gains_nothing_is_not_used(seconds, reason, offer, in_this_process, launches):
    offer(seconds)
    fetches = softmax()
    assert not any(x.wins for x in tune(FEED, fetches).trials)
    launches.clear()
    oc.Executor().run(None, FEED, fetches)
    assert (choice(fetches), launches) == (("xla", reason), [])


def test_tuning_again_replaces_a_verdict(offer, in_this_process):
    offer({"one": 0.5})
    fetches = softmax()
    tune(FEED, fetches)
    trials.clock.seconds["one"] = 3
    tune(FEED, fetches)
    assert choice(fetches)[0] == "xla"


def test_a_feed_of_zeros_hides_no_fault_and_triton_avoids_it_too(offer, in_this_process):
    offer({"wrong but for zeros": 0.1})
    fetches = softmax()
    (trial,) = tune({"x": np.zeros((4, 10), "float32")}, fetches).trials
    assert trial.fault.startswith("it is wrong")
    with pytest.warns(RuntimeWarning, match="XLA runs in place .* it is wrong in"):
        assert_close(oc.Executor(kernels="triton").run(None, FEED, fetches)[0], SOFTMAX)


def test_a_comparison_that_the_last_bit_decides_is_no_fault(in_this_process, offer, monkeypatch):
    monkeypatch.setitem(FAULTS, "rounds otherwise", lambda code: code.replace(" > ", " >= "))
    offer({"rounds otherwise": 0.5})
    y = user_op(lambda x: jnp.where(x * 3 > 3, x, -x), oc.data("x", [2, 4]))
    (trial,) = tune({"x": np.float32([[1, 2, 0, 1], [3, 1, 1, 5]])}, [y]).trials
    assert trial.wins


def test_training_state_cuts_and_written_kernels(in_this_process, monkeypatch):
    monkeypatch.setattr(trials, "clock", Given({"xla": 2}))
    x, ids = variable("x", [None, 10]), oc.data("ids", [None], "int64")
    pooled = layers.segment_sum(layers.softmax(layers.fc(x, 6, param_attr="w")), ids)
    loss = oc.losses.cross_entropy(pooled, oc.data("label", [None], "int64"))
    counts = layers.histogram(x, 5, -1, 1)
    oc.optimizer.SGD(0.1).minimize(loss)
    start()
    feed = FEED | {"ids": np.array([0, 0, 1, 2]), "label": np.array([5, 0, 2])}
    before = np.array(oc.global_scope()["w"])
    found = tune(feed, [loss, counts])
    np.testing.assert_array_equal(oc.global_scope()["w"], before)
    assert not any(x.fault for x in found.trials)
    choices = oc.Executor().kernels(None, feed, [loss, counts])
    assert {x.engine for x in choices} == {"triton"}
    assert {x.kernel for x in choices} == {x.kernel for x in found.trials} > {"histogram"}
    with pytest.raises(IndexError, match="label holds the index 6"):
        tune(feed | {"label": np.array([6, 0, 2])}, [loss])


def test_code_on_disk_from_before_tuning_is_not_used(offer, in_this_process, launches, monkeypatch):
    monkeypatch.setattr(disk_cache, "WORTH_KEEPING", 0)
    offer({"fast": 0.5})
    fetches, executor = softmax(), oc.Executor()
    executor.run(None, FEED, fetches)
    executor.run(oc.default_main_program().clone(), FEED, fetches)
    tune(FEED, fetches)
    launches.clear()
    executor.run(oc.default_main_program().clone(), FEED, fetches)
    assert [x.from_disk for x in executor.compilations] == [False, True, False]
    assert launches


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"kernels": {"a": 1}}'])
def test_a_damaged_file_holds_no_winner_and_is_replaced(damage, offer, in_this_process):
    offer({"fast": 0.5})
    fetches = softmax()
    tune(FEED, fetches).path.write_bytes(damage)
    assert choice(fetches)[0] == "xla"
    (entry,) = json.loads(tune(FEED, fetches).path.read_text())["kernels"].values()
    assert (entry["inputs"], entry["outcome"]) == (["float32[4, 10]"], "wins")


def test_an_interrupt_keeps_faults_and_records_no_winner(offer, in_this_process, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    offer({"wrong": 0.1, "fast": 0.5})
    monkeypatch.setattr(tuner, "_seconds", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tune(FEED, softmax())
    assert [x.outcome for x in verdicts.read(jax.devices()[0]).values()] == ["fails"]


def test_refusals(monkeypatch):
    fetches = softmax()
    assert str(tune(FEED, ["x"])) == "No part of this program has a Triton kernel."
    with pytest.raises(oc.Error, match="the feed has no value for x"):
        tune({}, fetches)
    monkeypatch.setenv("OPCOMPILER_CACHE", "off")
    with pytest.raises(oc.Error, match="the cache is off"):
        tune(FEED, fetches)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(oc.Error, match="tuning needs triton; install the extra"):
        tune(FEED, fetches)
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with pytest.raises(oc.Error, match="tuning needs an NVIDIA GPU, and this is cpu"):
        oc.tune(oc.default_main_program(), FEED, fetches, place=oc.CPUPlace())


def test_the_command_with_the_real_clock(with_kernels, tmp_path):
    oc.save(oc.default_main_program(), path := tmp_path / "m.oc", fetch_list=softmax())
    words = ["tune", str(path), "--shape", "x=64,10", "--json"]
    found = json.loads(typer.testing.CliRunner().invoke(cli.app, words).stdout)
    assert len({x["configuration"] for x in found["trials"]}) > 2
    assert all(x["seconds"] > 0 < x["xla_seconds"] for x in found["trials"]), found
    assert len(json.loads(Path(found["path"]).read_text())["kernels"]) == len(found["trials"])


@pytest.mark.heavy
def test_a_child_that_hangs_is_ended_and_replaced():
    with child.Child() as process:
        first = process.call(os.getpid, 60)
        assert process.call(os.getpid, 60) == first != os.getpid()
        with pytest.raises(oc.Error, match="did not finish in 0 s"):
            process.call(functools.partial(time.sleep, 60), 0.1)
        second = process.call(os.getpid, 60)
    for pid in (first, second):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.heavy
def test_a_child_does_not_run_the_script_again_nor_outlive_ctrl_c(tmp_path):
    (script := tmp_path / "script.py").write_text("""if True:
        import functools, os, signal, time
        from opcompiler.lowering.runtime.tuning.child import Child
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with Child() as child:
            print(child.call(os.getpid, 60), flush=True)
            child.call(functools.partial(time.sleep, 60), 60)
    """)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.send_signal(signal.SIGINT)
        assert parent.stdout.read() == b""
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
