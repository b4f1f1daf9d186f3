"""Requests and replies of /outcomes."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool

from calibrant.schemas.base import MAX_ITEMS, CaseId, ModelName, PastTime, Reply, Request


def _label_text(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, int | float) else value


Label = Annotated[str, BeforeValidator(_label_text, json_schema_input_type=str | bool | float)]


class Outcome(Request):
    id: CaseId
    label: Label | None = Field(
        None, description="One of the model's class names, 1/0, true/false or yes/no."
    )
    observed_at: PastTime | None = Field(None, description="The default is the time of receipt.")
    treated: StrictBool | None = Field(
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
    """The last four add up to `received`."""

    received: int = 0
    recorded: int = 0
    corrected: int = 0
    unchanged: int = 0
    pending: int = 0

    def __add__(self, other: "OutcomeCounts") -> "OutcomeCounts":
        return OutcomeCounts(**{name: count + getattr(other, name) for name, count in self})
