"""Turning scored rows into a version, and storing it."""

import platform
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import TYPE_CHECKING

import numpy as np

from calibrant.analysis.fit.calibration import choose_method, fit_scores
from calibrant.analysis.fit.evaluation import Trial, evaluate
from calibrant.analysis.fit.sample import Fitted, Sample, rule_for
from calibrant.domain import times
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.estimator import EstimatorSpec, Scorer
from calibrant.domain.model import Model
from calibrant.domain.reference import Reference
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.version import FitRows, Version
from calibrant.errors import Conflict
from calibrant.operations.registry import audit
from calibrant.operations.registry.describe import fit_report, scoring_of
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.schemas.fitting import FitReport, FitWarning, Origin, RunMetrics
from calibrant.schemas.gate import GateResult
from calibrant.stats.calibrators import is_bounded
from calibrant.stats.drift.reference import fit_reference
from calibrant.stats.fingerprints import fingerprint_of
from calibrant.stats.splits import Holdout
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database
from calibrant.values.labels import Classes

if TYPE_CHECKING:
    from calibrant.operations.registry.dataset import Dataset

UNNUMBERED = 0  # in a draft, stands for the number that the version will get


@dataclass(frozen=True)
class Packed:
    spec: EstimatorSpec
    skops: bytes
    scorer: Scorer
    other_release: str | None = None  # of the scikit-learn that fitted it


@dataclass(frozen=True)
class Scored:
    """A score for every row of a dataset, from an estimator that did not train on that row."""

    origin: Origin
    for_calibrator: Floats
    for_trial: Floats  # from estimators that did not train on the held-out rows either
    as_served: Floats  # what the stored version gives these rows
    holdout: Holdout | None
    estimator: Packed | None = None
    score_column: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: tuple[FitWarning, ...] = ()


def store_fit(
    database: Database, dataset: "Dataset", scored: Scored, options: FitOptions, author: Author
) -> FitReport:
    """Evaluates a fit made without the held-out rows, then stores one made on all the rows."""
    sample, packed = dataset.sample.with_design_effect(scored.for_calibrator), scored.estimator
    is_margin = packed is not None and packed.spec.response == "decision_function"
    bounded = not is_margin and is_bounded(scored.for_calibrator)
    method = choose_method(
        options.calibration, scored.for_calibrator, sample.labels, bounded=bounded, weights=sample.fit_weights
    )
    rule = rule_for(options.rule, method)
    fitted = fit_scores(sample, scored.for_calibrator, method, rule, bounded=bounded)
    learns = scored.origin == "train" or method != "none" or rule.fixed is None
    if learns:
        trial = _trial(fitted, scored.for_trial, scored.holdout, rule) if scored.holdout else None
    else:
        trial = Trial(
            sample, "all, since nothing was fitted", fitted.scores, True, fitted.scores, fitted.threshold
        )
    evaluation = evaluate(
        fitted,
        trial,
        rule,
        scoring=scoring_of(packed.scorer if packed else None),
        dataset_hash=dataset.table.dataset_hash(),
        seed=options.seed,
    )
    evaluation.data.target, evaluation.data.score_column = dataset.target, scored.score_column
    evaluation.data.left_out, evaluation.data.skipped = scored.left_out, dataset.rows.skipped
    evaluation.data.weight_column, evaluation.data.group_column = (
        dataset.rows.weight_column,
        dataset.rows.group_column,
    )
    evaluation.warnings += scored.warnings
    seen = FitRows(_end_of(sample.times), fingerprints=(fingerprint_of(scored.as_served, sample.labels),))
    draft = draft_version(
        scored.origin,
        packed.spec if packed else None,
        fitted,
        rule,
        evaluation,
        seen if learns else FitRows(),
    )

    if packed and packed.other_release:
        draft.packages["scikit-learn (fitted with)"] = packed.other_release

    def store(connection: Connection) -> FitReport:
        model = _model_for(connection, options.model, dataset.classes)
        summary = f"Fitted on {len(sample):,} rows with {sample.positives:,} positives."
        version = add_version(
            connection, model, draft, author, summary, skops=packed.skops if packed else None
        )
        return fit_report(model, version)

    return database.write(store)


