"""The query and reply of /calibration/validation. A table's rows are flat, so that it can be a CSV file."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Line, Reply, Time
from calibrant.schemas.classes import ClassRow
from calibrant.schemas.health import Status, Verdict
from calibrant.schemas.history import History
from calibrant.schemas.reliability import BaseRate, CalibrationMetrics
from calibrant.schemas.windows import CaseCounts, WindowQuery, WindowReport

MAX_GRADES = 50
MAX_ROWS_READ = 1_000_000
SIGNIFICANCE = 0.05

TableName = Literal[
    "versions",
    "changes",
    "ranking",
    "grades",
    "stability",
    "stability_bands",
    "segments",
    "classes",
    "episodes",
    "not_checked",
]


class ValidationQuery(WindowQuery):
    """With no `version`, the report covers every version that served."""

    grades: Line | None = Field(
        None, description="The rising edges between grades, such as 0.01,0.05,20%. The default is deciles."
    )
    baseline_since: Time | None = Field(
        None, description="Of the earlier period for the PSI. The default is one as long as the report's."
    )
    baseline_until: Time | None = Field(None, description="The default is the start of the report's period.")


class ValidationFileQuery(ValidationQuery):
    format: Literal["json", "html", "csv"] = "json"
    table: TableName | None = Field(None, description="The one to give as CSV. The default is grades.")


class ServedVersion(Reply):
    """A version, or all the steps that tracking took from it."""

    version: int
    tracking_steps: int = Field(description="Above 0, the row is of that many steps, and not of `version`.")
    origin: str
    first_day: datetime
    last_day: datetime
    predictions: int
    labelled: int
    predicted_rate: float | None
    observed_rate: float | None
    made_by: str | None
    approval: Literal["first_version", "gate_passed", "forced", "tracking", "not_promoted"]
    approved_by: str | None
    approved_at: datetime | None
    reason: str | None


class Change(Reply):
    """An entry of the audit trail."""

    at: datetime
    actor: str
    action: str
    version: int | None
    summary: str
    reason: str | None


class RankingRow(Reply):
    cases: str = Field(description="Which ones, in words.")
    labelled: int
    auc: float | None = None
    auc_lower: float | None = Field(None, description="DeLong, 95%.")
    auc_upper: float | None = None
    gini: float | None = None
    ks: float | None = None
    auc_error: float = Field(0.0, description="From rollups: the most that it differs from the rows' figure.")
    ks_error: float = 0.0


class Tested(Reply):
    """Labelled cases against their mean probability. The figures are null without any."""

    labelled: int = 0
    positives: int = 0
    predicted_rate: float | None = None
    observed_rate: float | None = None
    observed_lower: float | None = Field(None, description="Clopper-Pearson, 95%.")
    observed_upper: float | None = None
    binomial_p: float | None = Field(None, description="Exact and two-sided.")
    holm_p: float | None = Field(None, description="`binomial_p`, adjusted for the table's other tests.")
    jeffreys_p: float | None = Field(None, description="One-sided: small if the prediction is too low.")
    finding: Literal["too_low", "too_high"] | None = Field(
        None, description="What the prediction is, if `holm_p` is below 0.05."
    )


class _Grade(Reply):
    grade: int
    lower: float
    upper: float = Field(description="The grade includes it.")


class GradeRow(Tested, _Grade):
    pass


class _Segment(Reply):
    segment: str
    status: Status | None = Field(description="Its health at the end of the period.")
    predictions: int


class SegmentRow(Tested, _Segment):
    pass


class StabilityRow(Reply):
    cases: str = Field(description="Which predictions, in words.")
    baseline: str
    predictions: int
    baseline_rows: int
    psi: float
    psi_by_chance: float = Field(description="With no change, 95% of PSIs are lower.")
    shift: Literal["small", "moderate", "large"] = Field(description="The customary limits are 0.1 and 0.25.")


class StabilityBand(Reply):
    cases: str
    baseline: str
    lower: float
    upper: float
    baseline_share: float
    share: float
    psi: float


class EpisodeRow(Reply):
    """The times are prediction times."""

    since: datetime
    raised_at: datetime
    ended_at: datetime | None
    first_version: int
    last_version: int
    of_class: str | None
    peak_evidence: float
    predicted_rate: float | None = Field(description="Where and while the error was clearest.")
    observed_rate: float | None
    done: str = Field(description="What the audit trail has from then, in words.")


class NotChecked(Reply):
    topic: str
    cases: int | None = None
    detail: str


class Validation(WindowReport):
    since: datetime
    until: datetime
    made_at: datetime
    positive: str = Field(description="What counts as a positive, in words.")
    conclusion: str
    findings: list[str]
    health: Verdict = Field(description="As /calibration/health gives it at the end of the period.")
    health_now: Verdict | None = Field(description="Null unless the period ended earlier.")
    counts: CaseCounts
    base_rate: BaseRate
    metrics: CalibrationMetrics
    versions: list[ServedVersion]
    changes: list[Change] = Field(description="Those in the period, and those of the versions that served.")
    ranking: list[RankingRow]
    grading: str = Field(description="How the grades were cut, in words.")
    grades: list[GradeRow]
    overall: Tested = Field(description="All the grades as one.")
    stability: list[StabilityRow]
    stability_bands: list[StabilityBand]
    segments: list[SegmentRow] = Field(description="Over whole days.")
    classes: list[ClassRow]
    episodes: list[EpisodeRow]
    history: History
    not_checked: list[NotChecked]
