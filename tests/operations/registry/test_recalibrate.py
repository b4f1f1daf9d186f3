import numpy as np
import pytest

from calibrant.datafiles.memory import table_of
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, now
from calibrant.errors import Conflict
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.describe import describe_model
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.train import train
from calibrant.schemas.models import PolicyChange, RecalibrateRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.settings import Settings
from calibrant.stats.metrics import quality_of
from tests.support import bank
from tests.support.databases import on_both
from tests.support.fits import TESTER, options, register_rows, scored_rows
from tests.support.traffic import START, batch_of, day, draw, health_of, label, score, send

LIMITS = Settings()


def registered(database, policy=None, **others):
    register_rows(database, scored_rows(20_000), **others)
    if policy:
        change_policy(database, "m", PolicyChange(**policy), "tester")
    return load_served(database, "m")


def refit(database, **request):
    return recalibrate(database, "m", RecalibrateRequest(**request), LIMITS, "tester")


def probability_at(database, number, score):
    return load_served(database, "m", number).version.calibrator(np.array([score])).item()


def test_on_the_bank_data_half_of_2009_repairs_2010(database):
    fit, later = bank.load_bank()
    train(database, table_of(fit), options(bank.TARGET, time_column=bank.TIME), TESTER)
    served = load_served(database, "m")

    def rows_of(calls):
        return calls.drop(columns=[bank.TARGET, bank.TIME]).to_dict("records")

    calls = later[(later[bank.TIME] >= "2009-06-01") & (later[bank.TIME] < "2010-01-01")]
    items = [
        PredictItem(features=row, predicted_at=at)
        for row, at in zip(rows_of(calls), calls[bank.TIME], strict=True)
    ]
    answers = zip(predict(database, served, items), calls[bank.TARGET], strict=True)
    record_outcomes(
        database, served.model, [Observation(a["id"], y == "yes", None, None) for a, y in answers]
    )
    assert refit(database, window="214d", promote=True).promoted

    calls = later[later[bank.TIME] >= "2010-01-01"]
    scores = served.scorer.score([served.version.estimator.schema.bind(row).row for row in rows_of(calls)])
    before, after = (
        quality_of(
            load_served(database, "m", n).version.calibrator(scores), calls[bank.TARGET].to_numpy() == "yes"
        )
        for n in (1, 2)
    )
    assert before.error.ece == pytest.approx(0.46, abs=0.02)
    assert after.error.ece < 0.15


@on_both
def test_it_fits_since_the_drift_began_and_a_later_promotion_gates_on_the_same_unseen_rows(database):
    served = registered(database)
    send(database, served, draw(20, 200))
    send(database, served, draw(12, 400, first_day=20, odds=2.5))
    assert health_of(database).status == "drift"

    candidate = refit(database)
    data = candidate.fit.data
    assert day(19) <= data.since <= day(22)
    assert (candidate.promoted, candidate.gate.verdict, candidate.threshold) == (False, "passed", 0.2)
    assert data.base_rate == data.positives / data.rows
    assert probability_at(database, 2, 0.1) == pytest.approx(0.217, rel=0.15)

    result = promote(database, "m", 2, TESTER, LIMITS)
    assert (result.active_version, result.gate.rows) == (2, candidate.gate.rows)
    assert health_of(database).status != "drift"


def test_one_batch_sorted_by_label_is_still_split_fairly(database):
    served = registered(database)
    rows = draw(1, 4000, odds=2.5)
    rows = rows[np.argsort(rows.labels)]
    send(database, served, batch_of(rows.scores, rows.labels))
    candidate = refit(database)
    assert (candidate.fit.data.rows, candidate.gate.rows) == (3200, 800)
    assert candidate.gate.positives == pytest.approx(rows.labels.sum() / 5, rel=0.2)
    later = promote(database, "m", 2, TESTER, LIMITS).gate
    assert (later.verdict, later.rows, later.positives) == ("passed", 800, candidate.gate.positives)


