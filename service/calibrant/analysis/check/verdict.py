"""The drift detector's verdict on rows whose labels are complete and whose scores have no fit rows."""

from dataclasses import replace

import numpy as np

from calibrant.analysis.check.sums import DailySums
from calibrant.analysis.health import wording
from calibrant.analysis.health.verdict import drift_report, verdict_from
from calibrant.domain.tally import DELAYS_SHAPE, Series, State
from calibrant.domain.times import DAY
from calibrant.schemas.health import Reason, Verdict
from calibrant.stats.design import cell_means, information_scale
from calibrant.stats.drift.calibration import ENOUGH_INFORMATION, CalibrationTest, Drift
from calibrant.stats.drift.counts import Counts
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.drift.evidence import Schedule
from calibrant.stats.drift.reference import fit_reference
from calibrant.values.subject import Subject

_MOST_STEPS = 2000  # beyond so many days with rows, neighbours share a step, which bounds memory
_CLEAR_EFFECT = 1.5  # groups with less may not be the cases that repeat, so the test goes on looking


def judge_sums(
    sums: DailySums,
    tolerance: float,
    subject: Subject,
    *,
    effect: float,
    counted: bool,
    size: int,
    sharers: int,
) -> tuple[Verdict, Drift]:
    """Replays the `size` labels a day a step. The steps share the 5% risk of a false alarm.

    `effect` is the design effect of the rows' groups. The stream has one part in `sharers` of that risk.
    """
    timed, moments, days = sums.span is not None, sums.by_class(), np.unique(sums.days[sums.labelled])
    times = days[:: -(-len(days) // _MOST_STEPS)]
    step = np.maximum(times.searchsorted(sums.days, "right") - 1, 0)
    tallies = sums.tallies(step, (1.0 if counted else information_scale(moments)[sums.cells]) / effect)
    tallies[..., State.UNLABELLED, :] = 0
    series = Series(np.arange(len(times)) * DAY, tallies, np.zeros((0, *DELAYS_SHAPE)))
    counts = Counts.of(series, None)
    scores, labels, weights = cell_means(moments)
    reference = fit_reference(scores, labels, weights=weights)
    schedule = Schedule(today=len(times) * DAY, period_days=len(times), segments=sharers)
    test = CalibrationTest(
        schedule, replace(reference, calibrated=False), tolerance, grouped=effect > _CLEAR_EFFECT
    )

    def replay(until: int | None) -> Drift:
        return test.judge(counts.between(None, until), counts.take(slice(0)))

    def real(step: int) -> int:
        return int(times[step // DAY])

    def dated(found: Deviation | None) -> Deviation | None:
        return found and replace(found, since=real(found.since))

    drift = shown = replay(None)
    if drift.episodes and not drift.alarmed:
        # A past episode is still in the rows: describe the strongest, as it stood before it cleared.
        shown = replace(replay(max(drift.episodes, key=lambda episode: episode.peak).end), state="drift")
    deviation = dated(shown.deviation)
    episodes = [
        replace(
            each,
            start=real(each.start),
            since=real(each.since),
            end=each.end and real(each.end),
            deviation=dated(each.deviation),
        )
        for each in drift.episodes
    ]
    report = drift_report(replace(shown, deviation=deviation))
    if not timed:
        report = report.model_copy(update={"since": None, "from_first_day": False})

    if deviation and shown.alarmed:
        high = shown.days[shown.daily_evidence >= shown.alarm_at][-1]
        report.evidence = float(shown.daily_evidence[shown.days == high][0])
        when = f"From {wording.date(deviation.since)} to {wording.date(real(high))}, " if timed else ""
        verdict = verdict_from([_miscalibrated(deviation, subject, when, drift)], report)
    elif (information := float(counts.variance.sum())) < ENOUGH_INFORMATION:
        verdict = verdict_from([Reason(code="few_labels", detail=wording.too_few(size, information))], report)
    elif deviation:
        when = f"Since {wording.date(deviation.since)}, " if timed else ""
        detail = wording.capitalised(
            f"{when}{wording.describe(deviation, subject)}. {wording.may_be_chance(drift)}"
        )
        reason = Reason(
            code="suspected",
            detail=detail,
            advice="More labels would settle it.",
            class_name=subject.class_name,
        )
        verdict = verdict_from([reason], report)
    else:
        rates = (np.average(each, weights=weights) for each in (labels, scores))
        positives = wording.seen_and_expected(*(size * float(rate) for rate in rates))
        summary = f"No evidence of miscalibration in {size:,} labels ({subject.positives}: {positives})."
        verdict = Verdict(status="ok", summary=summary, reasons=[], drift=report)
    whole = replace(drift, episodes=tuple(episodes), days=times[drift.days // DAY])
    return verdict, replace(whole, state=shown.state, deviation=deviation)


def _miscalibrated(deviation: Deviation, subject: Subject, when: str, whole: Drift) -> Reason:
    detail = wording.capitalised(f"{when}{wording.describe(deviation, subject)}.")
    verb = "are" if whole.state == "drift" else "were"
    detail += f" The {subject.probabilities} {verb} {wording.diagnose(deviation)}."
    if len(whole.episodes) > 1:
        detail += f" That is one of {len(whole.episodes)} such episodes."
    advice = (
        "If the labels are complete, fit a calibrator to these scores, with calibrant register or "
        "calibrant.calibrate."
    )
    if not whole.alarmed:
        detail += " By the last day the alarm had cleared."
        advice = "Find what was different then; it may recur."
    return Reason(code="miscalibrated", detail=detail, advice=advice, class_name=subject.class_name)
