"""The listings and the costs in a browser: finding an op's code, searching and copying."""

import re

import pytest
from pages import facts_of, in_view, middle, pasted, scroll, search, selected, texts, toggle

from opcompiler.explorer.page import Page

pytestmark = pytest.mark.heavy

CURSOR = "#optimized .cursor .code"


def line(index, pane="#optimized"):
    return f"{pane} .line[data-index='{index}']"


def click_line(frame, index, pane="#optimized", **how):
    scroll(frame, pane, left=0, top=18 * (index - 5))
    frame.click(line(index, pane), position={"x": 200, "y": 9}, **how)


def test_an_op_leads_to_the_instruction_that_takes_its_time(show, deep):
    tab = show(deep.html)
    for row in range(4):
        tab.click(line(row, "#costs"))
        (shown,) = in_view(tab, CURSOR)
        assert " bitcast(" not in shown
        assert texts(tab, "#optimized .status b") == texts(tab, "#details .whole .link >> nth=0")
    search(tab, "matmul_v2#203")
    assert re.search(r" dot\(.*matmul_v2#203", in_view(tab, CURSOR)[0])
    search(tab, "sigmoid#303")
    assert "loop fusion of" in texts(tab, "#optimized .status")
    inside, name = in_view(tab, CURSOR)[0], texts(tab, "#optimized .status b")
    tab.click("#optimized .status :text-is('Launch')")
    assert f"%{name} = " in in_view(tab, CURSOR)[0]
    tab.click("#optimized .status :text-is('Body')")
    assert tab.locator("#optimized .line:has(+ .cursor)").text_content().endswith(" {")
    assert inside in texts(tab, "#optimized .line")
    assert selected(tab) == "sigmoid#303"


def test_a_fusion_comes_into_view(show, deep):
    tab = show(deep.html)
    tab.click("#costs .bar button:text-is('Fusions')")
    assert re.search("(loop|custom) fusion|dot, not fused", texts(tab, "#costs .rows"))
    for row in range(7):
        tab.click(line(row, "#costs"))
        name = texts(tab, f"{line(row, '#costs')} > :first-child")
        assert any(f"%{name} = " in text for text in in_view(tab, "#optimized .line"))
        assert selected(tab) == name


def test_an_op_without_hlo_says_so(show, deep):
    tab = show(deep.html)
    search(tab, "assign#13")
    assert tab.is_visible("#optimized :text('Nothing here is for assign#13')")
    tab.keyboard.press("k")
    assert not tab.is_visible("#optimized .absence")


def test_arrows_in_the_costs_go_by_rows(show, deep):
    tab = show(deep.html)
    tab.click(line(0, "#costs"))
    for row in range(1, 14):
        tab.keyboard.press("ArrowDown")
        assert [selected(tab)] == in_view(tab, f"{line(row, '#costs')} > :first-child")


def test_costs_by_type(show, deep):
    tab = show(deep.html)
    tab.click("#costs .bar button:text-is('Types')")
    tab.click("#costs .head button:text-is('FLOPs')")
    tab.click("#costs button:text-is('Copy')")
    name, _, flops, _, count = pasted(tab).splitlines()[0].split("\t")
    assert (name, int(count), int(flops)) == ("matmul_v2", 96, 2 * 32 * 64 * (60 * 128 + 36 * 64))


@pytest.mark.parametrize("in_notebook", [False, True])
def test_the_lines_that_are_selected_are_copied(show, deep, in_notebook):
    tab = show(deep._repr_html_() if in_notebook else deep.html)
    frame = tab.frames[-1]
    lines = [x["text"] for x in facts_of(deep)["optimized"]]
    click_line(frame, 100)
    click_line(frame, 700, modifiers=["Shift"])
    tab.keyboard.press("Control+c")
    assert pasted(tab) == "\n".join(lines[100:701])

    click_line(frame, 50)
    for _ in range(2):
        tab.keyboard.press("Shift+ArrowUp")
    frame.click("#optimized button:text-is('Copy')")
    assert pasted(tab) == "\n".join(lines[48:51])

    click_line(frame, 50)
    frame.click("#optimized button:text-is('Copy')")
    assert pasted(tab) == "\n".join(lines)


