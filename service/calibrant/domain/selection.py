"""Which of a model's predictions a read is about."""

from dataclasses import dataclass, replace
from typing import Self

from calibrant.values.labels import MAX_CLASSES

ALL_TRAFFIC = 0

Spans = tuple[tuple[int, int], ...]  # of prediction time, half-open, oldest first; they may overlap
Sides = tuple[bool, bool]  # of the threshold, indexed by the decision: unflagged cases, then flagged ones


def class_stream(index: int, within: int = ALL_TRAFFIC) -> int:
    """Returns the number of a class against the rest, beside the segments' numbers.

    Only that of all traffic has rollups. A class `within` a segment is added up from the cases.
    """
    return -1 - index - within * MAX_CLASSES


@dataclass(frozen=True)
class Selection:
    """Half-open over prediction time. None leaves a side, or the versions that answered, unrestricted.

    The number -N stands for what version N scored as the shadow.
    """

    model_id: int
    versions: tuple[int, ...] | None = None
    segment: int = ALL_TRAFFIC  # or a `class_stream`
    since: int | None = None
    until: int | None = None
    flagged_are_treated: bool = False  # reads every flagged case as treated, but for the held-out ones

    @property
    def numbers(self) -> list[int]:
        """The selected versions, whether they answered or were the shadow."""
        return sorted({abs(number) for number in self.versions or ()})

    @property
    def class_index(self) -> int | None:
        return (-1 - self.segment) % MAX_CLASSES if self.segment < 0 else None

    @property
    def tagged(self) -> int:
        """The segment whose cases are selected, whichever stream of them is read."""
        return (-1 - self.segment) // MAX_CLASSES if self.segment < 0 else self.segment

    @property
    def has_rollups(self) -> bool:
        return self.class_index is None or self.tagged == ALL_TRAFFIC

    def overlaps(self, since: int, until: int) -> bool:
        return (self.until is None or since < self.until) and (self.since is None or until > self.since)

    def during(self, since: int | None, until: int | None) -> Self:
        return replace(self, since=since, until=until)
