"""Chromium opens each tab of a real TensorBoard and finds our data drawn.

The screenshots stay in pytest's temporary directory, under `dashboards0`.
"""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.summaries import showcase
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import DEADLINE, until

FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--enable-unsafe-swiftshader",  # WebGL without a GPU
]
expect.set_options(timeout=1000 * DEADLINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboards")
    showcase.write(folder / "logs")
    return folder


@pytest.fixture(scope="module", params=LOADERS)
def board(request, folder):
    with TensorBoard(folder / "logs", request.param) as board:
        # The page asks once which tabs and tags there are.
        board.json("scalars/tags", lambda runs: len(runs) == 4 and all(runs.values()))
        for route in ("graphs/info", "projector/runs"):
            board.json(route)
        yield board


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser
        browser.close()


def expect_painted(element, pixels=200):
    """Axes and labels are grey, so only data brings colour."""

    def coloured():
        picture = np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"))
        return (np.ptp(picture, axis=2) > 25).sum() >= pixels

    until(coloured, f"colour in {element}")


def timeseries(page):
    expect_painted(page.locator("scalar-card line-chart").first)


def scalars(page):
    expect_painted(page.locator("tf-scalar-card vz-line-chart2").first)


def custom_scalars(page):
    expect(page.get_by_text("Matches (6)")).to_be_visible()
    for card in ("multi-line", "margin"):
        expect_painted(page.locator(f"tf-custom-scalar-{card}-chart-card vz-line-chart2"))


def images(page):
    for index in range(2):
        picture = page.locator("tf-image-loader img").nth(index)
        expect(picture).to_have_js_property("naturalWidth", 96)
        expect_painted(picture)
    first = picture.screenshot()
    until(lambda: picture.screenshot() != first, "the video to move")


def audio(page):
    expect(page.locator("tf-audio-loader audio")).to_have_js_property("duration", 1)


def histograms(page):
    for index in range(2):
        expect_painted(page.locator("vz-histogram-timeseries").nth(index))


def distributions(page):
    for index in range(2):
        expect_painted(page.locator("vz-distribution-chart").nth(index))


def text(page):
    cells = page.locator("tf-markdown-view td")
    expect(cells).to_have_count(9)
    shown = [cell.replace("\xa0", " ").strip() for cell in cells.all_inner_texts()]
    assert shown == [
        str(cell).strip() for row in [showcase.COLUMNS, *showcase.ROWS] for cell in row
    ]
    typed = page.locator("tf-markdown-view pre code").first
    expect(typed).to_have_js_property("textContent", showcase.TYPED + "\ttab")
    expect(page.locator("tf-markdown-view strong").first).to_have_text("bold")
    heights = {cells.nth(index).locator("pre").bounding_box()["height"] for index in (2, 5, 8)}
    assert len(heights) == 1, "the narrow column is wrapped"


def pr_curves(page):
    expect_painted(page.locator("tf-pr-curve-card vz-line-chart2"))


def hparams(page):
    table = page.locator("tf-hparams-table-view vaadin-grid")
    for cell in ("optimizer/lr", "dropout", "layers", "[64, 64]", "0.25000", "loss", "3.5000"):
        expect(table.get_by_text(cell, exact=True)).to_be_attached()


def mesh(page):
    for index in range(2):
        expect_painted(page.locator("tf-mesh-loader canvas").nth(index))


def graphs(page):
    for name in ("pixels", "encoder", "logits"):
        expect(page.locator(f"tf-graph-scene g.node[data-name='{name}']")).to_be_visible()


def projector(page):
    frame = page.frame_locator("iframe").frame_locator("iframe")
    expect(frame.locator(".numDataPoints")).to_have_text("40")
    expect(frame.locator(".dim")).to_have_text("5")
    expect_painted(frame.locator("#scatter canvas").first, pixels=3000)  # the axes have colour too


TABS = [
    *(timeseries, scalars, custom_scalars, images, audio, histograms, distributions),
    *(text, pr_curves, hparams, mesh, graphs, projector),
]


@pytest.mark.parametrize("check", TABS)
def test_the_tab_is_drawn_without_errors(browser, board, folder, check):
    errors = []
    with browser.new_context(viewport={"width": 1600, "height": 1200}) as context:
        context.route(lambda url: not url.startswith(board.url), lambda route: route.abort())
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(f"{board.url}/#{check.__name__}")
        try:
            check(page)
        finally:
            page.screenshot(path=folder / f"{check.__name__}-{board.loader}.png")
    assert errors == []
