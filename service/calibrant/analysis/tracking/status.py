"""What health says of tracking: how far it has moved, whether it stands still, and when to retrain."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from calibrant.analysis.explain.input_breaks import Inputs
from calibrant.analysis.health.explanation import Actionable
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import date
from calibrant.analysis.tracking.history import ServedDays, first_day_read
from calibrant.analysis.tracking.review import Pause, Review, Situation, review_labels
from calibrant.domain.correction import Correction
from calibrant.domain.monitoring import Rollups
from calibrant.domain.tally import State, Sum
from calibrant.domain.times import DAY, to_datetime
from calibrant.domain.version import Version
from calibrant.schemas.health import Reason
from calibrant.schemas.tracking import PauseCause, Tracking, TrackingState
from calibrant.stats.drift.feed import find_stale
from calibrant.stats.tracking import Scale

_NEW_CLASS_SHARE = 0.01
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


class Move(NamedTuple):
    """A version's correction. With many classes it is that of the class that has moved furthest."""

    correction: Correction
    scale: Scale
    stream: int = 0
    class_name: str | None = None

    @classmethod
    def of(cls, version: Version, scales: Sequence[Scale] = ()) -> "Move":
        scales = scales or list(map(Scale.of, version.class_references or [version.reference]))
        moves = [
            cls(each, scales[n], n, version.class_names[n] if version.class_names else None)
            for n, each in enumerate(version.calibrator.corrections)
        ]
        return max(moves, key=lambda move: move.size(move.correction), default=cls(Correction(), scales[0]))

    def size(self, correction: Correction) -> float:
        return self.scale.distance(Correction(), correction)

    @property
    def odds_ratio(self) -> float:
        return self.scale.odds_ratio(self.correction)

    def __str__(self) -> str:
        """Returns a phrase such as "a typical case 1.52 times the odds"."""
        whom = "a typical case" if self.class_name is None else f"the class {self.class_name!r}"
        return f"{whom} {self.odds_ratio:.3g} times the odds"


def review_snapshot(snapshot: Snapshot, inputs: Inputs) -> Review:
    """Reviews the days of the versions that share the snapshot's fitted calibrator."""
    return review_labels(_situation(snapshot, inputs))


def review_classes(snapshot: Snapshot, inputs: Inputs, days: Sequence[Rollups]) -> list[Review]:
    """Takes each class's rollups. What holds of the labels as a whole holds for each class."""
    whole, references = _situation(snapshot, inputs), snapshot.version.class_references
    whole = replace(whole, broken_spans=[*whole.broken_spans, *_days_of_new_classes(snapshot, whole, days)])
    return [
        review_labels(
            replace(whole, served=_served(snapshot, each, n), reference=references[n], ranking=None)
        )
        for n, each in enumerate(days)
    ]


def _days_of_new_classes(
    snapshot: Snapshot, whole: Situation, days: Sequence[Rollups]
) -> list[tuple[int, int]]:
    """No correction can make room for a class that the model lacks, so such days teach nothing."""
    counts = whole.served.days.sums[..., Sum.COUNT].sum(axis=(1, 2))
    labelled = counts[:, State.NEGATIVE] + counts[:, State.POSITIVE]
    known = sum(
        _served(snapshot, each).days.sums[..., State.POSITIVE, Sum.COUNT].sum(axis=(1, 2)) for each in days
    )
    starts = whole.served.days.starts[labelled - known > _NEW_CLASS_SHARE * labelled]
    return [(start, start + DAY) for start in starts.tolist()]


def _served(snapshot: Snapshot, rollups: Rollups, index: int | None = None) -> ServedDays:
    versions = [number for number in snapshot.own if number in snapshot.fits]
    newest = min(snapshot.lineage.served_until(versions), snapshot.today) - DAY
    days, numbers = rollups.by_version(versions, first_day_read(newest), snapshot.today)
    used = [snapshot.fits[number].calibrator for number in numbers]
    if index is None:
        return ServedDays(days, [each.correction or Correction() for each in used])
    return ServedDays(days, [each.corrections[index] if each.corrections else Correction() for each in used])


