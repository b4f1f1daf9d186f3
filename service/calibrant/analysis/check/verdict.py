"""The drift detector's verdict on a file, whose labels are all there is and whose scores have no fit rows."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.analysis.health import wording
from calibrant.analysis.health.verdict import drift_report, verdict_from
from calibrant.datasets.labelled import Labelled
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.cells import EDGES
from calibrant.domain.model import Policy
from calibrant.domain.tally import DELAYS_SHAPE, SLOTS, TALLY_SHAPE, Cases, Series
from calibrant.domain.times import DAY
from calibrant.schemas.health import Reason, Verdict
from calibrant.stats.design import by_information
from calibrant.stats.drift.calibration import ENOUGH_INFORMATION, CalibrationTest, Drift
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.drift.episodes import Episode
from calibrant.stats.drift.evidence import Schedule
from calibrant.stats.drift.reference import fit_reference

_MOST_STEPS = 2000  # beyond so many days with rows, neighbours share a step, which bounds memory
_ROWS_AT_ONCE = 200_000
_CLEAR_EFFECT = 1.5  # groups with less may not be the cases that repeat, so the test goes on looking


@dataclass(frozen=True)
class FileJudgement:
    verdict: Verdict
    episodes: list[Episode]
    days: Ints
    daily_evidence: Floats


def sum_by(group: Ints, groups: int, cases: Cases, weights: Floats | None = None) -> Floats:
    """A tally's sums for each of so many groups, numbered from 0."""
    sums = np.zeros((groups, *TALLY_SHAPE))
    for start in range(0, len(cases), _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(cases)))
        present, place = np.unique(group[rows], return_inverse=True)
        slots, values = cases.take(rows).summands()
        scaled = values if weights is None else values * weights[rows, None]
        sums[present] += Series.from_slots(
            present, (place[:, None] * SLOTS + slots).ravel(), scaled.ravel()
        ).sums
    return sums


def judge_file(
    cases: Cases, rows: Labelled, effect: float, tolerance: float, *, timed: bool, note: str
) -> FileJudgement:
    """The `cases` of `rows` are replayed a day a step, and the steps share the 5% risk of a false alarm.

    `effect` is the design effect of their groups. `note` says how the rows were counted.
    """
    days, day = np.unique(cases.predicted_at // DAY * DAY, return_inverse=True)
    stride = -(-len(days) // _MOST_STEPS)
    times, step = days[::stride], day // stride
    weights = np.ones(len(cases)) if rows.weights is None else rows.weights
    if rows.weights is not None and not rows.counted:
        weights = by_information(EDGES, cases.probability, rows.labels, weights)
    sums = sum_by(step, len(times), cases, weights / effect)
    counts = Counts.of(
        Series(np.arange(len(times)) * DAY, sums, np.zeros((0, *DELAYS_SHAPE))), None, Policy()
    )
    reference = fit_reference(cases.probability, rows.labels, weights=rows.weights)
    schedule = Schedule(today=len(times) * DAY, period_days=len(times))
    test = CalibrationTest(
        schedule, replace(reference, calibrated=False), tolerance, grouped=effect > _CLEAR_EFFECT
    )

    def replay(until: int | None) -> Drift:
        return test.judge(counts.between(None, until), counts.take(slice(0)))

    def real(step: int) -> int:
        return int(times[step // DAY])

    drift = shown = replay(None)
    if drift.episodes and not drift.alarmed:
        # A spell that has passed is still in the file: describe the strongest, as it stood before it cleared.
        shown = replace(replay(max(drift.episodes, key=lambda episode: episode.peak).end), state="drift")
    deviation = shown.deviation and replace(shown.deviation, since=real(shown.deviation.since))
    episodes = [
        replace(each, start=real(each.start), since=real(each.since), end=each.end and real(each.end))
        for each in drift.episodes
    ]
    report = drift_report(replace(shown, deviation=deviation))
    if not timed:
        report = report.model_copy(update={"since": None, "from_first_day": False})

    if deviation and shown.alarmed:
        high = shown.days[shown.daily_evidence >= shown.alarm_at][-1]
        report.evidence = float(shown.daily_evidence[shown.days == high][0])
        when = f"From {wording.date(deviation.since)} to {wording.date(real(high))}, " if timed else ""
        verdict = verdict_from([_miscalibrated(deviation, when, drift)], report)
    elif (information := float(counts.variance.sum())) < ENOUGH_INFORMATION:
        verdict = verdict_from(
            [Reason(code="few_labels", detail=wording.too_few(rows.size, information))], report
        )
    elif deviation:
        when = f"Since {wording.date(deviation.since)}, " if timed else ""
        verdict = verdict_from([_suspected(deviation, when, drift)], report)
    else:
        rates = (np.average(each, weights=rows.weights) for each in (rows.labels, cases.probability))
        positives = wording.seen_and_expected(*(rows.size * float(rate) for rate in rates))
        summary = f"No evidence of miscalibration in {rows.size:,} labels (positives: {positives})."
        verdict = Verdict(status="ok", summary=summary, reasons=[], drift=report)
    if note and verdict.reasons:
        verdict.reasons[0].detail += f" {note}"
    elif note:
        verdict.summary += f" {note}"
    return FileJudgement(verdict, episodes, times[drift.days // DAY], drift.daily_evidence)


def _miscalibrated(deviation: Deviation, when: str, whole: Drift) -> Reason:
    detail = wording.capitalised(f"{when}{wording.describe(deviation)}.")
    detail += (
        f" The probabilities {'are' if whole.state == 'drift' else 'were'} {wording.diagnose(deviation)}."
    )
    if len(whole.episodes) > 1:
        detail += f" That is one of {len(whole.episodes)} such spells."
    if not whole.alarmed:
        detail += " By the end of the file the alarm had cleared."
        return Reason(
            code="miscalibrated", detail=detail, advice="Find what was different then; it may recur."
        )
    return Reason(
        code="miscalibrated",
        detail=detail,
        advice="If the file's labels are complete, fit a calibrator to these scores with calibrant register.",
    )


def _suspected(deviation: Deviation, when: str, drift: Drift) -> Reason:
    detail = wording.capitalised(f"{when}{wording.describe(deviation)}. {wording.may_be_chance(drift)}")
    return Reason(code="suspected", detail=detail, advice="More labels would settle it.")
