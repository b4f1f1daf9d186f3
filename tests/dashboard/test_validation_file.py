"""The validation report from the command, the route and the model's page, and in a browser."""

import csv
import json
import re
from html import unescape

import pytest

from calibrant.cli.main import run
from calibrant.domain.model import Policy
from tests.support.browser import PAPERS, PHONE, assert_accessible, assert_fits, printed
from tests.support.models import store_model
from tests.support.traffic import draw, send

TAG = "=cmd|<img src=x onerror=alert(1)>"
DATES = ["--since", "2025-01-06", "--until", "2025-01-20"]
QUERY = {"model": "m", "since": "2025-01-06T00:00:00Z", "until": "2025-01-20T00:00:00Z"}


@pytest.fixture
def drifted(database, database_url, monkeypatch):
    """The drift is in the period's last week."""
    monkeypatch.setenv("CALIBRANT_DATABASE_URL", database_url)
    served = store_model(database, policy=Policy(label_maturity=0))
    send(database, served, draw(7, 60))
    send(database, served, draw(7, 120, first_day=7, odds=4), {"+shop": TAG})


def test_the_command_the_route_and_the_link_give_one_report(drifted, api, tmp_path, capsys):
    assert not run(["validation", "m", *DATES, "--tables", str(tmp_path / "q"), "--json"])
    said, served = (
        json.loads(capsys.readouterr().out),
        api.get("/calibration/validation", params=QUERY).json(),
    )
    assert said | {"made_at": None} == served | {"made_at": None}
    table = api.get("/calibration/validation", params=QUERY | {"format": "csv", "table": "segments"})
    assert table.content == (tmp_path / "q/segments.csv").read_bytes()
    assert next(csv.DictReader(table.text.splitlines()))["segment"] == f"'+shop={TAG}"
    assert api.get("/calibration/validation", params={"table": "grades"}).status_code == 422

    link = re.search(r'href="([^"]*)">Open the validation', api.get("/", params=QUERY).text)[1]
    assert served["conclusion"] in api.get(f"/{unescape(link)}").text


def test_the_file_is_whole_without_scripts_on_a_phone_and_on_paper(drifted, visit, tmp_path):
    assert not run(["validation", "m", *DATES, "--out", str(tmp_path / "q.html")])
    assert_accessible(visit((tmp_path / "q.html").as_uri()))
    page = visit((tmp_path / "q.html").as_uri(), viewport=PHONE, java_script_enabled=False)
    assert_fits(page)
    assert TAG in page.inner_text("#segments")
    assert page.locator("#grades .plot > svg").is_visible()
    for paper in PAPERS:
        sheets = printed(page, paper)
        assert "The probabilities did not hold at the end of this period." in sheets[0].text
        text = " ".join(sheet.text for sheet in sheets)
        assert all(each in text for each in ("Too low", "audit trail has no", "Dependence between"))
