"""The overview, and addresses as people really type and paste them."""

from datetime import UTC, datetime, timedelta

from calibrant.dashboard.formats import count, day, minute, number, percent
from calibrant.operations.monitoring import results
from tests.support.dashboard import MARKUP, Parsed, page, send_traffic
from tests.support.models import store_model
from tests.support.scraping import scrape


def names(shown):
    rows = [*shown.tables.get("attention", []), *shown.tables.get("others", [])]
    return [row["Model"].split()[0] for row in rows if "Status" in row]


def test_those_that_need_attention_come_first_with_counts_a_filter_and_a_search(api, database):
    send_traffic(database, store_model(database, "eu-fine"), centre=-2.5)
    store_model(database, "us-new")
    send_traffic(database, store_model(database, "EU-wrong"), centre=-2.5, odds=4)
    shown = page(api)
    assert names(shown) == ["EU-wrong", "us-new", "eu-fine"]
    assert "1 of 3 needs attention" in shown.text
    assert "All 3 Need attention 1 Drift 1 Too little data 1 OK 1" in shown.text
    assert names(page(api, shown.links["Need attention 1"])) == ["EU-wrong"]
    found = page(api, "?q=+eu+")
    assert (names(found), "Showing 2 of 3" in found.text) == (["EU-wrong", "eu-fine"], True)
    assert found.links["eu-fine"] == "?model=eu-fine"
    assert names(page(api, "?q=eu&status=ok")) == ["eu-fine"]
    nothing = Parsed(api.get("/", params={"q": MARKUP}).text)
    assert (names(nothing), MARKUP in nothing.text, "img" in nothing.tags) == ([], True, False)


def test_each_row_is_dated_and_has_the_figures_of_the_api(api, database):
    send_traffic(database, store_model(database), days=(340, 300), daily=40)
    for label, window in (("30 days", "30d"), ("24 hours", "24h"), ("90 days", "90d")):
        shown = page(api, page(api).links[label])
        (health,) = api.get("/calibration/health", params={"window": window}).json()["models"]
        row, counts = next(iter(shown.tables.values()))[0], health["counts"]
        judged = row.pop("Judged")
        assert judged in [minute(datetime.now(UTC) - timedelta(minutes=ago)) for ago in range(3)]
        assert list(row.values())[2:] == [
            percent(health["base_rate"]["observed"]),
            percent(health["base_rate"]["predicted"]),
            number(health["metrics"]["ece"], 2),
            number(health["metrics"]["ece_noise_floor"], 2),
            f"{count(counts['labelled'])} of {count(counts['predictions'])}",
            day(datetime.fromisoformat(health["since"])),
        ]
        assert f"The figures cover {label}" in shown.text


def test_one_request_judges_only_so_many_models_and_says_which_it_left(api, database, monkeypatch):
    monkeypatch.setattr(results, "_WORK_OF_A_READ", 1)
    store_model(database, "new")
    send_traffic(database, store_model(database, "fine"), centre=-2.5)
    send_traffic(database, store_model(database, "wrong"), centre=-2.5, odds=4)
    shown = page(api)
    assert (names(shown), shown.links["wrong"]) == (["new"], "?model=wrong")
    assert "2 not yet judged. None of 1 judged needs attention" in shown.text
    found = scrape(api)
    assert found["calibrant_unjudged_models",] == 1
    assert ("calibrant_verdict_failed", "wrong") not in found
    assert "yet judged" not in page(api).text

    week = page(api, "?window=7d")
    assert names(week) == ["wrong", "new", "fine"]
    assert week.column("attention", "Labelled")[0].startswith("70")
    assert week.column("others", "Observed") == ["Not computed for this window"] * 2
    for narrowed in ("q=fine", "status=ok"):
        assert page(api, f"?window=7d&{narrowed}").column("others", "Labelled")[0].startswith("70")
    past = page(api, f"?as_of={datetime.now(UTC).date() - timedelta(days=2)}")
    assert (names(past), "2 not yet judged" in past.text) == (["wrong"], True)


def test_an_address_is_read_as_it_was_meant(api, database):
    store_model(database, "first")
    assert "Version 1, active" in page(api, "?version=1&fbclid=x").text
    store_model(database, "second")
    for address in (
        "?utm_source=x&gclid=y&_=1",
        "?version=1",
        "?segment=a=b",
        "?class=a",
        "?as_of=2999-01-01",
    ):
        assert names(page(api, address)) == ["first", "second"]
    assert "A version belongs to one model" in page(api, "?version=1").text
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).date()
    assert "so the page is as of now" in page(api, f"?model=first&as_of={tomorrow}").text
    assert "Write model" in page(api, "?modle=first", 422).text
    assert "status must be one of" in page(api, "?status=bad", 422).text
    assert api.get("/docs/").url.path == "/docs"
    lost = api.get("/no/such/page", headers={"Accept": "text/html"})
    assert (lost.status_code, Parsed(lost.text).links["See all models"]) == (404, "../../")
    assert api.get("/no/such/page").json()["code"] == "not_found"


def test_the_steps_of_the_empty_pages_lead_to_a_verdict(api, calibrant, tmp_path):
    def run(shown, command):
        (line,) = (each for each in shown.commands if each.startswith(f"calibrant {command} "))
        done = calibrant(*line.split()[1:])
        assert done.returncode == 0, done.stderr

    cases = [(index, index % 9 + 1, index // 9 % 10) for index in range(900)]
    files = {
        "scores": [
            "score,churned",
            *(f"0.{tenths},{'yes' if draw < tenths else 'no'}" for _, tenths, draw in cases),
        ],
        "cases": ["id,score", *(f"{index},0.{tenths}" for index, tenths, _ in cases)],
        "outcomes": [
            "id,label",
            *(f"{index},{'yes' if draw < tenths else 'no'}" for index, tenths, draw in cases),
        ],
    }
    for name, lines in files.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    assert "calibrant demo --port 8001" in page(api).text
    run(page(api), "register")
    steps = page(api, "?model=churn")
    assert "the columns id and label . A label is “yes” or “no”" in steps.text
    run(steps, "predict")
    run(steps, "outcomes")
    assert "churn OK" in page(api, "?model=churn").text
