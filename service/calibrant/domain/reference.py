"""What the drift detector needs to know of a calibrator's fit rows."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field


@dataclass(frozen=True)
class Reference:
    base_rate: float  # the fitted base rate
    rows: int
    # With v = p (1 - p) over the fit rows, these give the calibrator's own sampling error at any score.
    weight: float  # sum of v
    centre: float  # mean of logit p, weighted by v
    spread: float  # sum of v (logit p - centre)^2
    # Residuals of the fit rows' last days, oldest first, which start each test's overdispersion factor.
    calibration_residuals: tuple[float, ...] = ()
    base_rate_residuals: tuple[float, ...] = ()
    score_residuals: tuple[float, ...] = ()
    daily_share: float = 0.0  # of the fit rows, on an average one of those days
    # False where no calibrator was fitted, so that none has an error. The version's method says it.
    calibrated: Annotated[bool, Field(exclude=True)] = True


@dataclass(frozen=True)
class FittedRanking:
    """How well an estimator ranked the rows that its first fit held out."""

    auc: float
    classes: tuple[float, float]  # how many of those rows were positive, and how many negative
