"""The graph in a browser: its outline, folding, zooming and the minimap."""

import numpy as np
import pytest
from pages import facts_of, in_view, middle, search, selected, texts, toggle

import opcompiler as oc
from opcompiler import layers

pytestmark = pytest.mark.heavy

NODES, CHOSEN = "#graph .node", "#graph .node.forward"


def titles(tab, selector=NODES):
    return tab.locator(f"{selector} > text:first-of-type").all_text_contents()


def press(tab, name, times=1):
    for _ in range(times):
        tab.click(f"#graph button:text-is('{name}')")


def height(tab, selector):
    return tab.locator(selector).first.bounding_box()["height"]


def drawn(show, types):
    lines = (f"{type}(X=x{n}) -> (Out=x{n + 1}: ?)" for n, type in enumerate(types))
    return show(oc.Program.parse("\n".join(["data x0: float32[2]", *lines]))._repr_html_()).frames[
        1
    ]


def test_repeated_blocks_start_folded_and_are_coloured_by_time(show, deep):
    tab = show(deep.html)
    assert [title.split()[0] for title in titles(tab)] == ["30", "36", "softmax#420", "x"]
    assert (
        texts(tab, "#graph .scope .subtitle") == "240 ops · f32[4, 8, 64]\n180 ops · f32[4, 8, 64]"
    )
    assert len(in_view(tab, NODES)) == 4

    seconds = [sum(op.get("seconds", [])) for op in facts_of(deep)["ops"]]
    shares = [float(x[:-1]) for x in tab.locator("#graph .scope .share").all_text_contents()]
    expected = [100 * sum(part) / sum(seconds) for part in (seconds[:240], seconds[240:420])]
    assert shares == pytest.approx(expected, abs=0.6)
    fills = "nodes => new Set(nodes.map(x => getComputedStyle(x).fill)).size"
    assert tab.locator(f"{NODES} .outline").evaluate_all(fills) > 1
    press(tab, "Time")
    assert tab.locator(f"{NODES} .outline").evaluate_all(fills) == 1

    tab.click("#graph .scope >> nth=0")
    tab.click("#graph .scope >> nth=1")
    block = "matmul_v2 elementwise_add relu matmul_v2 elementwise_add assign elementwise_add tanh"
    expected = [f"{name}#{n}" for n, name in enumerate(block.split(), 8)]
    assert titles(tab, f"{NODES}.op")[:-1] == expected


def test_fit_shows_the_network_and_zooming_returns_to_the_selection(show, deep):
    tab = show(deep.html)
    press(tab, "Unfold", 2)
    assert tab.locator(f"{NODES}.op").count() == 421
    search(tab, "relu#202")
    press(tab, "Fit")
    assert len(in_view(tab, NODES)) == tab.locator(NODES).count()
    assert height(tab, CHOSEN) > 14

    tab.keyboard.type("---++++++")
    assert titles(tab, CHOSEN) == ["relu#202"]
    assert in_view(tab, CHOSEN)

    tab.keyboard.type("-" * 12)
    search(tab, "tanh#23")
    assert in_view(tab, CHOSEN)
    assert height(tab, CHOSEN) > 25


def test_the_wheel_zooms_at_the_pointer_and_dragging_pans(show, training):
    tab = show(training.html)
    node = f"{NODES}:has-text('matmul_v2#0')"
    point, before = middle(tab, node), height(tab, node)
    tab.mouse.move(*point)
    tab.keyboard.down("Control")
    for _ in range(4):
        tab.mouse.wheel(0, -100)
    tab.keyboard.up("Control")
    assert in_view(tab, node)
    assert height(tab, node) > 1.3 * before
    assert middle(tab, node) == pytest.approx(point, abs=2)

    tab.mouse.down()
    tab.mouse.move(point[0], point[1] - 30, steps=3)
    tab.mouse.up()
    assert middle(tab, node) == pytest.approx((point[0], point[1] - 30), abs=2)
    assert not selected(tab)


def test_unfolding_keeps_the_place_and_an_op_in_a_folded_scope_is_shown(show, deep):
    tab = show(deep.html)
    search(tab, "sigmoid#303")
    assert titles(tab, CHOSEN) == ["sigmoid#303"]
    assert in_view(tab, CHOSEN)
    place = middle(tab, CHOSEN)
    for name in ("Unfold", "Unfold", "Fold", "Unfold"):
        press(tab, name)
        assert middle(tab, CHOSEN) == pytest.approx(place, abs=3)

    press(tab, "Fold")
    search(tab, "relu#2")
    search(tab, "softmax#420")
    assert tab.locator(NODES).count() == 4  # What opened for an op has folded again.


