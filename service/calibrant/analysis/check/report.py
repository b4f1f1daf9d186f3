"""The report of `check`, from the rows' sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibrant.analysis import figures
from calibrant.analysis.check.classes import JudgedClass, measure_classes, verdict_on_all
from calibrant.analysis.check.sums import DailySums
from calibrant.analysis.check.verdict import judge_sums
from calibrant.domain.arrays import Ints
from calibrant.domain.tally import State
from calibrant.domain.times import DAY, WEEK, ceil_to, period_of, to_datetime
from calibrant.schemas.check import CheckReport
from calibrant.schemas.fitting import Design
from calibrant.schemas.history import Period
from calibrant.schemas.reliability import BaseRate
from calibrant.schemas.windows import CaseCounts
from calibrant.stats.design import Moment, measure_moments
from calibrant.stats.drift.calibration import Drift
from calibrant.stats.drift.streams import TOP_CLASS_SHARERS
from calibrant.stats.metrics import quality_of_sums
from calibrant.stats.ranking import Ranking
from calibrant.values.subject import Subject

_MOST_PERIODS = 120  # what a chart can show
_PERIODS = (DAY, WEEK, 4 * WEEK, 13 * WEEK)


def check_report(
    sums: DailySums,
    ranking: Ranking,
    design: Design,
    tolerance: float,
    *,
    effect: float,
    counted: bool,
    classes: Sequence[JudgedClass],
    unknown_classes: Sequence[str],
    **names: object,
) -> CheckReport:
    """`effect` is the groups' design effect. `counted` is false where the rows have sampling weights.

    `design` and `names` say which columns were read, and go into the report as they are. With `classes`,
    the sums and the ranking are those of the top class. `unknown_classes` have labels and no column.
    """
    measures = measure_moments(sums.by_class(), effect, counted=counted)
    quality, (counts,) = measures.quality, _counts(sums, np.zeros_like(sums.days), counted)
    effective_rows = round(quality.bins.weight.sum())
    design = design.model_copy(update={"effective_rows": effective_rows, "skipped": sums.skipped})
    size, sharers = counts.labelled, TOP_CLASS_SHARERS if classes else 1
    verdict, drift = judge_sums(
        sums,
        tolerance,
        Subject(many=bool(classes)),
        effect=effect,
        counted=counted,
        size=size,
        sharers=sharers,
    )
    if of_classes := measure_classes(sums, quality, classes, counted=counted) if classes else None:
        verdict, drift = verdict_on_all(verdict, drift, classes, of_classes.unknown, unknown_classes)
    if (note := design.in_words(size)) and verdict.reasons:
        verdict.reasons[0].detail += f" {note}"
    elif note:
        verdict.summary += f" {note}"
    # The ranking may have tied neighbouring scores, yet the parts must add up to the exact Brier score.
    miscalibration = max(quality.brier - ranking.uncertainty + ranking.discrimination, 0.0)
    metrics = figures.all_metrics(quality, ranking)
    if of_classes:
        metrics.brier, metrics.log_loss = of_classes.brier, of_classes.log_loss
    return CheckReport(
        **dict(verdict) | dict(design) | names,
        since=to_datetime(sums.span[0]) if sums.span else None,
        until=to_datetime(sums.span[1] + 1) if sums.span else None,
        counts=counts,
        metrics=metrics,
        decomposition=figures.decomposition(
            None if classes else replace(ranking, miscalibration=miscalibration)
        ),
        base_rate=BaseRate(predicted=quality.mean_probability, observed=quality.observed_rate),
        bins=figures.listed_bins(measures.bins),
        cells=figures.listed_bins(measures.cells),
        periods=_periods(sums, sums.span, drift, counted) if sums.span else [],
        episodes=[figures.describe_episode(episode, ()) for episode in drift.episodes] if sums.span else [],
        class_metrics=of_classes,
        class_checks=[each.check for each in classes],
    )


def _counts(sums: DailySums, buckets: Ints, counted: bool) -> list[CaseCounts]:
    cases = np.zeros((buckets.max() + 1, len(State)))
    np.add.at(cases, (buckets, sums.states), sums.moments[:, Moment.WEIGHT if counted else Moment.ROWS])
    return [
        CaseCounts(
            predictions=each.sum(), labelled=each[figures.LABELLED].sum(), positives=each[State.POSITIVE]
        )
        for each in cases.round()
    ]


def _periods(sums: DailySums, span: tuple[int, int], drift: Drift, counted: bool) -> list[Period]:
    """Counts are of rows, while rates and errors are of the weighted rows."""
    shortest = (span[1] - span[0]) // _MOST_PERIODS + 1
    length = next((each for each in _PERIODS if each >= shortest), ceil_to(shortest, 52 * WEEK))
    starts, period = np.unique(sums.days - (sums.days - period_of(0, length)) % length, return_inverse=True)
    evidence = figures.highest_evidence([(drift.days, drift.daily_evidence)], length)
    # Sampling weights are scaled to as many unweighted rows as would pin the base rate equally well.
    weight, squares = sums.by_class().sum(axis=0).T[[Moment.WEIGHT, Moment.SQUARED_WEIGHT]]
    errors = np.maximum((weight[::-1] / weight.sum()) ** 2, 1e-12)
    tallies = sums.tallies(period, 1.0 if counted else (weight @ errors) / (squares @ errors))
    return [
        Period(
            since=to_datetime(start),
            until=to_datetime(start + length),
            versions=[],
            counts=counts,
            coverage=counts.labelled / counts.predictions,
            ece=quality.error.ece if (quality := quality_of_sums(tally)) else None,
            ece_noise_floor=quality.error.noise_floor if quality else None,
            base_rate=figures.base_rates(tally, quality, None),
            evidence=evidence.get(start),
        )
        for start, counts, tally in zip(starts.tolist(), _counts(sums, period, counted), tallies, strict=True)
    ]
