"""The parts of a model's page that only some models have, each against the API."""

from datetime import UTC, datetime, timedelta

from calibrant.dashboard.formats import count, evidence, first_sentence, number, percent
from tests.support.dashboard import MARKUP, page, send_traffic
from tests.support.models import store_model
from tests.support.showcase import CLASSES, NEW_CLASS, store_payments, store_tickets


def report(api, route, **query):
    return api.get(f"/calibration/{route}", params={"window": "90d", **query}).raise_for_status().json()


def test_a_plain_model_has_none_of_them(api, database):
    send_traffic(database, store_model(database), days=(3, 0))
    text = page(api, "?model=m").text
    for title in ("Hold-out", "Actions", "Review team", "shadow", "Segments", "Tracking", "Classes"):
        assert title not in text


def test_the_verdict_leads_and_the_rest_follows_with_the_figures_of_the_api(api, database):
    store_payments(api, database)
    shown = page(api, "?model=payments")
    (health,), explained = report(api, "health")["models"], report(api, "explain")
    reliability, compared = report(api, "reliability", pooled=True), report(api, "shadow")
    money, holdout = reliability["money"], reliability["holdout"]
    in_order = [
        health["summary"],
        explained["slices"][0]["detail"],
        explained["advice"]["detail"],
        f"Observed rate {percent(reliability['base_rate']['observed'])}",
        holdout["summary"],
        f"Cases a month {count(holdout['cases_per_month'])}",
        f"{number(holdout['expected_cost_per_month'])} expected",
        f"Reviewed {count(reliability['actions']['reviewed'])}",
        f"Amount {number(money['amount'])}, with an expected loss of {number(money['expected_loss'])}",
        f"Loss {number(money['labelled']['realised'])} realised",
        "Review team",
        compared["summary"],
        f"Log loss {number(compared['log_loss']['active'])}",
        "Segments In whole days",
    ]
    assert [each for each in shown.commands if "recalibrate" in each] == [explained["advice"]["command"]]
    rest = shown.text
    for text in in_order:
        _, found, rest = rest.partition(text)
        assert found, text
    teams = report(api, "thresholds")["review_teams"]
    assert shown.column("review", "Expected cost a day") == [number(each["cost_per_day"]) for each in teams]
    segments = report(api, "segments")["segments"]
    assert shown.column("segments", "Observed") == [
        percent(each["base_rate"]["observed"]) for each in segments
    ]
    assert segments[0]["summary"] in shown.text
    assert not {"img", "b"} & set(shown.tags)


def test_a_segments_row_counts_the_cases_of_the_page_that_it_opens(api, database):
    send_traffic(database, store_model(database), days=(5, 0), segments=({"region": "eu"}, {"region": "us"}))
    for window in ("24h", "36h", "7d"):
        shown = page(api, f"?model=m&window={window}")
        labelled = shown.column("segments", "Labelled")[0]
        assert f"Labelled cases {labelled} of" in page(api, shown.links["region=eu"]).text


