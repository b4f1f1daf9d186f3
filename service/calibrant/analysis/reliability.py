"""The reliability curve and the metrics of a window, as the reply carries them."""

from calibrant.analysis import figures
from calibrant.analysis.decisions import Pricing, among_flagged
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.windows import Sums, Window
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.decision import Action
from calibrant.domain.stakes import Stake
from calibrant.schemas.reliability import Decisions, RealisedErrors, Reliability
from calibrant.schemas.stakes import StakeFigures
from calibrant.stats.bins import Bins
from calibrant.stats.estimates import Decided, totals
from calibrant.stats.metrics import cell_bins
from calibrant.stats.ranking import ranking_of


def report_reliability(
    snapshot: Snapshot,
    window: Window,
    sums: Sums,
    decided: Decided,
    stakes: StakeFigures,
    bins: Bins,
    newest: tuple[Floats, Bools],
) -> Reliability:
    """`decided` is what the version's rule does, and `newest` the rows that the ranks come from."""
    probability, labels = newest
    quality = sums.quality
    ranking = ranking_of(probability, labels) if len(labels) else None
    return Reliability(
        model=snapshot.model.name,
        version=snapshot.version.number,
        versions=window.selection.numbers,
        segment=snapshot.tag,
        class_name=snapshot.class_name,
        **window.bounds(),
        counts=sums.counts(),
        metrics=figures.all_metrics(quality and quality.binned(bins), ranking),
        decomposition=figures.decomposition(ranking),
        ranked_rows=len(labels),
        base_rate=sums.base_rate(snapshot.reference_of(snapshot.segment).base_rate),
        decisions=_decisions(snapshot, sums, decided),
        **dict(stakes),
        bins=figures.listed_bins(bins),
        cells=figures.listed_bins(cell_bins(sums.judged)),
    )


def _decisions(snapshot: Snapshot, sums: Sums, decided: Decided) -> Decisions:
    pricing = Pricing(sums, snapshot.rule)
    none_seen = None if sums.counts().labelled else 0
    errors = pricing.realised(decided) or RealisedErrors(false_positives=none_seen, false_negatives=none_seen)
    cases = totals(decided.every)[:, Stake.COUNT]
    return Decisions(
        threshold=snapshot.version.threshold,
        flagged=round(cases[Action.FLAG]),
        reviewed=round(cases[Action.REVIEW]),
        false_positives=None if errors.false_positives is None else round(errors.false_positives),
        false_negatives=None if errors.false_negatives is None else round(errors.false_negatives),
        **errors.model_dump(include={"recall", "recall_interval", "cost_per_case", "cost_interval"}),
        weighted=not sums.weights.is_fair,
        reason=pricing.reason,
        expected=pricing.expected(decided),
        among_flagged=among_flagged(decided),
    )
