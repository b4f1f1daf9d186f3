"""Requests and replies of /outcomes."""

from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from calibrant.schemas.base import MAX_ITEMS, CaseId, ModelName, PastTime, Reply, Request
from calibrant.values.labels import label_text, read_flag

NOTHING_MATCHED = (
    "No id matches a stored prediction. Check the model and the id columns. "
    "The outcomes are kept as pending, and each joins its prediction if that arrives."
)

Label = Annotated[str, BeforeValidator(label_text, json_schema_input_type=str | bool | float)]
Flag = Annotated[bool, BeforeValidator(read_flag)]


class Outcome(Request):
    id: CaseId
    label: Label | None = Field(
        None, description="A class's name. With two classes, also 1/0, true/false or yes/no."
    )
    observed_at: PastTime | None = Field(None, description="The default is the time of receipt.")
    treated: Flag | None = Field(
        None, description="An intervention changed the odds, so the case is left out of calibration."
    )


class BareOutcome(Outcome):
    model: ModelName | None = None


class OutcomesRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "steady", "outcomes": [{"id": "order-1042", "label": 1}]}]}
    )

    model: ModelName | None = None
    outcomes: Annotated[list[Outcome], Field(max_length=MAX_ITEMS, fail_fast=True)]


class OutcomeCounts(Reply):
    """`recorded`, `corrected`, `unchanged`, `pending` and `too_late` add up to `received`."""

    received: int = 0
    recorded: int = 0
    corrected: int = 0
    unchanged: int = 0
    pending: int = 0
    too_late: int = Field(
        0,
        description="How many were for cases that `keep_cases` has removed. They are not stored.",
        exclude_if=lambda count: not count,
    )
    unknown_class: int = Field(
        0,
        description="With many classes: how many named one that the model lacks. They are kept.",
        exclude_if=lambda count: not count,
    )

    def __add__(self, other: "OutcomeCounts") -> "OutcomeCounts":
        return OutcomeCounts(**{name: count + getattr(other, name) for name, count in self})
