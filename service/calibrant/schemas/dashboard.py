"""A page's address, and the reports that a page is drawn from."""

import re
from datetime import datetime
from typing import Any

from pydantic import field_validator, model_validator

from calibrant.schemas.base import Reply
from calibrant.schemas.explanation import Explanation
from calibrant.schemas.health import Health, ModelHealth, Segments
from calibrant.schemas.history import History
from calibrant.schemas.models import ModelDetail, VersionDetail
from calibrant.schemas.reliability import Reliability
from calibrant.schemas.shadow import ShadowComparison
from calibrant.schemas.thresholds import Thresholds
from calibrant.schemas.windows import WindowQuery

# Longer than the API's default, so that a chart over time shows what came before a drift.
DEFAULT_WINDOW = "90d"


def default_window(model: object) -> str:
    """The overview's is the API's, which the stored results cover."""
    return DEFAULT_WINDOW if model else "30d"


class PageQuery(WindowQuery):
    """As a browser's form sends it: a blank field is an absent one, and a date is its UTC midnight."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, fields: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in fields.items() if value not in ("", None)}
        has_window = given.keys() & {"window", "last", "since", "until"}
        return given if has_window else given | {"window": default_window(given.get("model"))}

    @field_validator("since", "until", "as_of", mode="before")
    @classmethod
    def _read_date(cls, value: Any) -> Any:
        is_date = isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value)
        return f"{value}T00:00:00Z" if is_date else value


class Overview(Health):
    """Its `as_of` is that of the oldest result."""

    judged_at: dict[str, datetime]  # by model
    unjudged: list[str]  # the models that have no verdict yet
    without_figures: list[str] = []  # those whose verdict holds, but whose figures are of another window


class ModelPage(Reply):
    query: PageQuery
    model: ModelDetail
    version: VersionDetail
    health: ModelHealth
    explanation: Explanation
    reliability: Reliability
    history: History
    thresholds: Thresholds
    segments: Segments
    shadow: ShadowComparison | None = None
    moved_class: Reliability | None = None  # of the class that the verdict names
