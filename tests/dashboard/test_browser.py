"""The demo's dashboard, in headless Chromium."""

import pytest

from tests.support.browser import PHONE, assert_accessible, assert_fits
from tests.support.demo import copy_database
from tests.support.server import Server

CHARTS = ("reliability", "evidence", "rates", "ece", "thresholds", "coverage")


@pytest.fixture(scope="module")
def demo(demo_database_url, tmp_path_factory):
    with Server(copy_database(demo_database_url, tmp_path_factory.mktemp("browser") / "demo.db")) as server:
        yield f"{server.url}/"


def drawn(page):
    """Each chart's marks."""
    return {chart: page.locator(f"#{chart} .plot").inner_html() for chart in CHARTS}


def test_changing_the_window_redraws_every_chart(visit, demo):
    page = visit(demo)
    page.get_by_role("link", name="flights").click()
    before = drawn(page)
    page.get_by_role("link", name="1 year").click()
    page.wait_for_url(f"{demo}?model=flights&window=365d")
    after = drawn(page)
    assert [chart for chart in CHARTS if after[chart] == before[chart]] == []

    page.get_by_role("combobox", name="Segment").select_option("origin=JFK")
    page.get_by_role("button", name="Apply").click()
    page.wait_for_url(f"{demo}?model=flights&window=365d&segment=origin%3DJFK")
    assert drawn(page)["reliability"] != after["reliability"]


def test_a_phone_needs_no_sideways_scrolling_and_charts_follow_its_colour_scheme(visit, demo):
    page = visit(demo, "?model=flights&window=30d", viewport=PHONE)
    colours = set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.locator("#rates polyline").last.evaluate("line => getComputedStyle(line).color"))
    assert len(colours) == 2
    assert_fits(page)
    assert_accessible(page)


def test_the_api_reference_runs_examples_as_they_stand(visit, demo):
    page = visit(demo, "docs")
    for name in ("predict", "get_prediction"):
        operation = page.locator(f"#operations-Predictions-{name}")
        operation.locator(".opblock-summary-control").click()
        with page.expect_response(lambda response: "/predict" in response.url) as answered:
            operation.get_by_role("button", name="Execute").click()
        assert (answered.value.status, answered.value.json()["id"]) == (200, "order-1042")
