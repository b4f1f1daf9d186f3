"""Drafts of versions: a first fit from scored rows, and a copy of a version with another threshold."""

import platform
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Self

import numpy as np

from calibrant.analysis.fit.calibration import FitResult, fit_scores, rule_for
from calibrant.analysis.fit.choice import choose_thresholds
from calibrant.analysis.fit.evaluation import (
    HeldOut,
    Provenance,
    evaluate,
    report_threshold,
    stored_sweep,
    sweep_points,
)
from calibrant.analysis.fit.sample import Sample
from calibrant.analysis.fit.warnings import needless_review
from calibrant.analysis.traffic import Traffic
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.reference import Reference
from calibrant.domain.rows import ScoredRows
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, MINUTE, to_datetime
from calibrant.domain.version import FitRows, Version
from calibrant.schemas.fitting import RULE_CODES, Method, RunMetrics
from calibrant.stats.calibrators import is_bounded
from calibrant.stats.drift.reference import fit_reference
from calibrant.stats.fingerprints import fingerprint_of
from calibrant.stats.splits import Holdout, hold_out

_UNSET = 0  # stands in a draft for the number and the time that it gets when it is stored


@dataclass(frozen=True)
class FitScores:
    """The raw scores of a sample's rows. The three arrays differ only if the estimator trained on them."""

    for_calibrator: Floats  # each from an estimator that did not train on that row
    for_evaluation: Floats  # from estimators that did not train on the held-out rows either
    as_served: Floats  # what the stored version gives these rows
    holdout: Holdout | None

    @classmethod
    def of_unseen_rows(cls, scores: Floats, sample: Sample, seed: int) -> Self:
        return cls(scores, scores, scores, hold_out(sample.labels, sample.times, sample.groups, seed))


def fit_version(
    sample: Sample,
    scores: FitScores,
    method: Method | None,
    rule: ThresholdRule,
    provenance: Provenance,
    per_day: float | None = None,
) -> Version:
    """Returns a draft that is fitted on all the rows, with the evaluation of a fit that held some out.

    `per_day` is how many cases come in a day, which a daily cap needs.
    """
    traffic = None if per_day is None else Traffic(ScoredRows(), per_day)
    is_margin = provenance.estimator is not None and provenance.estimator.response == "decision_function"
    bounded = not is_margin and is_bounded(scores.for_calibrator)
    sample = sample.with_design_effect(scores.for_calibrator)
    fit = fit_scores(sample, scores.for_calibrator, method, rule, traffic, bounded=bounded)
    held_out: HeldOut | None
    if provenance.origin != "train" and method == "none" and rule.fixed is not None:
        held_out = HeldOut(sample, "all, since nothing was fitted", fit.scores, fit.scores, fit.choice)
        fit_rows = FitRows()
    else:
        held_out = _hold_out(fit, scores.for_evaluation, scores.holdout, traffic) if scores.holdout else None
        fingerprint = fingerprint_of(scores.as_served, sample.labels)
        fit_rows = FitRows(_end_of(sample.times), fingerprints=(fingerprint,))
    return draft_version(fit, evaluate(fit, held_out, provenance), provenance, fit_rows)


def with_threshold(active: Version, rule: ThresholdRule, traffic: Traffic | None) -> Version:
    """Returns a draft that differs from the active version only in its rule and threshold."""
    rule, evaluation = rule_for(rule, active.calibrator.method), active.run_metrics()
    sweep = stored_sweep(evaluation.sweep if evaluation else [])
    choice = choose_thresholds(rule, active.calibrator, sweep, traffic, active.choice)
    draft = replace(active, **choice._asdict(), number=_UNSET, origin="threshold")
    if evaluation is None:
        return draft
    # The held-out rows are gone, so their errors at this threshold are unknown.
    evaluation.threshold = report_threshold(choice, None)
    evaluation.sweep = sweep_points(sweep, rule)
    inherited = [each for each in evaluation.warnings if each.code not in RULE_CODES]
    evaluation.warnings = [*inherited, *needless_review(choice)]
    return replace(draft, evaluation=evaluation.model_dump(mode="json"))


def draft_version(
    fit: FitResult, evaluation: RunMetrics, provenance: Provenance, fit_rows: FitRows
) -> Version:
    packages = {name: metadata.version(name) for name in ("calibrant", "numpy", "scipy")}
    return Version(
        number=_UNSET,
        origin=provenance.origin,
        created_at=_UNSET,
        scores_of=_UNSET,
        probabilities_of=_UNSET,
        estimator=provenance.estimator,
        calibrator=fit.calibrator,
        **fit.choice._asdict(),
        reference=_reference(fit, evaluation.data.base_rate),
        evaluation=evaluation.model_dump(mode="json"),
        dataset_hash=provenance.dataset_hash,
        packages={"python": platform.python_version()}
        | packages
        | (provenance.estimator.packages if provenance.estimator else {}),
        fit_rows=fit_rows,
    )


def _reference(fit: FitResult, base_rate: float) -> Reference:
    """Grouped rows pin the calibrator only as well as their effective number would."""
    sample, effect = fit.sample, fit.sample.design_effect
    of_rows = fit_reference(
        fit.cases.probability[: len(fit.scores)], sample.labels, sample.times, sample.weights
    )
    return replace(
        of_rows,
        base_rate=base_rate,
        rows=max(round(of_rows.rows / effect), 1),
        weight=of_rows.weight / effect,
        spread=of_rows.spread / effect,
        daily_share=of_rows.daily_share * effect,  # times `weight`, it remains one day's variance
    )


def _hold_out(fit: FitResult, scores: Floats, holdout: Holdout, traffic: Traffic | None) -> HeldOut:
    """Repeats the fit without the held-out rows, and applies it to them."""
    rows, method, bounded = holdout.rows, fit.calibrator.method, fit.calibrator.bounded
    without = fit_scores(
        fit.sample.take(~rows), scores[~rows], method, fit.choice.rule, traffic, bounded=bounded
    )
    held = fit.sample.take(rows)
    unit = "rows" if held.groups is None else "whole groups"
    if held.times is not None and holdout.is_newest:
        which = f"the newest {unit}, from {to_datetime(held.times.min()):%Y-%m-%d}"
    else:
        which = f"{unit} drawn at random" + ", since time could not split them" * (held.times is not None)
    return HeldOut(held, which, scores[rows], without.calibrator(scores[rows]), without.choice, bounded)


def _end_of(times: Ints | None) -> int | None:
    if times is None:
        return None
    # A date stands for its whole day. With summer time, local midnights fall at two times of day.
    are_dates = len(np.unique(times % DAY)) <= 2 and not (times % (15 * MINUTE)).any()
    return int(times.max()) + (DAY if are_dates else 1)
