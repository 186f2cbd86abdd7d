"""The explorer's data, and its page in a real browser."""

import json
import re

import jax
import numpy as np
import pytest
from pages import facts_of, texts, toggle
from paths import DATA

import opcompiler as oc
from opcompiler import fluid, layers
from opcompiler.explorer.listings import line_of

MARKUP = """</script><img src=x onerror="document.title='run'">'"&lt;<!--$x@\u2028;(é"""


def ops_of(facts):
    return {op["label"]: op for op in facts["ops"]}


def lines_of(facts, pane, label, side="forward"):
    number = ops_of(facts)[label]["id"]
    return "\n".join(line["text"] for line in facts[pane] if number in line.get(side, ()))


def test_an_op_has_its_shapes_its_source_and_its_lines(training):
    facts = facts_of(training)
    tanh = ops_of(facts)["net/tanh#2"]
    assert tanh["outputs"][0]["type"] == "float32[8, 16]"
    assert tanh["source"].startswith("hidden = layers.fc(")
    assert "stablehlo.tanh" in lines_of(facts, "stablehlo", "net/tanh#2")
    assert "dot_general" not in lines_of(facts, "stablehlo", "net/tanh#2")
    assert "-> tensor<16x32xf32>" in lines_of(facts, "stablehlo", "net/matmul_v2#0", "backward")
    assert " tanh(" in lines_of(facts, "optimized", "net/tanh#2")
    assert "tl.exp" in lines_of(facts, "triton", "softmax#3").replace("libdevice", "tl")
    assert min(ops_of(facts)["net/matmul_v2#0"]["seconds"]) > 0


def test_costs_of_a_product(training):
    product = ops_of(facts_of(training))["net/matmul_v2#0"]
    assert product["flops"] == [2 * 8 * 32 * 16] * 2  # Only the weight has a gradient.
    assert product["bytes"] == [4 * (8 * 32 + 32 * 16 + 8 * 16)] * 2


def test_flops_and_memory_of_a_convolution_are_those_of_xla():
    program = oc.Program.parse("""
        data x: float32[2, 6, 9, 9]
        persistable w: float32[4, 3, 3, 3]
        conv2d(Input=x, Filter=w) {groups=2, strides=[2, 2]} -> (Output=y: ?)
    """)
    x, w = (jax.ShapeDtypeStruct(shape, "float32") for shape in [(2, 6, 9, 9), (4, 3, 3, 3)])
    facts = facts_of(oc.explore(program, {"x": x}, tuned=False))

    def convolve(x, w):
        return jax.lax.conv_general_dilated(x, w, (2, 2), "VALID", feature_group_count=2)

    assert facts["ops"][0]["flops"][0] == jax.jit(convolve).lower(x, w).cost_analysis()["flops"]
    (memory,) = facts["memory"]
    assert (memory["inputs"], memory["outputs"]) == (4 * (x.size + w.size), 4 * 2 * 4 * 4 * 4)
    assert not oc.global_scope()


def test_stages_engines_and_sizes_that_depend_on_data(own_registry):
    oc.register_numpy_op("unique_values", inputs=["X"], outputs=["Out"])(lambda x: np.unique(x))
    program = oc.Program.parse("""
        data x: float32[?]
        exp(X=x) -> (Out=x)
        unique_values(X=x) -> (Out=few: ?)
        tanh(X=few) -> (Out=y: ?)
    """)
    facts = facts_of(oc.explore(program, {"x": [1, 2, 1, 1, 3]}))
    assert [op["engine"] for op in facts["ops"]] == [1, 0, 2]
    assert [op["outputs"][0]["type"] for op in facts["ops"]] == [f"float32[{n}]" for n in (5, 3, 3)]
    assert [op["inputs"][0]["from"] for op in facts["ops"]] == [None, 0, 1]
    headings = [line["text"] for line in facts["optimized"] if line.get("heading")]
    assert headings == ["Stage 0, up to unique_values#1", "Stage 1"]
    assert "f32[3]{0} tanh(" in lines_of(facts, "optimized", "tanh#2")


