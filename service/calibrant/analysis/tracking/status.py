"""What health says of tracking: how far it has moved, whether it stands still, and when to retrain."""

import math

from calibrant.analysis.explain.input_breaks import Inputs
from calibrant.analysis.health.explanation import Actionable
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import date
from calibrant.analysis.tracking.history import ServedDays, first_day_read
from calibrant.analysis.tracking.review import Pause, Review, Situation, review_labels
from calibrant.domain.correction import Correction
from calibrant.domain.reference import Reference
from calibrant.domain.times import DAY, to_datetime
from calibrant.schemas.health import Reason
from calibrant.schemas.tracking import PauseCause, Tracking, TrackingState
from calibrant.stats.drift.feed import find_stale
from calibrant.stats.tracking import Scale

_LARGE = math.log(2)
# A correction is growing if it has gained so much in each of the last two months.
_MONTH, _GROWTH = 30 * DAY, math.log(1.2)
_MEND_THE_FEED = "Mend the job that sends outcomes, and send the right labels of those days again."
_ADVICE: dict[PauseCause, str] = {
    "input_broken": "Mend the input; tracking then goes on by itself.",
    "outcomes_stopped": "Tracking goes on by itself when outcomes arrive again.",
    "labels_flipped": _MEND_THE_FEED,
    "labels_one_sided": f"{_MEND_THE_FEED} If only positives are ever sent, set `missing_label` to negative.",
    "ranking_fell": "Retrain the model. No correction can bring a ranking back.",
}


def review_snapshot(snapshot: Snapshot, inputs: Inputs) -> Review:
    """Reviews the days of the versions that share the snapshot's fitted calibrator."""
    versions = [number for number in snapshot.own if number in snapshot.fits]
    newest = min(snapshot.lineage.served_until(versions), snapshot.today) - DAY
    days, numbers = snapshot.days.by_version(versions, first_day_read(newest), snapshot.today)
    served = ServedDays(
        days, [snapshot.fits[number].calibrator.correction or Correction() for number in numbers]
    )
    first = snapshot.fits.get(snapshot.version.scores_of)
    traffic = snapshot.record(tuple(snapshot.lineage.served))
    stale = find_stale(snapshot.feed, traffic.days, snapshot.policy, snapshot.as_of, traffic.hours)
    situation = Situation(
        snapshot.as_of,
        snapshot.policy,
        served,
        snapshot.maturity,
        snapshot.reference,
        first.ranking if first else None,
        is_stale=stale is not None,
        broken_inputs=[each.feature for each in inputs.broken],
        broken_spans=inputs.spans,
    )
    return review_labels(situation)


def last_step_at(snapshot: Snapshot) -> int | None:
    made = (each.created_at for each in snapshot.lineage.summaries.values() if each.origin == "track")
    return max((time for time in made if time <= snapshot.now or not snapshot.is_past), default=None)


def report_tracking(snapshot: Snapshot, inputs: Inputs) -> tuple[Tracking | None, list[Reason | None]]:
    """Returns nothing for a segment, or for a version that tracking neither follows nor has corrected."""
    correction = snapshot.version.calibrator.correction
    is_on = snapshot.policy.auto_recalibrate and snapshot.version.number == snapshot.lineage.activations[-1]
    if snapshot.segment or not (is_on or correction):
        return None, []
    review = review_snapshot(snapshot, inputs) if is_on and not snapshot.is_pinned else None
    pause, scale, last = review.pause if review else None, _scale(snapshot.reference), last_step_at(snapshot)
    fitted, correction = snapshot.version.probabilities_of, correction or Correction()
    summary = f"It has not moved from version {fitted}."
    if correction != Correction():
        summary = f"It serves {moved(correction, scale)} that version {fitted} gives."
    state: TrackingState = "paused" if pause else "on" if is_on else "off"
    tracking = Tracking(
        state=state,
        summary=f"Tracking is {state}{f', because {pause.why}' if pause else ''}. {summary}",
        paused=pause.cause if pause else None,
        fitted_version=fitted,
        odds_ratio=scale.odds_ratio(correction),
        slope=1 + correction.tilt,
        last_step_at=None if last is None else to_datetime(last),
        labels=round(review.labels.labelled.sum()) if review else None,
    )
    return tracking, [_paused(pause), _retrain(snapshot, correction, scale)]


def moved(correction: Correction, scale: Scale) -> str:
    """Returns a phrase such as "a typical case 1.52 times the odds"."""
    return f"a typical case {scale.odds_ratio(correction):.3g} times the odds"


def _scale(reference: Reference) -> Scale:
    return Scale(reference.centre, math.sqrt(reference.spread / max(reference.weight, 1e-12)))


def _paused(pause: Pause | None) -> Reason | None:
    if pause is None:
        return None
    detail = f"Tracking stands still, because {pause.why}."
    return Reason(code="tracking_paused", detail=detail, advice=_ADVICE[pause.cause])


def _retrain(snapshot: Snapshot, correction: Correction, scale: Scale) -> Reason | None:
    earlier = [_correction_at(snapshot, snapshot.as_of - months * _MONTH) for months in (1, 2)]
    now, month_ago, before = (scale.distance(Correction(), each) for each in (correction, *earlier))
    is_growing = min(now - month_ago, month_ago - before) >= _GROWTH
    if now < _LARGE and not is_growing:
        return None
    detail = (
        f"Tracking has moved far from version {snapshot.version.probabilities_of}: it gives "
        f"{moved(correction, scale)}, at a slope of {1 + correction.tilt:.2f}."
    )
    if is_growing:
        detail += f" The correction has kept growing since {date(snapshot.today - 2 * _MONTH)}."
    return Actionable(
        code="large_correction",
        detail=detail,
        advice="Retrain on recent rows. A correction keeps the odds true, but it cannot learn what changed.",
        action="report",
    )


def _correction_at(snapshot: Snapshot, time: int) -> Correction:
    """Returns the correction of the newest of the snapshot's own versions that had served by then."""
    served = snapshot.lineage.served
    begun = [
        each for each in snapshot.own if each in snapshot.fits and served.get(each, (time + 1,))[0] <= time
    ]
    return (snapshot.fits[max(begun)].calibrator.correction if begun else None) or Correction()
