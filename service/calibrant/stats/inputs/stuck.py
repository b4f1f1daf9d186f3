"""Whether a feature holds one value for longer than chance, its own habits or a sorted file explain."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.inputs import Evidence, FeatureProfile, Usual
from calibrant.stats.inputs.cusum import Limits, Span, follow
from calibrant.stats.inputs.symptoms import ANY_VALUE, LONG_RUN, Values

_FEWEST_ROWS = 100
_FEWEST_ROWS_IF_IT_HAS_RUNS = 400
_ALMOST_CONSTANT = 0.95
_LOG_ODDS_OF_CHANCE = 14.0
_TIMES_LONGER = 3  # than the longest harmless run
_RUNS_KEPT = 8
_RUNS_TO_KNOW_A_RHYTHM = 3


@dataclass(frozen=True)
class Stuck:
    spans: list[tuple[Span, Bools, float]]  # each with the rows that have its value, and their usual share
    evidence: Evidence
    suspect_from: int
    runs: tuple[tuple[int, int], ...]


def find_stuck(
    values: Values, profile: FeatureProfile, usual: Usual, carried: Evidence, times: tuple[Ints, Ints]
) -> Stuck:
    present = ~values.missing
    if not present.any():
        return Stuck([], carried, len(values), usual.runs)
    first, last = values.codes[present][[0, -1]].tolist()
    candidates = [first, values.commonest(present)[0], last, *(run[0] for run in values.long_runs)]
    held = next((code for code in candidates if values.checksum(code) == carried.checksum), -1)
    spans, ends, runs = [], [], list(usual.runs)
    if len(values) >= _FEWEST_ROWS and not values.long_runs:  # traffic is not ordered as the fit rows were
        runs = [run for run in runs if run[1]]
    carried_over = carried.level >= LONG_RUN or carried.noticed_at is not None
    gave_way = carried_over and any(code != held and start < 3 for code, start, _ in values.long_runs)
    if values.handovers or gave_way:
        runs = [run for run in runs if run[0] != ANY_VALUE] + [(ANY_VALUE, 0)]
    for code in dict.fromkeys([held, last, *candidates[3:]]):
        evidence = carried if code == held else Evidence(checksum=values.checksum(code))
        shown = values.codes == code
        share = _usual_share(evidence.checksum, values.distinct[code] if code >= 0 else None, profile, usual)
        limits = _limits(evidence.checksum, share, runs)
        followed = follow(shown, present, limits, evidence, times)
        kept = [span for span in followed.spans if not _is_harmless(span, shown, share, values, code)]
        spans += [(span, shown, share) for span in kept]
        if not followed.spans or not followed.spans[-1].is_open or followed.spans[-1] in kept:
            ends.append(
                followed if limits.to_begin < math.inf else replace(followed, suspect_from=len(values))
            )
        harmless = _longest_run(values, code, round(_length(evidence)), kept)
        if harmless >= LONG_RUN and share**harmless < 1e-6:
            runs.append((evidence.checksum, harmless))
    if not ends:
        return Stuck(spans, Evidence(), len(values), tuple(runs[-_RUNS_KEPT:]))
    best = max(ends, key=lambda each: (each.evidence.noticed_at is not None, each.evidence.level))
    suspect_from = best.suspect_from if best.evidence.level >= LONG_RUN / 3 else len(values)
    return Stuck(spans, best.evidence, suspect_from, tuple(runs[-_RUNS_KEPT:]))


def _usual_share(checksum: int, value: object, profile: FeatureProfile, usual: Usual) -> float:
    fitted = profile.draws.count(value) / len(profile.draws) if profile.draws else 0.0
    if checksum == usual.commonest:
        return usual.commonest_share
    return min(max(fitted, 0.01), 0.95) if profile.usual.rows else min(0.5, 1 - usual.commonest_share)


def _limits(checksum: int, share: float, runs: list[tuple[int, int]]) -> Limits:
    """A feature whose runs give way to each other, as a weekday's do, may have one of any value."""
    lengths = [length for each, length in runs if each == checksum]
    if any(each == ANY_VALUE for each, _ in runs):
        lengths = [length for _, length in runs]
        if sum(map(bool, lengths)) < _RUNS_TO_KNOW_A_RHYTHM:
            lengths = [0]
    leeway = min(share + (1 - share) / 3, 0.99)  # real rows come in clumps
    by_habit = max(_FEWEST_ROWS_IF_IT_HAS_RUNS, _TIMES_LONGER * max(lengths)) if lengths else _FEWEST_ROWS
    rows = max(by_habit, _LOG_ODDS_OF_CHANCE / -math.log(leeway))
    unknown = share > _ALMOST_CONSTANT or (bool(lengths) and not any(lengths))
    return Limits(max(0.9, 1 - (1 - leeway) / 4), math.inf if unknown else rows, unbroken=True)


def _is_harmless(span: Span, shown: Bools, share: float, values: Values, code: int) -> bool:
    """Whether it gave way to a run of another value, or the day's rows were merely sorted."""
    if not span.is_open and any(
        other != code and 0 <= start - span.end < 3 for other, start, _ in values.long_runs
    ):
        return True
    elsewhere = np.delete(shown, slice(span.start, span.end))
    return bool(
        len(elsewhere) and shown.mean() < share + 0.1 and elsewhere.mean() < share / 4 and share > 0.02
    )


def _length(evidence: Evidence) -> float:
    """How long the run was when the day began, at the least."""
    return evidence.level if evidence.noticed_at is None else _FEWEST_ROWS


def _longest_run(values: Values, code: int, before: int, broken: list[Span]) -> int:
    """Of the runs of this value that have ended, and were no break. `before` rows led into the day."""
    if broken:
        return 0
    others = np.flatnonzero((values.codes != code) & ~values.missing)
    lengths = [end - start for each, start, end in values.long_runs if each == code and end < len(values)]
    return max([*lengths, before + int(others[0]) if others.size else 0])
