"""Runs of days whose labels look like a fault in the feed, and not like a change in the world."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import logit

from calibrant.domain.arrays import Bools, Floats
from calibrant.stats.drift.counts import Counts

FaultKind = Literal["flipped", "only_positives", "only_negatives"]

_CLEAR_MARGIN = 8.0  # in log likelihood
_FEWEST_LABELS = 20  # a handful of picked cases may all be positive
_SHIFTS = np.linspace(-12, 12, 481)
_SHIFT_SPREAD = 1.0  # of a real shift in the log-odds, as a prior
_HARDLY_ANY = 0.1  # of the expected count
# How many of a class must have been expected. More are asked where no labels are missing to explain the
# absence, since a calm week can pass without one rare event.
_EXPECTED_IF_MISSING, _EXPECTED_IF_COMPLETE = 10, 100


@dataclass(frozen=True)
class LabelFault:
    kind: FaultKind
    days: slice  # of the rows that were searched


def find_label_faults(counts: Counts) -> list[LabelFault]:
    """Takes days that have both classes' labels by now, with the probabilities that were served on them."""
    labelled, positives = counts.labelled.sum(axis=1), counts.positives.sum(axis=1)
    cases, expected = counts.untreated.sum(axis=1), counts.labelled_sum.sum(axis=1)
    expected_of_all, missing = counts.untreated_sum.sum(axis=1), cases - labelled
    no_negatives = _absences(labelled - positives, labelled - expected, cases - expected_of_all, missing)
    no_positives = _absences(positives, expected, expected_of_all, missing)
    return [
        *(LabelFault("only_positives", run) for run in no_negatives),
        *(LabelFault("only_negatives", run) for run in no_positives),
        *find_flips(counts, _SHIFT_SPREAD),
    ]


def find_flips(counts: Counts, shift_spread: float = math.inf) -> list[LabelFault]:
    """By default only the labels' order is evidence, which holds even while one class is still late."""
    # This is the log likelihood of the opposite labels, less that of the labels as they are.
    lean = ((counts.labelled - 2 * counts.positives) * _log_odds(counts.probability)).sum(axis=1)
    return [
        LabelFault("flipped", run)
        for run in _runs(lean > 0)
        if lean[run].sum() > _CLEAR_MARGIN and _is_flipped(counts.take(run), shift_spread)
    ]


def _absences(found: Floats, expected: Floats, expected_of_all: Floats, missing: Floats) -> Iterator[slice]:
    """Yields the runs of days on which one class has evidently not been sent."""
    for run in _runs(found < _HARDLY_ANY * expected):
        due = expected[run].sum()
        if due < _EXPECTED_IF_MISSING:
            continue
        are_the_missing = 0.5 < missing[run].sum() / expected_of_all[run].sum() < 2
        if are_the_missing or (due >= _EXPECTED_IF_COMPLETE and not found[run].any()):
            yield run


def _is_flipped(counts: Counts, shift_spread: float) -> bool:
    """Whether the opposite labels fit clearly better, even when each reading may shift the odds."""
    labelled, positives = counts.labelled.sum(axis=0), counts.positives.sum(axis=0)
    probability = counts.labelled_sum.sum(axis=0) / np.maximum(labelled, 1e-300)
    shifted = _log_odds(probability) + _SHIFTS[:, None]
    common = np.logaddexp(0, shifted) @ labelled + (_SHIFTS / shift_spread) ** 2 / 2
    as_sent, opposite = ((common - shifted @ each).min() for each in (positives, labelled - positives))
    return bool(labelled.sum() >= _FEWEST_LABELS and as_sent - opposite > _CLEAR_MARGIN)


def _log_odds(probability: Floats) -> Floats:
    return np.asarray(logit(np.clip(probability, 1e-9, 1 - 1e-9)))


def _runs(marked: Bools) -> list[slice]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).tolist()
    return [slice(first, end) for first, end in zip(edges[::2], edges[1::2], strict=True)]
