"""Fits a calibrator to more rows than may leave their engine, from their sums in fine bins of the score."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import narwhals as nw
import numpy as np
from scipy.special import logit

from calibrant.analysis.fit.calibration import choose_method
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.calibrator import Calibrator as Curve
from calibrant.errors import InvalidInput
from calibrant.library.reduction import Part, collect, has, is_used
from calibrant.schemas.fitting import Method
from calibrant.stats.calibrators import fit_calibrator, is_bounded

BINS = 20_000

_score, _label, _weight = nw.col("score"), nw.col("label"), nw.col("weight")


class Summary(NamedTuple):
    """Describes the rows that a fit uses. The inner ends leave out scores of exactly 0 and 1."""

    rows: int
    positives: int
    low: float
    high: float
    inner_low: float | None
    inner_high: float | None


@dataclass(frozen=True)
class Bins:
    """Each entry stands for rows of one class with nearly one score, and has their number and weights."""

    scores: Floats
    labels: Bools
    rows: Floats
    weights: Floats
    squared_weights: Floats

    @classmethod
    def of_counts(cls, scores: Floats, labels: Bools, counts: Floats) -> Self:
        return cls(scores, labels, counts, counts, counts)


def summarise(part: Part, names: Mapping[str, str]) -> Summary:
    """Also refuses what no fit can use. `names` are the user's for the columns."""
    part = part.filter(~_score.is_null() & ~_label.is_null())
    rules = {"score": (~_score.is_finite(), "a score must be finite")}
    if has(part, "weight"):
        is_bad = _weight.is_null() | (_weight < 0) | ~_weight.is_finite()
        rules["weight"] = is_bad, "a weight must be a finite number, and not missing or negative"
    used = is_used(part)
    score, inner = (nw.when(each).then(_score) for each in (used, used & (_score > 0) & (_score < 1)))
    sums = {"rows": used, "positives": used & (_label == 1)}
    sums |= {f"bad_{role}": broken for role, (broken, _) in rules.items()}
    totals = part.select(
        *(each.cast(nw.Int64).sum().alias(name) for name, each in sums.items()),
        low=score.min(),
        high=score.max(),
        inner_low=inner.min(),
        inner_high=inner.max(),
    )
    found = collect(totals).to_pylist()[0]
    found |= {name: int(found[name] or 0) for name in sums}
    for role, (_, rule) in rules.items():
        if count := found.pop(f"bad_{role}"):
            raise InvalidInput(f"Column {names[role]!r}, in {count:,} of its rows: {rule}.")
    return Summary(**found)


def read_bins(part: Part, summary: Summary) -> Bins:
    weight = _weight if has(part, "weight") else nw.lit(1.0, nw.Float64)
    part = part.with_columns(weight=weight, place=_score)
    is_probability = summary.low >= 0 and summary.high <= 1
    low, high = summary.low, summary.high
    if is_probability:
        inner = summary.inner_low or 0.5, summary.inner_high or 0.5
        odds = _score.clip(*inner)
        part, (low, high) = part.with_columns(place=odds.log() - (1.0 - odds).log()), logit(inner).tolist()
    # A logarithm of the distance from 0, so that a few extreme scores do not widen the bins of the rest.
    place = nw.col("place")
    place = nw.when(place < 0).then(-1.0).otherwise(1.0) * (place.abs() + 1.0).log()
    low, high = (math.copysign(math.log1p(abs(end)), end) for end in (low, high))
    place = ((place - low) * (BINS / (high - low or 1.0))).floor().clip(0.0, float(BINS))
    if is_probability:  # exact 0s and 1s, which a forest gives, are kept apart
        place = nw.when(_score == 0).then(-1.0).otherwise(nw.when(_score == 1).then(-2.0).otherwise(place))
    part = part.with_columns(place=place.cast(nw.Int32), squares=_weight * _weight)
    sums = part.group_by("place", "label").agg(
        nw.col("score", "weight", "squares").sum(), rows=nw.len(), low=_score.min(), high=_score.max()
    )
    table = collect(sums).sort_by([("place", "ascending"), ("label", "ascending")])
    found = {name: np.asarray(table[name].to_numpy(), np.float64) for name in table.column_names}
    # Both classes of a bin get its mean score, or an isotonic fit would put a step between them.
    _, starts, bin_of = np.unique(found["place"], return_index=True, return_inverse=True)
    means = np.bincount(bin_of, found["score"]) / np.bincount(bin_of, found["rows"])
    ends = np.minimum.reduceat(found["low"], starts), np.maximum.reduceat(found["high"], starts)
    scores = means.clip(*ends)[bin_of]
    return Bins(scores, found["label"] == 1, found["rows"], found["weight"], found["squares"])


def fit_to_bins(bins: Bins, method: Method | None, true_base_rate: float | None) -> Curve:
    """Works out from the sums what `Sample.shift` and `Sample.fit_weights` work out from single rows."""
    scores, labels = bins.scores, bins.labels
    rows, totals, squares = (
        np.bincount(labels, each) for each in (bins.rows, bins.weights, bins.squared_weights)
    )
    seen, mean_weights = rows[1] / rows.sum(), totals / rows
    shift = float(logit(true_base_rate or totals[1] / totals.sum()) - logit(seen))
    errors = np.array([seen, 1 - seen]) ** 2
    effective_share = (rows @ errors) / (squares / mean_weights**2 @ errors)
    weights = bins.weights / mean_weights[labels.astype(np.int64)] * effective_share
    bounded = is_bounded(scores)
    method = choose_method(method, scores, labels, bounded=bounded, weights=weights)
    return fit_calibrator(
        method, scores, labels, bounded=bounded, shift=shift, weights=weights, counts=bins.rows
    )
