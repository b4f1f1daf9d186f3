"""The audit of scores and labels in a file or a frame."""

from datetime import datetime

from pydantic import Field

from calibrant.errors import InvalidInput
from calibrant.schemas.classes import ClassMetrics, ClassRow
from calibrant.schemas.fitting import Design
from calibrant.schemas.health import STATUSES, Verdict
from calibrant.schemas.history import DriftEpisode, Period
from calibrant.schemas.reliability import BaseRate, Bin, Decomposition, Metrics
from calibrant.schemas.windows import CaseCounts
from calibrant.values.labels import ClassNames


class ClassCheck(Verdict):
    """One of many classes against the rest."""

    name: str
    bins: list[Bin]
    cells: list[Bin]


class CheckReport(Design, Verdict):
    """`drift` means miscalibrated. Without times, there are no dates, periods or episodes.

    With many classes, a positive is a case whose top class was right. The Brier score and the log loss are
    then over all classes, with no decomposition.
    """

    file: str | None = Field(None, description="Null for a frame, as is `dataset_hash`.")
    score_column: str | None = Field(description="Null for many classes, as is `positive_class`.")
    score_columns: list[str] = []
    target: str
    positive_class: str | None
    dataset_hash: str | None = None
    since: datetime | None
    until: datetime | None
    counts: CaseCounts
    metrics: Metrics
    decomposition: Decomposition
    base_rate: BaseRate = Field(description="A file has no fitted rate.")
    bins: list[Bin]
    cells: list[Bin] = Field(description="43 fixed bins that are finer near 0 and 1, for rare events.")
    periods: list[Period]
    episodes: list[DriftEpisode]
    class_metrics: ClassMetrics | None = None
    class_checks: list[ClassCheck] = []

    def classes_worst_first(self) -> list[tuple[ClassCheck, ClassRow]]:
        """The class that the verdict names comes first, and the others by status and then by ECE."""
        named = self.reasons[0].class_name if self.reasons else None
        pairs = zip(self.class_checks, self.class_metrics.by_class if self.class_metrics else (), strict=True)
        return sorted(
            pairs,
            key=lambda each: (each[0].name != named, STATUSES.index(each[0].status), -(each[1].ece or 0)),
        )

    def of_class(self, name: str | int) -> ClassCheck:
        names = tuple(each.name for each in self.class_checks)
        if (index := ClassNames(names).index(str(name))) is None:
            found = f"its classes are {', '.join(names)}" if names else "it had one score column"
            raise InvalidInput(f"The check has no class {name!r}: {found}.")
        return self.class_checks[index]
