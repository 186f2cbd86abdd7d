"""The page around its panes: their layout, the address, and what survives a change."""

import pytest
from pages import in_view, middle, scroll, search, selected, texts, toggle

pytestmark = pytest.mark.heavy

CLIPPED = """elements => elements.filter(x => {
    const pane = x.closest("section, header").getBoundingClientRect();
    return x.scrollWidth > x.clientWidth || x.getBoundingClientRect().right > pane.right;
}).map(x => x.textContent)"""


def theme(tab):
    return tab.get_attribute("html", "data-theme")


def width(tab, pane):
    return tab.locator(pane).bounding_box()["width"]


def test_the_address_names_the_selection(show, deep):
    tab = show(deep.html)
    for name in ("relu#202", "sigmoid#303"):
        tab.keyboard.press("Escape")
        search(tab, name)
    tab.keyboard.press("t")
    shown = in_view(tab, "#optimized .cursor")
    tab.reload()
    assert (selected(tab), theme(tab)) == ("sigmoid#303", "light")
    assert in_view(tab, "#optimized .cursor") == shown
    assert "sigmoid#303" in in_view(tab, "#graph .node.forward")[0]
    tab.go_back()
    tab.go_back()
    assert selected(tab) == "relu#202"

    search(tab, "stablehlo.tanh")
    shown, (_, _, fragment) = in_view(tab, "#stablehlo .cursor"), tab.url.partition("#")
    tab.evaluate("localStorage.clear()")
    show(deep.html, f"#{fragment}")
    assert (selected(tab), in_view(tab, "#stablehlo .cursor")) == ("tanh#7", shown)


def test_steps_by_key_make_one_entry_in_the_history(show, training):
    tab = show(training.html)
    tab.click("#graph .node:has-text('matmul_v2#0')")
    tab.keyboard.type("jjj")
    tab.go_back()
    assert selected(tab) == "net/matmul_v2#0"
    tab.go_forward()
    assert selected(tab) == "softmax#3"


def test_the_address_of_another_program_selects_what_there_is(show, training):
    for fragment in ("#ops=2,900-99999999999&fusion=900&pane=optimized&line=1e9", "#ops=2&pane=%"):
        assert selected(show(training.html, fragment)) == "net/tanh#2"


def test_a_notebook_does_without_history_and_storage(show, training):
    tab = show(training._repr_html_())
    frame, entries = tab.frames[1], tab.evaluate("history.length")
    frame.click("#graph .node:has-text('tanh#2')")
    tab.keyboard.type("kt")
    toggle(frame, "StableHLO")
    frame.press(".divider:visible >> nth=0", "ArrowDown")
    assert (selected(frame), theme(frame)) == ("net/elementwise_add#1", "light")
    assert "elementwise_add#1" in in_view(frame, "#stablehlo .cursor")[0]
    assert tab.evaluate("history.length") == entries


def test_nothing_is_clipped_in_a_narrow_window(show, training):
    tab = show(training.html)
    for size in (1280, 960):
        tab.set_viewport_size({"width": size, "height": 720})
        for sheet in ("Fusions", "Ops"):
            tab.click(f"#costs .bar button:text-is('{sheet}')")
            parts = tab.locator("#costs .line > :first-child, :is(.bar, header) button:visible")
            assert parts.evaluate_all(CLIPPED) == []
    names = in_view(tab, "#costs .line > :first-child")
    assert "#" in names[0]
    scroll(tab, "#costs", left=1000)
    assert in_view(tab, "#costs .line > :first-child") == names


def test_panes_start_few_and_can_be_resized(show, training):
    tab = show(training.html)
    assert texts(tab, "section:visible h2") == "Source\nGraph\nOptimized HLO\nCosts\nSelection"
    before, (x, y) = width(tab, "#optimized"), middle(tab, "main > .split > .divider:visible")
    assert before > 800
    tab.mouse.move(x, y)
    tab.mouse.down()
    tab.mouse.move(x + 200, y, steps=4)
    tab.mouse.up()
    tab.reload()
    assert width(tab, "#optimized") == pytest.approx(before - 200, abs=3)
    for expected in (1268, before - 200):
        tab.click("#optimized button:text-is('⤢')")
        assert width(tab, "#optimized") == pytest.approx(expected, abs=3)


def test_the_place_is_kept(show, deep):
    tab = show(deep.html)
    search(tab, "relu#202")
    scroll(tab, "#optimized", top=9000, left=150)

    def place():
        left = tab.locator("#optimized .scroller").evaluate("x => x.scrollLeft")
        return selected(tab), in_view(tab, "#optimized .line")[0], left

    before = place()
    for key in ("t", "?", "Escape"):
        tab.keyboard.press(key)
        assert place() == before
    assert not tab.is_visible("#keys")
    for panes in (["Graph"], ["Graph"], ["Optimized HLO"] * 2):
        toggle(tab, *panes)
        assert place() == before
