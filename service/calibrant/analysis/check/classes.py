"""What `check` says of many classes: each one against the rest, and one verdict on all the streams."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.analysis import figures
from calibrant.analysis.check.sums import DailySums
from calibrant.analysis.check.verdict import judge_sums
from calibrant.analysis.class_metrics import class_metrics
from calibrant.analysis.health.verdict import verdict_from
from calibrant.analysis.health.wording import listed
from calibrant.analysis.windows import Sums
from calibrant.domain.tally import State
from calibrant.schemas.check import ClassCheck
from calibrant.schemas.classes import ClassMetrics
from calibrant.schemas.health import Reason, Verdict
from calibrant.stats.design import Moment, measure_moments
from calibrant.stats.drift.calibration import Drift
from calibrant.stats.drift.streams import class_sharers, joined, worst_first
from calibrant.stats.metrics import Quality
from calibrant.values.subject import Subject, quoted


@dataclass(frozen=True)
class JudgedClass:
    """One class against the rest, without its days, which many classes could not all keep in memory."""

    check: ClassCheck
    drift: Drift
    quality: Quality
    sums: Sums
    cases: int

    @classmethod
    def of(
        cls, name: str, sums: DailySums, tolerance: float, *, effect: float, counted: bool, classes: int
    ) -> Self:
        moments = sums.by_class()
        measures = measure_moments(moments, effect, counted=counted)
        others, cases = moments[..., Moment.WEIGHT if counted else Moment.ROWS].sum(axis=0).round().tolist()
        verdict, drift = judge_sums(
            sums,
            tolerance,
            Subject.of_class(name),
            effect=effect,
            counted=counted,
            size=int(others + cases),
            sharers=class_sharers(classes),
        )
        drift = replace(drift, episodes=tuple(replace(each, class_name=name) for each in drift.episodes))
        bins, cells = figures.listed_bins(measures.bins), figures.listed_bins(measures.cells)
        check = ClassCheck(**dict(verdict), name=name, bins=bins, cells=cells)
        return cls(check, drift, measures.quality, _labelled(sums, counted), int(cases))


def _labelled(sums: DailySums, counted: bool) -> Sums:
    """Sampling weights are scaled to add up to the number of rows."""
    total = sums.by_class().sum(axis=(0, 1))
    scale = 1.0 if counted else total[Moment.ROWS] / total[Moment.WEIGHT]
    (tally,) = sums.tallies(np.zeros_like(sums.days), scale)
    tally[:, :, State.UNLABELLED] = 0
    return Sums.complete(tally)


def measure_classes(
    top: DailySums, quality: Quality, classes: Sequence[JudgedClass], *, counted: bool
) -> ClassMetrics:
    """A tally knows nothing of weights or groups, so the counts and the noise floors are the check's own."""
    names = [each.check.name for each in classes]
    metrics = class_metrics(names, _labelled(top, counted), [each.sums for each in classes])
    for row, each in zip(metrics.by_class, classes, strict=True):
        row.cases, row.ece_noise_floor = each.cases, each.quality.error.noise_floor
    metrics.unknown = metrics.labelled - sum(each.cases for each in classes)
    metrics.top_label_ece_noise_floor = quality.error.noise_floor
    metrics.classwise_ece_noise_floor = float(np.mean([each.quality.error.noise_floor for each in classes]))
    return metrics


def verdict_on_all(
    top: Verdict, top_drift: Drift, classes: Sequence[JudgedClass], unknown: int, unknown_names: Sequence[str]
) -> tuple[Verdict, Drift]:
    """The stream with the clearest error speaks for all, and the others that are off are named after it."""
    verdicts = [top, *(each.check for each in classes)]
    drifts = [top_drift, *(each.drift for each in classes)]
    names = ["the top class", *(quoted(each.check.name) for each in classes)]
    # A rare class with too few labels does not keep the whole from a verdict.
    speaking = ("drift",) if top.status == "insufficient_data" else ("drift", "warning")
    first, *others = [place for place in worst_first(drifts) if verdicts[place].status in speaking] or [0]
    verdict, drift = verdicts[first], joined(drifts[first], drifts)
    evidence = verdict.drift.evidence * drift.alarm_at / verdict.drift.alarm_at
    report = verdict.drift.model_copy(update={"evidence": evidence, "alarm_at": drift.alarm_at})
    reasons = [each.model_copy() for each in verdict.reasons]
    if also := [names[place] for place in others if verdicts[place].status == verdict.status]:
        reasons[0].detail += f" Also {'off' if verdict.status == 'drift' else 'suspected'}: {listed(also)}."
    if unknown:
        strangers = listed([*map(quoted, unknown_names)])
        reasons.append(
            Reason(
                code="unknown_class",
                detail=f"There is no score column for {strangers}, the class of {unknown:,} of the labels. "
                "The top class counts as wrong there, and the log loss leaves those rows out.",
                advice="Correct the labels if they are misspelt. Otherwise the model needs that class.",
                class_name=unknown_names[0],
            )
        )
    if reasons:
        return verdict_from(reasons, report), drift
    summary = f"No evidence of miscalibration in the top class, or in any of the {len(classes)} classes."
    if few := sum(each.check.status == "insufficient_data" for each in classes):
        summary += f" There are too few labels for a verdict on {few} of them."
    return top.model_copy(update={"summary": summary}), drift
