"""Reads the explorer's pages: their data, and what a browser shows of them."""

import json
import re

# The elements whose middle is in the view of their pane.
_IN_VIEW = """elements => elements.filter(element => {
    const box = element.getBoundingClientRect();
    const view = element.closest(".scroller, .picture").getBoundingClientRect();
    const y = box.top + box.height / 2;
    return y > view.top && y < view.bottom && box.right > view.left && box.left < view.right;
}).map(element => element.textContent)"""
_DRAWN = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def facts_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.html, re.DOTALL)[1])


def texts(tab, selector):
    return "\n".join(tab.locator(selector).all_text_contents())


def in_view(tab, selector):
    tab.evaluate(_DRAWN)
    return tab.locator(selector).evaluate_all(_IN_VIEW)


def middle(tab, selector):
    box = tab.locator(selector).first.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def scroll(tab, pane, **offsets):
    tab.locator(f"{pane} .scroller").evaluate("(x, offsets) => x.scrollTo(offsets)", offsets)
    tab.evaluate(_DRAWN)


def toggle(tab, *panes):
    for name in panes:
        tab.click(f"#toggles button:text-is('{name}')")


def search(tab, text):
    """Goes to the first match, and gives the keys back to the page."""
    tab.fill("#search", text)
    tab.press("#search", "Enter")
    tab.press("#search", "Escape")


def selected(tab):
    return texts(tab, "#details b")


def pasted(tab):
    """What the clipboard holds."""
    field = tab.evaluate_handle("document.body.appendChild(document.createElement('textarea'))")
    field.press("Control+v")
    return field.evaluate("x => (x.remove(), x.value)")
