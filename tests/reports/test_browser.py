"""The pages in a real browser."""

import shutil

import numpy as np
import pytest

import bayesaudit as ba

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="There is no chromium on PATH.")

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PHONE, PAPER = 360, 688  # CSS pixels; the second is A4 less the margins
AWKWARD = "<img src=x onerror=alert(1)> $a$ " + "long" * 30


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


def result_of(kind):
    penguins = ba.example("penguins").dropna().replace({"species": {"Gentoo": AWKWARD}})
    small, large = (
        ba.LinearRegression(f"body_mass_g ~ flipper_length_mm{more}") for more in ("", " + species")
    )
    if kind == "audit":
        return ba.audit(large, penguins, seed=0)
    if kind == "comparison":
        return ba.compare({"small": small, AWKWARD: large}, penguins)
    rng = np.random.default_rng(0)
    predictors = rng.normal(size=(1500, 498))
    response = predictors.sum(axis=1) + rng.normal(size=1500)
    return ba.fit(ba.LinearRegression(), (predictors, response), method="nuts", seed=0)


@pytest.fixture(scope="module", params=["audit", "comparison", "500 parameters"])
def written(request, tmp_path_factory):
    return result_of(request.param).to_html(tmp_path_factory.mktemp("pages") / "page.html")


@pytest.fixture(scope="module")
def visit(browser, written):
    """The open page, and all that it did on loading."""
    page, events = browser.new_page(offline=True), []
    for kind in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(kind, lambda event, kind=kind: events.append((kind, str(event))))
    page.on("request", lambda request: events.append(("request", request.url)))
    page.goto(written.as_uri())
    yield page, events
    page.close()


def test_it_loads_without_errors_or_requests(visit, written):
    _, events = visit

    assert [event for event in events if not event[1].startswith("data:")] == [
        ("request", written.as_uri())
    ]


def test_it_is_under_five_megabytes(written):
    assert written.stat().st_size < 5_000_000


def test_every_figure_is_drawn_and_described(visit):
    images = visit[0].evaluate("[...document.images].map(i => [i.naturalWidth, i.alt])")

    assert len(images) >= 5
    assert all(width > 0 and len(alt) > 10 for width, alt in images)


def test_a_phone_shows_the_verdict_first_and_needs_no_sideways_scrolling(visit):
    page, _ = visit
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": PHONE, "height": 640})

    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    assert page.locator("#verdict h2").bounding_box()["y"] < 320
    assert (
        page.evaluate("Math.min(...[...document.images].map(i => i.width / i.naturalWidth))") > 0.6
    )
    sizes = (
        "[...document.querySelectorAll('p, li, td, th, dt')].map(e => getComputedStyle(e).fontSize)"
    )
    assert min(float(size.removesuffix("px")) for size in page.evaluate(sizes)) >= 12


def test_print_hides_no_part_of_a_table_or_figure(visit):
    page, _ = visit
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER, "height": 1000})

    edges = "[...document.querySelectorAll('table, img')].map(e => e.getBoundingClientRect().right)"
    cut = (
        "[...document.querySelectorAll('.scroll')].filter(e => e.scrollHeight > e.clientHeight + 1)"
    )
    assert max(page.evaluate(edges)) <= PAPER + 1
    assert page.evaluate(f"{cut}.length") == 0
    assert page.pdf(format="A4").startswith(b"%PDF")
