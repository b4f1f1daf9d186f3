"""The report of `check`, from the rows' sums."""

from dataclasses import replace

import numpy as np

from calibrant.analysis import figures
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
from calibrant.stats.metrics import quality_of_sums
from calibrant.stats.ranking import Ranking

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
    **names: str,
) -> CheckReport:
    """`effect` is the groups' design effect. `counted` is false where the rows have sampling weights.

    `design` and `names` say which columns were read, and go into the report as they are.
    """
    measures = measure_moments(sums.by_class(), effect, counted=counted)
    quality, (counts,) = measures.quality, _counts(sums, np.zeros_like(sums.days), counted)
    effective_rows = round(quality.bins.weight.sum())
    design = design.model_copy(update={"effective_rows": effective_rows, "skipped": sums.skipped})
    size, note = counts.labelled, design.in_words(counts.labelled)
    verdict, drift = judge_sums(sums, tolerance, effect=effect, counted=counted, size=size, note=note)
    # The ranking may have tied neighbouring scores, yet the parts must add up to the exact Brier score.
    miscalibration = max(quality.brier - ranking.uncertainty + ranking.discrimination, 0.0)
    return CheckReport(
        **dict(verdict) | dict(design) | names,
        since=to_datetime(sums.span[0]) if sums.span else None,
        until=to_datetime(sums.span[1] + 1) if sums.span else None,
        counts=counts,
        metrics=figures.all_metrics(quality, ranking),
        decomposition=figures.decomposition(replace(ranking, miscalibration=miscalibration)),
        base_rate=BaseRate(predicted=quality.mean_probability, observed=quality.observed_rate),
        bins=figures.listed_bins(measures.bins),
        cells=figures.listed_bins(measures.cells),
        periods=_periods(sums, sums.span, drift, counted) if sums.span else [],
        episodes=[figures.describe_episode(episode, ()) for episode in drift.episodes] if sums.span else [],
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
