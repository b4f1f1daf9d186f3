"""How a version is fitted, and what its evaluation found. `run_metrics.json` is a FitReport."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from calibrant.schemas.base import Reply
from calibrant.schemas.classes import ClassMetrics
from calibrant.schemas.reliability import Bin

Method = Literal["beta", "sigmoid", "isotonic", "temperature", "vector", "none"]
Origin = Literal["train", "register", "recalibrate", "threshold", "track"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]

# These warnings are about the rule, so a version with another rule does not inherit them.
RULE_CODES = ("flags_nothing", "flags_everything", "review_never_pays", "no_amounts", "cases_per_day")


class FitMetrics(Reply):
    """Null where undefined: with no held-out rows, with one class among them, or for unbounded scores.

    With many classes, `brier` and `log_loss` are over all of them, and the others are of the top class.
    """

    roc_auc: float | None = None
    average_precision: float | None = None
    brier: float | None = None
    log_loss: float | None = None
    ece_15_bins: float | None = None
    ece_noise_floor: float | None = None
    mean_probability: float | None = None


class MethodScore(Reply):
    method: Method
    log_loss: float
    brier: float


class CalibrationReport(Reply):
    method: Method
    comparison: list[MethodScore] = Field([], description="Cross-validated on the fit rows, best first.")


class Rule(Reply):
    fp_cost: float | None = None
    fn_cost: float | None = None
    sweep: bool = False
    max_flag_rate: float | None = None
    max_flags_per_day: float | None = None
    fixed: float | None = None
    fp_cost_per_amount: float | None = None
    fn_cost_per_amount: float | None = None
    review_cost: float | None = None
    max_reviews_per_day: float | None = None


class ThresholdReport(Reply):
    """Errors and cost are totals over the `n_val` held-out rows, and null if none were scored with it."""

    threshold: float
    review_threshold: float | None = None
    typical_amount: float | None = Field(None, description="The amount that the thresholds are for.")
    rule: Rule
    chosen_by: str = Field(description="The rule in words.")
    evaluated_threshold: float | None = Field(
        None, description="What the rule gave without the held-out rows. The errors were counted at it."
    )
    flag_rate: float | None = None
    false_positives: float | None = None
    false_negatives: float | None = None
    false_positive_amount: float | None = Field(None, description="Their amounts, summed.")
    false_negative_amount: float | None = None
    review_rate: float | None = None
    reviews: float | None = None
    expected_cost: float | None = None
    cost_on_fit_rows: float | None = Field(None, description="Given where no point of the sweep is the rule.")

    @property
    def varies(self) -> bool:
        """Whether each case has the thresholds of its own amount."""
        return self.typical_amount is not None and self.rule.fixed is None

    @property
    def is_single(self) -> bool:
        return not self.varies and self.review_threshold is None


class SweepPoint(Reply):
    """One threshold for all the fit rows, and its totals. With weights, counts are fractional."""

    threshold: float
    flag_rate: float
    false_positives: float
    false_negatives: float
    false_positive_amount: float | None = None
    false_negative_amount: float | None = None
    expected_cost: float | None


class Design(Reply):
    """How a file's rows were counted."""

    effective_rows: int | None = Field(
        None, description="How many independent, unweighted rows would show as much."
    )
    weight_column: str | None = None
    group_column: str | None = None
    skipped: dict[str, int] = Field({}, description="How many rows were not used, by a phrase that says why.")

    def in_words(self, rows: int) -> str:
        """Empty if each of the file's rows counted as one case."""
        ways = {"weighted": self.weight_column, "grouped": self.group_column}
        sentences = []
        how = " and ".join(f"{way} by {name!r}" for way, name in ways.items() if name)
        if self.effective_rows is not None and self.effective_rows < rows:
            how = how or "copies of one another in part"
            sentences.append(
                f"The rows are {how}, and count as about {self.effective_rows:,} independent cases."
            )
        elif how:
            sentences.append(f"The rows are {how}.")
        if self.skipped:
            each = (f"{count:,} row{'s' * (count != 1)} {why}" for why, count in self.skipped.items())
            sentences.append(f"Skipped {' and '.join(each)}.")
        return " ".join(sentences)


class FitData(Design):
    """The rows that the stored calibrator was fitted on."""

    rows: int
    positives: int
    base_rate: float = Field(description="The fitted base rate.")
    true_base_rate: float | None = None
    since: datetime | None = None
    until: datetime | None = None
    target: str | None = None
    score_column: str | None = None
    score_columns: list[str] = Field([], description="With many classes, in their order.")
    classes: dict[str, int] = Field(
        {}, description="With many classes, the rows of each. A positive is then a right top class."
    )
    amount_column: str | None = None
    left_out: dict[str, str] = Field(
        {}, description="Each unused column, with a phrase that follows its name."
    )


class Scoring(Reply):
    path: Literal["compiled", "scikit-learn", "library", "score-only", "refused"]
    reason: str


class FitWarning(Reply):
    code: str
    detail: str


class RunMetrics(Reply):
    """Metrics and bins are of held-out rows, which neither the estimator nor the calibrator had seen."""

    metrics: FitMetrics
    metrics_before: FitMetrics = Field(
        description="Of the raw score; for a recalibration, of the old version."
    )
    class_metrics: ClassMetrics | None = Field(None, description="With many classes.")
    class_metrics_before: ClassMetrics | None = None
    threshold: ThresholdReport
    n_val: int
    positive_rate_val: float | None
    held_out: str = Field(description="Which rows were held out, or why none were, in words.")
    dataset_hash: str
    seed: int
    calibration: CalibrationReport
    data: FitData
    scoring: Scoring = Field(description="As found when the version was made.")
    bins: list[Bin]
    bins_before: list[Bin]
    cells: list[Bin] = Field(description="As `bins`, but finer near 0 and 1, where rare events live.")
    cells_before: list[Bin]
    sweep: list[SweepPoint] = Field(description="By rising threshold, up to about 120 of them.")
    warnings: list[FitWarning]


class FitReport(RunMetrics):
    model: str
    version: int
    active: bool
    origin: Origin
    created_at: datetime
    positive_class: str
    negative_class: str
    estimator: str | None = Field(description="Null for a score-only version.")
    features: list[str]
    packages: dict[str, str]
