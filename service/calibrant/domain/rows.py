"""Rows as one array a column. A column that is added here follows its rows through every split and join."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.calibrator import Calibrator


def _empty(dtype: type) -> Callable[[], Any]:
    return lambda: np.empty(0, dtype)


def confidence(probability: Floats) -> Floats:
    """Returns what a threshold is applied to, which with many classes is the top class's probability."""
    return probability if probability.ndim == 1 else probability.max(axis=1)


@dataclass(frozen=True)
class Rows:
    labels: Bools = field(default_factory=_empty(np.bool_))
    # With many classes, the index of each row's, or -1 for an unknown one. A label then says that the top
    # class was right, which depends on the version: see `judged_by`.
    classes: Ints | None = field(default=None, kw_only=True)

    @property
    def outcomes(self) -> Bools | Ints:
        return self.labels if self.classes is None else self.classes

    def sides(self) -> dict[str, int]:
        """Returns the numbers of positives and of negatives, under the words that a message uses for them."""
        is_many = self.classes is not None
        words = ("right top classes", "wrong top classes") if is_many else ("positives", "negatives")
        return dict(zip(words, (int(self.labels.sum()), int((~self.labels).sum())), strict=True))

    def judged_by(self, probability: Floats) -> Self:
        """Returns the rows with the labels that go with the `confidence` of these probabilities."""
        if self.classes is None or not len(self):
            return self
        return replace(self, labels=probability.argmax(axis=1) == self.classes)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Bools | Ints | slice) -> Self:
        taken: dict[str, Any] = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **taken)


@dataclass(frozen=True)
class StakedRows(Rows):
    """Rows with what was at stake in each. That is NaN where unknown, and throughout if it is left out."""

    amounts: Floats = field(default_factory=_empty(np.float64), kw_only=True)

    def __post_init__(self) -> None:
        if not len(self.amounts):
            object.__setattr__(self, "amounts", np.full(len(self), np.nan))

    @property
    def has_amount(self) -> Bools:
        return ~np.isnan(self.amounts)

    @property
    def stakes(self) -> Floats:
        """The amounts with 0 for the unknown ones, for a rule that needs none."""
        return np.nan_to_num(self.amounts)


@dataclass(frozen=True)
class WeightedCases(StakedRows):
    """What a rule is chosen or evaluated on."""

    probability: Floats = field(default_factory=_empty(np.float64))
    weights: Floats | None = None

    @property
    def counts(self) -> Floats:
        """How many cases each row stands for."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def with_amounts(self) -> Self:
        """Returns the cases that have an amount, weighted to stand for the others too."""
        if self.has_amount.all():
            return self
        known = self.take(self.has_amount & (self.counts > 0))
        return replace(known, weights=known.counts * self.counts.sum() / (known.counts.sum() or 1.0))


@dataclass(frozen=True)
class ScoredRows(StakedRows):
    """Rows with the raw scores of the active version and of a candidate. A missing label reads as False.

    With many classes, the scores have a column for each class of their version.
    """

    scores: Floats = field(default_factory=_empty(np.float64))
    candidate_scores: Floats = field(default_factory=_empty(np.float64))  # NaN if it would refuse the row
    # Each row's tags as JSON. That is None where it has none, and throughout if it is left out.
    segments: NDArray[np.object_] = field(default_factory=_empty(object), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.segments):
            object.__setattr__(self, "segments", np.full(len(self), None))

    def tags(self) -> Iterator[dict[str, str]]:
        """They are read only as they are asked for, so a calibrator that needs none pays nothing."""
        return (from_json(text) if text else {} for text in self.segments)

    def calibrated(self, calibrator: Calibrator, *, as_candidate: bool = False) -> Floats:
        scores = self.candidate_scores if as_candidate else self.scores
        return calibrator(scores, self.tags()) if len(self) else np.empty(0)

    def values_of(self, key: str) -> list[str | None]:
        return [tags.get(key) for tags in self.tags()]

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        if not (listed := [part for part in parts if len(part)]):
            return cls()
        columns = {each.name: [getattr(part, each.name) for part in listed] for each in fields(cls)}
        return cls(**{name: np.concatenate(each) for name, each in columns.items() if each[0] is not None})


@dataclass(frozen=True)
class StoredRows(ScoredRows):
    """Predictions from production. Both scores are the stored one until the rows are scored again."""

    times: Ints = field(default_factory=_empty(np.int64))
    seqs: Ints = field(default_factory=_empty(np.int64))
    versions: Ints = field(default_factory=_empty(np.int64))
    probabilities: Floats = field(default_factory=_empty(np.float64))
    decisions: Bools = field(default_factory=_empty(np.bool_))
    features: NDArray[np.object_] = field(default_factory=_empty(object))  # JSON, if stored and asked for
    # 1 / share for a held-out case, and 1 for any other.
    holdout_weights: Floats = field(default_factory=_empty(np.float64))
    shadow_versions: Ints = field(default_factory=_empty(np.int64))  # 0 where no shadow scored the case
    shadow_scores: Floats = field(default_factory=_empty(np.float64))