def test_ops_of_one_name_in_two_branches_are_told_apart():
    x = oc.data("x", [4])
    x.stop_gradient = False
    out = layers.cond(
        oc.data("p", [], "bool"), lambda: layers.exp(x) + 1, lambda: layers.exp(x) * x
    )
    feed = {"x": np.ones(4, "float32"), "p": True}
    facts = facts_of(oc.explore(oc.default_main_program(), feed, oc.gradients(out * out, x)))
    then, otherwise = (f"oc.cond_0.{body}/exp#0" for body in ("then", "otherwise"))
    for pane in ("stablehlo", "optimized"):
        for side in ("forward", "backward"):
            assert then in lines_of(facts, pane, then, side)
            assert otherwise not in lines_of(facts, pane, then, side)
    assert ops_of(facts)[otherwise]["path"] == ["oc.cond#0: otherwise"]
    product = ops_of(facts)["oc.cond_0.otherwise/elementwise_mul#1"]
    assert [x["type"] for x in product["inputs"] + product["outputs"]] == ["float32[4]"] * 3


@pytest.mark.heavy
def test_only_a_long_constant_is_cut_short(deep):
    (entry,) = (x["text"] for x in facts_of(deep)["optimized"] if x["text"].startswith("ENTRY"))
    assert entry.count(": f32[") == 2 * 96 + 1  # The weights and biases, and the feed.
    line = line_of(f'%c = stablehlo.constant dense<"0x{"00" * 4000}"> : tensor<1000xf32>', ())
    assert re.fullmatch(r'%c = .* dense<"0x0{197} … 0{199}"> : tensor<1000xf32>', line["text"])


def test_a_product_whose_name_xla_drops_still_counts_for_its_op():
    """XLA rewrites the convolution for a filter's gradient, and a product with one row."""
    x = fluid.layers.conv2d(oc.data("x", [1, 4, 8, 8]), 4, 3, padding=1, act="tanh")
    x = fluid.layers.conv2d(x, 4, 3, padding=1, act="tanh")
    loss = layers.mean(layers.fc(layers.fc(x, 6, act="tanh"), 6))
    oc.optimizer.SGD(0.1).minimize(loss)
    feed = {"x": np.ones((1, 4, 8, 8), "float32")}
    facts = facts_of(oc.explore(oc.default_main_program(), feed, loss, tuned=False))
    names = {op["id"]: op["name"] for op in facts["ops"]}
    lines = [x for x in facts["optimized"] if re.search(r" (dot|convolution)\(", x["text"])]
    owners = [[names[n] for n in x.get("forward", x.get("backward", []))] for x in lines]
    assert {name.split("#")[0] for (name,) in owners} == {"conv2d", "matmul_v2"}
    # Each has its forward pass and its filter's gradient, and the second its input's too.
    assert (owners.count(["conv2d#0"]), owners.count(["conv2d#3"])) == (2, 3)


def test_a_caffe2_model():
    model = oc.load(DATA / "c2_small" / "predict_net.pb")
    case = np.load(DATA / "c2_small" / "case.npz")
    feed = {name: case[f"feed/{name}"] for name in model.feed_names}
    facts = facts_of(oc.explore(model, feed, tuned=False))
    first = next(op for op in facts["ops"] if "Conv" in op["name"])
    assert "stablehlo.convolution" in lines_of(facts, "stablehlo", first["label"])


def test_a_tensorflow_graph_that_is_fed_past_an_unknown_op(tmp_path):
    float32 = "attr {key: 'dtype' value {type: DT_FLOAT}}"
    (tmp_path / "graph.pbtxt").write_text(f"""
        node {{name: 'x' op: 'Placeholder' {float32}}}
        node {{name: 'odd' op: 'Unheard' input: 'x'}}
        node {{name: 'a/y' op: 'Tanh' input: 'odd'}}
    """)
    model = oc.load(tmp_path / "graph.pbtxt")
    (op,) = facts_of(oc.explore(model, {"odd:0": np.ones(3, "float32")}))["ops"]
    assert (op["path"], op["outputs"][0]["type"]) == (["a"], "float32[3]")
    assert "Unheard" in model.program._repr_html_()


