"""Finds calibration rows that the estimator trained on, among rows that also repeat by chance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.features import FeatureSchema
from calibrant.estimators.schema import columns_of, lenient

# Standard deviations beyond chance. A refusal blocks the user, so it must almost never be wrong.
_EVIDENCE = 5.0
# Files from different periods can differ by this share in how often their rows repeat, with no copying.
_SHIFT_ALLOWANCE = 0.1
# Separate draws do not give the same count for each of this many distinct rows.
_PATTERNS_TO_TELL_A_COPY = 8


@dataclass(frozen=True)
class Overlap:
    matched: int  # calibration rows that equal a training row
    expected: float  # how many would by chance
    is_leak: bool


def find_overlap(
    calibration: pd.DataFrame,
    training: pd.DataFrame,
    schema: FeatureSchema,
    labels: tuple[Bools | Ints, Bools | Ints] | None = None,
) -> Overlap:
    """Compares two typed frames on the schema's features, and on their labels (in that order) if given.

    If both files are separate draws from one source, a calibration row finds a duplicate among the training
    rows as often as a training row finds one among the others (Good 1953, Biometrika 40, 237-264). Copied
    rows show as an excess over that rate.
    """
    keys = _row_keys(calibration, training, schema, labels)
    new, old = keys[: len(calibration)], keys[len(calibration) :]
    counts = np.bincount(old, minlength=keys.max() + 1)
    matched = int((counts[new] > 0).sum())
    chance = float((counts[old] > 1).mean()) if len(old) else 0.0
    expected = chance * len(new)
    # Both rates are estimates, and duplicates in training come in pairs, which doubles their variance.
    floor = 2 / max(len(old), 4)
    rate = min(max(chance, floor), 1 - floor)
    spread = np.sqrt(len(new) * rate * (1 - rate) * (1 + len(new) * floor))
    is_excess = matched - expected > max(_EVIDENCE * spread, _SHIFT_ALLOWANCE * expected)
    is_same_file = len(counts) >= _PATTERNS_TO_TELL_A_COPY and np.array_equal(np.sort(new), np.sort(old))
    return Overlap(matched, expected, bool(is_excess or is_same_file))


def _row_keys(
    calibration: pd.DataFrame,
    training: pd.DataFrame,
    schema: FeatureSchema,
    labels: tuple[Bools | Ints, Bools | Ints] | None,
) -> Ints:
    pairs = zip(columns_of(calibration, lenient(schema)), columns_of(training, lenient(schema)), strict=True)
    keys = np.zeros(len(calibration) + len(training), dtype=np.int64)
    if labels is not None:
        keys += np.concatenate(labels)
    for new, old in pairs:
        codes, distinct = pd.factorize(np.concatenate([new, old]), use_na_sentinel=False)
        keys = pd.factorize(keys * len(distinct) + codes)[0]
    return keys