def test_a_model_of_many_classes_names_the_one_that_moved_and_has_a_row_and_a_curve_for_each(api, database):
    store_tickets(database)
    shown = page(api, "?model=tickets")
    (health,), metrics = report(api, "health")["models"], report(api, "reliability")["class_metrics"]
    assert f"Accuracy {percent(metrics['accuracy'])}" in shown.text
    assert f"Log loss {number(metrics['log_loss'])} over all classes" in shown.text
    assert f"Labels of new classes {metrics['unknown']}" in shown.text
    assert NEW_CLASS in shown.text
    assert "Reliability of “Mr. Bug”" in shown.text
    assert shown.column("classes", "Evidence") == [evidence(each["evidence"]) for each in health["classes"]]
    points = metrics["by_coverage"]
    assert shown.column("accuracy", "Coverage") == [percent(each["coverage"]) for each in points]
    rows = {row["Class"]: row for row in shown.tables["classes"]}
    for name, of_api in zip(CLASSES, metrics["by_class"], strict=True):
        assert [rows[name][title] for title in ("Cases", "Observed", "Predicted", "ECE")] == [
            count(of_api["cases"]),
            percent(of_api["observed_rate"]),
            percent(of_api["predicted_rate"]),
            number(of_api["ece"], 2),
        ]
        own, bins = page(api, shown.links[name]), report(api, "reliability", **{"class": name})["bins"]
        observed = [percent(each["observed_rate"]) for each in bins if each["count"]]
        assert own.column("reliability", "Observed") == observed
        assert f"Observed rate {rows[name]['Observed']} {rows[name]['Cases']} cases of" in own.text
        assert (shown.column("moved", "Observed") == observed) == (name == "Mr. Bug")
        for each in (shown, own):
            assert not {"img", "b"} & set(each.tags)
            assert not [word for word in ("positive", "negative", "flag") if word in each.text.lower()]


def test_a_full_stop_in_a_name_ends_no_sentence():
    first = "The version's odds of 'Mr. Bug' and \"Dr. O'Neil\" rose."
    assert first_sentence(f"{first} It's new.") == first_sentence(first) == first


def test_an_episode_has_a_direction_and_a_size(api, database):
    served = store_model(database)
    send_traffic(database, served, days=(20, 10))
    send_traffic(database, served, days=(10, 0), odds=0.2)
    (episode,), drift = report(api, "history")["episodes"], report(api, "health")["models"][0]["drift"]
    assert (episode["direction"], episode["since"]) == ("lower", drift["since"])
    observed, predicted = (percent(drift[name] / drift["labelled"]) for name in ("observed", "expected"))
    assert f"Predicted too high: {observed} observed, {predicted} predicted." in page(api, "?model=m").text


def test_an_episode_whose_error_changed_gives_the_verdicts_date_too(api, database):
    served = store_model(database)
    send_traffic(database, served, days=(20, 10), odds=0.2)
    send_traffic(database, served, days=(10, 0), odds=5)
    (episode,), drift = report(api, "history")["episodes"], report(api, "health")["models"][0]["drift"]
    assert episode["since"] <= episode["raised_at"] < episode["changed_at"] == drift["since"]
    assert "The error changed on" in page(api, "?model=m").text


def test_the_audit_trail_says_which_version_took_over_and_keeps_every_gate(api, database, calibrant):
    started = datetime.now(UTC) - timedelta(minutes=1)
    send_traffic(database, store_model(database), daily=200)
    rows = [{"score": score / 10, "label": label} for score in range(1, 10) for label in (0, 1)]
    api.post("/models/m/versions", json={"rows": rows, "threshold": 0.5}).raise_for_status()
    paired = [{"score": 0.1, "baseline_score": 0.1, "label": index % 10 == 0} for index in range(2000)]
    promotion = {"version": 2, "rows": paired}
    api.post("/models/m/promote", json=promotion | {"force": True, "reason": MARKUP}).raise_for_status()
    assert "v2 Active Failed Overruled" in page(api, "?model=m").text
    api.post("/models/m/rollback", json={}).raise_for_status()
    assert api.post("/models/m/promote", json={"version": 2}).status_code == 409
    undone = calibrant("undo", "m", "--outcomes", "--received-since", started.isoformat(), "--yes")
    assert undone.returncode == 0, undone.stderr
    trail = page(api, "?model=m").text.partition("Audit trail")[2]
    titles = [
        "Undo. Undid the outcomes",
        "Version 2 refused",
        "Rolled back to version 1",
        "overruling the gate",
    ]
    assert sorted(titles, key=trail.index) == titles
    forced = next(each for each in api.get("/models/m").json()["audit_trail"] if each["reason"] == MARKUP)
    assert forced["gate"]["checks"]
    assert all(check["detail"] in trail for check in forced["gate"]["checks"])
