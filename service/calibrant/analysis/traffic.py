"""How labelled rows stand for the traffic that they came from, for the fit and the gate alike."""

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.decision import Action
from calibrant.domain.rows import ScoredRows, StoredRows, WeightedCases, confidence
from calibrant.domain.times import to_datetime
from calibrant.domain.version import Version
from calibrant.stats.weights import count_strata, stratum_of, weigh

# Given rows were picked by the decision if one side has under this part of its share of the traffic.
_LOPSIDED = 0.25

Rows_co = TypeVar("Rows_co", bound=ScoredRows, covariant=True)


@dataclass(frozen=True)
class Traffic:
    """The active version's recent predictions, labelled or not."""

    rows: ScoredRows
    per_day: float

    def cases(self, calibrator: Calibrator) -> WeightedCases:
        """Their labels mean nothing, since most are still to come."""
        return WeightedCases(
            self.rows.labels, confidence(self.rows.calibrated(calibrator)), amounts=self.rows.amounts
        )

    def shares(self, version: Version) -> list[float]:
        """Returns the share of the predictions that the version would give each Action."""
        cases = self.cases(version.calibrator)
        if version.decides_by_case and cases.has_amount.any():
            cases = cases.with_amounts()
        actions = version.choice.actions(cases.probability, cases.amounts)
        return [float((actions == action).mean()) for action in Action]


@dataclass(frozen=True)
class WeightedRows(Generic[Rows_co]):
    """Labelled rows, and what it takes for them to speak for all the traffic of their time."""

    rows: Rows_co
    weights: Floats | None = None  # how many cases each row stands for; None if they are a fair sample
    unchecked: ScoredRows = field(default_factory=ScoredRows)  # a sample of the cases that no row stands for
    unchecked_cases: float = 0.0  # how many such cases there are, on the scale of the weights

    @property
    def unchecked_weight(self) -> float:
        """How many cases each unchecked row stands for."""
        return self.unchecked_cases / max(len(self.unchecked), 1)

    @property
    def all_weights(self) -> Floats:
        """The weights of the labelled rows, followed by those of the unchecked ones."""
        labelled = np.ones(len(self.rows)) if self.weights is None else self.weights
        return np.append(labelled, np.full(len(self.unchecked), self.unchecked_weight))

    def cases(self, calibrator: Calibrator) -> WeightedCases:
        """An unchecked case counts as positive and as negative, each by its probability."""
        given, amounts = self.rows.calibrated(calibrator), self.rows.amounts
        probability, labels = confidence(given), self.rows.judged_by(given).labels
        if self.weights is None:
            return WeightedCases(labels, probability, amounts=amounts)
        others, each = confidence(self.unchecked.calibrated(calibrator)), self.unchecked_weight
        weights = np.concatenate([self.weights, each * others, each * (1 - others)])
        return WeightedCases(
            np.concatenate([labels, np.repeat([True, False], len(others))]),
            np.concatenate([probability, others, others]),
            # Scaled so that the stored errors are those of as many cases as there are rows.
            weights * len(labels) / (self.weights.sum() + self.unchecked_cases),
            amounts=np.concatenate([amounts, self.unchecked.amounts, self.unchecked.amounts]),
        )

    def with_amounts(self) -> "WeightedRows[Rows_co]":
        """Returns those of the cases that have an amount."""
        known, unchecked = self.rows.has_amount, self.unchecked.take(self.unchecked.has_amount)
        return replace(
            self,
            rows=self.rows.take(known),
            weights=None if self.weights is None else self.weights[known],
            unchecked=unchecked,
            unchecked_cases=self.unchecked_weight * (len(unchecked) if len(self.unchecked) else 1),
        )


def weight_to_traffic(
    rows: ScoredRows, active: Version, traffic: Traffic | None, *, same_scores: bool
) -> WeightedRows[ScoredRows]:
    """Weights a file's rows to recent traffic if they nearly lack one side of the threshold."""
    if traffic is None or not len(rows):
        return WeightedRows(rows)
    given, served = (
        stratum_of(each.probability, active.choice.actions(each.probability, each.amounts) == Action.FLAG)
        for each in (WeightedRows(rows).cases(active.calibrator), traffic.cases(active.calibrator))
    )
    labels, cases = count_strata(given), count_strata(served)
    if (labels.sum(axis=0) / len(given) >= _LOPSIDED * cases.sum(axis=0) / len(served)).all():
        return WeightedRows(rows)
    # Scaled so that the fuller side has a label for every case.
    cases *= (labels.sum(axis=0) / np.maximum(cases.sum(axis=0), 1)).max()
    if (weights := weigh(np.maximum(cases, labels), labels, joining=not same_scores)).is_fair:
        return WeightedRows(rows)
    unchecked = traffic.rows.take(weights.unchecked.ravel()[served]) if same_scores else ScoredRows()
    unchecked_cases = float(cases[weights.unchecked].sum())
    return WeightedRows(rows, weights.per_label.ravel()[given], unchecked, unchecked_cases)


def strata_of(rows: StoredRows) -> Ints:
    return stratum_of(rows.probabilities, rows.decisions)


def describe_rows(rows: StoredRows) -> str:
    if not len(rows):
        return "no rows"
    first, last = (f"{to_datetime(time):%Y-%m-%d}" for time in (rows.times.min(), rows.times.max()))
    return f"{len(rows):,} production rows of {first if first == last else f'{first} to {last}'}"
