import dataclasses

import numpy as np
import pytest

from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.monitoring.reports import read_segments
from calibrant.operations.monitoring.snapshot import read_usable_labels
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import registry
from calibrant.storage.schema import open_database
from tests.support.databases import on_postgres
from tests.support.models import store_model
from tests.support.traffic import START, batch_of, codes, day, draw, health_of, label, score, send


def activate(database, served, *activations):
    database.write(lambda connection: registry.set_activations(connection, served.model.id, activations))


def test_too_little_to_judge_says_what_is_missing(database):
    nothing = read_health(database, HealthQuery())
    assert (nothing.status, nothing.models) == ("insufficient_data", [])
    assert "no model" in nothing.summary

    served, batch = store_model(database), draw(2, 20)
    for step, missing in [(None, "no predictions"), (score, "No outcome"), (label, "Too few labels")]:
        if step:
            step(database, served, batch)
        health = health_of(database)
        assert (health.status, codes(health)) == ("insufficient_data", ["few_labels"])
        assert missing in health.summary


def test_drift_is_explained_with_its_date_its_numbers_and_a_command(database):
    served = store_model(database)
    send(database, served, draw(20, 150))
    assert health_of(database).status == "ok"
    assert read_usable_labels(database, None).drift_since is None

    wrong = send(database, served, draw(10, 150, first_day=20, odds=3))
    health = health_of(database)
    assert (health.status, health.drift.since, health.drift.direction) == ("drift", day(20), "higher")
    assert health.summary.startswith("Since 26 January 2025, cases scored")
    assert f"({wrong.labels.sum()} seen, {wrong.scores.sum():.0f} expected)" in health.summary
    assert health.reasons[0].command == "calibrant recalibrate m"
    assert (health.base_rate.status, health.base_rate.cause) == ("shifted", "miscalibration")
    assert not health.drift.from_first_day
    assert read_usable_labels(database, None).drift_since == START + 20 * DAY

    assert health_of(database, as_of=day(20)).status == "ok"
    early = health_of(database, until=day(10))
    assert (early.summary, early.drift) == (health.summary, health.drift)
    assert early.metrics.observed_over_expected < 1.2 < health.metrics.observed_over_expected


def test_ok_after_a_drift_quotes_only_the_labels_since_it_cleared(database):
    served = store_model(database)
    send(database, served, draw(5, 150, odds=4))
    send(database, served, draw(30, 100, first_day=5))
    health = health_of(database)
    assert (health.status, "6 January" in health.summary) == ("ok", False)
    assert health.summary.endswith("An earlier drift had cleared by then.")


def test_a_version_that_was_never_right_is_said_to_be(database):
    send(database, store_model(database), draw(10, 200, odds=0.25))
    health = health_of(database)
    assert (health.status, health.drift.from_first_day) == ("drift", True)
    assert "from the first labelled day" in health.reasons[0].detail


def test_a_new_mix_warns_before_any_label_and_is_never_drift(database):
    served, batch = store_model(database), draw(15, 150, centre=-1.5)
    score(database, served, batch)
    assert codes(health_of(database)) == ["score_shift", "few_labels"]
    label(database, served, batch)
    health = health_of(database)
    assert (health.status, health.base_rate.cause) == ("warning", "case_mix")
    assert codes(health) == ["base_rate_shift", "score_shift"]


@pytest.mark.parametrize(("marked", "is_drift"), [(True, False), (None, True)])
def test_treated_cases_are_drift_only_if_they_are_not_marked(database, marked, is_drift):
    served, random = store_model(database), np.random.default_rng(0)
    times = START + np.arange(1000) * DAY // 100
    for rate, treated in [(0.6, None), (0.3, marked)]:
        batch = batch_of([0.6] * 1000, random.random(1000) < rate, times)
        score(database, served, batch)
        label(database, served, batch, treated=treated)
    health = health_of(database)
    assert (health.status == "drift", health.counts.treated) == (is_drift, 0 if is_drift else 1000)


