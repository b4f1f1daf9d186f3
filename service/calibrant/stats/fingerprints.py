"""Recognising the rows that a version was fitted on, from a bottom-k sketch (Broder 1997) of their hashes."""

import numpy as np
from scipy.special import bdtrc

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.version import Fingerprint

_KEPT = 4000
# Some cases come again unchanged, such as a quiet customer in the next month's file. Even known by heart,
# this share of the rows would lower a loss by only half of the gate's tightest limit.
_HARMLESS_SHARE = 0.01
_SIGNIFICANCE = 1e-4


def scrambled(values: Ints) -> Ints:
    """Returns a random but repeatable 32-bit key for each value (SplitMix64; Steele, Lea and Flood 2014)."""
    bits = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(32)).astype(np.int64)


def fingerprint_of(scores: Floats, labels: Bools | Ints) -> Fingerprint:
    """Keeps only rows that have no duplicate, since a row that repeats by nature proves no overlap."""
    hashes, counts = np.unique(_hashes(scores, labels), return_counts=True)
    singles, in_pairs = hashes[counts == 1], 2 * int((counts == 2).sum())
    # By the Good-Turing estimate, new rows equal a single one as often as the rows at hand come in pairs.
    return Fingerprint(tuple(singles[:_KEPT].tolist()), in_pairs / max(len(singles) + in_pairs, 1))


def recognises(fingerprint: Fingerprint, scores: Floats, labels: Bools | Ints) -> bool:
    """Whether more of these rows equal fit rows than chance explains."""
    hashes = np.unique(_hashes(scores, labels))
    if fingerprint.smallest_hashes:
        hashes = hashes[hashes <= fingerprint.smallest_hashes[-1]]
    matched = int(np.isin(hashes, fingerprint.smallest_hashes).sum())
    chance = min(fingerprint.duplicate_rate + _HARMLESS_SHARE, 1.0)
    return matched > 0 and bool(bdtrc(matched - 1, len(hashes), chance) < _SIGNIFICANCE)


def _hashes(scores: Floats, labels: Bools | Ints) -> Ints:
    if scores.ndim > 1:
        scores = scores @ np.sqrt(np.arange(scores.shape[1]) + 1)
    # Without the last 20 bits, a score is the same on either scoring path.
    rounded = (np.ascontiguousarray(scores).view(np.int64) + (1 << 19)) >> 20
    return scrambled(2 * rounded + labels.astype(np.int64))
