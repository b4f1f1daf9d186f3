"""The query and reply of /calibration/health, and the reply of /calibration/segments."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import Field

from calibrant.schemas.base import ModelName, Reply
from calibrant.schemas.classes import BY_ALIAS, ClassMetrics, ClassName
from calibrant.schemas.inputs import InputHealth
from calibrant.schemas.reliability import AmongFlagged, BaseRate, CalibrationMetrics, RealisedErrors
from calibrant.schemas.stakes import StakeFigures
from calibrant.schemas.tracking import Tracking
from calibrant.schemas.windows import CaseCounts, WindowQuery

Status = Literal["drift", "stale", "warning", "insufficient_data", "ok"]
STATUSES: tuple[Status, ...] = get_args(Status)  # worst first

ReasonCode = Literal[
    "miscalibrated",
    "outcomes_stopped",
    "suspected",
    "base_rate_shift",
    "score_shift",
    "segment_drift",
    "unknown_class",
    "unmatched_outcomes",
    "over_capacity",
    "wrong_by_money",
    "input_broken",
    "ranking_fell",
    "predictions_stopped",
    "tracking_paused",
    "large_correction",
    "small_fit",
    "few_labels",
    "labels_immature",
    "one_class_reported",
]
STATUS_OF_REASON: dict[ReasonCode, Status] = {  # in the order in which reasons are listed
    "miscalibrated": "drift",
    "outcomes_stopped": "stale",
    "input_broken": "warning",
    "unknown_class": "warning",
    "ranking_fell": "warning",
    "tracking_paused": "warning",
    "large_correction": "warning",
    "segment_drift": "warning",
    "wrong_by_money": "warning",
    "small_fit": "warning",
    "suspected": "warning",
    "unmatched_outcomes": "warning",
    "base_rate_shift": "warning",
    "score_shift": "warning",
    "over_capacity": "warning",
    "predictions_stopped": "warning",
    "one_class_reported": "insufficient_data",
    "labels_immature": "insufficient_data",
    "few_labels": "insufficient_data",
}


def worst(statuses: Iterable[Status]) -> Status:
    """Of none at all, nothing can be said."""
    return min(statuses, key=STATUSES.index, default="insufficient_data")


def is_at_least(status: Status, limit: Status) -> bool:
    """Whether `status` is `limit` or worse."""
    return STATUSES.index(status) <= STATUSES.index(limit)


class HealthQuery(WindowQuery):
    """`window`, `last`, `since` and `until` change the counts and metrics, never the verdict."""

    model: ModelName | None = Field(None, description="The default is every model.")
    fail_on: Literal["drift", "stale", "warning", "insufficient_data"] | None = Field(
        None, description="Answer 503, with the same body, at this status or a worse one."
    )


class Reason(Reply):
    model_config = BY_ALIAS

    code: ReasonCode
    detail: str
    advice: str | None = Field(None, description="What to do next.")
    command: str | None = Field(None, description="The command that the advice refers to.")
    feature: str | None = Field(None, description="The input, where the code is `input_broken`.")
    class_name: Annotated[ClassName, Field(description="Of many classes, the one that moved or is new.")] = (
        None
    )


class DriftReport(Reply):
    """The fields from `since` on describe what is wrong or suspected, and are null when nothing is."""

    evidence: float = Field(description="How many times over the bets against the probabilities have paid.")
    alarm_at: float
    band: float | None = Field(None, description="The odds ratio that was tolerated for a typical case.")
    recovering: bool = False
    early_warning: bool = Field(False, description="Proved by positives alone, before the labels matured.")
    since: datetime | None = None
    pattern: Literal["level", "slope", "local"] | None = None
    direction: Literal["higher", "lower"] | None = Field(
        None, description="Of the outcomes in `score_range`, against the probabilities."
    )
    score_range: tuple[float, float] | None = None
    labelled: int | None = None
    observed: int | None = None
    expected: float | None = None
    from_first_day: bool = Field(False, description="The version was never seen to be right.")


class BaseRateHealth(BaseRate):
    """The rates are the window's; `status` and `cause` belong to the verdict."""

    status: Literal["steady", "shifted", "unknown"]
    cause: Literal["case_mix", "miscalibration", "both"] | None = None


class LabelDelay(Reply):
    """Whole days from a prediction to its first report; 365 stands for any longer delay."""

    labels: int
    median_days: int
    p90_days: int


class Labels(Reply):
    """Over the predictions that the verdict looked at."""

    maturity: str = Field(description="The age from which a prediction counts, such as 30d.")
    maturity_stated: bool = Field(description="By the policy, rather than worked out from the labels.")
    mature_until: datetime
    coverage: float | None = Field(description="The share of mature, untreated cases with a reported label.")
    unchecked: float = Field(
        0.0, description="The share of recent cases whose side of the threshold, or scores, get no labels."
    )
    positive_delay: LabelDelay | None
    negative_delay: LabelDelay | None
    last_outcome_at: datetime | None
    pending: int = Field(description="Outcomes that still await their prediction.")


class Verdict(Reply):
    status: Status
    summary: str
    reasons: list[Reason] = Field(description="Worst first.")
    drift: DriftReport


class ClassHealth(Reply):
    """One class against the rest."""

    name: str
    status: Status
    evidence: float
    alarm_at: float


class ModelHealth(StakeFigures, Verdict):
    """With many classes, a positive is a case whose top class was right, unless `class` names one."""

    model_config = BY_ALIAS

    model: str
    version: int
    judged_versions: list[int]
    segment: str | None
    class_name: ClassName = None
    base_rate: BaseRateHealth
    labels: Labels
    inputs: InputHealth
    tracking: Tracking | None = Field(None, description="Null unless it is on, or has made this version.")
    since: datetime | None = Field(description="The window of the counts, metrics and rates.")
    until: datetime | None
    provisional: bool
    counts: CaseCounts
    metrics: CalibrationMetrics
    many_classes: bool = Field(False, description="The model has more than two classes.")
    classes: list[ClassHealth] = Field([], description="Of a model of many classes, worst first.")
    class_metrics: ClassMetrics | None = Field(
        None, description="Over whole days, unless the query has `last`, `since`, `until` or `as_of`."
    )
    among_flagged: AmongFlagged
    as_served: RealisedErrors | None = Field(
        None,
        description="Of `actions`, with held-out cases as flagged. Null without them, or without labels.",
    )


class Health(Reply):
    status: Status = Field(description="The worst among the models.")
    as_of: datetime
    summary: str
    models: list[ModelHealth]
    unreadable: list[str] = Field([], description="Models whose active version is damaged: a warning.")


class SegmentHealth(Verdict):
    segment: str = Field(description="As key=value.")
    counts: CaseCounts
    metrics: CalibrationMetrics
    base_rate: BaseRate


class Segments(Reply):
    model_config = BY_ALIAS

    model: str
    version: int
    class_name: ClassName = None
    judged_versions: list[int]
    as_of: datetime
    since: datetime | None = Field(description="The window of the counts and metrics, widened to whole days.")
    until: datetime | None
    provisional: bool
    segments: list[SegmentHealth] = Field(description="Worst first.")
