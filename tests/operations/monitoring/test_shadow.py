"""A shadow version in every report, in its comparison and at the gate."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import NotFound
from calibrant.operations.monitoring.reports import (
    read_history,
    read_reliability,
    read_segments,
    read_thresholds,
)
from calibrant.operations.monitoring.shadow import read_comparison
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.shadow import end_shadow, start_shadow
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.models import PolicyChange
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery
from calibrant.schemas.windows import WindowQuery
from calibrant.settings import Settings
from tests.support.databases import on_both
from tests.support.fits import serve_subscribers, subscribers, train_subscribers
from tests.support.models import store_model, store_shadow
from tests.support.shadowing import Shadowed, draw_shadowed, send_shadowed
from tests.support.traffic import codes, draw, health_of, label, send

RULE = ThresholdRule(fp_cost=1, fn_cost=4)
ME = Author("me")


def shadowed(database, **policy):
    store_model(database, threshold=0.15, policy=Policy(label_maturity=0, **policy))
    return store_shadow(database, threshold=0.2, rule=RULE)


def compared(database, **query):
    return read_comparison(database, WindowQuery(**query))


def cost(probability, threshold, labels):
    return np.mean(np.where(probability >= threshold, 1 * ~labels, 4 * labels))


@on_both
def test_every_report_reads_the_shadow_on_the_same_cases(database):
    cases = send_shadowed(database, shadowed(database), draw_shadowed(6, 400, odds=3), segments={"a": "b"})
    p, labels = cases.shadow, cases.batch.labels
    end_shadow(database, "m", ME)
    send(database, load_served(database, "m"), draw(1, 100, first_day=6))

    for strategy in ("adaptive", "quantile", "uniform"):
        curve = read_reliability(database, ReliabilityQuery(version=2, strategy=strategy, bins=7))
        assert sum(each.count * (each.mean_probability or 0) for each in curve.bins) == pytest.approx(p.sum())
    assert (curve.version, curve.versions, curve.counts.labelled) == (2, [2], 2400)
    assert curve.metrics.brier == pytest.approx(brier_score_loss(labels, p))
    assert curve.metrics.roc_auc == pytest.approx(roc_auc_score(labels, p))
    assert curve.decisions.flagged == (p >= 0.2).sum()
    assert curve.decisions.cost_per_case == pytest.approx(cost(p, 0.2, labels))
    thresholds = read_thresholds(database, ThresholdsQuery(version=2, threshold=0.123))
    assert (thresholds.current.flagged, thresholds.requested.flagged) == (
        (p >= 0.2).sum(),
        (p >= 0.123).sum(),
    )
    history = read_history(database, HistoryQuery(version=2))
    assert [each.versions for each in history.periods] == [[2]] * 6
    assert len(history.episodes) == 1
    (segment,) = read_segments(database, WindowQuery(version=2)).segments
    assert (segment.status, segment.counts.labelled) == ("drift", 2400)
    health = health_of(database, version=2)
    assert (health.status, health.reasons[0].command) == ("drift", "calibrant shadow m --version 2")

    own = health_of(database)
    assert (own.status, own.counts.predictions) == ("ok", 2500)
    assert compared(database).scored == 2400


@on_both
def test_the_comparison_is_paired_and_counts_what_the_shadow_missed(database):
    served, cases = shadowed(database), draw_shadowed(4, 600, strength=1.6)
    send(
        database, replace(served, shadow=None, model=replace(served.model, shadow_version=None)), draw(1, 50)
    )
    send(database, replace(served, shadow=None), draw(1, 7))  # the shadow was not loaded
    cases.shadow[::10] = np.nan
    send_shadowed(database, served, cases)
    kept = ~np.isnan(cases.shadow)
    active, shadow, labels = cases.batch.scores[kept], cases.shadow[kept], cases.batch.labels[kept]

    found = compared(database)
    assert (found.verdict, found.active_versions, found.weighted) == ("better", [1], False)
    assert (found.scored, found.unscored, found.labelled, found.positives) == (2160, 247, 2160, labels.sum())
    for figure, truth in (("log_loss", log_loss), ("brier", brier_score_loss), ("roc_auc", roc_auc_score)):
        pair = getattr(found, figure)
        assert (pair.active, pair.shadow) == pytest.approx((truth(labels, active), truth(labels, shadow)))
    assert found.cost_per_case.difference == pytest.approx(
        cost(shadow, 0.2, labels) - cost(active, 0.15, labels)
    )
    assert found.flag_rate.shadow == pytest.approx(np.mean(shadow >= 0.2))
    assert found.disagreements.only_shadow_flags == np.sum((shadow >= 0.2) & (active < 0.15))
    assert found.disagreements.only_active_flags == np.sum((shadow < 0.2) & (active >= 0.15))
    assert compared(database, last=100).labelled == 100


def test_a_shadow_that_scores_nothing_says_so(database):
    store_model(database)
    with pytest.raises(NotFound, match="no shadow version"):
        compared(database)
    send(database, store_shadow(database), draw(1, 30))
    found = compared(database, window="5000d")
    assert (found.verdict, found.scored, found.unscored, found.log_loss) == ("insufficient_data", 0, 30, None)
    with pytest.raises(NotFound, match="Version 1 has scored no case as a shadow"):
        compared(database, version=1)


def test_blocked_flags_leave_a_shadow_unchecked_rather_than_in_drift(database):
    send_shadowed(database, shadowed(database), draw_shadowed(8, 1000), blocking=True)
    health = health_of(database, version=2)
    assert health.metrics.observed_over_expected < 0.7  # which says nothing of the shadow
    assert (health.status, codes(health)) == ("insufficient_data", ["few_labels"])
    assert "is not checked" in health.summary
    found = compared(database)
    assert (found.ece, found.cost_per_case) == (None, None)
    assert found.unchecked == pytest.approx(found.flag_rate.active)
    assert "leave out" in found.summary


def test_labels_that_follow_the_active_score_are_no_drift_either(database):
    served, cases = shadowed(database), draw_shadowed(8, 1000)
    batch = cases.batch
    sure = (batch.scores < 0.02) | (batch.scores >= 0.15) | (np.arange(8000) % 10 == 0)
    send_shadowed(database, served, Shadowed(batch[sure], cases.shadow[sure]))
    label(
        database,
        served,
        send_shadowed(database, served, Shadowed(batch[~sure], cases.shadow[~sure])).batch,
        treated=True,
    )
    assert "the active version's score decides" in health_of(database, version=2).summary
    lowest, highest = compared(database).log_loss.shadow_interval
    assert lowest < log_loss(batch.labels, cases.shadow) < highest


@pytest.mark.parametrize(("odds", "status"), [(1, "ok"), (2.5, "drift")])
def test_a_holdout_lets_a_shadow_be_judged(database, odds, status):
    served = shadowed(database, holdout=0.25)
    served = replace(served, model=replace(served.model, holdout_key=b"fixed"))
    cases = draw_shadowed(8, 1200, odds=odds)
    cases.batch.ids = np.arange(9600).astype(str)
    send_shadowed(database, served, cases, blocking=True)
    health, found = health_of(database, version=2), compared(database)
    assert health.status == status
    assert health.metrics.observed_over_expected == pytest.approx(
        cases.batch.labels.sum() / cases.shadow.sum(), rel=0.1
    )
    assert (found.weighted, found.unchecked) == (True, 0)
    lowest, highest = found.cost_per_case.shadow_interval
    assert lowest < cost(cases.shadow, 0.2, cases.batch.labels) < highest


@pytest.mark.parametrize(("strength", "verdict"), [(1.6, "passed"), (0.4, "failed")])
def test_the_gate_needs_no_file_for_a_score_only_shadow(database, strength, verdict):
    served = shadowed(database, store_features=False)
    send(database, served, draw(1, 200))
    send_shadowed(database, served, draw_shadowed(4, 800, first_day=1, strength=strength))
    gate = promote(database, "m", 2, ME, Settings()).gate
    assert (gate.verdict, gate.rows) == (verdict, 3200)
    assert load_served(database, "m").model.shadow_version == (None if verdict == "passed" else 2)


def test_a_promoted_shadow_has_the_cases_that_it_shadowed_and_those_that_it_answered(database):
    send_shadowed(database, shadowed(database), draw_shadowed(2, 200))
    promote(database, "m", 2, Author("me", "Trust me"), Settings(), force=True)
    send(database, load_served(database, "m"), draw(2, 150, first_day=2))
    assert read_reliability(database, ReliabilityQuery(version=2)).counts.labelled == 700
    assert read_reliability(database, ReliabilityQuery()).counts.labelled == 300
    found = compared(database)
    assert (found.version, found.is_shadow, found.active_versions, found.labelled) == (2, False, [1], 400)


def test_a_shadow_with_a_new_feature_is_promoted_once_callers_send_it_though_none_is_kept(database):
    train_subscribers(database, subscribers().drop(columns="age"))
    train_subscribers(database, subscribers(6000))
    change_policy(database, "m", PolicyChange(store_features=False, label_maturity="0d"), "me")
    (warning,) = start_shadow(database, "m", 2, ME).warnings
    assert "'age'" in warning

    serve_subscribers(database, subscribers(600, seed=1))
    serve_subscribers(database, subscribers(5, seed=2).drop(columns="age"))
    assert promote(database, "m", 2, ME, Settings()).gate.summary.endswith("Inputs.")
    serve_subscribers(database, subscribers(1000, seed=3))
    gate = promote(database, "m", 2, ME, Settings()).gate
    assert (gate.verdict, gate.rows) == ("passed", 1600)
