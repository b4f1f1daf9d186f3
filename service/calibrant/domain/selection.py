"""Which of a model's predictions a read is about."""

from dataclasses import dataclass, replace
from typing import Self

ALL_TRAFFIC = 0

Spans = tuple[tuple[int, int], ...]  # of prediction time, half-open, oldest first; they may overlap
Sides = tuple[bool, bool]  # of the threshold, indexed by the decision: unflagged cases, then flagged ones


@dataclass(frozen=True)
class Selection:
    """Half-open over prediction time. None leaves a side, or the versions that answered, unrestricted.

    The number -N stands for what version N scored as the shadow.
    """

    model_id: int
    versions: tuple[int, ...] | None = None
    segment: int = ALL_TRAFFIC
    since: int | None = None
    until: int | None = None
    flagged_are_treated: bool = False  # reads every flagged case as treated, but for the held-out ones

    @property
    def numbers(self) -> list[int]:
        """The selected versions, whether they answered or were the shadow."""
        return sorted({abs(number) for number in self.versions or ()})

    def overlaps(self, since: int, until: int) -> bool:
        return (self.until is None or since < self.until) and (self.since is None or until > self.since)

    def during(self, since: int | None, until: int | None) -> Self:
        return replace(self, since=since, until=until)
