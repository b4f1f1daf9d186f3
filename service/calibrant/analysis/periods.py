"""Periods and episodes as a history lists them, for a model or for a file."""

from collections.abc import Iterable

from calibrant.analysis import figures
from calibrant.analysis.windows import Sums
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.times import DAY, WEEK, floor_to, to_datetime
from calibrant.schemas.history import DriftEpisode, Period
from calibrant.stats.drift.episodes import Episode
from calibrant.stats.metrics import quality_of_sums, ratio

_A_MONDAY = 4 * DAY  # 1970 began on a Thursday


def origin_of(length: int) -> int:
    return _A_MONDAY if length % WEEK == 0 else 0


def period_of(time: int, length: int) -> int:
    return origin_of(length) + floor_to(time - origin_of(length), length)


def highest_evidence(courses: Iterable[tuple[Ints, Floats]], length: int) -> dict[int, float]:
    """Returns the highest evidence by the start of each period. A course is days and their evidence."""
    highest: dict[int, float] = {}
    for days, values in courses:
        for day, evidence in zip(days.tolist(), values.tolist(), strict=True):
            period = period_of(day + DAY - 1, length)
            highest[period] = max(highest.get(period, 0.0), evidence)
    return highest


def describe_period(
    span: tuple[int, int],
    sums: Sums,
    *,
    reported: float,
    versions: Iterable[int],
    fitted: float | None,
    evidence: float | None,
) -> Period:
    """`reported` counts the untreated cases whose label was really sent, mature or not."""
    quality, counts = quality_of_sums(sums.judged), sums.counts()
    return Period(
        since=to_datetime(span[0]),
        until=to_datetime(span[1]),
        versions=sorted(versions),
        counts=counts,
        coverage=ratio(reported, counts.predictions - counts.treated),
        ece=quality.error.ece if quality else None,
        ece_noise_floor=quality.error.noise_floor if quality else None,
        base_rate=figures.base_rates(sums.values, quality, fitted),
        evidence=evidence,
    )


def describe_episode(episode: Episode, versions: Iterable[int]) -> DriftEpisode:
    return DriftEpisode(
        versions=list(versions),
        since=to_datetime(episode.since),
        raised_at=to_datetime(episode.start),
        ended_at=None if episode.end is None else to_datetime(episode.end),
        peak_evidence=episode.peak,
    )
