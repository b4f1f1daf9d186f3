"""The audit of a file of scores and labels, with no database and no threshold."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrant.datafiles.reading import ReadOptions, read_table
from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Floats
from calibrant.domain.cells import EDGES
from calibrant.domain.model import FALSE_WORDS, TRUE_WORDS, Classes, Policy
from calibrant.domain.tally import Cases, State
from calibrant.domain.times import DAY, WEEK, ceil_to, to_datetime
from calibrant.errors import InvalidInput
from calibrant.operations.monitoring import figures
from calibrant.operations.monitoring.file_verdict import FileJudgement, judge_file, sum_by
from calibrant.operations.monitoring.periods import (
    describe_episode,
    describe_period,
    highest_evidence,
    origin_of,
)
from calibrant.operations.monitoring.windows import Sums
from calibrant.schemas.check import CheckReport
from calibrant.schemas.history import Period
from calibrant.schemas.reliability import BaseRate
from calibrant.schemas.windows import CaseCounts
from calibrant.stats.bins import Bins
from calibrant.stats.drift.reference import fit_reference
from calibrant.stats.metrics import quality_of
from calibrant.stats.ranking import ranking_of

_MOST_PERIODS = 120  # what a chart can show
_PERIODS = (DAY, WEEK, 4 * WEEK, 13 * WEEK)


@dataclass(frozen=True)
class CheckOptions:
    score_column: str
    target: str
    positive: str | None = None
    time_column: str | None = None
    tolerance: float = Policy().tolerance
    reading: ReadOptions | None = None


def check_file(path: Path, options: CheckOptions) -> CheckReport:
    """Rows with a blank label are counted, and otherwise left out."""
    if not 1 <= options.tolerance <= 100:
        raise InvalidInput(
            "--tolerance is an odds ratio from 1 to 100, such as 1.2.", value=options.tolerance
        )
    named = [options.score_column, options.target, *filter(None, [options.time_column])]
    table = read_table(path, options.reading, named)
    if len(set(map(table.find, named))) < len(named):
        raise InvalidInput("--score-column, --target and --time-column must name different columns.")
    classes, cases = _read_cases(table, options)
    known = cases.take(cases.state != State.UNLABELLED)
    probability, labels = known.probability, known.state == State.POSITIVE
    quality, ranking = quality_of(probability, labels), ranking_of(probability, labels)
    timed = options.time_column is not None
    judgement = judge_file(known, fit_reference(probability, labels), options.tolerance, timed=timed)
    return CheckReport(
        **dict(judgement.verdict),
        file=path.name,
        score_column=table.find(options.score_column),
        target=table.find(options.target),
        positive_class=classes.positive,
        dataset_hash=table.dataset_hash(named),
        since=to_datetime(cases.predicted_at.min()) if timed else None,
        until=to_datetime(cases.predicted_at.max() + 1) if timed else None,
        counts=CaseCounts(predictions=len(cases), labelled=len(known), positives=int(labels.sum())),
        metrics=figures.all_metrics(quality, ranking),
        decomposition=figures.decomposition(ranking),
        base_rate=BaseRate(predicted=quality.mean_probability, observed=quality.observed_rate),
        bins=figures.listed_bins(quality.bins),
        cells=figures.listed_bins(Bins.of(EDGES, probability, labels)),
        periods=_periods(cases, judgement) if timed else [],
        episodes=[describe_episode(episode, ()) for episode in judgement.episodes] if timed else [],
    )


def _read_cases(table: Table, options: CheckOptions) -> tuple[Classes, Cases]:
    probability = _probabilities(table, options.score_column)
    classes = _classes(table, options)
    state_of = {None: State.UNLABELLED, False: State.NEGATIVE, True: State.POSITIVE}
    state = np.array([state_of[label] for label in table.optional_labels(options.target, classes)], np.int64)
    zeros = np.zeros(len(table), np.int64)
    times = zeros if options.time_column is None else table.times(options.time_column)
    return classes, Cases(times, probability, zeros.astype(bool), state, zeros)


def _probabilities(table: Table, name: str) -> Floats:
    scores = table.numbers(name, required=True)
    remedy = (
        "if these are percentages, divide them by 100"
        if scores.min() >= 0 and scores.max() <= 100
        else "for margins or log-odds, fit a calibrator with calibrant register --score-column"
    )
    table.column(name).refuse_any((scores < 0) | (scores > 1), f"a probability lies from 0 to 1; {remedy}")
    return scores


def _classes(table: Table, options: CheckOptions) -> Classes:
    column = table.column(options.target).without_gap_words()
    spellings = {text.casefold() for text in column.counts()}
    if not spellings:
        raise InvalidInput(
            f"Column {column.name!r} holds no label; name the column of outcomes with --target."
        )
    # Unlike a fit, an audit can do with one class: rare positives may not have happened yet.
    if (spellings <= FALSE_WORDS or spellings <= TRUE_WORDS) and (
        options.positive or "1"
    ).casefold() in TRUE_WORDS:
        return Classes("1", "0")
    return table.where(~column.gaps).classes(options.target, options.positive)[0]


def _periods(cases: Cases, judgement: FileJudgement) -> list[Period]:
    shortest = int(np.ptp(cases.predicted_at)) // _MOST_PERIODS + 1
    length = next((each for each in _PERIODS if each >= shortest), ceil_to(shortest, 52 * WEEK))
    times = cases.predicted_at
    starts, period = np.unique(times - (times - origin_of(length)) % length, return_inverse=True)
    evidence = highest_evidence([(judgement.days, judgement.daily_evidence)], length)
    return [
        describe_period(
            (start, start + length),
            sums,
            reported=sums.counts().labelled,
            versions=(),
            fitted=None,
            evidence=evidence.get(start),
        )
        for start, sums in zip(
            starts.tolist(), (Sums(each, 0) for each in sum_by(period, cases)), strict=True
        )
    ]
