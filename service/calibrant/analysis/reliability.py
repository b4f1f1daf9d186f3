"""The reliability curve and the metrics of a window, as the reply carries them."""

from calibrant.analysis import figures
from calibrant.analysis.decisions import Pricing, among_flagged
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.windows import Sums, Window
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.tally import Sum
from calibrant.domain.version import Version
from calibrant.schemas.reliability import Decisions, Errors, Reliability
from calibrant.stats.bins import Bins
from calibrant.stats.metrics import cell_bins, quality_of_sums
from calibrant.stats.ranking import ranking_of


def report_reliability(
    snapshot: Snapshot, window: Window, sums: Sums, flagged: Sums, bins: Bins, newest: tuple[Floats, Bools]
) -> Reliability:
    """`flagged` has the sums at the version's threshold, and `newest` the rows that the ranks come from."""
    probability, labels = newest
    quality = quality_of_sums(sums.values)
    ranking = ranking_of(probability, labels) if len(labels) else None
    return Reliability(
        model=snapshot.model.name,
        version=snapshot.version.number,
        versions=list(window.selection.versions or ()),
        segment=snapshot.tag,
        **window.bounds(),
        counts=sums.counts(),
        metrics=figures.all_metrics(quality and quality.binned(bins), ranking),
        decomposition=figures.decomposition(ranking),
        ranked_rows=len(labels),
        base_rate=sums.base_rate(snapshot.version.reference.base_rate),
        decisions=_decisions(snapshot.version, sums, flagged),
        bins=figures.listed_bins(bins),
        cells=figures.listed_bins(cell_bins(sums.values)),
    )


def _decisions(version: Version, sums: Sums, flagged: Sums) -> Decisions:
    pricing = Pricing(sums, version.rule.costs)
    none_seen = None if sums.counts().labelled else 0
    errors = pricing.realised(flagged) or Errors(false_positives=none_seen, false_negatives=none_seen)
    return Decisions(
        threshold=version.threshold,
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
