"""Statistics as the replies carry them. `sums` are a tally's, with the policy applied."""

from collections.abc import Iterable
from dataclasses import asdict

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.tally import State, Sum
from calibrant.domain.times import DAY, period_of, to_datetime
from calibrant.schemas.history import DriftEpisode
from calibrant.schemas.reliability import BaseRate, Bin, CalibrationMetrics, Decomposition, Metrics
from calibrant.stats.bins import Bins, rate_interval
from calibrant.stats.drift.episodes import Episode
from calibrant.stats.metrics import Quality, ratio
from calibrant.stats.ranking import Ranking

LABELLED = [State.NEGATIVE, State.POSITIVE]


def calibration_metrics(quality: Quality | None) -> CalibrationMetrics:
    if quality is None:
        return CalibrationMetrics()
    return CalibrationMetrics(
        ece=quality.error.ece,
        ece_noise_floor=quality.error.noise_floor,
        ece_interval=quality.error.interval,
        brier=quality.brier,
        log_loss=quality.log_loss,
        observed_over_expected=quality.observed_over_expected,
    )


def all_metrics(quality: Quality | None, ranking: Ranking | None) -> Metrics:
    return Metrics(
        **dict(calibration_metrics(quality)),
        roc_auc=ranking.roc_auc if ranking else None,
        average_precision=ranking.average_precision if ranking else None,
    )


def decomposition(ranking: Ranking | None) -> Decomposition:
    return Decomposition.model_validate(asdict(ranking) if ranking else {})


def listed_bins(bins: Bins) -> list[Bin]:
    columns = (bins.edges[:-1], bins.edges[1:], bins.count, bins.weight, bins.expected, bins.observed)
    return [
        Bin(
            lower=lower,
            upper=upper,
            count=round(count),
            mean_probability=ratio(expected, weight),
            observed_rate=ratio(observed, weight),
            interval=rate_interval(observed, weight) if count else None,
        )
        for lower, upper, count, weight, expected, observed in zip(*columns, strict=True)
    ]


def base_rates(sums: Floats, quality: Quality | None, fitted: float | None) -> BaseRate:
    if quality is None:
        return BaseRate(
            fitted=fitted, predicted=ratio(sums[..., Sum.PROBABILITY].sum(), sums[..., Sum.COUNT].sum())
        )
    return BaseRate(fitted=fitted, predicted=quality.mean_probability, observed=quality.observed_rate)


def highest_evidence(courses: Iterable[tuple[Ints, Floats]], length: int) -> dict[int, float]:
    """Returns the highest evidence by the start of each period. A course is days and their evidence."""
    highest: dict[int, float] = {}
    for days, values in courses:
        for day, evidence in zip(days.tolist(), values.tolist(), strict=True):
            period = period_of(day + DAY - 1, length)
            highest[period] = max(highest.get(period, 0.0), evidence)
    return highest


def describe_episode(episode: Episode, versions: Iterable[int]) -> DriftEpisode:
    described = DriftEpisode(
        versions=list(versions),
        since=to_datetime(episode.since),
        raised_at=to_datetime(episode.start),
        ended_at=None if episode.end is None else to_datetime(episode.end),
        peak_evidence=episode.peak,
        class_name=episode.class_name,
    )
    if error := episode.deviation:
        described.pattern, described.direction = error.pattern, error.direction
        described.score_range = error.score_range
        described.observed_rate, described.predicted_rate = error.observed_rate, error.mean_score
        described.changed_at = to_datetime(error.since) if error.since != episode.since else None
    return described
