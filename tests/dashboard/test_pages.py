from datetime import UTC, datetime, timedelta

import pytest

from calibrant.dashboard.address import Address
from calibrant.dashboard.formats import day, number, percent
from calibrant.dashboard.model_page import render_model
from calibrant.dashboard.overview import render_overview
from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY
from calibrant.operations.monitoring.dashboard import read_model_page, read_overview
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.dashboard import PageQuery
from calibrant.schemas.health import Reason
from calibrant.storage import tables
from tests.support.blocking import block
from tests.support.dashboard import MARKUP, Parsed, page, send_traffic
from tests.support.databases import on_both
from tests.support.imports import modules_loaded_by
from tests.support.models import store_model
from tests.support.traffic import draw, label, score

CHARTS = {"reliability", "evidence", "rates", "ece", "thresholds", "coverage"}
REGIONS = ({"region": "eu"}, {"region": "us"})


def cases(shown):
    return sum(
        int(row["Cases"].replace(",", ""))
        for row in shown.tables["reliability"]
        if ":" not in row["Probability"]
    )


def test_with_no_model_the_overview_says_how_to_add_one(api):
    assert "calibrant train data.csv" in page(api).text


def test_a_model_with_no_predictions_says_how_to_send_some(api, database):
    store_model(database)
    shown = page(api, "?model=m")
    assert "calibrant predict cases.csv --model m --id-column id --score-column score" in shown.text
    assert shown.figures == {}


def test_without_labels_the_charts_that_need_none_are_drawn(api, database):
    send_traffic(database, store_model(database), days=(3, 0), labelled=False)
    shown = page(api, "?model=m")
    assert shown.figures.keys() == {"rates", "thresholds", "coverage"}
    assert "No labels yet" in shown.text


@on_both
def test_a_page_shows_what_the_api_answers(api, database):
    served = store_model(database, rule=ThresholdRule(fp_cost=1, fn_cost=3))
    send_traffic(database, served, days=(30, 10), segments=REGIONS)
    send_traffic(database, served, days=(10, 0), odds=4, segments=REGIONS)
    shown = page(api, "?model=m&window=30d")
    health, reliability, history, thresholds = (
        api.get(f"/calibration/{route}").json()
        for route in ("health", "reliability", "history", "thresholds")
    )

    assert shown.figures.keys() == CHARTS
    assert shown.text.index(health["models"][0]["summary"]) < shown.text.index("Window")
    assert shown.text.count(health["models"][0]["summary"]) == 1
    bins = [each for each in reliability["bins"] if each["count"]]
    assert shown.column("reliability", "Observed") == [percent(each["observed_rate"]) for each in bins]
    intervals = [" to ".join(map(percent, each["interval"])) for each in bins]
    assert shown.column("reliability", "95% interval") == intervals
    eces = [number(each["ece"]) for each in history["periods"]]
    assert shown.column("periods", "ECE") == eces[::-1]
    assert [note.splitlines()[1] for note in shown.figures["ece"].notes] == [f"ECE {ece}" for ece in eces]
    assert shown.figures["evidence"].keys == ["Alarm raised", "Evidence", "Alarm at 20", "Drift episode"]
    assert shown.tables["evidence"][0]["Began"] == day(
        datetime.fromisoformat(history["episodes"][0]["since"])
    )
    rows = {row["Note"]: row for row in shown.tables["thresholds"]}
    assert rows["chosen"]["Realised cost"] == number(thresholds["current"]["realised"]["cost_per_case"])
    cheapest = min(thresholds["thresholds"], key=lambda row: row["realised"]["cost_per_case"])
    assert rows["cheapest"]["Threshold"] == percent(cheapest["threshold"])


def test_the_address_chooses_window_version_segment_and_time(api, database):
    send_traffic(database, store_model(database), days=(40, 20), segments=REGIONS)
    send_traffic(database, store_model(database), days=(20, 0), daily=200, segments=REGIONS)
    then = (datetime.now(UTC) - timedelta(days=30)).date()
    whole = page(api, "?model=m")
    assert cases(whole) == 4000
    assert [text for text in whole.figures["evidence"].labels if text.startswith("v")] == ["v2"]
    assert cases(page(api, whole.links["7 days"])) == 1400
    assert cases(page(api, whole.links["24 hours"])) == 200
    assert cases(page(api, whole.links["v1"])) == 2000
    assert cases(page(api, f"?model=m&version=&segment=&as_of={then}")) == 1000
    segment = page(api, whole.links["region=eu"])
    assert cases(segment) == 2000
    assert cases(page(api, segment.links["24 hours"])) == 100
    last = page(api, "?model=m&last=50")
    assert (cases(last), cases(page(api, last.links["7 days"]))) == (50, 1400)


