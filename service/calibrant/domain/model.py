"""A model: its name, its two classes and how it is monitored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

TRUE_WORDS = frozenset({"1", "1.0", "true", "yes"})
FALSE_WORDS = frozenset({"0", "0.0", "false", "no"})


def numbered_otherwise(*classes: str) -> bool:
    """Such as 1 and 2, where the 1 is as often the negative, and a 0 more likely a third class."""
    return any(name.isdigit() and name not in ("0", "1") for name in classes)


@dataclass(frozen=True)
class Classes:
    positive: str
    negative: str

    @cached_property
    def _readings(self) -> dict[str, bool]:
        positive, negative = self.positive.casefold(), self.negative.casefold()
        readings: dict[str, bool] = {}
        # With a positive class of "0" or "no", a label of true could mean either class.
        if (
            positive not in FALSE_WORDS
            and negative not in TRUE_WORDS
            and not numbered_otherwise(positive, negative)
        ):
            readings = dict.fromkeys(TRUE_WORDS, True) | dict.fromkeys(FALSE_WORDS, False)
        if positive != negative:
            readings |= {positive: True, negative: False}
        return readings | {self.positive: True, self.negative: False}

    def read(self, label: str) -> bool | None:
        """Whether a label means the positive class; None if it means neither."""
        reading = self._readings.get(label)
        return self._readings.get(label.strip().casefold()) if reading is None else reading

    def accepted(self) -> str:
        names = f"{self.positive!r} or {self.negative!r}"
        if not self._readings.keys() >= TRUE_WORDS:
            return names
        words = "1/0, true/false or yes/no"
        return words if self.positive.casefold() in TRUE_WORDS else f"{names}, or {words}"


@dataclass(frozen=True)
class Policy:
    """Durations are microseconds; None means that it is worked out from the data."""

    tolerance: float = 1.2
    label_maturity: int | None = None
    missing_label: Literal["ignore", "negative"] = "ignore"
    flagged_are_treated: bool = False
    stale_after: int | None = None
    store_features: bool = True


@dataclass(frozen=True)
class Model:
    id: int  # never reused, so caches may key on it
    name: str
    classes: Classes
    policy: Policy
    activations: tuple[int, ...]  # versions that became active, in order; a rollback drops the last
    latest_version: int
    created_at: int

    @property
    def active_version(self) -> int:
        return self.activations[-1]
