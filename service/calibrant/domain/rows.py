"""Rows as one array a column. A column that is added here follows its rows through every split and join."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calibrant.domain.arrays import Bools, Floats, Ints


def _empty(dtype: type) -> Callable[[], Any]:
    return lambda: np.empty(0, dtype)


@dataclass(frozen=True)
class Rows:
    labels: Bools = field(default_factory=_empty(np.bool_))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Bools | Ints | slice) -> Self:
        taken: dict[str, Any] = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **taken)


@dataclass(frozen=True)
class ScoredRows(Rows):
    """Rows with the raw scores of the active version and of a candidate. A missing label reads as False."""

    scores: Floats = field(default_factory=_empty(np.float64))
    candidate_scores: Floats = field(default_factory=_empty(np.float64))  # NaN if it would refuse the row

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        listed = [cls(), *parts]
        return cls(*(np.concatenate([getattr(part, each.name) for part in listed]) for each in fields(cls)))


@dataclass(frozen=True)
class StoredRows(ScoredRows):
    """Predictions from production. Both scores are the stored one until the rows are scored again."""

    times: Ints = field(default_factory=_empty(np.int64))
    seqs: Ints = field(default_factory=_empty(np.int64))
    versions: Ints = field(default_factory=_empty(np.int64))
    probabilities: Floats = field(default_factory=_empty(np.float64))
    decisions: Bools = field(default_factory=_empty(np.bool_))
    features: NDArray[np.object_] = field(default_factory=_empty(object))  # JSON, if stored and asked for
