"""Requests and replies of /predict and /predictions."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError, WrapValidator

from calibrant.schemas.base import MAX_ITEMS, CaseId, ModelName, PastTime, Reply, Request, VersionNumber
from calibrant.values.ids import FIRST_ROUNDED
from calibrant.values.labels import MAX_CLASSES
from calibrant.values.numbers import read_score

MAX_AMOUNT = 1e12  # its square still fits the stored sums
MAX_SEGMENT_TAGS = 5
_BOOLEAN_WORDS = ("True", "TRUE", "False", "FALSE")


def _tag_text(value: Any) -> Any:
    """Python and spreadsheets spell booleans in their own ways, and a gap turns integers into floats."""
    if isinstance(value, float) and value.is_integer() and abs(value) < FIRST_ROUNDED[64]:
        value = int(value)
    return str(value).lower() if isinstance(value, int) or value in _BOOLEAN_WORDS else value


def _read_score(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not a boolean")
    return read_score(value) if isinstance(value, str) else value


TagKey = Annotated[str, StringConstraints(pattern=r"^[^=\x00-\x1f]{1,64}$")]
TagValue = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]{0,128}$"), BeforeValidator(_tag_text)]
Score = Annotated[float, Field(ge=-3.4e38, le=3.4e38), BeforeValidator(_read_score)]

Scores = Annotated[dict[str, Score], Field(max_length=MAX_CLASSES + 1)]  # so that a stray one is named
Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT), BeforeValidator(_read_score)]


def _or_none(value: Any, read: Callable[[Any], Any]) -> Any:
    """A shadow version's failure never fails a request, and a score that is no number is such a failure."""
    try:
        return read(value)
    except ValidationError:
        return None


def _only_if_used(description: str, alias: str | None = None) -> Any:
    return Field(None, alias=alias, description=description, exclude_if=lambda value: value is None)


class PredictItem(Request):
    id: CaseId | None = Field(None, description="Names this prediction, not a customer. Generated if absent.")
    features: dict[str, Any] | None = None
    score: Score | None = Field(None, description="Instead of features, for a score-only version.")
    scores: Scores | None = Field(None, description="Instead of score, with many classes: one for each.")
    segments: Annotated[dict[TagKey, TagValue], Field(max_length=MAX_SEGMENT_TAGS)] | None = None
    predicted_at: PastTime | None = Field(None, description="For loading history; the default is now.")
    amount: Amount | None = Field(
        None, description="What is at stake. A rule with costs per amount needs it."
    )
    shadow_score: Annotated[Score | None, WrapValidator(_or_none)] = Field(
        None, description="The score of a score-only shadow version. One that it cannot use is ignored."
    )
    shadow_scores: Annotated[Scores | None, WrapValidator(_or_none)] = Field(
        None, description="Instead of shadow_score, with many classes."
    )


class PredictRequest(PredictItem):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "steady", "id": "order-1042", "score": 0.31}]}
    )

    model: ModelName | None = Field(None, description="Without it, the default model.")
    version: VersionNumber | None = Field(None, description="The default is the active version.")


class BatchRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "steady", "items": [{"score": 0.31}, {"score": 0.04}]}]}
    )

    model: ModelName | None = None
    version: VersionNumber | None = None
    items: Annotated[list[PredictItem], Field(max_length=MAX_ITEMS, fail_fast=True)]


class PredictionWarning(Reply):
    code: Literal["replayed", "unseen_category", "extra_features"]
    detail: str
    feature: str | None = None


class _WithClass(Reply):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    class_: str | None = _only_if_used("With many classes: the likeliest. `probability` is its.", "class")
    probabilities: dict[str, float] | None = _only_if_used("With many classes: that of each.")


class Prediction(_WithClass):
    id: str
    model: str
    version: int
    probability: float
    threshold: float = Field(description="That of this case.")
    decision: bool
    predicted_at: datetime
    warnings: list[PredictionWarning] = []
    holdout: bool | None = _only_if_used("With a hold-out: the rule flags this case, but it is let through.")
    expected_loss: float | None = _only_if_used("With an amount: the probability times the amount.")
    review: bool | None = _only_if_used("With a review cost: send this case to a person.")
    review_threshold: float | None = _only_if_used("Cases from here up to `threshold` are reviewed.")


class BatchReply(Reply):
    predictions: list[Prediction]


class OutcomeReport(Reply):
    label: bool | str | None
    treated: bool
    observed_at: datetime
    received_at: datetime


class ShadowPrediction(_WithClass):
    version: int
    score: float
    probability: float
    decision: bool
    review: bool


class StoredPrediction(Prediction):
    amount: float | None = _only_if_used("As it was sent.")
    shadow: ShadowPrediction | None = _only_if_used("What a shadow version would have answered.")
    score: float
    scores: dict[str, float] | None = _only_if_used("With many classes. `score` is then that of `class`.")
    features: dict[str, Any] | None
    segments: dict[str, str]
    label: bool | str | None = Field(description="With many classes, the name of one.")
    treated: bool
    outcome_history: list[OutcomeReport]


class PredictionPage(Reply):
    predictions: list[StoredPrediction]
    next_cursor: str | None
