"""The reply of /calibration/explain."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from calibrant.schemas.base import Reply
from calibrant.schemas.classes import BY_ALIAS, ClassName
from calibrant.schemas.inputs import BrokenInput

AdviceCode = Literal[
    "mend_input",
    "recalibrate",
    "recalibrate_by_segment",
    "retrain",
    "nothing_to_repair",
    "too_few_labels",
    "wait",
]
EXPLAINED_REASONS = ("miscalibrated", "segment_drift", "ranking_fell", "input_broken")  # of health


def _unless_unset(description: str, alias: str | None = None) -> Any:
    return Field(
        description=description, alias=alias, exclude_if=lambda value: value is None or value is False
    )


class SliceCondition(Reply):
    """A case meets it with a value in `in`, with a number within the bounds, or with none if `missing`."""

    model_config = ConfigDict(
        validate_by_name=True, serialize_by_alias=True, json_schema_serialization_defaults_required=False
    )

    feature: str = Field(description="A feature's name, or a segment tag's key.")
    segment: Annotated[bool, _unless_unset("True for a segment tag.")] = False
    among: Annotated[list[str] | None, _unless_unset("Categories, or values of the tag.", "in")] = None
    at_least: Annotated[float | None, _unless_unset("Inclusive.", "from")] = None
    below: Annotated[float | None, _unless_unset("Exclusive.")] = None
    missing: Annotated[bool, _unless_unset("True if cases without a value belong too.")] = False


class ErrorSlice(Reply):
    """The counts are of the labelled cases that were searched."""

    where: list[SliceCondition] = Field(description="Its cases meet all of these.")
    labelled: int
    observed: int = Field(description="Positives.")
    expected: float = Field(description="Positives, by the probabilities that were served.")
    odds_ratio: float = Field(description="Against like scores elsewhere, on the cases that confirmed it.")
    detail: str


class Advice(Reply):
    code: AdviceCode = Field(description="Stable, so that a program can branch on it.")
    detail: str
    command: str | None = Field(None, description="The command that the advice refers to.")


class Explanation(Reply):
    model_config = BY_ALIAS

    model: str
    version: int
    judged_versions: list[int]
    segment: str | None
    class_name: Annotated[ClassName, Field(description="The one asked for, or else the one in drift.")] = None
    since: datetime | None = Field(description="The window of the slices.")
    until: datetime | None
    provisional: bool
    labelled: int = Field(description="The cases that were searched: a sample, if the window has many.")
    inputs: list[BrokenInput] = Field(description="The breaks that last, then those mended in the window.")
    slices: list[ErrorSlice] = Field(description="Strongest first.")
    summary: str = Field(description="What was found, then the advice.")
    advice: Advice
    notes: list[str] = Field(description="What could not be looked at.")
