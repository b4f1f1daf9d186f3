"""The audit of a file of scores and labels, with no database and no threshold."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrant.analysis import figures
from calibrant.analysis.check.verdict import FileJudgement, judge_file, sum_by
from calibrant.analysis.periods import (
    describe_episode,
    describe_period,
    highest_evidence,
    origin_of,
)
from calibrant.analysis.windows import Sums
from calibrant.datafiles.reading import ReadOptions, read_table
from calibrant.datafiles.table import Table
from calibrant.datasets import roles
from calibrant.datasets.labelled import NO_LABEL, NO_SCORE, Labelled, find_classes
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.model import Policy
from calibrant.domain.tally import Cases, State
from calibrant.domain.times import DAY, WEEK, ceil_to, to_datetime
from calibrant.errors import InvalidInput
from calibrant.schemas.check import CheckReport
from calibrant.schemas.fitting import Design
from calibrant.schemas.history import Period
from calibrant.schemas.reliability import BaseRate
from calibrant.schemas.windows import CaseCounts
from calibrant.stats.design import as_independent, design_effect, measure
from calibrant.stats.ranking import ranking_of
from calibrant.values.labels import FALSE_WORDS, TRUE_WORDS, Classes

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
    group_column: str | None = None  # these two are looked for if None, and not if "none"
    weight_column: str | None = None


def check_file(path: Path, options: CheckOptions) -> CheckReport:
    """Rows with no label or no score are counted, and otherwise left out."""
    if not 1 <= options.tolerance <= 100:
        raise InvalidInput(
            "`tolerance` is an odds ratio from 1 to 100, such as 1.2.", value=options.tolerance
        )
    asked = (options.score_column, options.target, options.time_column)
    table = read_table(
        path, options.reading, [*filter(None, (*asked, options.group_column, options.weight_column))]
    )
    given = (roles.named(table, options.group_column), roles.named(table, options.weight_column))
    named = [table.find(name) for name in (*asked, *given) if name]
    if len(set(named)) < len(named):
        raise InvalidInput("`score_column`, `target` and the other options must name different columns.")
    classes, timed = _classes(table, options), options.time_column is not None
    rows = _read_rows(table, classes, options, [name for name in table.columns if name not in named])
    known = _cases(rows.table, options, np.where(rows.labels, State.POSITIVE, State.NEGATIVE))
    waiting, skipped = _unlabelled(table, classes, options, rows.skipped)

    probability, labels, weights = known.probability, rows.labels, rows.weights
    effect = design_effect(probability, labels, weights, rows.groups)
    measures = measure(probability, labels, weights, effect, counted=rows.counted)
    quality, ranking = measures.quality, ranking_of(probability, labels, weights)
    positives = round(quality.observed_rate * rows.size) if rows.counted else int(labels.sum())
    design = Design(
        effective_rows=round(quality.bins.weight.sum()),
        weight_column=rows.weight_column,
        group_column=rows.group_column,
        skipped=skipped,
    )
    judgement = judge_file(
        known, rows, effect, options.tolerance, timed=timed, note=design.in_words(rows.size)
    )
    times = np.concatenate([known.predicted_at, waiting.predicted_at])
    return CheckReport(
        **dict(judgement.verdict),
        **dict(design),
        file=path.name,
        score_column=table.find(options.score_column),
        target=table.find(options.target),
        positive_class=classes.positive,
        dataset_hash=table.dataset_hash(named),
        since=to_datetime(times.min()) if timed else None,
        until=to_datetime(times.max() + 1) if timed else None,
        counts=CaseCounts(predictions=rows.size + len(waiting), labelled=rows.size, positives=positives),
        metrics=figures.all_metrics(quality, ranking),
        decomposition=figures.decomposition(ranking),
        base_rate=BaseRate(predicted=quality.mean_probability, observed=quality.observed_rate),
        bins=figures.listed_bins(measures.bins),
        cells=figures.listed_bins(measures.cells),
        periods=_periods(known, waiting, rows, judgement) if timed else [],
        episodes=[describe_episode(episode, ()) for episode in judgement.episodes] if timed else [],
    )


def _read_rows(table: Table, classes: Classes, options: CheckOptions, spare: list[str]) -> Labelled:
    describing = [name for name in table.columns if name != table.find(options.target)]
    rows = Labelled.of(table, options.target, classes).scored(options.score_column)
    rows = rows.weighted(options.weight_column, spare, describing).grouped(options.group_column, spare, ())
    return rows if options.time_column else rows.each_case_once(())


def _unlabelled(
    table: Table, classes: Classes, options: CheckOptions, skipped: dict[str, int]
) -> tuple[Cases, dict[str, int]]:
    """The predictions that wait for a label, and the rows that remain uncounted."""
    table = table.where(np.array([each is None for each in table.optional_labels(options.target, classes)]))
    scored = table.where(~np.isnan(table.scores(options.score_column)))
    rest = Counter(skipped) + Counter({NO_SCORE: len(table) - len(scored)}) - Counter({NO_LABEL: len(table)})
    return _cases(scored, options, np.full(len(scored), State.UNLABELLED)), dict(rest)


def _cases(table: Table, options: CheckOptions, state: Ints) -> Cases:
    zeros = np.zeros(len(table), np.int64)
    times = zeros if options.time_column is None else table.times(options.time_column)
    return Cases(times, _probabilities(table, options.score_column), zeros.astype(bool), state, zeros)


def _probabilities(table: Table, name: str) -> Floats:
    scores = table.scores(name)
    remedy = (
        "if these are percentages, divide them by 100"
        if ((scores >= 0) & (scores <= 100)).all()
        else "for margins or log-odds, fit a calibrator with calibrant register or calibrant.calibrate"
    )
    table.column(name).refuse_any((scores < 0) | (scores > 1), f"a probability lies from 0 to 1; {remedy}")
    return scores


def _classes(table: Table, options: CheckOptions) -> Classes:
    spellings = {text.casefold() for text in table.column(options.target).without_gap_words().counts()}
    is_one_class = spellings and (spellings <= FALSE_WORDS or spellings <= TRUE_WORDS)
    # Unlike a fit, an audit can do with one class: rare positives may not have happened yet.
    if is_one_class and (options.positive or "1").casefold() in TRUE_WORDS:
        return Classes("1", "0")
    return find_classes(table, options.target, options.positive)


def _periods(known: Cases, waiting: Cases, rows: Labelled, judgement: FileJudgement) -> list[Period]:
    """Counts are of rows, while rates and errors are of the weighted rows."""
    times = np.concatenate([known.predicted_at, waiting.predicted_at])
    shortest = int(np.ptp(times)) // _MOST_PERIODS + 1
    length = next((each for each in _PERIODS if each >= shortest), ceil_to(shortest, 52 * WEEK))
    starts, period = np.unique(times - (times - origin_of(length)) % length, return_inverse=True)
    evidence = highest_evidence([(judgement.days, judgement.daily_evidence)], length)
    own, others = np.split(period, [len(known)])
    weights = None if rows.weights is None or rows.counted else as_independent(rows.weights, rows.labels)
    unlabelled = sum_by(others, len(starts), waiting)
    plain = sum_by(own, len(starts), known, rows.weights if rows.counted else None) + unlabelled
    weighted = plain if weights is None else sum_by(own, len(starts), known, weights) + unlabelled
    periods = []
    for start, counted, rated in zip(starts.tolist(), plain, weighted, strict=True):
        figured = describe_period(
            (start, start + length),
            Sums(rated, 0),
            reported=0,
            versions=(),
            fitted=None,
            evidence=evidence.get(start),
        )
        figured.counts = Sums(counted, 0).counts()
        figured.coverage = figured.counts.labelled / figured.counts.predictions
        periods.append(figured)
    return periods