def draft_version(
    origin: Origin,
    estimator: EstimatorSpec | None,
    fitted: Fitted,
    rule: ThresholdRule,
    evaluation: RunMetrics,
    fit_rows: FitRows,
) -> Version:
    packages = {name: metadata.version(name) for name in ("calibrant", "numpy", "scipy")}
    return Version(
        number=UNNUMBERED,
        origin=origin,
        created_at=times.now(),
        scores_of=UNNUMBERED,
        probabilities_of=UNNUMBERED,
        estimator=estimator,
        calibrator=fitted.calibrator,
        threshold=fitted.threshold,
        rule=rule,
        reference=_reference(fitted),
        evaluation=evaluation.model_dump(mode="json"),
        dataset_hash=evaluation.dataset_hash,
        packages={
            "python": platform.python_version(),
            **packages,
            **(estimator.packages if estimator else {}),
        },
        fit_rows=fit_rows,
    )


def _reference(fitted: Fitted) -> Reference:
    """Grouped rows pin the calibrator only as well as their effective number would."""
    sample, effect = fitted.sample, fitted.sample.design_effect
    of_rows = fit_reference(fitted.calibrator(fitted.scores), sample.labels, sample.times, sample.weights)
    return replace(
        of_rows,
        rows=max(round(of_rows.rows / effect), 1),
        weight=of_rows.weight / effect,
        spread=of_rows.spread / effect,
        daily_share=of_rows.daily_share * effect,  # times `weight`, it remains one day's variance
    )


def add_version(
    connection: Connection,
    model: Model,
    draft: Version,
    author: Author,
    summary: str,
    *,
    skops: bytes | None = None,
    gate: GateResult | None = None,
) -> Version:
    """`model` must be locked."""
    number = model.latest_version + 1
    version = replace(
        draft,
        number=number,
        scores_of=draft.scores_of or number,
        probabilities_of=draft.probabilities_of or number,
    )
    registry.add_version(connection, model.id, version, skops)
    audit.record(connection, model, author, version.origin, number, summary, gate)
    return version


def _model_for(connection: Connection, name: str, classes: Classes) -> Model:
    model = registry.find_model(connection, name, lock=True)
    if model is None:
        return registry.create_model(connection, name, classes, times.now())
    if model.classes != classes:
        raise Conflict(
            "A model of this name but with other classes was made meanwhile; choose another name.",
            code="classes_differ",
        )
    return model


def _trial(fitted: Fitted, scores: Floats, holdout: Holdout, rule: ThresholdRule) -> Trial:
    held, bounded = holdout.rows, fitted.calibrator.bounded
    without = fit_scores(
        fitted.sample.take(~held), scores[~held], fitted.calibrator.method, rule, bounded=bounded
    )
    sample = fitted.sample.take(held)
    after = without.calibrator(scores[held])
    return Trial(sample, _in_words(sample, holdout), scores[held], bounded, after, without.threshold)


def _in_words(held: Sample, holdout: Holdout) -> str:
    unit = "rows" if held.groups is None else "whole groups"
    if held.times is None or not holdout.is_newest:
        return f"{unit} drawn at random" + ("" if held.times is None else ", since time could not split them")
    return f"the newest {unit}, from {times.to_datetime(held.times.min()):%Y-%m-%d}"


def _end_of(moments: Ints | None) -> int | None:
    if moments is None:
        return None
    # A date stands for its whole day. With summer time, local midnights fall at two times of day.
    are_dates = len(np.unique(moments % times.DAY)) <= 2 and not (moments % (15 * times.MINUTE)).any()
    return int(moments.max()) + (times.DAY if are_dates else 1)
