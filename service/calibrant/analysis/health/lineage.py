"""Which versions are read together, and which was active when."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from calibrant.domain.times import DAY
from calibrant.storage.registry import AuditEntry, VersionSummary

Versions = tuple[int, ...]


@dataclass(frozen=True)
class Lineage:
    """A candidate that was never promoted, or was rolled back, is nobody's predecessor."""

    summaries: dict[int, VersionSummary]
    activations: Versions

    def twins(self, *numbers: int) -> Versions:
        """These versions, and those that differ from one of them only in threshold."""
        sources = {self.summaries[number].probabilities_of for number in numbers}
        return tuple(number for number, each in self.summaries.items() if each.probabilities_of in sources)

    def ancestry(self, number: int) -> Versions:
        """The version and all its predecessors."""
        return self.twins(*self._back_from(number))

    def pool(self, number: int) -> Versions:
        """The version and its predecessors, back to the last recalibration, which disowns the past."""
        pooled = []
        for each in self._back_from(number):
            pooled.append(each)
            if self.summaries[self.summaries[each].probabilities_of].origin == "recalibrate":
                break
        return self.twins(*pooled)

    def foremost(self, numbers: set[int]) -> int:
        """Of versions that served side by side, the one most lately active."""
        order = {number: place for place, number in enumerate(self.activations)}
        return max(numbers, key=lambda number: (order.get(number, -1), number))

    def _back_from(self, number: int) -> Versions:
        newest_first = self.activations[::-1]
        return newest_first[newest_first.index(number) :] if number in newest_first else (number,)


class Activations(NamedTuple):
    """A model's activations as they stood from some time on. The last one is the active version."""

    since: int
    versions: Versions


def activation_history(first: Activations, trail: Sequence[AuditEntry]) -> list[Activations]:
    """Oldest first. A rollback drops a version from the model's own list, but the audit trail keeps it."""
    history = [first]
    for entry in trail:
        if entry.action in ("promote", "force_promote") and entry.version is not None:
            history.append(Activations(entry.at, (*history[-1].versions, entry.version)))
        elif entry.action == "rollback":
            history.append(Activations(entry.at, history[-1].versions[:-1]))
    return history


def activations_at(as_of: int, history: Sequence[Activations], hours: dict[int, set[int]]) -> Versions:
    """`hours` has the versions that served in each of the last hours before `as_of` that have predictions.

    The clock decides, unless history was loaded with its own dates. Then the predictions do.
    """
    passed = [each for each in history if each.since <= as_of]
    if len(passed) == len(history) or not hours:
        return (passed[-1] if passed else history[0]).versions
    newest = max(hours)
    lately = [hours[start] for start in sorted(hours, reverse=True) if start > newest - DAY]
    if passed and (passed[-1].since >= newest or any(passed[-1].versions[-1] in each for each in lately)):
        return passed[-1].versions
    # A candidate that callers asked for by number was never the model's answer.
    found = (each.versions for served in lately for each in history[::-1] if each.versions[-1] in served)
    return next(found, (max(lately[0]),))
