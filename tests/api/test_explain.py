import json
import shlex
from unittest import mock

import numpy as np
import pytest
from sqlalchemy import text

from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY
from calibrant.operations.alerts.chat import body_for
from calibrant.operations.maintenance.prune import prune
from calibrant.operations.monitoring import explain
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.runtime.alerts import record_statuses
from calibrant.schemas.explanation import Explanation
from calibrant.storage.case_sample import Quota, sample_query
from calibrant.storage.labelled import Labelled
from tests.support.databases import on_both
from tests.support.fits import serve_subscribers, subscribers, train_subscribers
from tests.support.models import store_model
from tests.support.planted import draw_cases
from tests.support.tagged import send_cases
from tests.support.traffic import START, day, draw, health_of, send

FEATURES = ("age", "channel", "amount", "plan")
HOSTILE = "<script>@here\x1b[2J"


def ask(api, **query):
    return api.get("/calibration/explain", params=query).raise_for_status().json()


def payloads(database):
    with database.read() as connection:
        return connection.scalars(text("SELECT payload FROM outbox")).all()


def alert(database):
    record_statuses(database, announce=True)
    return json.loads(payloads(database)[-1])


def test_a_planted_slice_is_the_first_with_its_true_counts(database, api):
    store_model(database)
    cases = draw_cases(0)
    send_cases(database, cases, np.log(3) * cases.planted, features=FEATURES)

    found = ask(api)

    first = found["slices"][0]
    where = {each.pop("feature"): each for each in first["where"]}
    assert where == {"channel": {"in": ["pos"]}, "age": {"from": pytest.approx(45, abs=2)}}
    inside = (cases.values["channel"] == "pos") & (cases.values["age"] >= where["age"]["from"])
    assert (found["labelled"], first["labelled"]) == (20_000, inside.sum())
    assert first["expected"] == pytest.approx(cases.probability[inside].sum())
    assert found["advice"]["code"] == "retrain"
    assert found["summary"] == f"{first['detail']} {found['advice']['detail']}"


def test_a_shift_of_all_cases_asks_for_a_recalibration_and_none_for_nothing(database, api):
    served = store_model(database)
    assert ask(api)["advice"]["code"] == "too_few_labels"
    send(database, served, draw(10, 200))
    assert ask(api)["advice"]["code"] == "nothing_to_repair"
    send(database, served, draw(6, 200, first_day=10, odds=3))

    found = ask(api)

    assert (found["slices"], found["labelled"]) == ([], 1200)  # the days since the drift began
    assert (found["advice"]["code"], found["advice"]["command"]) == ("recalibrate", "calibrant recalibrate m")
    assert found["notes"] == [
        "This version takes scores, so no input is watched. Send segment tags to learn where an error lies."
    ]
    assert (ask(api, window="30d")["labelled"], ask(api, last=700)["labelled"]) == (3200, 700)
    assert ask(api, as_of=day(10).isoformat())["advice"]["code"] == "nothing_to_repair"
    assert "calibrant explain m" in health_of(database).reasons[0].advice


@on_both
def test_a_wrong_segment_is_found_in_a_sample_and_its_key_is_quoted(database, api):
    store_model(database, policy=Policy(store_features=False))
    cases, key = draw_cases(1, 5000, 10), "sales area; $(id)"
    cases.values[key] = cases.values["region"]
    send_cases(database, cases, 2.0 * (cases.values[key] == "region-3"), features=FEATURES, tags=[key])

    with mock.patch.object(explain, "_MOST_ROWS", 2500):
        found = ask(api)

    assert found["labelled"] == pytest.approx(2500, rel=0.03)
    assert found["slices"][0]["where"] == [{"feature": key, "segment": True, "in": ["region-3"]}]
    assert found["advice"]["code"] == "recalibrate_by_segment"
    assert shlex.split(found["advice"]["command"]) == ["calibrant", "recalibrate", "m", "--by", key]
    assert "Only segment tags were searched" in found["notes"][0]
    assert Explanation.model_validate(found).slices[0].where[0].among == ["region-3"]
    within = ask(api, segment=f"{key}=region-3")
    assert within["labelled"] == (cases.values[key] == "region-3").sum()
    assert within["advice"] == found["advice"]


