"""What is usual for a model's inputs, and the breaks that were found in them.

Only the profile of the fit rows holds values: rounded quantiles and categories, never free text.
What is kept of production rows is shares, ratios, times and one-byte checksums.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from calibrant.schemas.inputs import BreakKind

# What a single row can show. The last three are all signs of another unit or scale.
Symptom = Literal["missing", "unseen", "stuck", "larger", "smaller", "outside"]
KIND_OF_SYMPTOM: dict[Symptom, BreakKind] = {  # where a break has several, the first one names it
    "missing": "missing",
    "unseen": "unseen_category",
    "stuck": "stuck",
    "larger": "out_of_range",
    "smaller": "out_of_range",
    "outside": "out_of_range",
}
_NO_END = 2**62


class Quantiles(NamedTuple):
    """Of a number's values; the last three are of the sizes of those that are not 0."""

    low: float  # 0.5%
    high: float  # 99.5%
    small: float  # 10%
    middle: float
    large: float  # 90%


@dataclass(frozen=True)
class Usual:
    """What a feature has been like when it was not broken. It starts at the fit and follows traffic."""

    rows: int = 0  # that this rests on, counted only as far as is enough
    shares: dict[Symptom, float] = field(default_factory=dict)  # the highest of late
    commonest: int = -1  # the checksum of the commonest value
    commonest_share: float = 0.0
    # How far traffic has gone beyond the profile's quantiles: below `low` and above `high` in units of the
    # distance between them, and below `small` and above `large` in natural logarithms.
    growth: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    # The checksum and length of the latest long runs of one value, such as a weekday has.
    runs: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class FeatureProfile:
    usual: Usual
    draws: tuple[float | str, ...]  # evenly spaced through its distribution
    quantiles: Quantiles | None = None
    nonzero: float = 1.0  # the share of rows with a number that is not 0
    categories: tuple[str, ...] = ()  # the common ones, where the model's file lists none, as CatBoost's


@dataclass(frozen=True)
class Evidence:
    """A cumulative sum that is carried from one day to the next."""

    level: float = 0.0  # for a break or, once one has been noticed, for its end
    since: int = 0  # the first row of the break
    noticed_at: int | None = None
    until: int = 0  # just after its latest row
    checksum: int = -1  # of the value, where the symptom is "stuck"


@dataclass(frozen=True)
class FeatureSummary:
    """A feature as it stood at the end of a day."""

    usual: Usual
    evidence: dict[Symptom, Evidence] = field(default_factory=dict)
    rows: int = 0  # that were looked at on that day


@dataclass(frozen=True)
class Sighting:
    """What one day showed of a break, which may have begun earlier."""

    feature: str
    symptom: Symptom
    since: int
    noticed_at: int
    until: int  # just after its latest row
    mended_at: int | None  # when its end was noticed; None if it outlasted the day
    rows: int  # of that day's sample, within the break
    share: float  # of those, with the symptom
    usual_share: float
    factor: float | None = None  # their typical size over the usual one
    moved: float = 0.0  # the share of decisions that it changes


@dataclass(frozen=True)
class InputDay:
    """What a UTC day's cases showed of the inputs of one estimator."""

    cases: int  # that the day had when it was summarised
    with_features: int  # of the sample that was read; 0 where features were not kept
    sightings: tuple[Sighting, ...] = ()


@dataclass(frozen=True)
class Break:
    """The cases with `since <= predicted_at < until` were scored on a broken input."""

    feature: str
    kind: BreakKind
    since: int
    until: int  # just after the latest broken case that has been seen
    noticed_at: int
    mended_at: int | None  # None while it lasts
    share: float  # of its cases, with the symptom
    usual_share: float
    factor: float | None  # the typical size of its values over the usual one
    moved: float  # the share of its cases' decisions that it changes

    @property
    def lasts(self) -> bool:
        return self.mended_at is None

    @property
    def span(self) -> tuple[int, int]:
        """Half-open. While the break lasts, it takes in every later case."""
        return self.since, _NO_END if self.lasts else self.until
