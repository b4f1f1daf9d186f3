"""Reports as people meet them: with scripts off, on a phone, by keyboard and on paper."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.special import expit

import calibrant as library
from calibrant.dashboard.model_page import render_model_file
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.monitoring.dashboard import read_model_page
from calibrant.schemas.dashboard import PageQuery
from tests.support.browser import PAPERS, PHONE, assert_accessible, assert_fits, printed
from tests.support.dashboard import MARKUP, Parsed, send_traffic
from tests.support.models import store_model

ALARM = (0xC2, 0x2F, 0x2F)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Of twelve weeks of scores that are true until the last six days."""
    rng, rows = np.random.default_rng(0), 84 * 400
    logits = rng.normal(-1.5, 1, rows)
    frame = pd.DataFrame({"p": expit(logits), "at": pd.date_range("2025-01-06", periods=rows, freq="216s")})
    frame["y"] = rng.random(rows) < expit(logits + 1.5 * (np.arange(rows) >= 78 * 400))
    folder, columns = tmp_path_factory.mktemp("reports"), {"score": "p", "target": "y", "time": "at"}
    library.check(frame, **columns).save(folder / "check.html")
    library.backtest(frame[::10], **columns, label_delay="1d", fp_cost=1, fn_cost=4).save(
        folder / "backtest.html"
    )
    return folder


def missing_from(sheets, html):
    """Returns the rows of tables, and the keys of legends, that are not whole on the paper."""
    shown, paper = Parsed(html), "".join(sheet.text for sheet in sheets).replace(" ", "")
    texts = [key for drawn in shown.figures.values() for key in drawn.keys]
    for card, rows in shown.tables.items():
        # The cells of a row that wraps are read line by line.
        texts += [cell for row in rows for cell in row.values() if card == "segments" or len(cell) < 30]
    return [text for text in texts if text.replace(" ", "") not in paper]


@pytest.mark.parametrize("paper", PAPERS)
def test_an_alarm_in_the_last_week_is_on_the_printed_page(visit, reports, paper):
    file = reports / "check.html"
    sheets = printed(visit(file.as_uri(), java_script_enabled=False, color_scheme="dark"), paper, scale=2)
    (picture,) = (sheet.picture for sheet in sheets if "Alarm at 20" in sheet.text)
    red = (np.abs(picture.astype(int) - ALARM) < 30).all(axis=2)
    # The dashed alarm line is the reddest row, and the diamond is the one solid patch on it.
    level = red.sum(axis=1).argmax()
    line = np.flatnonzero(red[level])
    diamond = np.flatnonzero(ndimage.binary_erosion(red, iterations=5)[level])
    assert len(diamond)
    assert 77 / 84 < (diamond.mean() - line[0]) / (line[-1] - line[0]) < 1
    assert picture.shape[1] * 0.75 < line[-1] - line[0]
    assert (picture[:, -40:] == 255).all()
    assert missing_from(sheets, file.read_text(encoding="utf-8")) == []


def test_a_models_report_prints_every_column_key_and_folded_table(database, visit, tmp_path):
    served = store_model(database, rule=ThresholdRule(1, 3))
    send_traffic(database, served, days=(8, 0), odds=4, segments=({"tag": "W" * 100}, {"tag": MARKUP}))
    html = render_model_file(read_model_page(database, PageQuery(model="m")))
    (tmp_path / "m.html").write_text(html, encoding="utf-8")
    page = visit((tmp_path / "m.html").as_uri(), java_script_enabled=False)
    assert Parsed(html).tables.keys() >= {"reliability", "evidence", "thresholds", "periods", "segments"}
    for paper in PAPERS:
        assert missing_from(printed(page, paper, scale=0.2), html) == []
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})  # A4, less its margins
    assert_fits(page)


@pytest.mark.parametrize("name", ["check.html", "backtest.html"])
def test_a_report_fits_a_phone_and_opens_its_tables_by_keyboard(visit, reports, name):
    page = visit((reports / name).as_uri(), viewport=PHONE)
    table = page.locator("details table").first
    assert not table.is_visible()
    while page.evaluate("document.activeElement.tagName") != "SUMMARY":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert table.is_visible()
    assert_fits(page)
    assert_accessible(page)


def test_a_check_is_worded_as_in_the_terminal(reports):
    text = Parsed((reports / "check.html").read_text(encoding="utf-8")).text
    assert "p against y Miscalibrated" in text
    assert "predicted too low" in text
    assert "Not yet 1,000 Predicted too low" in text
