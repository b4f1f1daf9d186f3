"""Choosing a shadow version, and its comparison with the versions that answered."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from calibrant.schemas.base import Line, Reply, Request, VersionNumber
from calibrant.schemas.classes import BY_ALIAS, ClassName

MAX_COMPARED = 200_000

Interval = tuple[float, float]
ShadowVerdict = Literal["better", "worse", "mixed", "no_clear_difference", "insufficient_data"]

FIGURE_TITLES = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "roc_auc": "ROC AUC",
    "cost_per_case": "Cost per case",
    "flag_rate": "Flag rate",
}


class ShadowRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 1, "reason": "Compare them"}]})

    version: VersionNumber
    reason: Line | None = Field(None, description="Why, for the audit trail.")


class ShadowChange(Reply):
    model: str
    active_version: int
    shadow_version: int | None
    previous_shadow_version: int | None
    warnings: list[str] = Field([], description="What the shadow needs that callers do not send.")


class Paired(Reply):
    """One figure of both versions on the same cases. The intervals are 95%."""

    active: float
    active_interval: Interval
    shadow: float
    shadow_interval: Interval
    difference: float = Field(description="The shadow's figure minus the active version's.")
    difference_interval: Interval


class Disagreements(Reply):
    """A held-out case counts as flagged by the active version."""

    only_active_flags: int
    only_shadow_flags: int
    share: float | None = Field(description="Of the cases that the shadow scored.")


class ShadowComparison(Reply):
    model_config = BY_ALIAS

    model: str
    version: int = Field(description="The shadow.")
    is_shadow: bool = Field(description="False once the shadowing has ended.")
    active_versions: list[int] = Field(description="Those that answered the same cases.")
    segment: str | None
    class_name: ClassName = None
    since: datetime | None
    until: datetime
    provisional: bool = Field(description="No label is mature yet, so all of them count for now.")
    verdict: ShadowVerdict = Field(description="On the shadow, by its log loss and cost.")
    summary: str
    notes: list[str]
    scored: int = Field(description="The window's cases that the shadow scored.")
    unscored: int = Field(description=f"Those that it could not, among the newest {MAX_COMPARED:,}.")
    labelled: int = Field(description=f"The cases compared by their labels: the newest {MAX_COMPARED:,}.")
    positives: int
    weighted: bool = Field(description="Each label is weighted by the cases that it stands for.")
    unchecked: float = Field(description="The share of cases that no label stands for.")
    accuracy: Paired | None = Field(None, description="With many classes. The next two are then over all.")
    log_loss: Paired | None = None
    brier: Paired | None = None
    ece: Paired | None = Field(None, description="Null while any cases are unchecked, as is the cost.")
    roc_auc: Paired | None = None
    cost_per_case: Paired | None = Field(None, description="At the shadow's costs, or else the active one's.")
    flag_rate: Paired | None = None
    disagreements: Disagreements

    def figures(self) -> dict[str, Paired]:
        """Returns those that are known, by title."""
        return {title: each for name, title in FIGURE_TITLES.items() if (each := getattr(self, name))}