def _situation(snapshot: Snapshot, inputs: Inputs) -> Situation:
    first = snapshot.fits.get(snapshot.version.scores_of)
    traffic = snapshot.record(tuple(snapshot.lineage.served))
    stale = find_stale(snapshot.feed, traffic.days, snapshot.policy, snapshot.as_of, traffic.hours)
    return Situation(
        snapshot.as_of,
        snapshot.policy,
        _served(snapshot, snapshot.days),
        snapshot.maturity,
        snapshot.reference,
        first.ranking if first else None,
        is_stale=stale is not None,
        broken_inputs=[each.feature for each in inputs.broken],
        broken_spans=inputs.spans,
    )


def last_step_at(snapshot: Snapshot) -> int | None:
    made = (each.created_at for each in snapshot.lineage.summaries.values() if each.origin == "track")
    return max((time for time in made if time <= snapshot.now or not snapshot.is_past), default=None)


def report_tracking(snapshot: Snapshot, inputs: Inputs) -> tuple[Tracking | None, list[Reason | None]]:
    """Returns nothing for a segment, or for a version that tracking neither follows nor has corrected."""
    is_on = snapshot.policy.auto_recalibrate and snapshot.version.number == snapshot.lineage.activations[-1]
    if snapshot.segment or not (is_on or snapshot.version.calibrator.corrections):
        return None, []
    review = review_snapshot(snapshot, inputs) if is_on and not snapshot.is_pinned else None
    pause, last = review.pause if review else None, last_step_at(snapshot)
    fitted, move = snapshot.version.probabilities_of, Move.of(snapshot.version)
    summary = f"It has not moved from version {fitted}."
    if move.correction != Correction():
        summary = f"It serves {move} that version {fitted} gives."
    state: TrackingState = "paused" if pause else "on" if is_on else "off"
    tracking = Tracking(
        state=state,
        summary=f"Tracking is {state}{f', because {pause.why}' if pause else ''}. {summary}",
        paused=pause.cause if pause else None,
        fitted_version=fitted,
        odds_ratio=move.odds_ratio,
        slope=1 + move.correction.tilt,
        last_step_at=None if last is None else to_datetime(last),
        labels=round(review.labels.labelled.sum()) if review else None,
    )
    return tracking, [_paused(snapshot, pause), _retrain(snapshot, move)]


def _paused(snapshot: Snapshot, pause: Pause | None) -> Reason | None:
    if pause is None:
        return None
    detail = f"Tracking stands still, because {pause.why}."
    cannot_assume = pause.cause == "labels_one_sided" and snapshot.subject.many  # silence names no class
    advice = _MEND_THE_FEED if cannot_assume else _ADVICE[pause.cause]
    return Reason(code="tracking_paused", detail=detail, advice=advice)


def _retrain(snapshot: Snapshot, move: Move) -> Reason | None:
    earlier = [_correction_at(snapshot, snapshot.as_of - months * _MONTH, move.stream) for months in (1, 2)]
    now, month_ago, before = map(move.size, (move.correction, *earlier))
    is_growing = min(now - month_ago, month_ago - before) >= _GROWTH
    if now < _LARGE and not is_growing:
        return None
    detail = (
        f"Tracking has moved far from version {snapshot.version.probabilities_of}: it gives "
        f"{move}, at a slope of {1 + move.correction.tilt:.2f}."
    )
    if is_growing:
        detail += f" The correction has kept growing since {date(snapshot.today - 2 * _MONTH)}."
    return Actionable(
        code="large_correction",
        detail=detail,
        advice="Retrain on recent rows. A correction keeps the odds true, but it cannot learn what changed.",
        action="report",
    )


def _correction_at(snapshot: Snapshot, time: int, stream: int) -> Correction:
    """Returns the correction of the newest of the snapshot's own versions that had served by then."""
    served = snapshot.lineage.served
    begun = [
        each for each in snapshot.own if each in snapshot.fits and served.get(each, (time + 1,))[0] <= time
    ]
    corrections = snapshot.fits[max(begun)].calibrator.corrections if begun else ()
    return corrections[stream] if corrections else Correction()
