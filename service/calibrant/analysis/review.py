"""What a larger or a smaller review team would cost."""

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.version import Version
from calibrant.schemas.thresholds import ReviewTeam, ThresholdRow

SAMPLE_ROWS = 50_000
_SIZES = np.array([0, 0.5, 1.5, 2])  # beside the current team, and in its units


def review_teams(
    version: Version,
    rule: ThresholdRule,
    sample: tuple[Floats, Floats],
    current: ThresholdRow,
    cases: int,
    days: float,
) -> list[ReviewTeam]:
    """Lists a few teams around the current one, and the cheapest of all. `rule` has the costs.

    The window's own sums give the current cost. The `sample` of probabilities and amounts gives only the
    differences from it, so that a few large amounts move the table little.
    """
    probability, amounts = sample
    missing = np.isnan(amounts)
    if current.expected.cost_per_day is None or not len(probability) or (rule.needs_amount and missing.all()):
        return []
    fp, fn = rule.costs_of(np.where(missing, 0.0 if missing.all() else np.nanmean(amounts), amounts))
    passing, flagging = probability * fn, (1 - probability) * fp
    # A cap on flags still holds, through its charge.
    unreviewed = np.where(flagging + version.adjustment.flag_charge <= passing, flagging, passing)
    savings = np.sort(unreviewed - (rule.review_cost or 0.0))[::-1]
    each = cases / days / len(savings)
    sizes, saved = each * np.arange(len(savings) + 1), each * np.append(0, savings.cumsum())
    now = current.reviewed / days
    others = np.minimum(np.append(now * _SIZES, sizes[saved.argmax()]), sizes[-1]).round()
    without_reviews = current.expected.cost_per_day + np.interp(now, sizes, saved)
    return [
        ReviewTeam(
            reviews_per_day=size,
            cost_per_day=max(without_reviews - np.interp(size, sizes, saved), 0.0),
            is_current=size == now,
        )
        for size in sorted({now, *others[(others == 0) | (abs(others - now) > 0.1 * now)].tolist()})
    ]
