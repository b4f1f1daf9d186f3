import base64
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter
from scipy.special import expit

import calibrant as library
from tests.support.imports import modules_loaded_by

HOSTILE = "<script>$p$</script>"


def rows_of(centre=0):
    random = np.random.default_rng(0)
    scores = expit(random.normal(centre, 1, 4000))
    times = pd.date_range("2025-01-01", periods=4000, freq="30min", tz="UTC")
    return pd.DataFrame({"p": scores, "y": (random.random(4000) < scores / 2) * 1, "at": times})


@pytest.fixture(scope="module")
def report():
    return library.check(rows_of(), score="p", target="y", time="at")


@pytest.mark.parametrize("centre", [0, -4])
def test_a_cell_is_small_inert_and_keeps_names_as_text(centre):
    report = library.check(rows_of(centre).rename(columns={"p": HOSTILE}), score=HOSTILE, target="y")
    shown, _ = DisplayFormatter().format(report)
    assert re.fullmatch(
        r"<Report \w+: 4,000 labelled cases, ECE [\d.]+, ROC AUC [\d.]+>", shown["text/plain"]
    )
    cell = shown["text/html"]
    assert len(cell) < 30_000
    assert set(re.findall(r"<(\w+)", cell)) == {"div", "b", "span", "img"}
    assert "&lt;script&gt;$p$" in cell
    diagram = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]+)', cell)[1]))
    assert len(diagram.findall(".//{*}g/{*}svg[@y]")) == len(report.plot().data[-1].x) > 5


def test_plots_hold_the_reports_figures(report):
    observed = [each.observed_rate for each in report.bins if each.count]
    assert report.plot().data[-1].y == pytest.approx(observed, abs=1e-4)
    assert report.plot("ece").data[-1].y == pytest.approx([period.ece for period in report.periods])
    for chart in ("reliability", "evidence", "rates", "ece"):
        assert "var(--" not in report.plot(chart).to_json()
    with pytest.raises(library.InvalidInput, match="must be one of reliability"):
        report.plot("roc")
    with pytest.raises(library.InvalidInput, match="with times"):
        library.check(rows_of(), score="p", target="y").plot("rates")


def test_it_has_the_commands_fields_and_saves_the_commands_file(report, calibrant, tmp_path):
    rows_of().to_parquet("rows.parquet")
    columns = ("--score-column=p", "--target=y", "--time-column=at")
    printed = json.loads(calibrant("check", "rows.parquet", *columns, "--json", "--out=out").stdout)
    assert report.model_dump().keys() == printed.keys()
    assert (report.file, report.dataset_hash, report.status) == (None, None, printed["status"])

    library.Report.model_validate(printed).save("same.html")
    assert (tmp_path / "same.html").read_bytes() == (tmp_path / "out/report.html").read_bytes()
    report.save("audit.html")
    page = (tmp_path / "audit.html").read_text()
    assert "<h1>p against y</h1>" in page
    assert "None" not in page
    with pytest.raises(library.InvalidInput, match=r"\.html file"):
        report.save("rows.parquet")


def test_the_library_loads_no_server_and_opens_no_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not modules_loaded_by("import calibrant") & {"numpy", "pydantic", "httpx2"}
    loaded = modules_loaded_by(
        "import calibrant\n"
        "p, y = [0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1]\n"
        "report = calibrant.check(score=calibrant.calibrate(p, y).predict(p), target=y)\n"
        "report._repr_html_(), report.plot(), report.save('audit.html')"
    )
    servers = {"fastapi", "uvicorn", "sqlalchemy", "typer", "sqlite3", "psycopg", "calibrant.storage"}
    assert not loaded & (servers | {"polars", "duckdb", "pyspark"})
    assert [file.name for file in tmp_path.iterdir()] == ["audit.html"]