def test_the_minimap_marks_the_selection_and_moves_the_view(show, deep):
    tab = show(deep.html)
    press(tab, "Unfold", 2)
    search(tab, "sigmoid#303")
    mark = middle(tab, "#graph .miniature.forward")
    tab.click("#graph .minimap", position={"x": 18, "y": 4})
    assert "matmul_v2#0" in in_view(tab, f"{NODES}.op")[0]
    tab.mouse.click(*mark)
    assert in_view(tab, CHOSEN)


def test_keys_work_while_a_scope_has_the_focus(show, training):
    tab = show(training.html)
    tab.click("#graph .box:has-text('net') text")
    tab.keyboard.press("Enter")
    assert "tanh#2" in titles(tab)
    tab.keyboard.type("jj")
    assert selected(tab) == "net/elementwise_add#1"
    tab.keyboard.press("Tab")
    assert "optimizer" in texts(tab, "#graph :focus")
    assert in_view(tab, f"{NODES}:has-text('sgd#')")
    tab.keyboard.press("Shift+Enter")
    assert texts(tab, CHOSEN).count("optimizer/sgd#") == 2


def test_a_hidden_graph_catches_up_when_it_is_shown(show, deep):
    tab = show(deep.html)
    toggle(tab, "Graph")
    tab.reload()
    search(tab, "sigmoid#303")
    tab.keyboard.type("0+-")
    toggle(tab, "Graph")
    assert "sigmoid#303" in in_view(tab, CHOSEN)[0]


@pytest.mark.parametrize("kinds", [1, 12])
def test_every_op_of_a_long_program_is_a_few_levels_down(show, kinds):
    names = "exp tanh relu abs sqrt log sin cos floor ceil square sigmoid"
    types = np.random.default_rng(0).choice(names.split()[:kinds], 3000)
    frame = drawn(show, types)
    assert 10 <= frame.locator(NODES).count() <= 25
    counts = frame.locator("#graph .scope .subtitle").all_text_contents()
    assert sum(int(text.split()[0].replace(",", "")) for text in counts) == 3000
    search(frame, f"{types[2718]}#2718")
    assert f"{types[2718]}#2718" in in_view(frame, CHOSEN)[0]
    assert frame.locator(NODES).count() < 100


def test_constants_stay_inside_their_readers_until_they_are_asked_for(show):
    x = oc.data("x", [2])
    for _ in range(25):
        x = x + layers.fill_constant([2], "float32", 1)
    frame = show(oc.default_main_program()._repr_html_()).frames[1]
    adds = [f"elementwise_add#{n}" for n in range(1, 50, 2)]
    assert titles(frame, f"{NODES}.op") == adds
    frame.click(f"{NODES}.op >> nth=1")
    frame.click("#details dt:text-is('Inputs') + dd .link >> nth=1")
    assert titles(frame, CHOSEN) == ["fill_constant#2"]
    press(frame, "Unfold")
    assert frame.locator(f"{NODES}.op").count() == 50


def test_an_empty_program(show):
    frame = drawn(show, [])
    for key in "jk0+-nf":
        frame.press("#graph .picture", key)
    assert "Select an op" in texts(frame, "#details")


def test_loops_and_host_ops(show, own_registry):
    oc.register_numpy_op("unique_values", inputs=["X"], outputs=["Out"])(lambda x: np.unique(x))
    x, start = oc.data("x", [5]), layers.fill_constant([1], "int64", 0)
    _, y = layers.while_loop(lambda i, x: i < 3, lambda i, x: [i + 1, layers.tanh(x)], [start, x])
    block = oc.default_main_program().global_block()
    block.append_op(type="unique_values", inputs={"X": y}, outputs={"Out": block.create_var("few")})
    feed = {"x": np.arange(5, dtype="float32")}
    tab = show(oc.explore(oc.default_main_program(), feed, layers.exp(block.var("few"))).html)

    press(tab, "Fold")
    search(tab, "tanh#")
    assert "tanh#" in in_view(tab, CHOSEN)[0]
    assert " tanh(" in in_view(tab, "#optimized .cursor")[0]
    search(tab, "unique_values#")
    assert "host" in in_view(tab, CHOSEN)[0]
    assert "Stage 0, up to unique_values#" in in_view(tab, "#optimized .cursor")[0]
    search(tab, "exp#")
    assert " exponential(" in in_view(tab, "#optimized .cursor")[0]

    search(tab, " while(")
    body = texts(tab, "#optimized .cursor .callee >> nth=1")
    tab.click("#optimized .cursor .callee >> nth=1")
    assert in_view(tab, "#optimized .cursor")[0].startswith(f"{body} (")