def test_early_positives_wait_and_health_names_the_policy_that_would_help(database):
    served, batch = store_model(database), draw(10, 200)
    score(database, served, batch)
    label(database, served, batch[batch.labels])
    health = health_of(database, as_of=day(10))
    assert (codes(health), health.provisional) == (["one_class_reported"], True)
    assert health.reasons[0].command.endswith("--missing-label negative")

    label(database, served, batch[::2])
    health = health_of(database, as_of=day(10))
    assert codes(health) == ["labels_immature"]
    assert (health.reasons[0].command, "--label-maturity" in health.reasons[0].advice) == (None, True)


def test_a_random_sample_is_told_how_to_get_its_verdict_at_once(database):
    served, batch = store_model(database), draw(10, 200)
    score(database, served, batch)
    label(database, served, batch[::2])
    assert health_of(database, as_of=day(10)).reasons[0].command == "calibrant policy m --label-maturity 0d"


def test_coverage_and_the_delay_of_each_class_are_shown(database):
    served, batch = store_model(database, policy=Policy(label_maturity=0)), draw(10, 100)
    score(database, served, batch)
    half = batch[::2]
    label(database, served, half, half.times + np.where(half.labels, 3, 20) * DAY + HOUR)
    labels = health_of(database, as_of=day(31)).labels
    assert (labels.coverage, labels.positive_delay.median_days, labels.negative_delay.median_days) == (
        0.5,
        3,
        20,
    )


def test_outcomes_for_unknown_ids_warn(database):
    served = store_model(database)
    send(database, served, draw(10, 60))
    label(database, served, draw(10, 30))
    health = health_of(database)
    assert (codes(health), health.labels.pending) == (["unmatched_outcomes"], 300)


@pytest.mark.parametrize(
    ("rule", "over"),
    [
        (ThresholdRule(max_flag_rate=0.065), False),
        (ThresholdRule(1, 9, max_flag_rate=0.03), True),
        (ThresholdRule(max_flags_per_day=20), False),
        (ThresholdRule(max_flags_per_day=10), True),
    ],
)
def test_flagging_clearly_more_than_the_cap_warns(database, rule, over):
    score(database, store_model(database, rule=rule), draw(10, 300))  # 6.7% are flagged
    assert ("over_capacity" in codes(health_of(database))) == over


def test_a_monthly_batch_has_a_month_of_capacity(database):
    served = store_model(database, rule=ThresholdRule(max_flags_per_day=3))
    for month in range(2):
        score(database, served, draw(1, 1000, first_day=30 * month))
    assert "over_capacity" not in codes(health_of(database))


def test_a_segment_can_drift_while_the_whole_holds(database):
    served = store_model(database)
    send(database, served, draw(20, 300), {"shop": "web"})
    send(database, served, draw(20, 15, odds=5, seed=1), {"shop": "kiosk 7"})
    health = health_of(database)
    assert (health.status, codes(health)[0]) == ("warning", "segment_drift")
    assert health.reasons[0].command == "calibrant health m --segment 'shop=kiosk 7'"

    listed = read_segments(database, WindowQuery()).segments
    assert [(each.segment, each.status, each.counts.labelled) for each in listed] == [
        ("shop=kiosk 7", "drift", 300),
        ("shop=web", "ok", 6000),
    ]
    alone = health_of(database, segment="shop=kiosk 7")
    assert (alone.status, alone.drift, alone.drift.alarm_at) == ("drift", listed[0].drift, 40)


def test_a_segment_that_is_recovering_says_so_and_yields_to_one_that_is_not(database):
    served = store_model(database)
    send(database, served, draw(14, 1000), {"shop": "web"})
    send(database, served, draw(10, 30, odds=8, seed=1), {"shop": "kiosk"})
    send(database, served, draw(4, 300, first_day=10, seed=1), {"shop": "kiosk"})
    summary = health_of(database).summary
    assert summary.startswith("In shop=kiosk, in an episode from 6 January 2025, ")
    assert summary.endswith("; it is recovering.")

    send(database, served, draw(14, 20, odds=5, seed=2), {"shop": "phone"})
    detail = health_of(database).reasons[0].detail
    assert detail.startswith("In shop=phone, since ")
    assert detail.endswith("expected). Also in drift: shop=kiosk (recovering).")


