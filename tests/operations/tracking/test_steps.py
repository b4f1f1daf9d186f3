import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pyarrow.csv
import pytest
from scipy.special import logit
from sqlalchemy import text

import calibrant
from calibrant.analysis.explain.input_breaks import Inputs
from calibrant.datafiles.memory import table_of
from calibrant.domain import times
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.correction import Correction
from calibrant.domain.decision import Action
from calibrant.domain.inputs import Break
from calibrant.domain.model import Policy
from calibrant.domain.segment_offsets import SegmentOffsets, digest_of_tag
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.monitoring.reports import read_history
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.activation import roll_back
from calibrant.operations.registry.describe import describe_model
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.recalibrate import recalibrate
from calibrant.operations.registry.register import register_scores
from calibrant.operations.registry.serving import load_model, load_served
from calibrant.operations.registry.threshold import change_threshold
from calibrant.operations.tracking import steps
from calibrant.operations.tracking.backtest import backtest_model
from calibrant.runtime.alerts import record_statuses
from calibrant.schemas.health import HealthQuery
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.models import PolicyChange, RecalibrateRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.settings import Settings
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import START, codes, draw, label, score

PERSON = Author("user:ann", "A test")


class Site:
    """A server's looks at one model, on a clock that the test moves."""

    def __init__(self, database, monkeypatch):
        self.database, self.now, self.day = database, START, 0
        self.tracker = steps.Tracker(database, announce=True)
        monkeypatch.setattr(times, "now", lambda: self.now)

    @property
    def active(self):
        return load_served(self.database, "m").version

    def register(self, rule, method=None):
        fit = draw(1, 8000, seed=9)
        options = FitOptions("m", "y", rule, calibration=method)
        register_scores(self.database, table_of({"s": fit.scores, "y": fit.labels}), "s", options, PERSON)

    def track(self, on=True):
        change_policy(self.database, "m", PolicyChange(auto_recalibrate=on), PERSON.actor)

    def look(self, tracker=None):
        record_statuses(self.database, announce=True, tracker=tracker or self.tracker)

    def load(self, days, per_day=300, spoil=lambda batch: batch, **options):
        """Adds days of history at once, with no look between them."""
        batch, served = draw(days, per_day, first_day=self.day, **options), load_served(self.database, "m")
        self.day += days
        self.now = START + self.day * DAY
        score(self.database, served, batch)
        sent = spoil(batch)
        label(self.database, served, sent, sent.times)
        return batch

    def live(self, days, **options):
        for _ in range(days):
            self.load(1, **options)
            self.look()

    def health(self, **query):
        return read_health(self.database, HealthQuery(model="m", **query)).models[0]

    def events(self, kind):
        with self.database.read() as connection:
            sent = map(json.loads, connection.scalars(text("SELECT payload FROM outbox ORDER BY seq")))
            return [each for each in sent if each["type"] == kind]


@pytest.fixture
def site(database, monkeypatch):
    return Site(database, monkeypatch)


@pytest.fixture
def shifted(site):
    """A fortnight in which the odds were five times the model's, after which tracking was turned on."""
    store_model(site.database)
    site.load(14, odds=5, centre=-3.2)
    site.track()
    return site


def test_nothing_moves_until_it_is_turned_on(site):
    store_model(site.database)
    site.load(14, odds=3)
    site.look()
    assert (site.active.number, site.health().tracking) == (1, None)


def test_it_steps_once_a_day_and_says_so(shifted):
    for hours in (13, 1, 9, 1):  # the last look is at midnight, but only 11 hours after the step
        shifted.now += hours * HOUR
        shifted.look()
    assert (shifted.active.number, shifted.active.origin) == (2, "track")
    assert shifted.active.calibrator.correction.level == pytest.approx(np.log(2))
    (event,) = shifted.events("model.recalibrated")
    assert (event["data"]["version"], event["data"]["odds_ratio"]) == (2, pytest.approx(2))
    trail = describe_model(shifted.database, "m").audit_trail
    assert [(each.actor, each.action) for each in trail] == [
        ("user:ann", "policy"),
        ("tracker", "track"),
        ("tracker", "promote"),
    ]
    shifted.now += HOUR
    shifted.look()
    assert shifted.active.number == 3


@on_both
def test_of_replicas_that_look_at_once_one_steps(shifted):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shifted.look, [steps.Tracker(shifted.database, announce=True) for _ in range(4)]))
    assert load_model(shifted.database, "m").latest_version == 2
    assert len(shifted.events("model.recalibrated")) == 1


def test_a_look_reads_nothing_more_until_the_day_or_the_labels_change(site, monkeypatch):
    store_model(site.database, policy=Policy(auto_recalibrate=True))
    site.load(10)
    reads, open_snapshot = [], steps.open_snapshot
    monkeypatch.setattr(steps, "open_snapshot", lambda *given: reads.append(1) or open_snapshot(*given))
    site.look()
    site.look()
    assert len(reads) == 1
    site.live(1)
    assert (len(reads), site.active.number) == (2, 1)