def test_a_tag_that_accounts_for_a_slice_of_features_is_the_repair(database, api):
    store_model(database)
    cases = draw_cases(3, 4000, 10)
    is_pos = cases.values["channel"] == "pos"
    cases.values["desk"] = np.where(is_pos ^ (cases.random.random(4000) < 0.03), "shop", "online")
    send_cases(database, cases, 2.0 * is_pos, features=["channel"], tags=["region", "desk"])

    found = ask(api)

    assert found["slices"][0]["where"] == [{"feature": "channel", "in": ["pos"]}]
    assert found["advice"]["command"] == "calibrant recalibrate m --by desk"


def test_a_broken_input_comes_first_and_its_cases_are_left_out(database, api):
    train_subscribers(database, subscribers(4000))
    for number in range(6):
        frame = subscribers(300, seed=number + 1)
        serve_subscribers(database, frame.assign(age=frame.age * (12 if number > 2 else 1)), day(number))

    found = ask(api, window="30d")

    assert [(each["feature"], each["kind"]) for each in found["inputs"]] == [("age", "out_of_range")]
    assert (found["advice"]["code"], found["labelled"], found["slices"]) == ("mend_input", 900, [])
    for number in (6, 7):
        serve_subscribers(database, subscribers(300, seed=number + 1), day(number))
    assert health_of(database).status == "drift"
    assert ask(api)["advice"]["code"] in ("nothing_to_repair", "wait")


def test_scores_that_no_longer_rank_ask_for_retraining(database, api):
    train_subscribers(database, subscribers(4000))
    for number in range(4):
        frame = subscribers(300, seed=number + 1)
        serve_subscribers(database, frame.assign(outcome=frame.outcome.to_numpy()[::-1]), day(number))
    assert ask(api)["advice"]["detail"].startswith("Retrain, since the ranking fell")


@pytest.mark.parametrize("forgetting", ["erase", "prune"])
def test_a_value_stays_text_everywhere_and_leaves_the_outbox(database, api, calibrant, forgetting):
    store_model(database)
    cases = draw_cases(2, 2000, 5)
    cases.values["channel"][cases.values["channel"] == "pos"] = HOSTILE
    ids = send_cases(database, cases, 2.5 * (cases.values["channel"] == HOSTILE), features=["channel"])

    event = alert(database)

    assert event["data"]["slice"]["where"] == [{"feature": "channel", "in": [HOSTILE]}]
    assert event["data"]["advice"]["detail"] in event["text"]
    chat = json.loads(body_for("slack", json.dumps(event)))["text"]
    assert "‹script›＠here" in chat  # noqa: RUF001
    assert "'<script>@here\\x1b[2J'" in calibrant("explain", "m").stdout
    assert json.loads(calibrant("explain", "--json").stdout)["slices"][0] == event["data"]["slice"]
    assert "&lt;script&gt;@here" in api.get("/?model=m").text

    erase_prediction(database, "m", ids[0]) if forgetting == "erase" else prune(database, "m", DAY)
    (payload,) = payloads(database)
    assert "script" not in payload
    assert json.loads(payload)["text"].endswith(event["data"]["advice"]["detail"])


def test_an_alert_outlives_a_failed_explanation(database):
    send(database, store_model(database), draw(5, 200, odds=5))
    with mock.patch.object(explain, "find_slices", side_effect=ValueError):
        event = alert(database)
    assert (event["data"]["status"], event["data"]["advice"]) == ("drift", None)


@pytest.mark.parametrize("missing_label", ["unknown", "negative"])
def test_the_sample_reads_an_index_and_then_only_the_rows_that_it_picked(database, missing_label):
    rows = Labelled(Selection(1, (1, 2), 3, START, START + DAY), Policy(missing_label=missing_label))
    with database.read() as connection:
        query = sample_query(rows, 0.1).params(Quota(START, START + DAY, 1000, 100)._asdict())
        sql = query.compile(connection, compile_kwargs={"literal_binds": True})
        plan = [row[-1] for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}")]
    assert "USING INTEGER PRIMARY KEY (rowid=?)" in plan[0]
    assert "cases_by_time (model_id=? AND predicted_at>? AND predicted_at<?)" in plan[-1]
