"""`oc.diff`, stable text and the passes. The page's own behaviour is in test_page_*.py."""

import difflib
import re
import subprocess

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from helpers import noise, start
from jax.interpreters import mlir
from jaxlib.mlir import ir
from pages import facts_of, in_view, texts, toggle

import opcompiler as oc
from opcompiler import fluid, layers
from opcompiler.explorer import passes
from opcompiler.lowering.runtime.text.changes import Changes
from opcompiler.profiling.subject import Subject

FEED = {"x": noise(2, 8)}
HLO_STAGES = ["stablehlo", "hlo", "optimized"]


def built(make):
    with oc.program_guard(program := oc.Program(), oc.Program()), oc.unique_name.guard():
        y = make(oc.data("x", [None, 8]))
    return oc.compile(program, y)


def network(extra=False, trains=False):
    def make(x):
        for layer in range(8):
            x = layers.fc(x, 8, act="tanh")
            x = layers.tanh(x) if extra and layer == 2 else x
        loss = layers.mean(x)
        if trains:
            oc.optimizer.Momentum(0.1).minimize(loss)
        return loss

    return built(make)


def changed(diff):
    return [line for line in diff.splitlines()[2:] if line[0] in "+-"]


def count_of(word, lines):
    """How many more instructions of that name the second text has."""
    return sum((1 if x[0] == "+" else -1) for x in lines if re.search(rf"[ .+-]{word}[( ]", x))


@pytest.mark.parametrize("stage", ["program", *HLO_STAGES])
def test_one_added_op_is_a_few_lines(stage):
    before, after = network(), network(extra=True)
    found = oc.diff(before, after, FEED, stage=stage)
    assert len(lines := changed(found.text)) == 3
    assert count_of("tanh", lines) == 1
    assert found.flops.after - found.flops.before == 2 * 8
    assert str(found).startswith(found.text)
    assert re.search(r"\nFLOPs: [\d,]+ -> [\d,]+ \(\+16\)\n", str(found))
    if stage != "program":
        snapshots = [x.hlo(FEED, stage, stable=True) for x in (before, after)]
        assert (
            len(
                changed(
                    "\n".join(difflib.unified_diff(*map(str.splitlines, snapshots), lineterm=""))
                )
            )
            == 3
        )
        assert not re.search(r"loc\(|metadata|op_name|#\d+/|\.py", snapshots[0])


def test_in_training_it_is_those_and_its_gradients():
    found = oc.diff(network(trains=True), network(extra=True, trains=True), FEED)
    assert count_of("tanh", lines := changed(found.text)) == 1
    assert len(lines) < 20


@pytest.mark.parametrize("stage", ["program", "stablehlo", "triton"])
def test_in_a_chain_without_weights_too(stage):
    def chain(x, extra):
        for link in range(20):
            x = layers.tanh(x * 2)
            x = layers.tanh(x) if link == extra else x
        return x

    before, after = (built(lambda x, extra=extra: chain(x, extra)) for extra in (None, 5))
    lines = changed(oc.diff(before, after, FEED, stage=stage).text)
    assert count_of("tanh", lines) == 1
    assert len(lines) == 3


@pytest.mark.parametrize("stage", ["program", *HLO_STAGES, "triton"])
def test_renaming_hides_no_change_of_operands(stage):
    def make(x, swap):
        a, b = layers.tanh(x), layers.exp(x)
        return (a - b) * (a if swap else b)

    before, after = (built(lambda x, swap=swap: make(x, swap)) for swap in (False, True))
    assert oc.diff(before, after, FEED, stage=stage)
    assert not oc.diff(before, before, FEED, stage=stage)


