"""The page of two programs side by side."""

import pytest
from pages import in_view, pasted, scroll, search, texts

from opcompiler.explorer.page import Page

pytestmark = pytest.mark.heavy

FAR = " " * 300


def same(numbers, shift=0):
    return [[[n, f"line {n}"], [n + shift, f"line {n}"], False] for n in numbers]


@pytest.fixture(scope="module")
def page():
    rows = [
        *same(range(1, 100)),
        [[100, "%a = f32[8,4] exp(%x), tag"], [100, "%a = f32[16,4] tanh(%x), tag"], True],
        *same(range(101, 200)),
        [None, [200, "<b>new</b>"], True],
        *same(range(200, 29_990), shift=1),
        [[29_990, f"far{FAR}old"], [29_991, f"far{FAR}new"], True],
    ]
    comparison = {
        "names": ["a.oc", "<i>b</i>.oc"],
        "stages": [{"name": "program", "rows": same([1, 2])}, {"name": "optimized", "rows": rows}],
        "first": "optimized",
        "totals": [
            {"name": "Fusions", "before": 3, "after": 4, "unit": ""},
            {"name": "FLOPs", "before": 2000, "after": 2000, "unit": ""},
            {"name": "Peak memory", "before": 4096, "after": 1024, "unit": "bytes"},
        ],
    }
    return Page({"title": "Two", "comparison": comparison}, 600)


def test_changes_are_marked_and_stepped_through(show, page):
    assert "dagre" not in page.html
    tab = show(page.html)
    assert texts(tab, "h2") == "a.oc\n<i>b</i>.oc"
    assert texts(tab, "#summary dd") == "3 → 4 +1\n2 k\n4 KiB → 1 KiB \N{MINUS SIGN}3 KiB"
    assert texts(tab, "#before .cursor .change") == "8\nexp"
    assert texts(tab, "#after .cursor .change") == "16\ntanh"
    assert texts(tab, "#position") == "Change 1 of 3"
    tab.keyboard.press("n")
    assert in_view(tab, ".cursor") == ["", "200<b>new</b>"]
    tab.click("header button:text-is('↓')")
    assert in_view(tab, ".cursor .change") == ["old", "new"]
    tab.keyboard.press("p")
    assert texts(tab, "#position") == "Change 2 of 3"

    tab.click("#stages button:has-text('Program')")
    tab.reload()
    assert texts(tab, "#position") == "No changes"
    assert in_view(tab, "#after .code") == ["line 1", "line 2"]


def test_unchanged_lines_unfold_and_both_sides_scroll_together(show, page):
    frame = show(page._repr_html_()).frames[1]
    folds = [f"⋯ {count} unchanged lines" for count in ("96", "93", "29,784")]
    assert in_view(frame, "#before .fold") == folds
    frame.click("#after .fold >> nth=2")
    for pane, top in [("#before", 18_000), ("#after", 360_000)]:
        scroll(frame, pane, top=top)
        assert in_view(frame, "#before .code") == in_view(frame, "#after .code")
    assert in_view(frame, "#before .code")[0].startswith("line 20")
    search(frame, "line 150")
    assert in_view(frame, ".cursor .code") == ["line 150"] * 2


def test_a_side_is_copied_with_its_folded_lines_and_without_gaps(show, page):
    tab = show(page.html)
    tab.click("#before .line:has-text('line 102')")
    tab.click("#before .line:has-text('line 201')", modifiers=["Shift"])
    tab.keyboard.press("Control+c")
    assert pasted(tab).splitlines() == [f"line {n}" for n in range(102, 202)]
