"""The statistics that validators of credit models ask for. Counts are by group, in rising probability."""

from typing import NamedTuple

import numpy as np
import scipy  # it loads scipy.stats on first use, which few workers need
from scipy.special import betainc, chdtri, ndtri

from calibrant.domain.arrays import Floats
from calibrant.stats.ranking import roc_auc


class Discrimination(NamedTuple):
    auc: float
    interval: tuple[float, float] | None
    ks: float
    # If each group hides an order, the figures of the cases themselves lie at most this far away.
    auc_error: float
    ks_error: float


def discrimination(positives: Floats, negatives: Floats) -> Discrimination | None:
    """Returns None without both classes. The interval is that of DeLong, DeLong and Clarke-Pearson (1988)."""
    if not (positives.any() and negatives.any()):
        return None
    auc, sizes = roc_auc(positives, negatives), np.array([positives.sum(), negatives.sum()])
    of_positives, of_negatives = positives / sizes[0], negatives / sizes[1]
    interval = None
    if sizes.min() > 1:
        beaten = of_negatives.cumsum() - of_negatives / 2
        beaten_by = 1 - of_positives.cumsum() + of_positives / 2
        spreads = np.array([of_positives @ (beaten - auc) ** 2, of_negatives @ (beaten_by - auc) ** 2])
        margin = float(ndtri(0.975) * np.sqrt((spreads / (sizes - 1)).sum()))
        interval = (max(auc - margin, 0.0), min(auc + margin, 1.0))
    gap = of_negatives.cumsum() - of_positives.cumsum()
    ks, widest = np.abs(gap).max(), np.abs([gap + of_positives, gap - of_negatives]).max()
    return Discrimination(
        auc, interval, float(ks), float(of_positives @ of_negatives / 2), max(float(widest - ks), 0.0)
    )


def binomial_p(positives: int, cases: int, probability: float) -> float:
    return float(scipy.stats.binomtest(positives, cases, probability).pvalue)


def jeffreys_p(positives: int, cases: int, probability: float) -> float:
    """Returns the chance, under Jeffreys' prior, that the true rate is no higher than `probability`."""
    return float(betainc(positives + 0.5, cases - positives + 0.5, probability))


def holm(p_values: Floats) -> Floats:
    """Adjusts p-values so that their level bounds the chance of any false finding among them (Holm 1979)."""
    order, adjusted = p_values.argsort(), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def psi_terms(baseline: Floats, counts: Floats) -> Floats:
    """Returns each band's part of the population stability index. An empty band counts as half a case."""
    before, after = (np.where(each > 0, each, 0.5) / each.sum() for each in (baseline, counts))
    terms: Floats = (after - before) * np.log(after / before)
    # Or the halves would differ, between samples of different sizes, where both are empty.
    return np.where(baseline + counts > 0, terms, 0.0)


def psi_by_chance(baseline: Floats, counts: Floats) -> float:
    """Returns the 95th percentile of the PSI of two independent samples of one population."""
    return float(chdtri(max(len(counts) - 1, 1), 0.05) * (1 / baseline.sum() + 1 / counts.sum()))
