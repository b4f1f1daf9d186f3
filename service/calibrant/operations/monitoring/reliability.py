"""The reliability curve and the metrics of a window."""

from dataclasses import replace

from calibrant.analysis import figures
from calibrant.analysis.health.judgement import judge
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.windows import Sums, Window
from calibrant.domain.cells import BIN_OF_CELL, ECE_BINS
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY
from calibrant.operations.monitoring.decisions import Pricing, among_flagged, read_flagged
from calibrant.operations.monitoring.subject import Subject, open_subject
from calibrant.operations.monitoring.windows import find_window, labelled_in, read_sums
from calibrant.schemas.reliability import MAX_RANKED_ROWS, Decisions, Errors, Reliability, ReliabilityQuery
from calibrant.stats.bins import Bins, quantile_bins, uniform_bins
from calibrant.stats.metrics import cell_bins, quality_of_sums
from calibrant.stats.ranking import ranking_of
from calibrant.storage import labelled
from calibrant.storage.database import Database


def read_reliability(database: Database, query: ReliabilityQuery) -> Reliability:
    with open_subject(database, query) as subject:
        versions = judge(subject).versions if query.pooled else subject.own
        window = find_window(subject, versions, query)
        sums = read_sums(subject.connection, window)
        counts = sums.counts()
        rows = _rows_while_serving(subject, versions, window)
        bins = _bins(subject, rows, sums, query)
        probability, labels = labelled.read_newest(
            subject.connection, rows, min(counts.labelled, MAX_RANKED_ROWS)
        )
        decisions = _decisions(subject, window, sums)
    quality = quality_of_sums(sums.values)
    ranking = ranking_of(probability, labels) if len(labels) else None
    return Reliability(
        model=subject.model.name,
        version=subject.version.number,
        versions=list(versions),
        segment=subject.tag,
        **window.bounds(),
        counts=counts,
        metrics=figures.all_metrics(quality and quality.binned(bins), ranking),
        decomposition=figures.decomposition(ranking),
        ranked_rows=len(labels),
        base_rate=sums.base_rate(subject.version.reference.base_rate),
        decisions=decisions,
        bins=figures.listed_bins(bins),
        cells=figures.listed_bins(cell_bins(sums.values)),
    )


def _rows_while_serving(subject: Subject, versions: Versions, window: Window) -> labelled.Labelled:
    """Or a retired version's rows would be sought among all the later ones."""
    end = max((subject.served[number][1] for number in versions if number in subject.served), default=0)
    if end + DAY > window.until:
        return labelled_in(window)
    return labelled_in(replace(window.during(window.selection.since, end), first=window.first))


def _bins(subject: Subject, rows: labelled.Labelled, sums: Sums, query: ReliabilityQuery) -> Bins:
    cells = cell_bins(sums.values)
    if query.strategy == "adaptive":
        return cells.balanced(query.bins)
    if query.strategy == "quantile":
        ascending = labelled.scan(subject.connection, rows, ascending=True)
        return quantile_bins(ascending, round(cells.count.sum()), query.bins)
    if ECE_BINS % query.bins == 0:
        return cells.merged(BIN_OF_CELL // (ECE_BINS // query.bins))
    return uniform_bins(labelled.scan(subject.connection, rows), query.bins)


def _decisions(subject: Subject, window: Window, sums: Sums) -> Decisions:
    pricing = Pricing(sums, subject.version.rule.costs)
    flagged = read_flagged(subject, window, sums, subject.version.threshold)
    none_seen = None if sums.counts().labelled else 0
    errors = pricing.realised(flagged) or Errors(false_positives=none_seen, false_negatives=none_seen)
    return Decisions(
        threshold=subject.version.threshold,
        flagged=round(flagged.values[..., Sum.COUNT].sum()),
        false_positives=None if errors.false_positives is None else round(errors.false_positives),
        false_negatives=None if errors.false_negatives is None else round(errors.false_negatives),
        recall=errors.recall,
        cost_per_case=errors.cost_per_case,
        weighted=not sums.weights.is_fair,
        reason=pricing.reason,
        expected=pricing.expected(flagged),
        among_flagged=among_flagged(flagged.values.sum(axis=(0, 1))),
    )
