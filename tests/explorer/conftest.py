import shutil

import numpy as np
import pytest

import opcompiler as oc
from opcompiler import layers


def profiled(build, feed):
    main, startup, scope = oc.Program(), oc.Program(), oc.Scope()
    with oc.program_guard(main, startup):
        result = build()
    oc.Executor().run(startup, scope=scope)
    return oc.explore(main, feed, result, scope=scope, profile=True)


@pytest.fixture(scope="session")
def training():
    """The page of a training step: matmul_v2#0, elementwise_add#1, tanh#2 and so on."""

    def build():
        with oc.name_scope("net"):
            hidden = layers.fc(oc.data("x", [None, 32]), 16, act="tanh")
        loss = layers.mean(layers.softmax(hidden) * hidden)
        oc.optimizer.SGD(0.1).minimize(loss)
        return loss

    return profiled(build, {"x": np.ones((8, 32), "float32")})


@pytest.fixture(scope="session")
def deep():
    """The page of 421 ops without name scopes: 30 blocks of 8 ops, 36 of 5, and a softmax."""

    def build():
        x = oc.data("x", [None, 8, 64])
        for _ in range(30):
            wide = layers.fc(x, 128, num_flatten_dims=2, act="relu")
            x = layers.tanh(layers.assign(layers.fc(wide, 64, num_flatten_dims=2)) + x)
        for _ in range(36):
            x = layers.sigmoid(layers.scale(layers.fc(x, 64, num_flatten_dims=2), 0.25)) * x
        return layers.softmax(x)

    return profiled(build, {"x": np.ones((4, 8, 64), "float32")})


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic"]
        yield (browser := driver.chromium.launch(executable_path=path, args=flags))
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a file. It must raise no error, and ask for nothing else."""
    tab = browser.new_page(viewport={"width": 1280, "height": 720}, color_scheme="dark")
    faults, file = [], tmp_path / "page.html"
    tab.on("pageerror", faults.append)
    tab.on("console", faults.append)
    tab.on("request", lambda request: request.url == file.as_uri() or faults.append(request))

    def open_page(html, fragment=""):
        file.write_text(html, "utf-8")
        tab.goto("about:blank")
        tab.goto(file.as_uri() + fragment)
        return tab

    yield open_page
    tab.close()
    assert not faults
