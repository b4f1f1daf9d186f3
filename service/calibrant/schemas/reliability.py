"""The query and reply of /calibration/reliability."""

from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply
from calibrant.schemas.classes import ClassMetrics
from calibrant.schemas.stakes import Interval, StakeFigures
from calibrant.schemas.windows import CaseCounts, WindowQuery, WindowReport

MAX_BINS = 1000
MAX_RANKED_ROWS = 50_000

WEIGHTED = (
    "Labels depend on the decision, so realised errors are estimated for all mature cases. Otherwise they "
    "are counted among the labelled ones."
)
REASON = "Why realised figures are null, if any lack labels."

Strategy = Literal["uniform", "quantile", "adaptive"]


class ReliabilityQuery(WindowQuery):
    bins: int = Field(15, ge=1, le=MAX_BINS)
    strategy: Strategy = Field(
        "uniform",
        description="Quantile bins never split ties, so there may be fewer. Adaptive bins hold about equal "
        "information, which suits rare positives, and are as fast as the default ones.",
    )
    pooled: bool = Field(False, description="Count the versions that health judges, predecessors included.")


class CalibrationMetrics(Reply):
    """What sums alone can give. All are null without labels."""

    ece: float | None = None
    ece_noise_floor: float | None = Field(
        None, description="The ECE that a perfect model would average here."
    )
    ece_interval: tuple[float, float] | None = None
    brier: float | None = None
    log_loss: float | None = None
    observed_over_expected: float | None = None


class Metrics(CalibrationMetrics):
    roc_auc: float | None = None
    average_precision: float | None = None


class Decomposition(Reply):
    """The Brier score is `miscalibration - discrimination + uncertainty`."""

    miscalibration: float | None = None
    discrimination: float | None = None
    uncertainty: float | None = None


class BaseRate(Reply):
    fitted: float | None = None
    predicted: float | None = Field(
        None, description="The mean probability of the labelled cases, else of all."
    )
    observed: float | None = None
    interval: Interval = None
    weighted: bool = Field(False, description="Labels depend on the decision, so each stands for its like.")
    unchecked: float | None = Field(
        None, description="The share of mature cases that no label stands for, and that both rates leave out."
    )


class AmongFlagged(Reply):
    """The labelled cases at or above the threshold, where the decisions are made."""

    labelled: int = 0
    observed: int = 0
    expected: float = 0.0
    observed_over_expected: float | None = None
    interval: tuple[float, float] | None = Field(None, description="95%, of the ratio.")


class Errors(Reply):
    """A figure is null if it is undefined, or needs labels that some cases never get."""

    false_positives: float | None = None
    false_negatives: float | None = None
    precision: float | None = None
    recall: float | None = Field(None, description="A reviewed positive counts as caught.")
    cost_per_case: float | None = Field(None, description="Reviews included. Null without costs.")


class RealisedErrors(Errors):
    recall_interval: Interval = None
    cost_interval: Interval = None


class Decisions(Reply):
    """What the version's rule does to the window's cases, also to those that were served with another."""

    threshold: float = Field(description="That of a typical amount, where each case has its own.")
    flagged: int = Field(description="Of all the window's predictions, the held-out ones included.")
    reviewed: int = 0
    false_positives: int | None
    false_negatives: int | None
    recall: float | None
    recall_interval: Interval = None
    cost_per_case: float | None
    cost_interval: Interval = None
    weighted: bool = Field(description=WEIGHTED)
    reason: str | None = Field(description=REASON)
    expected: Errors = Field(description="Over all the window's predictions, if the probabilities are true.")
    among_flagged: AmongFlagged


class Bin(Reply):
    """Closed on the right; the first also holds its lower edge."""

    lower: float
    upper: float
    count: int
    mean_probability: float | None
    observed_rate: float | None
    interval: tuple[float, float] | None = Field(description="Clopper-Pearson, 95%, of the observed rate.")


class Reliability(WindowReport, StakeFigures):
    versions: list[int] = Field(description="All the versions whose predictions are counted.")
    counts: CaseCounts
    metrics: Metrics
    class_metrics: ClassMetrics | None = Field(
        None, description="Of many classes. The other fields then ask whether the top class was right."
    )
    decomposition: Decomposition
    ranked_rows: int = Field(description="The newest labelled rows behind AUC, precision and decomposition.")
    base_rate: BaseRate
    decisions: Decisions
    bins: list[Bin]
    cells: list[Bin] = Field(description="43 fixed bins that are finer near 0 and 1, for rare events.")
