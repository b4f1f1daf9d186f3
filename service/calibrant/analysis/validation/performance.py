"""A period's ranking, and the tests of its calibration."""

from collections.abc import Iterable, Sequence
from decimal import Decimal, DecimalException
from itertools import pairwise

import numpy as np
from scipy.special import logit

from calibrant.analysis.figures import LABELLED, listed_bins
from calibrant.analysis.windows import Sums
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.cells import INNER_EDGES
from calibrant.domain.stakes import Stake
from calibrant.domain.tally import Sum
from calibrant.errors import refusal
from calibrant.schemas.reliability import Bin
from calibrant.schemas.validation import MAX_GRADES, SIGNIFICANCE, GradeRow, RankingRow, Tested
from calibrant.stats import validation
from calibrant.stats.bins import Bins, quantile_bins
from calibrant.stats.metrics import cell_bins

Rows = tuple[Floats, Bools]  # the probabilities and labels of labelled cases, newest first

DECILES = 10
_MOST_LOGIT, _SLICES_PER_LOGIT = 20, 5000


def read_edges(text: str | None) -> Floats | None:
    """Returns the edges between grades. A scale may be typed with or without its ends, 0 and 1."""
    if text is None:
        return None
    try:
        parts = [part.strip() for part in text.split(",")]
        edges = [float(Decimal(part.removesuffix("%")) / (100 if "%" in part else 1)) for part in parts]
    except (DecimalException, ValueError):
        edges = []
    inner = [edge for edge in edges if edge not in (0, 1)]
    is_scale = all(0 <= edge <= 1 for edge in edges) and all(low < high for low, high in pairwise(edges))
    if not (is_scale and 0 < len(inner) < MAX_GRADES):
        raise refusal(
            "grades",
            f"`grades` takes up to {MAX_GRADES - 1} rising probabilities between 0 and 1, with commas "
            "between them, such as 0.01,0.05,0.2 or 1%,5%,20%.",
            value=text,
        )
    return np.array(inner)


def decile_groups(counts: Floats) -> Ints:
    """Returns the tenth of the cases in which each cell's middle lies."""
    tenths: Ints = ((counts.cumsum() - counts / 2) / counts.sum() * DECILES).astype(np.int64)
    return np.minimum(tenths, DECILES - 1)


def cut_grades(sums: Sums, rows: Rows | None, edges: Floats | None) -> tuple[Bins, str]:
    """Returns the grades, and how they were cut. Without rows, they are whole cells of the rollups."""
    if rows is not None and edges is not None:
        return Bins.of(np.array([0, *edges, 1]), *rows), "The grades have the edges that were given."
    if rows is not None:
        order = rows[0].argsort()
        deciles = quantile_bins([(rows[0][order], rows[1][order])], len(order), DECILES)
        return deciles, "The grades are deciles of the labelled cases. Equal probabilities stay together."
    cells, moved = cell_bins(sums.judged), "moved to the nearest edges that the stored sums have"
    if edges is None:
        cells = cells.without_empty()
        grades = cells.merged(decile_groups(cells.count))
        return grades, f"The grades are deciles of the labelled cases, {moved}."
    cuts = np.unique(np.abs(np.log(INNER_EDGES / edges[:, None])).argmin(axis=1))
    grades = cells.merged(cuts.searchsorted(np.arange(len(cells.count))))
    return grades, f"The edges that were given are {moved}, so some grades may have merged."


def grade_rows(grades: Bins) -> list[GradeRow]:
    bins = listed_bins(grades)
    return [
        GradeRow(grade=number, lower=each.lower, upper=each.upper, **dict(tested))
        for number, (each, tested) in enumerate(zip(bins, tested_together(bins), strict=True), 1)
    ]


def as_one(bins: Bins) -> Bin:
    return listed_bins(bins.merged(np.zeros(len(bins.count), np.int64)))[0]


def tested_together(bins: Sequence[Bin]) -> list[Tested]:
    rows = [_tested(each) for each in bins]
    used = [row for row in rows if row.labelled]
    for row, adjusted in zip(used, validation.holm(np.array([row.binomial_p for row in used])), strict=True):
        row.holm_p = float(adjusted)
        if adjusted < SIGNIFICANCE:
            row.finding = "too_low" if (row.predicted_rate or 0) < (row.observed_rate or 0) else "too_high"
    return rows


def _tested(each: Bin) -> Tested:
    if each.interval is None or each.mean_probability is None or each.observed_rate is None or not each.count:
        return Tested()
    sample = round(each.observed_rate * each.count), each.count, min(each.mean_probability, 1.0)
    return Tested(
        labelled=each.count,
        positives=sample[0],
        predicted_rate=each.mean_probability,
        observed_rate=each.observed_rate,
        observed_lower=each.interval[0],
        observed_upper=each.interval[1],
        binomial_p=validation.binomial_p(*sample),
        jeffreys_p=validation.jeffreys_p(*sample),
    )


def ranking_rows(of_all: RankingRow, sums: Sums, newest: Rows) -> list[RankingRow]:
    """`newest` are the cases that a reliability report ranks."""
    found = [of_all]
    if 0 < len(newest[0]) < of_all.labelled:
        found.append(rank("The newest stored cases", newest))
    if not sums.weights.is_fair:
        labels = sums.as_served.mature[..., Stake.COUNT].sum(axis=0)[..., LABELLED]
        negatives, positives = (labels * sums.weights.per_label[..., None]).sum(axis=1).T
        weighted = _ranked("Weighted to the traffic that labels cover", positives, negatives, is_exact=False)
        # The interval would take each label for all the cases that it stands for.
        unknown = {"labelled": found[0].labelled, "auc_lower": None, "auc_upper": None}
        found.append(weighted.model_copy(update=unknown))
    return found


def rank(name: str, rows: Rows) -> RankingRow:
    tie = np.unique(rows[0], return_inverse=True)[1]
    negatives, positives = (np.bincount(tie, side).astype(np.float64) for side in (~rows[1], rows[1]))
    return _ranked(name, positives, negatives, is_exact=True)


def rank_in_slices(name: str, chunks: Iterable[Rows]) -> RankingRow:
    """Counts the cases in narrow slices of the log-odds, so that any number of them fit in memory."""
    counts = np.zeros((2, 2 * _MOST_LOGIT * _SLICES_PER_LOGIT + 1))
    for probability, labels in chunks:
        slices = (logit(probability).clip(-_MOST_LOGIT, _MOST_LOGIT) + _MOST_LOGIT) * _SLICES_PER_LOGIT
        np.add.at(counts, (labels.astype(np.int64), slices.astype(np.int64)), 1)
    return _ranked(name, counts[1], counts[0], is_exact=False)


def rank_by_cell(name: str, sums: Sums) -> RankingRow:
    negatives, positives = sums.judged[:, :, LABELLED, Sum.COUNT].sum(axis=1).T
    return _ranked(name, positives, negatives, is_exact=False)


def _ranked(name: str, positives: Floats, negatives: Floats, *, is_exact: bool) -> RankingRow:
    labelled = round(positives.sum() + negatives.sum())
    if (found := validation.discrimination(positives, negatives)) is None:
        return RankingRow(cases=name, labelled=labelled)
    lower, upper = found.interval or (None, None)
    return RankingRow(
        cases=name,
        labelled=labelled,
        auc=found.auc,
        auc_lower=lower,
        auc_upper=upper,
        gini=2 * found.auc - 1,
        ks=found.ks,
        auc_error=0 if is_exact else found.auc_error,
        ks_error=0 if is_exact else found.ks_error,
    )