@pytest.mark.heavy
def test_selecting_goes_both_ways(show, training):
    tab = show(training.html)
    tab.set_viewport_size({"width": 1920, "height": 2400})
    toggle(tab, "Ops", "StableHLO", "Triton")
    tab.click("#ops .line:has-text('tanh#2')")
    assert "layers.fc" in texts(tab, "#source .forward")
    assert "tanh#2" in texts(tab, "#graph .node.forward")
    assert "elementwise_add#1" in texts(tab, "#ops .fused")
    tab.keyboard.press("f")
    assert "stablehlo.tanh" in texts(tab, "#stablehlo .forward")
    assert "transpose(jvp(net/tanh#2))" in texts(tab, "#stablehlo .backward")
    assert "dot_general" not in texts(tab, "#stablehlo .line")
    assert "net/elementwise_add#1" in texts(tab, "#optimized .fused")

    tab.click("#optimized .fused:has-text('net/elementwise_add#1') .code >> nth=0")
    assert texts(tab, "#ops .forward .name").split() == ["elementwise_add#1"]
    tab.click("#source .forward")
    assert texts(tab, "#details dd .link").startswith("matmul_v2#0\nelementwise_add#1\ntanh#2\n")
    tab.click("#graph .node:has-text('softmax#3')")
    assert texts(tab, "#details b") == "softmax#3"
    assert texts(tab, "#triton .forward")


@pytest.mark.heavy
def test_search_keys_folding_sorting_and_theme(show, training):
    tab = show(training.html)
    tab.keyboard.type("/SGD#")
    assert texts(tab, "#found") == "2 ops"
    tab.keyboard.press("Enter")
    assert texts(tab, "#details b").startswith("optimizer/sgd#")
    for key in ("Escape", "Escape", "j", "j", "ArrowDown", "k"):
        tab.keyboard.press(key)
    assert texts(tab, "#details b") == "net/elementwise_add#1"

    tab.press("#graph .box:has-text('net')", "Enter")
    assert "3 ops" in texts(tab, "#graph .scope.forward")
    assert "tanh#2" not in texts(tab, "#graph .node")
    tab.click("#graph .scope")
    assert "tanh#2" in texts(tab, "#graph .node")
    tab.click("#graph button:text-is('Fold')")
    assert "tanh#2" not in texts(tab, "#graph .node")
    tab.click("#graph button:text-is('Unfold')")
    assert "tanh#2" in texts(tab, "#graph .node")

    for order in (max, min):
        tab.click("#costs .head button:text-is('FLOPs')")
        column = tab.locator("#costs .head button").all_text_contents().index("FLOPs")
        top = tab.locator("#costs .line").first.locator("[role=cell]").nth(column)
        flops = [op.get("flops", [0])[0] for op in facts_of(training)["ops"]]
        assert int(top.get_attribute("title")) == order(flops)
    tab.click("#costs .bar button:text-is('Fusions')")
    assert "∇matmul_v2#0" in texts(tab, "#costs .rows")

    def brightness():
        return int(re.search(r"\d+", tab.evaluate("getComputedStyle(document.body).color"))[0])

    on_dark = brightness()
    tab.keyboard.press("t")
    assert brightness() < 128 < on_dark


@pytest.mark.heavy
@pytest.mark.parametrize("in_notebook", [False, True])
def test_names_are_shown_as_text(show, in_notebook, compiles):
    name = json.dumps(MARKUP)
    program = oc.Program.parse(f"""
        data {name}: float32[2]
        exp(X={name}) {{op_device={name}}} -> (Out=y: ?) in {name} at {name}
        tanh(X=y) -> (Out=__proto__: ?) in {name}
    """)
    if in_notebook:
        tab = show(program._repr_html_())
        frame = tab.frames[1]
        assert not compiles
    else:
        frame = tab = show(oc.explore(program, {MARKUP: [1, 2]}).html)
    frame.click("#graph .node.op:has-text('exp#0')")
    assert texts(frame, "#details b") == f"{MARKUP}/exp#0"
    assert texts(frame, "#details").count(MARKUP) == 3  # Its scope, its origin and its input.
    assert in_notebook or " exponential(" in texts(frame, "#optimized .forward")
    assert tab.locator("img").count() == frame.locator("img").count() == 0
    assert frame.title() == "Program"
