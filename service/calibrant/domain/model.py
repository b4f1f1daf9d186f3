"""A model: its name, its classes and how it is monitored."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from calibrant.values.labels import Classes as Classes
from calibrant.values.labels import ClassNames


@dataclass(frozen=True)
class Policy:
    """Durations are microseconds; None means that it is worked out from the data."""

    tolerance: float = 1.2
    label_maturity: int | None = None
    missing_label: Literal["ignore", "negative"] = "ignore"
    flagged_are_treated: bool = False
    stale_after: int | None = None
    store_features: bool = True
    auto_recalibrate: bool = False
    holdout: float = 0.0  # the share of flagged cases that is let through; the others then count as treated
    keep_cases: int | None = None  # here None means for ever


@dataclass(frozen=True)
class Model:
    id: int  # never reused, so caches may key on it
    name: str
    classes: Classes
    policy: Policy
    activations: tuple[int, ...]  # versions that became active, in order; a rollback drops the last
    latest_version: int
    created_at: int
    # It never leaves the server, or a caller could pick an id that passes.
    holdout_key: Annotated[bytes, Field(exclude=True)] = field(default=b"", repr=False)
    shadow_version: int | None = None
    # Empty for a two-class model. A later version may add to it, and `classes` is then `TOP_CLASS`.
    class_names: tuple[str, ...] = ()
    removed_until: int | None = None  # the midnight after the newest case that `keep_cases` has removed

    @property
    def removes_cases(self) -> bool:
        return self.policy.keep_cases is not None or self.removed_until is not None

    @property
    def label_reader(self) -> Classes | ClassNames:
        return ClassNames(self.class_names) if self.class_names else self.classes

    @property
    def active_version(self) -> int:
        return self.activations[-1]