def test_one_program_under_two_shapes_and_totals_by_hand():
    y = oc.data("x", [None, 8]) @ oc.data("w", [8, 4])
    program, feed = y.block.program, FEED | {"w": noise(8, 4)}
    found = oc.diff(program, program, feed, other={"feed": feed | {"x": noise(6, 8)}})
    assert found.flops == (2 * 2 * 8 * 4, 2 * 6 * 8 * 4)
    assert found.peak_memory == (4 * (16 + 32 + 8), 4 * (48 + 32 + 24))
    assert "Peak memory: 224 B -> 416 B (+192 B)" in str(found)
    assert "+      %x: tensor<6x8xf32>" in found.text
    same = oc.diff(program, program, feed)
    assert (same.text, bool(same)) == ("", False)
    assert str(same).startswith("No line differs at the stage stablehlo.\n\nFusions: ")


def test_one_program_under_two_sets_of_options_and_another_input():
    y = fluid.layers.conv2d(oc.data("x", [1, 3, 8, 8]), 4, 3)
    program, feed = y.block.program, {"x": noise(1, 3, 8, 8)}
    by_keyword = oc.diff(program, program, feed, other={"tuned": False})
    assert "convolution" in "".join(changed(by_keyword.text))
    compiled = (oc.compile(program, y, tuned=tuned) for tuned in (True, False))
    assert oc.diff(*compiled, feed).text == by_keyword.text

    shifted = built(lambda x: layers.relu(x) + oc.data("shift", [8]))
    found = oc.diff(built(layers.relu), shifted, FEED | {"shift": noise(8)})
    assert "%shift: tensor<8xf32>" in "".join(changed(found.text))


def test_a_fusion_more_and_a_constant_that_is_too_long_to_show():
    table = np.arange(800, dtype="float32").reshape(8, 100)
    before = built(lambda x: x @ fluid.layers.assign(table))
    assert (
        len(changed(oc.diff(before, built(lambda x: x @ fluid.layers.assign(-table)), FEED).text))
        == 2
    )
    assert max(map(len, before.hlo(FEED, stable=True).splitlines())) < 300
    found = oc.diff(
        before, built(lambda x: layers.tanh(layers.exp(x) @ fluid.layers.assign(table))), FEED
    )
    assert found.fusions.after > found.fusions.before


def with_loops_cuts_and_odd_names(x, extra=False):
    weight = layers.create_parameter([8], "float32", name='9 "odd"\n%name')
    turn = layers.fill_constant([1], "int64", 0)

    def body(turn, x, other):
        return turn + 1, layers.softmax(layers.tanh(x) if extra else x), other + x

    _, x, other = layers.while_loop(lambda turn, *_: turn < 3, body, [turn, x * weight, x])
    x = layers.dropout(fluid.layers.cumsum(fluid.layers.argsort(x + other)[0]), 0.5)
    return layers.segment_sum(x, oc.data("ids", [None], "int64"))


@pytest.mark.parametrize("stable", [False, True])
def test_the_text_is_valid_mlir_whatever_the_program_holds(stable):
    text = built(with_loops_cuts_and_odd_names).hlo(FEED | {"ids": [0, 1]}, stable=stable)
    modules = re.split(r"(?m)^(?=module )", text)[1:]
    assert len(modules) == 2
    for module in modules:
        with mlir.make_ir_context():
            assert ir.Module.parse(module).operation.verify()


@pytest.mark.parametrize("stage", ["program", *HLO_STAGES])
def test_a_change_inside_a_loop(stage):
    before = built(with_loops_cuts_and_odd_names)
    after = built(lambda x: with_loops_cuts_and_odd_names(x, extra=True))
    lines = changed(oc.diff(before, after, FEED | {"ids": [0, 1]}, stage=stage).text)
    assert count_of("tanh", lines) >= 1
    assert len(lines) <= (60 if stage == "optimized" else 3)


