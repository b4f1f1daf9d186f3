"""The verdict on plain arrays, with no database."""

import numpy as np
import pytest

from calibrant.analysis.health.assessment import assess_model
from calibrant.analysis.health.lineage import Lineage
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.verdict import verdict_of
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.model import Classes, Model, Policy
from calibrant.domain.monitoring import Fit, Rollups, VersionSummary
from calibrant.domain.tally import Cases, Feed, State
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY
from calibrant.domain.version import Version
from calibrant.stats.drift.reference import fit_reference

NOTHING = np.zeros(0, int)
NOW = 20 * DAY


def snapshot_of(times, probability, labels):
    """One version that served every case, each of which is a rollup of its own."""
    calibrator, fitted = Calibrator("none"), np.random.default_rng(1).random(len(times)) < probability
    reference = fit_reference(probability, fitted)
    version = Version(1, "register", 0, 1, 1, None, calibrator, 0.5, ThresholdRule(), reference, {}, "", {})
    states = np.where(labels, State.POSITIVE, State.NEGATIVE)
    slots, values = Cases(times, probability, probability >= 0.5, states, 0 * times).summands()
    ones = np.ones(len(times), int)
    return Snapshot(
        model=Model(1, "m", Classes("1", "0"), Policy(), (1,), 1, 0),
        version=version,
        is_pinned=False,
        lineage=Lineage({1: VersionSummary(1, 0.5, 1, 1, "register", 0)}, (1,), {1: (0, NOW)}),
        fits={1: Fit(reference, calibrator, None)},
        since=0,
        now=NOW,
        as_of=NOW,
        is_past=False,
        days=Rollups(ones, times // DAY * DAY, ones * slots.shape[1], slots.ravel(), values.ravel()),
        hours=Rollups(*[NOTHING] * 5),
        feed=Feed(*[NOTHING] * 4),
        segments={},
    )


@pytest.mark.parametrize(("factor", "status"), [(1, "ok"), (2, "drift")])
def test_a_verdict_needs_only_arrays(factor, status):
    random = np.random.default_rng(0)
    times, probability = random.integers(0, NOW, 4000), random.uniform(0.02, 0.4, 4000)
    labels = random.random(4000) < factor * probability
    snapshot = snapshot_of(times, probability, labels)

    verdict = verdict_of(snapshot, assess_model(snapshot), [])

    assert verdict.status == status
    if status == "drift":
        (reason,) = verdict.reasons
        assert (reason.action, reason.command) == ("recalibrate", None)
        assert (verdict.drift.observed, verdict.drift.labelled) == (labels.sum(), 4000)
    else:
        assert f"positives: {labels.sum():,} seen, {probability.sum():,.0f} expected" in verdict.summary