def test_a_server_and_the_backtests_serve_the_same_probabilities(site, tmp_path):
    store_model(site.database, policy=Policy(auto_recalibrate=True))
    batch, delay = draw(20, 300, odds=3), 2 * DAY + 3 * HOUR
    for today in START + DAY * np.arange(20):
        site.now, served = int(today), load_served(site.database, "m")
        due = batch[(batch.times + delay <= today) & (batch.times + delay > today - DAY)]
        if len(due.ids):
            label(site.database, served, due, due.times + delay)
        site.look(steps.Tracker(site.database, announce=False))  # as after a restart
        score(site.database, load_served(site.database, "m"), batch[batch.times // DAY * DAY == today])
    with site.database.read() as connection:
        live = list(connection.scalars(text("SELECT probability FROM cases ORDER BY predicted_at, seq")))
    assert site.active.number > 3

    when = batch.times.astype("datetime64[us]")
    report = calibrant.backtest(score=batch.scores, target=batch.labels, time=when, label_delay="51h")
    assert report.probability == pytest.approx(live, abs=1e-9)
    assert report.tracking.versions == site.active.number - 1
    backtest_model(site.database, "m", out=tmp_path / "served.csv")
    assert pyarrow.csv.read_csv(tmp_path / "served.csv")["probability"].to_numpy() == pytest.approx(
        live, abs=1e-9
    )


@pytest.mark.parametrize("method", ["beta", "isotonic", "none"])
def test_each_kind_of_calibrator_is_corrected_and_a_cap_still_holds(site, method):
    site.register(ThresholdRule(1, 9, max_flag_rate=0.1), method)
    fitted, batch = site.active, site.load(14, odds=3)
    site.track()
    site.look()
    tracked = site.active
    before, after = (each.calibrator(batch.scores) for each in (fitted, tracked))
    inner = (before > 0) & (before < 1)
    assert logit(after[inner]) - logit(before[inner]) == pytest.approx(np.log(2))
    assert (after[~inner] == before[~inner]).all()
    assert 0.05 < (after >= tracked.threshold).mean() < 0.11
    assert tracked.threshold > fitted.threshold


@pytest.mark.parametrize(
    "rule",
    [
        ThresholdRule(1, 9, sweep=True),
        ThresholdRule(5, fn_cost_per_amount=1, review_cost=2, max_reviews_per_day=30),
    ],
)
def test_sweeps_amounts_and_a_cap_on_reviews_are_chosen_again(site, rule):
    site.register(ThresholdRule(1, 9))
    batch, amounts = draw(14, 300, odds=3), np.random.default_rng(0).lognormal(3, 1, 14 * 300)
    rows = zip(batch.ids.tolist(), batch.scores.tolist(), batch.times.tolist(), amounts.tolist(), strict=True)
    site.now, served = START + 14 * DAY, load_served(site.database, "m")
    predict(
        site.database,
        served,
        [PredictItem(id=i, score=s, predicted_at=times.to_datetime(t), amount=a) for i, s, t, a in rows],
    )
    label(site.database, served, batch, batch.times)
    number = change_threshold(site.database, "m", rule, PERSON, Settings()).version
    promote(site.database, "m", number, PERSON, Settings(), force=True)
    site.track()
    site.look()
    tracked = site.active
    assert (tracked.origin, tracked.rule) == ("track", rule)
    if rule.sweep:
        assert tracked.threshold == pytest.approx(0.1, abs=0.04)
    else:
        actions = tracked.choice.actions(tracked.calibrator(batch.scores), amounts)
        assert (actions == Action.REVIEW).sum() / 14 == pytest.approx(30, rel=0.2)
    replayed = backtest_model(site.database, "m")
    assert replayed.tracking.cost_per_case < replayed.never.cost_per_case


def test_a_rollback_holds_until_tracking_is_turned_on_again(shifted):
    shifted.look()
    roll_back(shifted.database, "m", PERSON)
    shifted.live(2, odds=5, centre=-3.2)
    assert shifted.active.number == 1
    assert "Tracking is now off" in describe_model(shifted.database, "m").audit_trail[-1].summary
    shifted.track()
    shifted.look()
    assert shifted.active.number == 3


def test_a_person_s_promotion_is_the_new_start(site):
    site.register(ThresholdRule(1, 9))
    site.load(20, 500, odds=3)
    site.track()
    site.look()
    change_threshold(site.database, "m", ThresholdRule(1, 4), PERSON, Settings(), promote=True)
    site.live(1, odds=3)
    assert (site.active.number, site.active.origin, site.active.threshold) == (4, "track", 0.2)

    refit = recalibrate(site.database, "m", RecalibrateRequest(), Settings(), PERSON.actor).version
    promote(site.database, "m", refit, PERSON, Settings(), force=True)
    site.live(3, odds=3)
    assert (site.active.number, site.active.calibrator.correction) == (refit, None)
    assert site.health().tracking.fitted_version == refit


def test_the_gate_compares_a_tracked_version_s_probabilities_with_the_fitted_ones(shifted):
    shifted.look()
    assert promote(shifted.database, "m", 1, PERSON, Settings()).gate.verdict == "failed"


def test_health_keeps_its_evidence_then_clears_and_says_to_retrain(shifted):
    before = shifted.health()
    shifted.look()
    after = shifted.health()
    assert (after.version, after.status, after.drift) == (2, "drift", before.drift)
    assert after.reasons[0].advice.startswith("Tracking is on")
    shifted.live(6, odds=5, centre=-3.2)
    shifted.load(19, odds=5, centre=-3.2)
    health = shifted.health()
    assert health.status == "warning"
    assert "large_correction" in codes(health)
    assert health.tracking.odds_ratio == pytest.approx(5, rel=0.25)
    assert health.counts.predictions == pytest.approx(30 * 300, abs=30)

    listed, every = (describe_model(shifted.database, "m", everything=each) for each in (False, True))
    assert [each.version for each in listed.versions] == [1, health.version - 1, health.version]
    assert len(listed.versions) + listed.unlisted_versions == len(every.versions) == health.version
    assert len(listed.audit_trail) == 5 < len(every.audit_trail)
    assert not read_history(shifted.database, HistoryQuery(model="m")).version_changes


def test_a_modest_shift_that_is_corrected_leaves_health_ok(site):
    site.register(ThresholdRule(1, 9))
    site.track()
    site.load(8, 1000, odds=1.6)
    site.live(5, per_day=600, odds=1.6)
    site.load(20, 600, odds=1.6)
    health = site.health()
    assert (health.status, health.tracking.state) == ("ok", "on")
    assert health.tracking.odds_ratio == pytest.approx(1.6, rel=0.15)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda batch: replace(batch, labels=~batch.labels), "labels_flipped"),
        (lambda batch: batch[batch.labels], "labels_one_sided"),
    ],
)
def test_a_week_of_bad_labels_moves_nothing_and_alerts(site, spoil, cause):
    store_model(site.database, policy=Policy(auto_recalibrate=True))
    site.load(20)
    site.look()
    site.live(7, spoil=spoil)
    assert site.health().tracking.paused == cause
    alerts = site.events("model.status_changed") + site.events("model.reason_added")
    assert sum("tracking_paused" in each["data"]["new_reasons"] for each in alerts) == 1
    site.live(5)
    assert (site.active.calibrator.correction or Correction()) == Correction()
    assert site.health().tracking.state == "on"


