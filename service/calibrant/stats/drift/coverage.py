"""How many predictions get a label, and how late."""

from dataclasses import dataclass

from calibrant.domain.arrays import Floats
from calibrant.stats.drift.counts import Counts


@dataclass(frozen=True)
class Delay:
    """Whole days from a prediction to its first report. 365 stands for any longer delay."""

    labels: int
    median_days: int
    p90_days: int


@dataclass(frozen=True)
class Coverage:
    """Over the predictions that the verdict looked at."""

    mature: int  # untreated, and predicted before the cut-off
    reported: int  # those of them with a label that was really sent
    immature: int  # untreated, and predicted later
    immature_reported: int
    treated: int
    positive_delay: Delay | None
    negative_delay: Delay | None

    @property
    def share(self) -> float | None:
        return self.reported / self.mature if self.mature else None


def delay_quantile(histogram: Floats, share: float) -> int:
    return int(histogram.cumsum().searchsorted(share * histogram.sum()))


def measure_coverage(mature: Counts, immature: Counts, delays: Floats) -> Coverage:
    negative, positive = (
        Delay(round(days.sum()), delay_quantile(days, 0.5), delay_quantile(days, 0.9)) if days.any() else None
        for days in delays
    )
    return Coverage(
        mature=round(mature.untreated.sum()),
        reported=round(mature.labelled.sum()),
        immature=round(immature.untreated.sum()),
        immature_reported=round(immature.labelled.sum()),
        treated=round(sum(part.predictions.sum() - part.untreated.sum() for part in (mature, immature))),
        positive_delay=positive,
        negative_delay=negative,
    )
