"""Puts the data, the styles and the scripts into one page."""

import base64
import hashlib
import html
import json
import string
from importlib import resources

from opcompiler.explorer.graph import Facts

_SCRIPTS = "dom.js", "selection.js", "listing.js", "graph.js", "details.js", "table.js", "main.js"


class Page:
    """What `explore` returns. `html` is the whole page, which a notebook shows in a frame."""

    def __init__(self, facts: Facts, height: int) -> None:
        self._height = height
        licence, layout = _asset("dagre/dagre.min.js.LEGAL.txt"), _asset("dagre/dagre.min.js")
        layout = layout.partition("//# sourceMappingURL")[0]
        script = "\n".join([licence, layout, *map(_asset, _SCRIPTS)])
        self.html = string.Template(_asset("page.html")).substitute(
            style=_asset("style.css"),
            script=script,
            # The page's policy lets this one script run, and lets nothing be fetched.
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # With no `<` in it, the data cannot end its element.
            facts=json.dumps(facts, separators=(",", ":")).replace("<", "\\u003c"),
        )

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="Program" sandbox="allow-scripts" srcdoc="{html.escape(self.html)}" '
            f'style="width: 100%; height: {self._height}px; border: 0"></iframe>'
        )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(f"assets/{name}").read_text("utf-8")
