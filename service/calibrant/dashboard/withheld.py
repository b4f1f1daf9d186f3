"""Figures that are left out while only one class has been reported, as the command leaves them out.

With only the positives, they would show a broken model, and flagging every case would seem free.
"""

from typing import TypeVar

from calibrant.schemas.base import Reply
from calibrant.schemas.classes import ClassMetrics
from calibrant.schemas.dashboard import ModelPage
from calibrant.schemas.health import ModelHealth
from calibrant.schemas.history import Period
from calibrant.schemas.reliability import AmongFlagged, BaseRate, Decomposition, Metrics
from calibrant.schemas.withheld import has_one_class

WHY = "Only one class has been reported so far, so the figures that need labels are withheld."

Figures = TypeVar("Figures", bound=Reply)


def withhold_health(health: ModelHealth) -> ModelHealth:
    if not has_one_class(health.counts, health.provisional, health.reasons):
        return health
    return _with(
        health, base_rate=_no_rates(health.base_rate), metrics=Metrics(), as_served=None, class_metrics=None
    )


def withhold_page(page: ModelPage) -> ModelPage | None:
    """Returns the page without those figures, or None if it may have them."""
    reliability, thresholds = page.reliability, page.thresholds
    if not has_one_class(reliability.counts, reliability.provisional, page.health.reasons):
        return None
    realised = dict.fromkeys(("recall", "recall_interval", "cost_per_case", "cost_interval"))
    segments = [
        _with(each, base_rate=_no_rates(each.base_rate), metrics=Metrics()) for each in page.segments.segments
    ]
    return _with(
        page,
        health=withhold_health(page.health),
        reliability=_with(
            reliability,
            bins=[],
            cells=[],
            base_rate=_no_rates(reliability.base_rate),
            metrics=Metrics(),
            decomposition=Decomposition(),
            class_metrics=_expected_only(reliability.class_metrics),
            decisions=_with(reliability.decisions, **realised, reason=WHY, among_flagged=AmongFlagged()),
            money=reliability.money and _with(reliability.money, labelled=None),
        ),
        thresholds=_with(
            thresholds,
            reason=WHY,
            current=_with(thresholds.current, realised=None),
            thresholds=[_with(row, realised=None) for row in thresholds.thresholds],
        ),
        history=_with(page.history, periods=[_unlabelled(period) for period in page.history.periods]),
        segments=_with(page.segments, segments=segments),
    )


def _unlabelled(period: Period) -> Period:
    if not period.counts.labelled:
        return period
    return _with(period, base_rate=_no_rates(period.base_rate), ece=None, ece_noise_floor=None)


def _expected_only(metrics: ClassMetrics | None) -> ClassMetrics | None:
    return metrics and ClassMetrics(by_coverage=[_with(each, accuracy=None) for each in metrics.by_coverage])


def _no_rates(rates: BaseRate) -> BaseRate:
    """The predicted rate goes too, since it is that of the labelled cases."""
    return _with(rates, observed=None, predicted=None, interval=None, weighted=False, unchecked=None)


def _with(figures: Figures, **changes: object) -> Figures:
    return figures.model_copy(update=changes)
