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
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.class_map import log_probabilities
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
        return cls(scores, scores, scores, hold_out(sample.outcomes, sample.times, sample.groups, seed))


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
        given = fit.calibrator(fit.scores)
        held_out = HeldOut(fit.sample, "all, since nothing was fitted", given, given, fit.choice)
        fit_rows = FitRows()
    else:
        held_out = _hold_out(fit, scores.for_evaluation, scores.holdout, traffic) if scores.holdout else None
        fingerprint = fingerprint_of(scores.as_served, sample.outcomes)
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
    fit: FitResult,
    evaluation: RunMetrics,
    provenance: Provenance,
    fit_rows: FitRows,
    class_rates: Floats | None = None,
) -> Version:
    """`class_rates` are the shares of many classes in all traffic, where the rows do not show them."""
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
        reference=_reference(
            fit.sample, fit.cases.probability[: len(fit.scores)], fit.sample.labels, evaluation.data.base_rate
        ),
        class_references=_class_references(fit, class_rates),
        evaluation=evaluation.model_dump(mode="json"),
        dataset_hash=provenance.dataset_hash,
        packages={"python": platform.python_version()}
        | packages
        | (provenance.estimator.packages if provenance.estimator else {}),
        fit_rows=fit_rows,
    )


def _class_references(fit: FitResult, rates: Floats | None) -> tuple[Reference, ...]:
    sample = fit.sample
    return tuple(
        _reference(sample, column, sample.outcomes == index, None if rates is None else float(rates[index]))
        for index, column in enumerate(fit.calibrator(fit.scores).T if sample.class_names else ())
    )


def _reference(sample: Sample, probability: Floats, labels: Bools, base_rate: float | None) -> Reference:
    """Grouped rows pin the calibrator only as well as their effective number would."""
    effect, of_rows = sample.design_effect, fit_reference(probability, labels, sample.times, sample.weights)
    base_rate = of_rows.base_rate if base_rate is None else base_rate
    if labels.all() or not labels.any():  # a class may have no row, and every top class may be right
        base_rate = float(np.clip(base_rate, 0.5 / len(labels), 1 - 0.5 / len(labels)))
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
    before, after = scores[rows], without.calibrator(scores[rows])
    if fit.sample.class_names:  # logits, too, say what the model itself expects
        before, bounded = np.exp(log_probabilities(before, bounded=bounded)), True
    held = fit.sample.take(rows).judged_by(after)
    unit = "rows" if held.groups is None else "whole groups"
    if held.times is not None and holdout.is_newest:
        which = f"the newest {unit}, from {to_datetime(held.times.min()):%Y-%m-%d}"
    else:
        which = f"{unit} drawn at random" + ", since time could not split them" * (held.times is not None)
    return HeldOut(held, which, before, after, without.choice, bounded)


def _end_of(times: Ints | None) -> int | None:
    if times is None:
        return None
    # A date stands for its whole day. With summer time, local midnights fall at two times of day.
    are_dates = len(np.unique(times % DAY)) <= 2 and not (times % (15 * MINUTE)).any()
    return int(times.max()) + (DAY if are_dates else 1)
