"""The examples in the README and the docs run, and what they list is what exists."""

import re

import examples
import generate
import pytest
from paths import ROOT

import opcompiler as oc
from opcompiler.lowering.backends import pipeline as backends
from opcompiler.lowering.core import registry
from opcompiler.lowering.ops.dialects import CAFFE2, PADDLE, TF
from opcompiler.lowering.planning import pipeline as planning

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text("utf-8")]
WITH_EXAMPLES.remove(ROOT / "docs" / "targets.md")  # test_targets.py runs it.


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, own_registry):
    examples.run(page, tmp_path, monkeypatch)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_every_layer_is_listed():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs" / "building.md").read_text("utf-8"))
    assert set(oc.layers.__all__) <= set(listed)


def test_every_loss_optimizer_and_metric_is_described():
    text = "".join(page.read_text("utf-8") for page in PAGES if page.stem != "api")
    for module in (oc.losses, oc.optimizer, oc.metrics, oc.testing, oc.tf, oc.debug):
        assert set(module.__all__) <= set(re.findall(r"`(\w+)", text))


def test_the_readme_counts_the_ops():
    dialects = [op.dialect for op in registry.registered().values()]
    counts = map(dialects.count, (PADDLE, CAFFE2, TF))
    sentence = "{} of Paddle's ops, {} of Caffe2's and {} of TensorFlow's".format(*counts)
    assert sentence in (ROOT / "README.md").read_text("utf-8")


def test_the_generated_files_are_up_to_date():
    contents = generate.contents()
    stale = [path for path, text in contents.items() if (ROOT / path).read_text("utf-8") != text]
    assert not stale, "run `make docs`"


def test_the_internals_name_every_pass_and_only_files_that_exist():
    text = (ROOT / "docs" / "internals.md").read_text("utf-8")
    names = [x.__name__ for x in planning.PASSES] + [x.name for x in backends.PASSES]
    assert re.findall(r"^\| `([a-z_]+)` \|", text, re.MULTILINE) == names
    sources = [
        str(x) for top in ("ir", "lowering", "opcompiler") for x in (ROOT / top).rglob("*.py")
    ]
    for name in re.findall(r"`([\w/]+\.py)`", text):
        assert any(path.endswith(f"/{name}") for path in sources), name