def test_predecessors_are_judged_until_a_version_has_labels_of_its_own(database):
    send(database, store_model(database), draw(10, 150, odds=4))
    second = store_model(database)
    health = health_of(database)
    assert (health.version, health.judged_versions, health.status) == (2, [1, 2], "drift")
    assert health_of(database, version=2).status == "insufficient_data"

    send(database, second, draw(10, 100, first_day=10))
    health = health_of(database)
    assert (health.judged_versions, health.status) == ([2], "ok")
    then = health_of(database, as_of=day(9))
    assert (then.version, then.status) == (1, "drift")


def test_pooling_stops_at_a_recalibration_and_passes_over_a_new_threshold(database):
    send(database, store_model(database), draw(10, 150, odds=4))
    repaired = store_model(database, origin="recalibrate")
    assert health_of(database).status == "insufficient_data"

    send(database, repaired, draw(10, 100, first_day=10))
    store_model(database, origin="threshold", probabilities_of=2, threshold=0.5)
    assert health_of(database).judged_versions == [2, 3]
    store_model(database)
    health = health_of(database)
    assert (health.judged_versions, health.status) == ([2, 4], "ok")


def test_a_version_that_was_rolled_back_is_nobodys_predecessor(database):
    first = store_model(database)
    send(database, first, draw(10, 100))
    send(database, store_model(database), draw(10, 150, first_day=10, odds=4))
    activate(database, first, 1)
    send(database, first, draw(5, 100, first_day=20))
    assert health_of(database).status == "ok"
    then = health_of(database, as_of=day(19))
    assert (then.version, then.status) == (2, "drift")

    store_model(database)
    activate(database, first, 1, 3)
    health = health_of(database)
    assert (health.judged_versions, health.status) == ([1, 3], "ok")


def test_erased_cases_leave_no_trace(database):
    served = store_model(database)
    send(database, served, draw(10, 60))
    before = health_of(database, as_of=day(30))
    (erased,) = send(database, served, batch_of([0.9], [0], START + 20 * DAY)).ids
    erase_prediction(database, "m", str(erased))
    after = health_of(database, as_of=day(30))
    assert (after.summary, after.drift, after.counts) == (before.summary, before.drift, before.counts)


def test_the_top_status_is_the_worst_of_the_models(database):
    store_model(database, "idle")
    send(database, store_model(database, "broken"), draw(5, 200, odds=5))
    health = read_health(database, HealthQuery())
    assert [each.status for each in health.models] == ["insufficient_data", "drift"]
    assert (health.status, health.summary[:7]) == ("drift", "broken:")


@on_postgres
def test_the_answer_is_the_same_in_any_order_and_on_both_databases(database, tmp_path):
    batch = draw(20, 80, odds=2.5)
    flipped = dataclasses.replace(batch[::5], labels=~batch.labels[::5])
    other = open_database(f"sqlite:///{tmp_path / 'other.db'}")
    answers = []
    for seed, each in enumerate([database, other]):
        served, random = store_model(each), np.random.default_rng(seed)
        parts = [batch[rows] for rows in np.array_split(random.permutation(1600), 4)]
        steps = [(score, part, ()) for part in parts] + [(label, part, (part.times + DAY,)) for part in parts]
        steps.append((label, flipped, (flipped.times + HOUR,)))  # earlier reports, since corrected
        for place in random.permutation(len(steps)):
            step, part, observed_at = steps[place]
            step(each, served, part, *observed_at)
        answers.append(health_of(each, as_of=day(22)))
    other.close()
    assert answers[0].status == "drift"
    assert answers[0] == answers[1]
