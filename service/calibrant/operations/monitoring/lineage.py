"""Which versions are read together."""

from dataclasses import dataclass

from calibrant.storage.registry import VersionSummary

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