def test_just_after_a_promotion_the_diagram_shows_the_versions_that_are_judged(api, database):
    send_traffic(database, store_model(database))
    store_model(database)
    shown = page(api, "?model=m")
    assert cases(shown) == 2000
    assert "Verdict from versions 1, 2" in shown.text


def test_the_charts_over_time_mark_labels_that_are_too_young(api, database):
    send_traffic(database, store_model(database, policy=Policy(label_maturity=5 * DAY)))
    shown = page(api, "?model=m")
    assert "Too young to count" in shown.figures["coverage"].keys
    assert len(shown.column("periods", "Observed")) < len(shown.column("periods", "Predicted"))


def test_a_window_with_nothing_in_it_keeps_the_filters(api, database):
    send_traffic(database, store_model(database), days=(3, 0))
    shown = page(api, "?model=m&until=2001-01-01")
    assert "no predictions in this window" in shown.text
    assert cases(page(api, shown.links["90 days"])) == 300


@pytest.mark.parametrize(
    ("address", "status", "named"),
    [
        ("?model=absent", 404, "model"),
        ("?model=m&version=9", 404, "version"),
        ("?model=m&segment=region=mars", 404, "segment"),
        ("?model=m&segment=%00", 422, "segment"),
        ("?model=m&window=soon", 422, "window must be a whole number and a unit"),
        ("?window=0d", 422, "window"),
        ("?model=m&window=7d&last=5", 422, "conflict"),
        ("?model=m&version=x", 422, "version"),
        ("?model=m&as_of=03/04/2026", 422, "ambiguous"),
        ("?model=m&as_of=2026-02-30", 422, "as_of"),
        ("?model=m&windw=7d", 422, "windw"),
        ("?model=<b>", 422, "model"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_fault(api, database, address, status, named):
    store_model(database)
    shown = page(api, address, status)
    assert named in shown.text
    assert shown.links["See all models"] == "./"


@pytest.mark.parametrize("window", ["window=1m", "window=36500d", "since=1700-01-01", "until=8999-01-01"])
def test_extreme_windows_are_drawn(api, database, window):
    send_traffic(database, store_model(database), days=(3, 0))
    assert page(api, f"?model=m&{window}").figures.keys() >= {"reliability", "rates"}


def test_users_text_stays_text(api, database):
    served = store_model(database, classes=(MARKUP, "no"))
    send_traffic(database, served, odds=4, segments=({"tag": MARKUP},))
    api.patch("/models/m", json={"tolerance": 1.3, "reason": f"because {MARKUP}"}).raise_for_status()
    whole = page(api, "?model=m")
    for shown in (whole, page(api, whole.links[f"tag={MARKUP}"])):
        for text in (f"tag={MARKUP}", f"because {MARKUP}", f"“{MARKUP}”"):
            assert text in shown.text
        assert not {"img", "b"} & set(shown.tags)
        assert shown.figures.keys() == CHARTS


def test_pages_allow_only_the_servers_own_scripts(api):
    for address in ("/", "/?model=absent", "/docs"):
        policy = api.get(address).headers["content-security-policy"].split("; ")
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)


def test_scripts_may_be_cached_and_nothing_else_is_served_beside_them(api):
    assert "immutable" in api.get("/static/dashboard.js").headers["cache-control"]
    assert api.get("/static/assets.py").status_code == 404


def test_drawing_needs_no_numerical_or_plotting_library():
    assert not modules_loaded_by("import calibrant.dashboard.pages, calibrant.dashboard.model_page") & {
        "numpy",
        "pandas",
        "plotly",
    }


def test_a_version_shows_its_gate_result_and_its_curve_at_fit_time(api, database):
    send_traffic(database, store_model(database), daily=200, odds=3)
    gate = api.post("/models/m/recalibrate", json={"promote": True}).raise_for_status().json()["gate"]
    shown = page(api, "?model=m")
    assert "v2 Active Passed" in shown.text
    assert gate["summary"] in shown.text
    (ece,) = (check for check in gate["checks"] if check["name"] == "ece")
    assert f"ECE Passed {ece['baseline']:#.3g} {ece['candidate']:#.3g} {ece['limit']:#.3g}" in shown.text

    send_traffic(database, load_served(database, "m"), days=(30, 20), odds=3)
    bins = api.get("/models/m/versions/2").json()["evaluation"]["bins"]
    rows = page(api, "?model=m&version=2").tables["reliability"]
    at_fit = [row["Observed"] for row in rows if row["Probability"].startswith("v2 when fitted")]
    assert at_fit == [percent(each["observed_rate"]) for each in bins if each["count"]]


@pytest.mark.parametrize(
    ("holdout", "rates", "errors"),
    [(0, "of traffic that labels cover", "not measured"), (0.2, "weighted to all traffic", "realised")],
)
def test_a_team_that_blocks_is_told_which_figures_are_measured(api, database, holdout, rates, errors):
    served = store_model(database, rule=ThresholdRule(1, 3), policy=Policy(label_maturity=0))
    block(database, served, draw(5, 400, centre=-1.5), holdout=holdout)
    shown = page(api, "?model=m")
    assert rates in shown.text
    assert errors in shown.text.partition("Recall at 25.0%")[2].partition("Cost per case at")[0]
    drawn = shown.figures["thresholds"].keys
    assert "Fitted" not in shown.figures["rates"].keys
    assert ("Realised cost" in drawn) == (holdout > 0)


def test_every_reason_shows_on_both_pages_and_the_band_on_the_models(database):
    send_traffic(database, store_model(database), days=(3, 0))
    overview, detail = read_overview(database, PageQuery()), read_model_page(database, PageQuery(model="m"))
    codes = ("predictions_stopped", "ranking_fell", "small_fit", "one_class_reported")
    for health in (overview.models[0], detail.health):
        health.reasons = [Reason(code=code, detail=f"About {code}. More.") for code in codes]
        health.summary, health.drift.band = "About predictions_stopped.", 1.63
    for html in (render_overview(overview, Address(PageQuery())), render_model(detail)):
        text = Parsed(html).text
        assert [text.count(f"About {code}.") for code in codes] == [1] * 4
    assert "\N{MULTIPLICATION SIGN}1.63" in text


def test_a_version_that_cannot_be_read_does_not_hide_the_other_models(api, database):
    broken, _ = store_model(database, "broken"), store_model(database, "fine")
    damage = tables.versions.update().filter_by(model_id=broken.model.id).values(document="{}")
    database.write(lambda connection: connection.execute(damage))
    text = page(api).text
    assert "broken Warning Its active version cannot be read" in text
    assert "fine v1 Too little data" in text


def test_a_page_gives_the_share_of_cases_that_no_label_checks(api, database):
    served, batch = store_model(database, policy=Policy(label_maturity=0)), draw(10, 300, centre=-1.5)
    score(database, served, batch)
    label(database, served, batch[batch.scores >= 0.25])
    assert f"Not checked {(batch.scores < 0.25).mean():.1%} of cases" in page(api, "?model=m").text


def test_at_a_low_base_rate_the_threshold_view_shows_the_dip_and_names_the_cheapest(api, database):
    served = store_model(database, rule=ThresholdRule(1, 50), policy=Policy(label_maturity=0))
    send_traffic(database, served, days=(2, 0), daily=4000, centre=-6.3)
    shown, rows = page(api, "?model=m"), api.get("/calibration/thresholds").json()["thresholds"]
    costs = [row["realised"]["cost_per_case"] for row in rows]
    (cheapest,) = (row for row in shown.tables["thresholds"] if "cheapest" in row["Note"])
    assert f"thresholds is {cheapest['Threshold']}: it costs {number(min(costs))} a case" in shown.text
    assert "The version's own 25.0% costs" in shown.text
    assert max(map(float, shown.column("thresholds", "Realised cost"))) <= 2 * costs[-1] < costs[0] / 2
    numbers = [text for text in shown.figures["thresholds"].labels if text[0].isdigit()]
    assert {letter for text in numbers for letter in text} <= set("0123456789.,%")


def test_a_threshold_that_lies_on_the_grid_is_listed_once(api, database):
    rows = [{"score": index % 10 / 10, "label": int(index % 7 < index % 10)} for index in range(200)]
    api.post("/models/m/versions", json={"rows": rows, "fp_cost": 1, "fn_cost": 4}).raise_for_status()
    send_traffic(database, load_served(database, "m"), days=(2, 0))
    assert page(api, "?model=m").column("thresholds", "Threshold").count("20.0%") == 1


def test_with_only_positives_reported_the_figures_that_need_labels_are_withheld(api, database):
    served, batch = store_model(database, rule=ThresholdRule(1, 3)), draw(10, 300, centre=-1.5)
    score(database, served, batch)
    label(database, served, batch[batch.labels])
    assert api.get("/calibration/reliability").json()["base_rate"]["observed"] == 1
    overview, shown = page(api), page(api, "?model=m")
    row = next(iter(overview.tables.values()))[0]
    assert row["Observed"] == row["ECE"] == "\N{EN DASH}"
    assert "Observed rate \N{EN DASH}" in shown.text
    assert "ECE \N{EN DASH}" in shown.text
    assert "Only one class has been reported" in shown.text
    assert not shown.figures.keys() & {"reliability", "ece"}
    assert not shown.column("periods", "Observed")
    assert not shown.column("thresholds", "Realised cost")
    assert "If the probabilities are true, the cheapest of these thresholds is 25.0%" in shown.text