@hypothesis.given(*[st.lists(st.sampled_from("abc"), max_size=30)] * 2)
def test_a_diff_is_one_that_patch_applies(tmp_path_factory, before, after):
    (path := tmp_path_factory.mktemp("patch") / "text").write_text(
        "".join(f"{x}\n" for x in before)
    )
    hunks = list(Changes.between(before, after).unified())
    assert bool(hunks) == (before != after)
    if hunks:
        patch = "".join(f"{x}\n" for x in ["--- text", "+++ text", *hunks])
        subprocess.run(["patch", "--fuzz=0", "-s", path], input=patch, text=True, check=True)
    assert path.read_text().split() == after


def test_refusals():
    compiled = built(layers.relu)
    for options, message in [
        ({"stage": "optimised"}, r"stage is 'optimised' \(did you mean 'optimized'"),
        ({"other": {"feeds": FEED}}, r"a key of other is 'feeds' \(did you mean 'feed'"),
        ({"other": FEED}, "a key of other is 'x'"),
        ({"other": {"feed": {"y": 1}}}, "no variable 'y'"),
        ({"path": 3}, "path is int"),
    ]:
        with pytest.raises(oc.Error, match=message):
            oc.diff(compiled, compiled, FEED, **options)
    with pytest.raises(oc.Error, match="each side is dict"):
        oc.diff(compiled, FEED)


@pytest.mark.heavy
def test_the_page_has_both_side_by_side(show, tmp_path):
    found = oc.diff(network(), network(extra=True), FEED, path=tmp_path / "diff.html")
    assert (tmp_path / "diff.html").read_text() == found.html
    stages = facts_of(found)["comparison"]["stages"]
    assert [x["name"] for x in stages] == ["program", "stablehlo", "optimized", "triton"]
    left = "".join(f"{row[0][1]}\n" for row in stages[1]["rows"] if row[0])
    assert left == network().hlo(FEED, stable=True)
    tab = show(found.html)
    assert "stablehlo.tanh %tanh.fc_2.b_0" in "".join(in_view(tab, ".scroller *"))
    assert "+16" in texts(tab, "body")


# The passes.


def convolution_with_a_spare_op():
    x = oc.data("x", [1, 3, 8, 8])
    layers.exp(x)
    loss = layers.mean(layers.relu(fluid.layers.conv2d(x, 4, 3)))
    oc.optimizer.SGD(0.1).minimize(loss)
    start()
    return oc.default_main_program(), {"x": noise(1, 3, 8, 8)}, [loss]


def test_each_pass_shows_what_it_has_changed():
    program, feed, fetches = convolution_with_a_spare_op()
    steps = {x.name: x for x in passes.steps(Subject(program, feed, fetches))}
    assert list(steps) == passes.NAMES
    assert all(x.about.endswith(".") for x in steps.values())
    assert [x.name for x in steps.values() if "\n-exp(X=x) -> (Out=exp_0)\n" in str(x)] == ["prune"]
    assert str(steps["check_ops"]).startswith("# check_ops: no change\n")
    assert steps["channels_last"].changes.added
    assert steps["trace"].changes.after == steps["channels_last"].changes.before
    stable = oc.compile(program, fetches).hlo(feed, stable=True).splitlines()
    assert len(steps["triton_kernels"].changes.after) == len(stable)


def test_kernels_are_a_pass_too(with_kernels):
    y = layers.softmax(oc.data("x", [None, 8]))
    page = oc.explore(y.block.program, FEED, kernels="triton")
    *_, last = facts_of(page)["passes"]
    removed = [x["text"] for x in last["diff"] if x.get("change") == "removed"]
    assert any("stablehlo.exponential" in x for x in removed)
    assert any("custom_call" in x for x in last["lines"])


@pytest.mark.heavy
def test_the_page_has_the_passes(show):
    tab = show(oc.explore(*convolution_with_a_spare_op()).html)
    toggle(tab, "Passes")
    tab.click(".passes button:has-text('prune')")
    assert "-exp(X=x) -> (Out=exp_0)" in in_view(tab, "#passes .removed")
    tab.click(".passes button:has-text('trace')")
    assert "func.func public @main(" in texts(tab, "#passes .scroller")
