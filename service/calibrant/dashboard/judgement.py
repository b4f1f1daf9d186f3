"""What a fit's held-out rows say of it, in a word and a sentence."""

import math
from typing import Literal, NamedTuple

from calibrant.dashboard.formats import number
from calibrant.schemas.fitting import RunMetrics

_TOO_FEW = {"not_evaluated", "one_class_held_out", "few_held_out"}  # codes of warnings
_SPREAD = math.sqrt(math.pi / 2 - 1)  # of a half-normal variable, over its mean: that of one bin's error
_STANDARD_ERRORS = 3.5  # wide, since the calibrator's own error is not in the noise floor
_TOLERANCE = 1.2  # the default one, as an odds ratio


class Judgement(NamedTuple):
    status: Literal["ok", "warning", "miscalibrated", "no_verdict"]
    sentence: str


def judge_fit(report: RunMetrics) -> Judgement:
    """A fit is miscalibrated if its ECE is more than both chance and the tolerance would give."""
    ece, floor = report.metrics.ece_15_bins, report.metrics.ece_noise_floor
    if not report.n_val:
        return Judgement("no_verdict", "No rows were held out, so this version has not been evaluated.")
    if ece is None or floor is None or _TOO_FEW & {warning.code for warning in report.warnings}:
        rows = "rows" if report.data.classes else "rows of the rarer class"
        return Judgement("no_verdict", f"Too few {rows} were held out to judge the fit.")
    figures = f"ECE is {number(ece, 2)}, and noise alone gives {number(floor, 2)}."
    if ece > _most_ece(report, floor):
        return Judgement("miscalibrated", f"The probabilities are off on the held-out rows: {figures}")
    if report.warnings:
        return Judgement("warning", f"No miscalibration shows, but read the warnings. {figures}")
    return Judgement("ok", f"No miscalibration shows on the held-out rows: {figures}")


def _most_ece(report: RunMetrics, floor: float) -> float:
    bins = [(each.count, each.mean_probability or 0) for each in report.bins]
    variances = [cases * max(probability * (1 - probability), 0) for cases, probability in bins]
    if not sum(variances):
        return floor
    # The bins' errors are independent, so the more of them there are, the nearer their sum is to its mean.
    spread = _SPREAD * math.sqrt(sum(variances)) / sum(map(math.sqrt, variances))
    tolerated = math.log(_TOLERANCE) * sum(variances) / sum(cases for cases, _ in bins)
    return max(floor * (1 + _STANDARD_ERRORS * spread), tolerated)
