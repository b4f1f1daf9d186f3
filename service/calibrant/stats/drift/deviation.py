"""What the leading bet says is wrong, in numbers that an explanation can quote."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.domain.cells import EDGES
from calibrant.stats.drift.bets import BETS, Pattern, leanings, stake_profiles
from calibrant.stats.drift.counts import Counts

Direction = Literal["higher", "lower"]


@dataclass(frozen=True)
class Deviation:
    """The counts are of labelled cases scored in `score_range` and predicted from `since` on."""

    pattern: Pattern
    direction: Direction  # of the outcomes in `score_range`, against the probabilities
    overconfident: bool | None  # for a slope: the probabilities are too extreme, or else too timid
    score_range: tuple[float, float]  # (0, 1) for a level; for a slope, the end that is more wrong
    since: int
    labelled: int
    observed: int
    expected: float
    from_first_day: bool  # the version was never seen to be right: its fit is wrong, nothing "drifted"
    flagged_only: bool = False  # the counts are of flagged cases, which alone show the error
    # Rao's, for an error of this pattern. Unlike the evidence it has no cap, so it ranks drifting streams.
    score_statistic: float = 0.0

    @property
    def mean_score(self) -> float:
        return self.expected / self.labelled

    @property
    def observed_rate(self) -> float:
        return self.observed / self.labelled


def describe(leader: int, counts: Counts, centre: float, *, from_first_day: bool) -> Deviation:
    """`counts` holds the buckets that the bet `BETS[leader]` gained on."""
    bet = BETS[leader]
    labelled, observed, expected = (
        column.sum(axis=0) for column in (counts.labelled, counts.positives, counts.labelled_sum)
    )
    stakes = stake_profiles(centre)[bet.profile]
    cells = np.array(bet.cells)
    overconfident = None
    if bet.pattern == "slope":
        overconfident = bool(stakes[0] > stakes[-1])
        ends = [end for end in (cells[stakes > 0], cells[stakes < 0]) if labelled[end].any()]
        cells = max(ends, key=lambda end: stakes[end] @ (observed - expected)[end], default=cells)
    if not labelled[cells].any():
        cells = np.arange(len(labelled))
    elif bet.pattern == "local":
        cells = cells[labelled[cells] > 0]
    lean, information = (float(each.sum()) for each in leanings(counts, leader, centre))
    return Deviation(
        pattern=bet.pattern,
        direction="higher" if observed[cells].sum() > expected[cells].sum() else "lower",
        overconfident=overconfident,
        score_range=(float(EDGES[cells[0]]), float(EDGES[cells[-1] + 1])),
        since=int(counts.starts[0]),
        labelled=max(round(labelled[cells].sum()), 1),  # weighted cases may add up to less
        observed=round(observed[cells].sum()),
        expected=float(expected[cells].sum()),
        from_first_day=from_first_day,
        score_statistic=lean**2 / max(information, 1e-9),
    )
