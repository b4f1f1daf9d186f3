"""Joining the days' sightings into breaks, and putting those in words. No sentence quotes a value."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from calibrant.analysis.health.wording import date, percent
from calibrant.domain.inputs import KIND_OF_SYMPTOM, Break, InputDay, Sighting
from calibrant.domain.times import DAY, to_datetime
from calibrant.schemas.health import Reason
from calibrant.schemas.inputs import BrokenInput, InputHealth

FEWEST_MOVED = 0.01  # a break that changes a smaller share of its cases' decisions is not worth a warning
_ANOTHER_UNIT = 1.5  # values whose typical size has moved by less than this are only said to be out of range
_LONGEST_NAME = 64

SCORE_ONLY = "This version takes scores, so it has no inputs to watch."
NOT_KEPT = "The features are not kept, so the inputs are not watched."


@dataclass(frozen=True)
class Inputs:
    """What is known of an estimator's inputs at one moment."""

    # Past and present. Those that last come first, and among them those that move the most decisions.
    breaks: tuple[Break, ...] = ()
    unwatched: str | None = None  # a sentence that says why, if they are not watched

    @property
    def broken(self) -> list[Break]:
        return [each for each in self.breaks if each.lasts]

    @property
    def spans(self) -> tuple[tuple[int, int], ...]:
        """The prediction times of the cases that were scored on a broken input. They may overlap."""
        return tuple(sorted(each.span for each in self.breaks))

    def health(self) -> InputHealth:
        broken = list(map(describe_break, self.broken))
        return InputHealth(watched=self.unwatched is None, note=self.unwatched, broken=broken)


def find_breaks(days: Mapping[int, InputDay], as_of: int | None = None) -> tuple[Break, ...]:
    """The breaks that matter, from the days by their start. With `as_of`, as they were known then."""
    by_feature: dict[str, list[Sighting]] = {}
    for sighting in _known(days, math.inf if as_of is None else as_of):
        by_feature.setdefault(sighting.feature, []).append(sighting)
    groups = (group for sightings in by_feature.values() for group in _overlapping(sightings))
    breaks = [found for group in groups if _matters(found := _break_of(group), group)]
    return tuple(sorted(breaks, key=lambda each: (not each.lasts, -each.moved, each.feature, each.since)))


def _matters(found: Break, sightings: Sequence[Sighting]) -> bool:
    """Once a day has shown that it does, half as much is enough, so that a warning near the limit holds."""
    has_mattered = any(each.moved >= FEWEST_MOVED for each in sightings)
    return found.moved >= FEWEST_MOVED / (2 if has_mattered else 1)


def _known(days: Mapping[int, InputDay], as_of: float) -> Iterator[Sighting]:
    """Only a sighting of the latest day can be open: the next day either carries one on, or ends it."""
    for start, following in pairwise([*sorted(start for start in days if start < as_of), None]):
        for sighting in days[start].sightings if start is not None else ():
            mended_at = following if sighting.mended_at is None else sighting.mended_at
            if sighting.noticed_at < as_of:
                lasts = mended_at is None or mended_at >= as_of
                yield replace(sighting, mended_at=None if lasts else mended_at)


def _overlapping(sightings: list[Sighting]) -> list[list[Sighting]]:
    groups: list[list[Sighting]] = []
    end = -math.inf
    for sighting in sorted(sightings, key=lambda each: each.since):
        if sighting.since >= end:
            groups.append([])
        groups[-1].append(sighting)
        end = max(end, math.inf if sighting.mended_at is None else sighting.until)
    return groups


def _break_of(sightings: Sequence[Sighting]) -> Break:
    """It is named for the plainest of its symptoms, of those that still show if any does."""
    lasting = [each for each in sightings if each.mended_at is None]
    symptom = min((each.symptom for each in lasting or sightings), key=list(KIND_OF_SYMPTOM).index)
    alike = [each for each in sightings if each.symptom == symptom]
    rows = np.array([each.rows for each in alike]) + 1e-9
    sized = [each for each in alike if each.factor]
    return Break(
        feature=alike[0].feature,
        kind=KIND_OF_SYMPTOM[symptom],
        since=min(each.since for each in sightings),
        until=max(each.until for each in sightings),
        noticed_at=min(each.noticed_at for each in sightings),
        mended_at=None if lasting else max(each.mended_at or 0 for each in sightings),
        share=float(np.average([each.share for each in alike], weights=rows)),
        usual_share=alike[0].usual_share,
        factor=max(sized, key=lambda each: each.rows).factor if sized else None,
        moved=float(np.average([each.moved for each in alike], weights=rows)),
    )


def describe_break(found: Break) -> BrokenInput:
    when = f"Since {_moment(found.since)}"
    if not found.lasts:
        when = f"From {_moment(found.since)} to {_moment(found.until - 1)}"
    name = found.feature if len(found.feature) <= _LONGEST_NAME else found.feature[:_LONGEST_NAME] + "…"
    changes = "changes" if found.lasts else "changed"
    return BrokenInput(
        feature=found.feature,
        kind=found.kind,
        since=to_datetime(found.since),
        until=None if found.lasts else to_datetime(found.until),
        detail=f"{when}, the input {name!r} {_what_changed(found)}. "
        f"That {changes} about {_share(found.moved)} of the decisions.",
        decisions_moved=round(found.moved, 4),
    )


def input_broken(broken: BrokenInput) -> Reason:
    return Reason(
        code="input_broken",
        detail=broken.detail,
        advice="Mend the job that supplies this input, or retrain if the change is meant. Recalibrating "
        "would only fit the fault.",
        feature=broken.feature,
    )


def _what_changed(found: Break) -> str:
    be, have = ("has been", "has had") if found.lasts else ("was", "had")
    shares = f"in {_share(found.share)} of cases, against {_share(found.usual_share)} before"
    if found.kind == "missing":
        return f"{be} missing {shares}"
    if found.kind == "unseen_category":
        return f"{have} a category that the model never saw {shares}"
    if found.kind == "stuck":
        return f"{be} stuck at one value"
    if found.factor is None or found.share < 0.4 or 1 / _ANOTHER_UNIT < found.factor < _ANOTHER_UNIT:
        return f"{be} far outside its usual range {shares}"
    times = float(f"{max(found.factor, 1 / found.factor):.2g}")
    size = "larger" if found.factor > 1 else "smaller"
    return f"{be} about {times:,g} times {size} than usual, as after a change of unit"


def _share(share: float) -> str:
    return percent(round(share, 3))


def _moment(time: int) -> str:
    return date(time) if time % DAY == 0 else f"{to_datetime(time):%H:%M} UTC on {date(time)}"
