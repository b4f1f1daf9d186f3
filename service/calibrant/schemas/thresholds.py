"""The query and reply of /calibration/thresholds."""

from pydantic import Field

from calibrant.schemas.base import Reply
from calibrant.schemas.reliability import REASON, WEIGHTED, Errors, RealisedErrors
from calibrant.schemas.windows import CaseCounts, WindowQuery, WindowReport

_MAX_COST = 1e15  # totals stay finite


class ThresholdsQuery(WindowQuery):
    threshold: float | None = Field(None, ge=0, le=1, description="One more threshold to list.")
    fp_cost: float | None = Field(None, gt=0, le=_MAX_COST, description="The default is the version's own.")
    fn_cost: float | None = Field(None, gt=0, le=_MAX_COST)


class ExpectedErrors(Errors):
    """Over all the window's predictions, if the probabilities are true. Needs no label."""

    false_positives: float
    false_negatives: float
    cost_per_day: float | None


class ThresholdRow(Reply):
    threshold: float
    flagged: int
    flag_rate: float | None
    flagged_per_day: float | None
    reviewed: int = 0
    expected: ExpectedErrors
    realised: RealisedErrors | None = Field(
        description="From the labels; null if they tell of neither error."
    )


class ReviewTeam(Reply):
    """A team that reviews the cases on which a review saves most."""

    reviews_per_day: float
    cost_per_day: float = Field(description="Of errors and reviews, if the probabilities are true.")
    is_current: bool


class Thresholds(WindowReport):
    versions: list[int]
    days: float | None = Field(description="What the daily figures are divided by.")
    counts: CaseCounts
    fp_cost: float | None
    fn_cost: float | None
    fp_cost_per_amount: float | None = None
    fn_cost_per_amount: float | None = None
    review_cost: float | None = None
    weighted: bool = Field(description=WEIGHTED)
    reason: str | None = Field(description=REASON)
    current: ThresholdRow = Field(description="The version's own rule.")
    single_threshold: bool = Field(True, description="False if the rule reviews, or goes by the amount.")
    requested: ThresholdRow | None = Field(description="`threshold`, else the best one for the costs named.")
    thresholds: list[ThresholdRow] = Field(
        description="Single thresholds, ascending, with those of the two above among them."
    )
    review_teams: list[ReviewTeam] = Field([], description="Smallest first. Empty without a review cost.")
