"""The small profile of a feature that a version keeps of its fit rows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.features import UNSEEN, Feature, FeatureSchema, Row, Value
from calibrant.domain.inputs import FeatureProfile, Quantiles, Usual
from calibrant.domain.times import DAY
from calibrant.stats.inputs.symptoms import ANY_VALUE, Values, quantiles_of, symptoms_of

ENOUGH_ROWS = 500  # to know what is usual
_DRAWS = 32
_MOST_ROWS = 50_000
_ROWS_OF_A_DAY = 100  # fewer say too little of how high a day's share can be
_MOST_CATEGORIES, _ROWS_OF_A_CATEGORY = 256, 5
_SHARE_IN_CATEGORIES = 0.8  # text that repeats less than this is free text


def profile_of(schema: FeatureSchema, rows: Sequence[Row], times: Ints | None) -> tuple[FeatureProfile, ...]:
    """A profile for each feature, from at least one fit row."""
    order = np.arange(len(rows)) if times is None else np.argsort(times, kind="stable")
    if len(order) > _MOST_ROWS:
        order = order[np.sort(np.random.default_rng(0).choice(len(order), _MOST_ROWS, replace=False))]
    days = None if times is None else np.unique(times[order] // DAY, return_inverse=True)[1]
    columns = zip(schema.features, zip(*(rows[at] for at in order), strict=True), strict=True)
    profiles = []
    for feature, column in columns:
        common = _common_categories(column) if feature.kind == "category" and not feature.categories else ()
        values = Values(as_watched(feature, common), column)
        profiles.append(replace(_profile(values, days), categories=common))
    return tuple(profiles)


def as_watched(feature: Feature, common: tuple[str, ...]) -> Feature:
    """The feature with its profile's categories. Scoring never uses them, since they may be incomplete."""
    return replace(feature, categories=common) if common else feature


def _common_categories(column: Sequence[Value]) -> tuple[str, ...]:
    counts = Counter(value for value in column if isinstance(value, str) and value != UNSEEN)
    common = {
        text: rows for text, rows in counts.most_common(_MOST_CATEGORIES) if rows >= _ROWS_OF_A_CATEGORY
    }
    return tuple(sorted(common)) if sum(common.values()) >= _SHARE_IN_CATEGORIES * counts.total() else ()


def profile_of_probes(schema: FeatureSchema, probe_rows: Sequence[Row]) -> tuple[FeatureProfile, ...]:
    """For a version that kept no profile. Its probes give the ranges, and its first traffic the rest."""
    profiles = profile_of(schema, probe_rows, None)
    return tuple(replace(each, usual=Usual(), nonzero=max(each.nonzero, 1 / _DRAWS)) for each in profiles)


def _profile(values: Values, days: Ints | None) -> FeatureProfile:
    feature, present = values.feature, ~values.missing
    profile = _numbers(values) if feature.kind == "number" else _categories(feature, values)
    shares = {
        symptom: _highest_share(shown, could, days)
        for symptom, (shown, could) in symptoms_of(values, profile, Usual()).items()
    }
    if (
        "unseen" in shares
    ):  # new rows bring a new category as often as a fit row had one to itself (Good 1953)
        shares["unseen"] = min(
            shares["unseen"] + float((np.bincount(values.codes) == 1).sum()) / len(values), 1
        )
    usual = Usual(ENOUGH_ROWS, {symptom: round(share, 3) for symptom, share in shares.items()})
    if present.any():
        code, share = values.commonest(present)
        # A run that chance explains is none. The length of the others says nothing of traffic, so it is 0.
        shares_of = np.bincount(values.codes) / len(values)
        runs = {each for each, start, end in values.long_runs if shares_of[each] ** (end - start) < 1e-9}
        checksums = [ANY_VALUE] if values.handovers > 1 else map(values.checksum, sorted(runs)[:3])
        usual = replace(
            usual,
            commonest=values.checksum(code),
            commonest_share=round(share, 3),
            runs=tuple((each, 0) for each in checksums),
        )
    return replace(profile, usual=usual)


def _highest_share(shown: Bools, could: Bools, days: Ints | None) -> float:
    overall = float(shown.sum() / max(could.sum(), 1))
    if days is None:
        return overall
    counts, rows = np.bincount(days, shown), np.bincount(days, could)
    daily = (counts / np.maximum(rows, 1))[rows >= _ROWS_OF_A_DAY]
    # Not the very highest, since the fit rows may have a broken day of their own.
    return max(overall, float(np.quantile(daily, 0.95))) if len(daily) else overall


def _evenly(ordered: np.ndarray) -> list[float]:
    places = (2 * np.arange(_DRAWS) + 1) * len(ordered) // (2 * _DRAWS)
    return list(ordered[places].tolist()) if len(ordered) else []


def _categories(feature: Feature, values: Values) -> FeatureProfile:
    """Free text has no draws, since none of it may be kept."""
    known = ~values.missing & ~values.unseen
    codes = _evenly(np.sort(values.codes[known])) if feature.categories else []
    return FeatureProfile(Usual(), tuple(str(values.distinct[int(code)]) for code in codes))


def _numbers(values: Values) -> FeatureProfile:
    numbers, quantiles = values.numbers, quantiles_of(values.numbers)
    spread = 0.0 if quantiles is None else quantiles.high - quantiles.low

    def rounded(number: float) -> float:
        """Three digits are too few to be anyone's exact amount. A narrow range far from 0 needs more."""
        scale = min(abs(number), spread or math.inf)
        return round(number, 2 - math.floor(math.log10(scale))) if scale else 0.0

    return FeatureProfile(
        Usual(),
        tuple(map(rounded, _evenly(np.sort(numbers[~values.missing])))),
        None if quantiles is None else Quantiles(*map(rounded, quantiles)),
        round(float(np.mean(np.abs(numbers) > 0)), 4),
    )
