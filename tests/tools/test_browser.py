"""The page in a real Chromium, which is found on PATH or through CHROMIUM: `nox -s browser`."""

import os
import shutil

import pytest

from frontend.toy import model, node
from tools.net import HOSTILE, drawn, hostile, noise, perceptron, rows

playwright = pytest.importorskip("playwright.sync_api")

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "install Chromium, or set CHROMIUM to its path"
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a source's page, and afterwards holds that it fetched nothing and had no error."""
    page, path, events = browser.new_page(), tmp_path / "a model.html", []
    page.set_viewport_size({"width": 1400, "height": 800})
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def open_page(source):
        path.write_text(drawn(source))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert events == [path.as_uri()]
    page.close()


def stage(page, title):
    page.locator("#stages button", has_text=title).click()


def test_names_stay_text(visit):
    page = visit(hostile())
    for title in ("Source", "Optimised", "Kernels"):
        stage(page, title)
        for card in page.locator(".card").all():
            card.click()
    assert page.title().startswith("the model")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
    assert all(name in page.inner_text("body") for name in HOSTILE[:3])
    assert "host kernel" in page.inner_text(".card.host")


def test_unsupported_operators_lead_to_their_nodes(visit):
    page = visit(hostile((HOSTILE[1], [HOSTILE[5]], "a"), ("__proto__", ["a"], "b")))
    page.locator("#summary .unsupported", has_text="__proto__").first.click()
    assert page.inner_text(".card.unsupported.selected b") == "__proto__"


def test_a_source_node_leads_to_its_kernel(visit):
    page = visit(perceptron())
    stage(page, "Source")
    page.locator(".card", has_text="Relu").click()
    page.locator("#details section", has_text="In Kernels").get_by_role("button").click()
    assert page.inner_text("#details h3") == "matmul(add, maximum)"
    assert all(n in page.inner_text(".selected") for n in ("/product", "/biased", "/hidden"))
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#details h3") == "matmul(tanh)"


def test_a_node_among_a_thousand_is_found_and_stays_in_view(visit):
    block = ["MatMul t{0} w a{0}", "Tanh a{0} b{0}", "Add b{0} t{0} c{0}", "Softmax c{0} t{1}"]
    lines = (line.format(i, i + 1).split() for i in range(250) for line in block)
    nodes = [node(op, " ".join(reads), result) for op, *reads, result in lines]
    page = visit(
        model(*nodes, inputs={"t0": rows(5)}, outputs=["t250"], constants={"w": noise(5, 5)})
    )
    selected = playwright.expect(page.locator(".selected"))
    page.keyboard.press("/")
    page.keyboard.type("op:softmax")
    page.keyboard.press("Shift+Enter")
    assert page.inner_text("#found") == "250 of 250"
    page.fill("#search", "/b177")
    selected.to_be_in_viewport(ratio=1)
    stage(page, "Source")
    assert page.locator(".card").count() == 1002
    for control in ("#smaller", "#smaller", "#scale", "#larger"):
        page.click(control)
        selected.to_be_in_viewport(ratio=1)
    page.click("#map", position={"x": 30, "y": 1})
    playwright.expect(page.locator(".card").first).to_be_in_viewport()
