"""Requests and replies of /models."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, StrictBool, StrictFloat

from calibrant.schemas.base import MAX_ITEMS, Line, PastTime, Reply, Request, Time, VersionNumber
from calibrant.schemas.fitting import FitReport, Method, Origin, Rule, RunMetrics, Scoring, Seed
from calibrant.schemas.gate import GateResult
from calibrant.schemas.outcomes import Label
from calibrant.schemas.predictions import Amount, Scores, TagKey, TagValue
from calibrant.schemas.windows import Duration
from calibrant.values.ids import refuse_control_characters

Action = Literal[
    Origin,
    "promote",
    "force_promote",
    "refuse_promotion",
    "rollback",
    "policy",
    "make_default",
    "shadow",
    "end_shadow",
    "repair",
    "forget_segment",
    "undo",
]
Reason = Annotated[Line | None, Field(description="Why, for the audit trail.")]
ClassName = Annotated[Label, AfterValidator(refuse_control_characters)]
MissingLabel = Literal["ignore", "negative"]


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class PolicyReply(Reply):
    tolerance: float
    label_maturity: str = Field(description="auto, or a duration such as 30d.")
    missing_label: MissingLabel
    flagged_are_treated: bool
    stale_after: str = Field(description="auto, or a duration such as 7d.")
    store_features: bool
    auto_recalibrate: bool
    holdout: float = 0.0
    keep_cases: str = Field("forever", description="forever, or a duration such as 400d.")


class VersionBrief(Reply):
    version: int
    state: Literal["active", "shadow", "candidate", "retired"] = Field(
        description="A candidate was never active."
    )
    origin: Origin
    created_at: datetime
    estimator: str | None = Field(description="Null for a score-only version.")
    calibration: Method
    threshold: float
    review_threshold: float | None = None
    typical_amount: float | None = Field(None, description="The amount that the thresholds are for.")
    rule: Rule
    base_rate: float = Field(description="The fitted base rate.")
    scoring: Scoring | None


class FeatureReply(Reply):
    name: str
    kind: Literal["number", "category"]
    categories: list[str]
    accepts_gaps: bool
    accepts_unseen: bool


class SegmentCorrections(Reply):
    key: str
    odds_ratios: dict[str, float] = Field(description="By value, for the monitored segments that have one.")
    unnamed: int = Field(description="How many other values have one.")


class VersionDetail(VersionBrief):
    model: str
    features: list[FeatureReply]
    calibrator: dict[str, Any]
    by_segment: SegmentCorrections | None = None
    dataset_hash: str
    packages: dict[str, str]
    evaluation: RunMetrics | None


class AuditEvent(Reply):
    at: datetime
    actor: str
    action: Action
    version: int | None
    reason: str | None
    summary: str
    gate: GateResult | None = None


class ModelBrief(Reply):
    name: str
    default: bool = Field(description="Whether it answers calls that name no model.")
    positive_class: str
    negative_class: str
    classes: list[str] = Field([], description="With more than two. A positive is then a right top class.")
    negative_classes: list[str] = Field(
        [], description="Where the positive class is one of many, the others."
    )
    active_version: int
    shadow_version: int | None = Field(None, description="It scores the live cases too, and never answers.")
    latest_version: int
    created_at: datetime
    policy: PolicyReply


class ModelList(Reply):
    models: list[ModelBrief] = Field(description="In order of creation.")


class ModelDetail(ModelBrief):
    rollback_version: int | None = Field(description="The version that a rollback would restore.")
    versions: list[VersionBrief]
    unlisted_versions: int = Field(0, description="Earlier steps of tracking, which `all` lists too.")
    audit_trail: list[AuditEvent] = Field(description="Oldest first.")


class Activation(Reply):
    """The result of a promotion or a rollback."""

    model: str
    version: int = Field(description="The version that was to become active.")
    active_version: int
    previous_version: int = Field(description="The version that was active when the request came.")
    forced: bool = False
    gate: GateResult | None = None


class Deleted(Reply):
    model: str
    cases: int


class Workload(Reply):
    """What the new and the old version flag among recent predictions."""

    predictions: int
    predictions_per_day: float
    flag_rate: float
    previous_flag_rate: float
    review_rate: float | None = None
    previous_review_rate: float | None = None


class Candidate(Reply):
    """A version made from the active one, and what the gate says of it."""

    model: str
    version: int
    active_version: int
    promoted: bool
    threshold: float
    review_threshold: float | None = None
    previous_threshold: float
    by_segment: SegmentCorrections | None = None
    workload: Workload | None
    fit: FitReport | None
    gate: GateResult


class RuleRequest(Request):
    """Give both costs, a cap on flags, both of those, or a threshold."""

    fp_cost: StrictFloat | None = Field(None, description="The cost of flagging a negative.")
    fn_cost: StrictFloat | None = Field(None, description="The cost of missing a positive.")
    fp_cost_per_amount: StrictFloat | None = Field(None, description="Added for each unit of the amount.")
    fn_cost_per_amount: StrictFloat | None = Field(None, description="Added for each unit of the amount.")
    review_cost: StrictFloat | None = Field(None, description="It adds review as a third action.")
    sweep: StrictBool = Field(False, description="Take the cheapest threshold on the fit rows.")
    max_flag_rate: StrictFloat | None = None
    max_flags_per_day: StrictFloat | None = Field(None, description="Measured on recent predictions.")
    max_reviews_per_day: StrictFloat | None = Field(None, description="Measured on recent predictions.")
    threshold: StrictFloat | None = None


class ThresholdRequest(RuleRequest):
    model_config = _example(fp_cost=1, fn_cost=10, promote=False, reason="A miss now costs ten reviews")

    promote: StrictBool = False
    reason: Reason = None


class ScoredRow(Request):
    score: StrictFloat | None = None
    scores: Scores | None = Field(None, description="Instead of score, with many classes: one for each.")
    label: ClassName
    predicted_at: PastTime | None = Field(None, description="In every row or in none.")
    amount: Amount | None = Field(None, description="In every row or in none.")


class RegisterRequest(RuleRequest):
    model_config = _example(
        rows=[{"score": s, "label": y} for s, y in ((0.1, 0), (0.2, 0), (0.3, 1), (0.6, 0), (0.8, 1))],
        fp_cost=1,
        fn_cost=5,
    )

    rows: Annotated[list[ScoredRow], Field(min_length=2, max_length=MAX_ITEMS, fail_fast=True)]
    positive: ClassName | None = Field(None, description="Inferred only for 1, true and yes.")
    calibration: Method | None = Field(
        None,
        description="The default is beta; sigmoid for unbounded scores; temperature or "
        "vector for many classes.",
    )
    true_base_rate: StrictFloat | None = Field(None, description="If the rows were under- or oversampled.")
    seed: Seed = 0
    reason: Reason = None


class PairedRow(Request):
    score: StrictFloat | None = Field(None, description="The candidate's.")
    baseline_score: StrictFloat | None = Field(None, description="The active version's.")
    scores: Scores | None = Field(None, description="Instead of score, with many classes.")
    baseline_scores: Scores | None = None
    label: ClassName
    segments: dict[TagKey, TagValue] = Field({}, description="Needed if a version corrects by a tag.")
    amount: Amount | None = Field(None, description="Needed if either version has costs per amount.")


class PromoteRequest(Request):
    model_config = _example(version=2, reason="Recalibrated after the price change")

    version: VersionNumber
    rows: Annotated[list[PairedRow], Field(min_length=1, max_length=MAX_ITEMS, fail_fast=True)] | None = (
        Field(None, description="To compare two score-only versions. The default is stored production rows.")
    )
    force: StrictBool = Field(False, description="Promote whatever the gate says. It needs a reason.")
    reason: Reason = None


class DefaultRequest(Request):
    model_config = _example(reason="The old model is being retired")

    reason: Reason = None


class RollbackRequest(Request):
    model_config = _example(reason="Too many flags since the promotion")

    from_version: VersionNumber | None = Field(
        None, description="Refuse unless this version is active, so that a retry cannot go back twice."
    )
    reason: Reason = None


class RecalibrateRequest(Request):
    model_config = _example(window="30d", promote=False)

    window: Duration | None = Field(None, description="The default is since the drift began, else 30d.")
    since: Time | None = None
    until: Time | None = None
    calibration: Method | None = Field(None, description="The default is the active version's method.")
    by: TagKey | None = Field(
        None, description="Also correct each value of this segment tag. The default is the active version's."
    )
    overall: StrictBool = Field(False, description="Drop the active version's corrections by segment.")
    promote: StrictBool = False
    reason: Reason = None


class PolicyChange(Request):
    """What is left out stays as it is."""

    model_config = _example(label_maturity="0d", reason="Labels arrive with the prediction")

    tolerance: StrictFloat | None = Field(None, description="The odds ratio that is not yet drift.")
    label_maturity: Line | None = Field(None, description="auto, or a duration such as 30d.")
    missing_label: MissingLabel | None = None
    flagged_are_treated: StrictBool | None = None
    stale_after: Line | None = Field(None, description="auto, or a duration such as 7d.")
    store_features: StrictBool | None = None
    auto_recalibrate: StrictBool | None = Field(None, description="Let a server correct the probabilities.")
    holdout: StrictFloat | None = Field(
        None, description="The share of flagged cases to let through at random."
    )
    keep_cases: Line | None = Field(
        None, description="forever, or the age after which cases are removed, such as 400d. Statistics stay."
    )
    reason: Reason = None
