"""Puts the data, the styles and the scripts into one page."""

import base64
import hashlib
import html
import json
import string
from importlib import resources

from opcompiler.explorer.graph import Facts

# The files of each folder of assets. Scripts share one scope, and run in this order.
_FILES = {
    "dagre": "dagre.min.js.LEGAL.txt dagre.min.js",
    "common": "theme.css frame.css rows.css dom.js values.js memory.js finder.js syntax.js "
    "cursor.js rows.js panes.js frame.js",
    "graph": "graph.css blocks.js outline.js picture.js camera.js minimap.js graph.js",
    "program": "program.css program.js selection.js listing.js optimized.js passes.js costs.js "
    "details.js main.js",
    "comparison": "comparison.css changes.js comparison.js main.js",
}


class Page:
    """What `explore` returns. `html` is the whole page, which a notebook shows in a frame."""

    def __init__(self, facts: Facts, height: int) -> None:
        self._title, self._height = facts["title"], height
        folders = ["comparison"] if "comparison" in facts else ["dagre", "graph", "program"]
        names = [f"{x}/{name}" for x in ["common", *folders] for name in _FILES[x].split()]
        script = "\n".join(_asset(name) for name in names if not name.endswith(".css"))
        self.html = string.Template(_asset("page.html")).substitute(
            style="\n".join(_asset(name) for name in names if name.endswith(".css")),
            script=script,
            # The page's policy lets this one script run, and lets nothing be fetched.
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # With no `<` in it, the data cannot end its element.
            facts=json.dumps(facts, separators=(",", ":")).replace("<", "\\u003c"),
        )

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{html.escape(self._title)}" sandbox="allow-scripts" '
            f'srcdoc="{html.escape(self.html)}" '
            f'style="width: 100%; height: {self._height}px; border: 0"></iframe>'
        )


def _asset(name: str) -> str:
    text = resources.files(__package__).joinpath(f"assets/{name}").read_text("utf-8")
    return text.partition("//# sourceMappingURL")[0]
