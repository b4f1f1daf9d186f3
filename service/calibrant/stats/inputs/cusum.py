"""Where a symptom becomes common, and where that ends: Page's cumulative sum (1954), run both ways."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.inputs import Evidence

_UNDOES_ALL = 1e9


@dataclass(frozen=True)
class Limits:
    """A row with the symptom adds 1, and one without takes off so much that `share` of them add nothing."""

    share: float
    to_begin: float
    unbroken: bool = False  # then one row without the symptom undoes all the evidence for a beginning

    @property
    def penalty(self) -> float:
        return self.share / (1 - self.share)

    @property
    def to_end(self) -> float:
        """A few stray sound rows do not end a break."""
        return max(min(8.0, self.to_begin / 2), 4 * self.penalty)


@dataclass(frozen=True)
class Span:
    start: int  # rows of this day; 0 if it began before
    end: int
    evidence: Evidence
    mended_at: int | None

    @property
    def is_open(self) -> bool:
        return self.mended_at is None


@dataclass(frozen=True)
class Followed:
    spans: list[Span]
    evidence: Evidence  # to carry on with
    suspect_from: int  # the first row of a rise that has not reached the limit; the number of rows if none


def follow(
    shown: Bools, could: Bools, limits: Limits, carried: Evidence, times: tuple[Ints, Ints]
) -> Followed:
    """`times` gives the start and the end of the time that each row stands for."""
    steps = np.where(shown, 1.0, -limits.penalty) * could
    rising = np.where(could & ~shown, -_UNDOES_ALL, steps) if limits.unbroken else steps
    (starts, ends), spans = times, []
    evidence, row, start, end = carried, 0, 0, 0
    while True:
        is_open = evidence.noticed_at is not None
        limit = limits.to_end if is_open else limits.to_begin
        level, rise, crossed = _climb(-steps[row:] if is_open else rising[row:], evidence.level, limit)
        if is_open:
            if rise is not None and (shown_at := np.flatnonzero(shown[row : row + rise])).size:
                end = row + int(shown_at[-1]) + 1
                evidence = replace(evidence, until=int(ends[end - 1]))
            spans.append(
                Span(start, end, evidence, None if crossed is None else int(ends[row + crossed]) - 1)
            )
        elif rise is not None and (shown_at := np.flatnonzero(shown[row + rise :])).size:
            start = row + rise + int(shown_at[0])
            evidence = replace(evidence, since=int(starts[start]))
        if crossed is None:
            suspect_from = len(steps) if is_open or not level else start
            return Followed(spans, replace(evidence, level=round(level, 2)), suspect_from)
        row += crossed + 1
        if is_open:
            evidence = Evidence(checksum=evidence.checksum)
        else:
            end = row
            evidence = replace(
                evidence, level=0.0, noticed_at=int(ends[row - 1]) - 1, until=int(ends[row - 1])
            )


def _climb(steps: Floats, level: float, limit: float) -> tuple[float, int | None, int | None]:
    """Adds up the steps, never going below 0, until the sum reaches the limit.

    Gives the last sum, the step with which it last rose from 0 (None if it never was 0), and the step with
    which it reached the limit (None if it did not).
    """
    sums = np.cumsum(np.append(level, steps))
    sums -= np.minimum(np.minimum.accumulate(sums), 0)
    reached = np.flatnonzero(sums[1:] >= limit)
    if reached.size:
        sums = sums[: reached[0] + 2]
    zeros = np.flatnonzero(sums <= 0)
    return float(sums[-1]), int(zeros[-1]) if zeros.size else None, int(reached[0]) if reached.size else None