def test_dragging_selects_lines_while_they_scroll_or_text_within_one(show, deep):
    tab = show(deep.html)
    lines = [x["text"] for x in facts_of(deep)["optimized"]]
    scroll(tab, "#optimized", top=18 * 100)
    tab.mouse.move(700, middle(tab, line(102))[1])
    tab.mouse.down()
    tab.mouse.move(720, middle(tab, line(105))[1], steps=3)
    scroll(tab, "#optimized", top=18 * 300)
    tab.mouse.up()
    tab.keyboard.press("Control+c")
    assert pasted(tab) == "\n".join(lines[102:306])

    search(tab, "sigmoid#303")
    tab.dblclick("#optimized .line:has-text(' parameter(') .word >> nth=-1")
    tab.keyboard.press("Control+c")
    assert pasted(tab) == "parameter"


def test_search_counts_its_matches_from_the_first(show, deep):
    tab = show(deep.html)
    lines = [x["text"] for x in facts_of(deep)["optimized"] if " tanh(" in x["text"]]
    tab.keyboard.type("/TANH(%")
    assert texts(tab, "#found") == f"{len(lines)} lines"
    for key, index in [("Enter", 0), ("Enter", 1), ("Shift+Enter", 0), ("Shift+Enter", -1)]:
        tab.keyboard.press(key)
        assert texts(tab, "#found") == f"{index % len(lines) + 1} of {len(lines)}"
        assert in_view(tab, CURSOR) == [lines[index]]

    tab.fill("#search", "scale=0.25")
    tab.keyboard.press("Enter")
    assert (texts(tab, "#found"), selected(tab)) == ("1 of 36", "scale#242")

    tab.fill("#search", "relu#202")  # An op, unless the reader picks a listing.
    tab.click("#places button:has-text('StableHLO')")
    assert in_view(tab, "#stablehlo .cursor .match") == ["relu#202"]
    tab.fill("#search", "no such thing")
    tab.keyboard.press("Enter")
    assert texts(tab, "#found") == "No matches"


def test_a_kernel_s_long_heading_takes_a_row_for_each_clause(show, training):
    clauses = ["rows_8x16: grid of 1, 8 warps;", "28 registers, no spills;", "runs, as it won"]
    triton = [{"text": " ".join(clauses), "heading": True}, {"text": "@triton.jit"}]
    tab = show(Page(facts_of(training) | {"triton": triton}, 800).html)
    toggle(tab, "Triton")
    assert in_view(tab, "#triton .heading") == clauses


def test_the_passes(show, training):
    before = [f"op {n}" for n in range(10_000)]
    diff = [{"text": "@@ -1,2 +1,2 @@", "heading": True}, {"text": "op 0"}]
    diff += [{"text": "op 1", "change": "removed"}, {"text": "<b>new</b>", "change": "added"}]
    after = ["op 0", "<b>new</b>", *before[2:]]
    same = {"diff": [], "added": 0, "removed": 0}
    passes = [
        {"name": "program", "about": "As built.", "lines": before, **same},
        {
            "name": "prune",
            "about": "Drops.",
            "lines": after,
            "diff": diff,
            "added": 1,
            "removed": 1,
        },
        {"name": "check_ops", "about": "Refuses.", **same},
    ]
    tab = show(Page(facts_of(training) | {"passes": passes}, 800).html)
    assert not tab.is_visible("#passes")
    toggle(tab, "Passes")
    assert in_view(tab, "#passes :is(.removed, .added)") == ["-op 1", "+<b>new</b>"]
    assert texts(tab, "#passes .status") == "Drops."
    assert texts(tab, ".passes .faint") == "check_ops"
    tab.click("#passes button:text-is('Copy')")
    assert pasted(tab) == "@@ -1,2 +1,2 @@\n op 0\n-op 1\n+<b>new</b>"

    tab.press(".passes button:has-text('prune')", "ArrowDown")
    assert in_view(tab, "#passes .line") == ["It changed nothing."]
    tab.click("#passes button:text-is('Text')")
    assert in_view(tab, "#passes .code")[:3] == after[:3]
    search(tab, "op 9876")
    assert in_view(tab, "#passes .cursor .code") == ["op 9876"]
    tab.click(".passes button:has-text('program')")
    tab.click("#passes button:text-is('Diff')")
    assert in_view(tab, "#passes .code")[:3] == before[:3]