def test_it_says_how_many_more_labels_it_needs_and_that_many_are_enough(database):
    served = registered(database)
    send(database, served, batch_of([0.1] * 600, np.arange(600) % 10 == 0))
    with pytest.raises(Conflict, match="needs 90 more positives, or about 900 more labels") as refusal:
        refit(database)
    assert refusal.value.extra == {"positives_needed": 90, "labels_needed": 900}
    assert describe_model(database, "m").latest_version == 1
    send(database, served, batch_of([0.1] * 900, np.arange(900) % 10 == 0))
    assert refit(database).gate.positives == 100


def test_missing_labels_are_negatives_and_immature_or_treated_ones_do_not_count(database):
    served = registered(database, {"label_maturity": "10d", "missing_label": "negative"})
    mature = draw(10, 300, odds=2)
    treated, young = batch_of([0.1] * 500, [1] * 500), batch_of([0.1] * 500, [1] * 500, now() - 2 * DAY)
    score(database, served, mature)
    label(database, served, mature[mature.labels])
    score(database, served, treated)
    label(database, served, treated, treated=True)
    send(database, served, young)
    candidate = refit(database, window="30d")
    assert candidate.fit.data.rows + candidate.gate.rows == 3000
    assert candidate.fit.data.positives + candidate.gate.positives == mature.labels.sum()
    assert promote(database, "m", 2, TESTER, LIMITS).gate.rows == candidate.gate.rows


def test_days_whose_positives_an_outage_lost_are_not_taken_for_negatives(database):
    served = registered(database, {"label_maturity": "1d", "missing_label": "negative"})
    rows = draw(60, 150)
    score(database, served, rows)
    is_lost = (rows.times >= START + 25 * DAY) & (rows.times < START + 45 * DAY)
    reported = rows[rows.labels & ~is_lost]
    label(database, served, reported, reported.times)
    candidate = refit(database, window="60d")
    assert candidate.fit.data.positives / candidate.fit.data.rows == pytest.approx(
        rows.labels.mean(), rel=0.15
    )
    assert candidate.fit.data.rows + candidate.gate.rows <= (~is_lost).sum()


def test_the_cap_and_the_base_rate_follow_all_traffic_when_only_risky_cases_get_labels(database):
    served = registered(database, {"label_maturity": "0d"}, rule=ThresholdRule(max_flag_rate=0.1))
    rows = draw(5, 2000, odds=1.5)
    score(database, served, rows)
    label(database, served, rows[rows.scores > 0.08])
    candidate = refit(database)
    version = load_served(database, "m", 2).version
    assert (
        (version.calibrator(rows.scores) >= version.threshold).mean() == candidate.workload.flag_rate == 0.1
    )
    assert version.reference.base_rate == pytest.approx(rows.labels.mean(), rel=0.15)


def test_a_fit_to_a_spell_that_is_over_is_not_promoted(database):
    served = registered(database)
    send(database, served, draw(8, 600, odds=3))
    send(database, served, draw(2, 700, first_day=8))
    candidate = refit(database, window="30d", promote=True)
    assert (candidate.gate.verdict, candidate.promoted, candidate.active_version) == ("failed", False, 1)
    assert describe_model(database, "m").audit_trail[-1].action == "refuse_promotion"


def test_the_window_reaches_back_past_an_outage_that_has_just_ended(database):
    served = registered(database, {"label_maturity": "1d", "missing_label": "negative"})
    rows = draw(62, 150)
    score(database, served, rows)
    reported = rows[rows.labels & ((rows.times < START + 30 * DAY) | (rows.times >= START + 61 * DAY))]
    label(database, served, reported, reported.times)
    candidate = refit(database, window="30d")
    complete = (rows.times < START + 29 * DAY) | (rows.times >= START + 61 * DAY)
    assert candidate.fit.data.rows + candidate.gate.rows == complete.sum()
