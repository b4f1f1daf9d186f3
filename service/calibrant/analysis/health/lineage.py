"""Which versions are read together, and which was active when."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from calibrant.domain.monitoring import VersionSummary
from calibrant.domain.times import DAY

Versions = tuple[int, ...]


class Shadowing(NamedTuple):
    """A version that scored cases as the shadow, from its first such day to the end of its last."""

    number: int
    since: int
    until: int


@dataclass(frozen=True)
class Lineage:
    """A model's versions. A candidate that was never promoted, or was rolled back, precedes no other."""

    summaries: dict[int, VersionSummary]
    activations: Versions
    served: dict[int, tuple[int, int]]  # for each version with predictions, from its first day to its last
    shadowing: Shadowing | None = None  # of the version that was asked for by number

    def with_shadowing(self, shadowing: Shadowing) -> Self:
        """The version then counts as having served while it was the shadow."""
        number, since, until = shadowing
        first, end = self.served.get(number, (since, until))
        served = self.served | {number: (min(first, since), max(end, until))}
        return replace(self, served=served, shadowing=shadowing)

    def stored_as(self, versions: Versions) -> Versions:
        """Returns the numbers to select. A version read alone has the cases that it shadowed too."""
        is_shadow = self.shadowing and versions == (self.shadowing.number,)
        return (versions[0], -versions[0]) if is_shadow else versions

    def shadowed(self) -> Versions:
        """Returns the versions that answered on the days of the shadowing."""
        if self.shadowing is None:
            return ()
        number, since, until = self.shadowing
        spans = self.served.items()
        return tuple(each for each, (first, end) in spans if each != number and first < until and since < end)

    def shadows_other_scores(self) -> bool:
        """Returns whether another model's flags may have decided which of the shadow's cases have labels."""
        if self.shadowing is None:
            return False
        own = self.summaries[self.shadowing.number].scores_of
        return any(self.summaries[each].scores_of != own for each in self.shadowed())

    def with_same_probabilities(self, number: int) -> Versions:
        """Returns the version, and those that served and differ from it only in threshold."""
        return self._group(number, [number])

    def ancestry(self, number: int) -> Versions:
        """Returns the version and all its predecessors that served."""
        return self._group(number, self._back_from(number))

    def pool(self, number: int) -> Versions:
        """Returns the ancestry back to the last recalibration, whose predecessors were known to be wrong."""
        pooled = []
        for each in self._back_from(number):
            pooled.append(each)
            if self.summaries[self.summaries[each].probabilities_of].origin == "recalibrate":
                break
        return self._group(number, pooled)

    def served_until(self, versions: Iterable[int]) -> int:
        """Returns the end of the last day on which one of the versions served, or 0 if none did."""
        return max((self.served[number][1] for number in versions if number in self.served), default=0)

    def foremost(self, numbers: set[int]) -> int:
        """Returns the most recently active of versions that served side by side."""
        order = {number: place for place, number in enumerate(self.activations)}
        return max(numbers, key=lambda number: (order.get(number, -1), number))

    def _group(self, always: int, members: Iterable[int]) -> Versions:
        sources = {self.summaries[number].probabilities_of for number in members}
        return tuple(
            number
            for number, each in self.summaries.items()
            if each.probabilities_of in sources and (number in self.served or number == always)
        )

    def _back_from(self, number: int) -> Versions:
        newest_first = self.activations[::-1]
        return newest_first[newest_first.index(number) :] if number in newest_first else (number,)


class Activations(NamedTuple):
    """A model's activations as they stood from some time on. The last one is the active version."""

    since: int
    versions: Versions


def activations_at(as_of: int, history: Sequence[Activations], hours: dict[int, set[int]]) -> Versions:
    """Returns the activations as they stood at `as_of`, going by the time of each promotion and rollback.

    Where past predictions were loaded with their own dates, `hours` decides instead. It has the versions
    that served in each of the last hours before `as_of` that have predictions.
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
