"""A window of predictions, and its sums as the policy reads them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import Self, TypedDict

import numpy as np

from calibrant.analysis.figures import LABELLED, base_rates
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection, Sides, Spans
from calibrant.domain.stakes import STAKES_SHAPE, Arm, Stake
from calibrant.domain.tally import TALLY_SHAPE, State, Sum, Tally
from calibrant.domain.times import DAY, ceil_to, floor_to, parse_duration, to_datetime
from calibrant.errors import InvalidInput, refusal
from calibrant.schemas.reliability import BaseRate
from calibrant.schemas.windows import CaseCounts, WindowQuery
from calibrant.stats.drift.counts import apply_policy
from calibrant.stats.drift.maturity import outside
from calibrant.stats.drift.selection import to_one_rate
from calibrant.stats.estimates import Decided, Estimate, Group, by_group, weigh_groups
from calibrant.stats.metrics import Quality, quality_of_sums
from calibrant.stats.weights import Weights, count_strata, weigh

DEFAULT_WINDOW = 30 * DAY


class Bounds(TypedDict):
    since: datetime | None
    until: datetime
    provisional: bool


class Part(IntEnum):
    """What becomes of the labels in a stretch of a window."""

    COUNTED = 0
    IMMATURE = 1
    INCOMPLETE = 2  # an outage may have lost positives, so silence is no negative, and no label counts


@dataclass(frozen=True)
class Window:
    selection: Selection  # open at the top unless the query closes it, which spares a ragged edge
    cutoff: int | None  # labels of predictions from here on are left out
    incomplete: Spans
    provisional: bool
    policy: Policy
    now: int
    first: tuple[int, int] | None = None  # the time and sequence number of the case at which `last` starts
    counted: Sides = (True, True)  # the labels of a side that is False are left out at any age
    shadowed: Spans = ()  # when the version was the shadow of another model

    @property
    def mature(self) -> Selection:
        return self.selection.during(self.selection.since, earlier(self.selection.until, self.cutoff))

    @property
    def until(self) -> int:
        return self.now if self.selection.until is None else self.selection.until

    def during(self, since: int | None, until: int | None) -> Self:
        return replace(self, selection=self.selection.during(since, until), first=None)

    def in_whole_days(self) -> Self:
        since, until, cutoff = self.selection.since, self.selection.until, self.cutoff
        window = self.during(since and floor_to(since, DAY), until and ceil_to(until, DAY))
        return replace(window, cutoff=cutoff and floor_to(cutoff, DAY))

    def bounds(self) -> Bounds:
        since = None if self.selection.since is None else to_datetime(self.selection.since)
        return Bounds(since=since, until=to_datetime(self.until), provisional=self.provisional)

    def parts(self) -> Iterator[tuple[Part, Selection]]:
        """Yields stretches that together are the window, oldest first."""
        whole = replace(self.selection, flagged_are_treated=self.policy.flagged_are_treated)
        since, until = whole.since, whole.until
        ends: list[tuple[Part, int | None]] = []
        for lost_from, lost_until in self.incomplete:
            ends.append((Part.COUNTED, earlier(lost_from, self.cutoff)))
            ends.append((Part.INCOMPLETE, earlier(lost_until, self.cutoff)))
        for part, limit in [*ends, (Part.COUNTED, self.cutoff), (Part.IMMATURE, None)]:
            end = earlier(limit, until)
            if since is None or end is None or since < end:
                yield part, whole.during(since, end)
                since = end
            if end is None:
                return

    def labelled_buckets(self, starts: Ints, totals: Floats) -> list[int]:
        """Returns the `starts` whose sums by decision and state hold a label that may count."""
        read = apply_policy(totals, self.policy, mature=not self.provisional)[:, np.array(self.counted)]
        kept = read[:, :, LABELLED, Sum.COUNT].any(axis=(1, 2)) & outside(starts, self.incomplete)
        return [int(start) for start in starts[kept]]

    def read_as(self, stored: Floats) -> "Sums":
        """Applies the policy to the stored sums of each `Part`, which lie along the first axis."""
        immature = round(stored[Part.IMMATURE][..., LABELLED, Sum.COUNT].sum())
        values, mature = self._with_policy(stored, self.counted)
        usable = (self.counted[0], self.counted[1] and not self.policy.flagged_are_treated)
        is_shadow = any(self.selection.overlaps(*span) for span in self.shadowed)
        return Sums(values, immature, mature, usable, is_shadow=is_shadow)

    def read_tallies(self, tallies: Iterable[tuple[Part, Tally]]) -> "Sums":
        """As `read_as`, with the stakes."""
        stored, stakes = np.zeros((len(Part), *TALLY_SHAPE)), np.zeros((len(Part), *STAKES_SHAPE))
        for part, tally in tallies:
            stored[part] += tally.sums
            if tally.stakes is not None:
                stakes[part] += tally.stakes
        if not stakes.any():
            return self.read_as(stored)
        counted = [self.counted[arm != Arm.PASSED] for arm in Arm]
        return replace(self.read_as(stored), stakes=self._with_policy(stakes, counted))

    def _with_policy(self, stored: Floats, counted: Iterable[bool]) -> tuple[Floats, Floats]:
        """Returns the sums of all cases, and of the mature ones. `counted` runs along the sides or arms."""
        left_out = stored[Part.IMMATURE] + stored[Part.INCOMPLETE]
        _forget_labels(left_out)
        mature = apply_policy(stored[Part.COUNTED], self.policy, mature=not self.provisional)
        for side, counts in enumerate(counted):
            if not counts:
                _forget_labels(mature[:, side])
        return mature + left_out, mature


def _forget_labels(sums: Floats) -> None:
    sums[..., State.UNLABELLED, :] += sums[..., LABELLED, :].sum(axis=-2)
    sums[..., LABELLED, :] = 0


@dataclass(frozen=True)
class Sums:
    values: Floats  # a tally's sums, in which only the labels that count are labels
    immature: int
    # The part of `values` whose labels have had time to come.
    mature: Floats = field(default_factory=lambda: np.zeros(TALLY_SHAPE))
    usable: Sides = (True, True)
    stakes: tuple[Floats, Floats] | None = None  # those of `values` and of `mature`, if any case has some
    is_shadow: bool = False  # the sides are another model's, and so is the choice of cases to label
    # A history's period has few held-out labels, and its figures would jump if they counted only from ten.
    is_period: bool = False

    @classmethod
    def complete(cls, values: Floats) -> Self:
        """Of rows whose labels are all in, such as a file's."""
        return cls(values, 0, values)

    @cached_property
    def side_weights(self) -> tuple[float, float]:
        """The share of each side's labels that makes a fair sample to measure calibration on."""
        if not self.is_shadow or self.weights.is_fair:
            return 1.0, 1.0
        counts = self.mature[..., Sum.COUNT].sum(axis=0)
        passed, flagged = to_one_rate(counts.sum(axis=1), counts[:, LABELLED].sum(axis=1))
        return (passed, flagged) if passed and flagged else (1.0, 1.0)

    @cached_property
    def judged(self) -> Floats:
        """`values`, with each side weighted for the curve and its metrics."""
        weights: Floats = np.array(self.side_weights)
        return self.values * weights[:, None, None]

    @cached_property
    def as_served(self) -> Decided:
        every, mature = self.stakes or (None, None)
        return Decided(by_group(self.values, every), by_group(self.mature, mature))

    @cached_property
    def weights(self) -> Weights:
        return weigh_groups(self.as_served.mature.sum(axis=0), self.usable, from_any_label=self.is_period)

    @property
    def has_holdout(self) -> bool:
        return self.stakes is not None and bool(self.as_served.mature[:, :, Group.DRAWN_FROM].any())

    @cached_property
    def quality(self) -> Quality | None:
        """Under a hold-out, the Brier score and the log loss are those of all traffic."""
        quality = quality_of_sums(self.judged)
        if quality is None or not self.has_holdout:
            return quality
        whole = quality_of_sums(self.of_all_traffic) or quality
        return replace(quality, brier=whole.brier, log_loss=whole.log_loss)

    @cached_property
    def of_all_traffic(self) -> Floats:
        """`judged`, but under a hold-out each label is weighted by the cases that it stands for."""
        if not self.has_holdout:
            return self.judged
        labels = self.as_served.mature[..., Stake.COUNT].sum(axis=0)[..., LABELLED]
        standing_for = labels * self.weights.per_label[..., None]
        cases = np.add.reduceat(standing_for, [Group.PASSED, Group.FLAGGED], axis=1)
        sums, weighted = self.mature[:, :, LABELLED], np.zeros(TALLY_SHAPE)
        weighted[:, :, LABELLED] = sums * (cases / np.maximum(sums[..., Sum.COUNT], 1))[..., None]
        return weighted if weighted.any() else self.judged

    def weigh_rows(
        self, strata: Ints, holdout_weights: Floats, *, joining: bool = True
    ) -> tuple[Floats, Weights] | None:
        """Returns how many mature cases each labelled row stands for, or None for a fair sample of them."""
        # Under a hold-out, flagged cases lack labels by design, and which of them have one is down to chance.
        labels, has_holdout = count_strata(strata), bool((holdout_weights != 1).any())
        usable = (self.usable[0], self.usable[1] and not has_holdout)
        weights = weigh(self.mature_cases, labels, usable, joining=joining or has_holdout)
        if not len(strata) or weights.is_fair or (self.weights.is_fair and not has_holdout):
            return None
        # A stratum's cases are shared out by each row's own weight, since the share may have changed.
        usual = np.bincount(strata, holdout_weights)[strata] / labels.ravel()[strata]
        return weights.per_label.ravel()[strata] * (holdout_weights / usual), weights

    @property
    def mature_cases(self) -> Floats:
        by_stratum: Floats = self.mature[..., Sum.COUNT].sum(axis=-1)
        return by_stratum

    def base_rate(self, fitted: float | None) -> BaseRate:
        """Both rates are weighted alike, so that their difference is miscalibration."""
        estimate = Estimate(self.as_served.mature, self.weights)
        if not (cases := estimate.cases.sum()):
            return base_rates(self.values, quality_of_sums(self.values), fitted)
        return BaseRate(
            fitted=fitted,
            predicted=min(estimate.expected_positives / cases, 1.0),
            observed=estimate.positives.sum() / cases,
            interval=estimate.base_rate_interval(),
            weighted=not self.weights.is_fair,
            unchecked=estimate.unchecked.sum() / self.mature[..., Sum.COUNT].sum(),
        )

    def counts(self) -> CaseCounts:
        by_state = self.values[..., Sum.COUNT].reshape(-1, len(State)).sum(axis=0).round()
        return CaseCounts(
            predictions=by_state.sum(),
            labelled=by_state[LABELLED].sum(),
            positives=by_state[State.POSITIVE],
            immature=self.immature,
            treated=by_state[State.TREATED],
        )


def positive_duration(text: str, field: str) -> int:
    try:
        duration = parse_duration(text, field)
    except InvalidInput as error:
        raise refusal(field, error.detail, value=text) from None
    if duration == 0:
        raise refusal(field, f"{field} must be longer than zero, such as 7d.")
    return duration


def check_window(query: WindowQuery) -> None:
    given = [name for name in ("window", "last", "since", "until") if getattr(query, name) is not None]
    if len(given) > 1 and given != ["since", "until"]:
        raise refusal(
            given[1], f"{given[0]} and {given[1]} conflict. Give one of window, last, and since with until."
        )
    if query.since is not None:
        for name, end in (("until", query.until), ("as_of", query.as_of)):
            if end is not None and end <= query.since:
                raise refusal("since", f"since must be earlier than {name}.")
    if query.window is not None:
        positive_duration(query.window, "window")


def earlier(one: int | None, other: int | None) -> int | None:
    """Returns the earlier of two upper bounds, either of which may be open."""
    return other if one is None else one if other is None else min(one, other)
