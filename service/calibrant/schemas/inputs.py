"""Broken inputs, as health and explanations report them."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from calibrant.schemas.base import Reply

BreakKind = Literal["missing", "unseen_category", "stuck", "out_of_range"]


class BrokenInput(Reply):
    feature: str
    kind: BreakKind = Field(description="A change of unit or scale is `out_of_range`.")
    since: datetime
    until: datetime | None = Field(description="Null while the break lasts.")
    detail: str
    decisions_moved: float = Field(description="The share of its cases' decisions that it changes.")


class InputHealth(Reply):
    watched: bool
    note: str | None = Field(description="Why the inputs are not watched.")
    broken: list[BrokenInput] = Field(
        description="The breaks that last, those that move most decisions first."
    )