def test_it_waits_for_a_broken_input_and_never_learns_from_its_days(site, monkeypatch):
    store_model(site.database, policy=Policy(auto_recalibrate=True))
    site.load(10)
    site.load(10, odds=4)
    since = START + 10 * DAY
    broken = Break("amount", "missing", since, site.now, since, None, 1.0, 0.0, None, 0.3)
    for found, paused in ((broken, "input_broken"), (replace(broken, mended_at=site.now), None)):
        for reader in ("tracking.steps", "monitoring.health"):
            monkeypatch.setattr(
                f"calibrant.operations.{reader}.inputs_at", Mock(return_value=Inputs((found,)))
            )
        site.look()
        assert (site.active.number, site.health().tracking.paused) == (1, paused)


def test_a_step_keeps_the_offsets_the_shadow_and_the_hold_out(site):
    offsets = SegmentOffsets("region", {digest_of_tag("region=eu"): 1.0})
    store_model(site.database)
    model = store_model(site.database, calibrator=Calibrator("sigmoid", by_segment=offsets)).model
    site.database.write(lambda connection: connection.execute(text("UPDATE models SET shadow_version = 1")))
    change_policy(site.database, model.name, PolicyChange(holdout=0.2, auto_recalibrate=True), PERSON.actor)
    site.load(14, odds=3)
    site.look()
    served = load_served(site.database, "m")
    assert (served.version.origin, served.model.shadow_version, served.model.policy.holdout) == (
        "track",
        1,
        0.2,
    )
    items = [PredictItem(score=0.1, segments={"region": region}) for region in ("us", "eu")]
    answers = [each["probability"] for each in predict(site.database, served, items)]
    assert logit(answers) - logit(0.1) == pytest.approx(np.log(2) + np.array([0, 1]))


def test_it_stands_still_while_outcomes_have_stopped(shifted):
    score(shifted.database, load_served(shifted.database, "m"), draw(12, 50, first_day=14))
    shifted.now += 12 * DAY
    shifted.look()
    assert (shifted.active.number, shifted.health().tracking.paused) == (1, "outcomes_stopped")
