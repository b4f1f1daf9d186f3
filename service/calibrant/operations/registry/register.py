"""Storing a fit as a version, and `register` with scores, which calibrates a model that runs elsewhere."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from calibrant.analysis.fit.evaluation import Provenance
from calibrant.analysis.fit.versions import FitScores, fit_version
from calibrant.domain.estimator import EstimatorFiles, EstimatorSpec, Scorer, scoring_of
from calibrant.operations.progress import Progress, silently
from calibrant.operations.registry.dataset import Data, Dataset, read_dataset
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.upload import store_upload, store_version
from calibrant.operations.remote import Remote, Store, call
from calibrant.schemas.fitting import FitReport, FitWarning, Origin
from calibrant.values.labels import TOP_CLASS, Classes


@dataclass(frozen=True)
class FittedEstimator:
    spec: EstimatorSpec
    skops: bytes  # the file to store
    scorer: Scorer
    left_out: dict[str, str]  # the columns that it does not read, each with the reason
    warnings: tuple[FitWarning, ...]
    other_release: str | None = None  # of the scikit-learn that fitted it, if that is not this one


def register_scores(
    store: Store,
    data: Data,
    score_column: str | Sequence[str],
    options: FitOptions,
    author: Author,
    progress: Progress = silently,
) -> FitReport:
    """Takes one column of scores, or one for each class."""
    progress("Reading", None)
    if isinstance(score_column, str):
        dataset = read_dataset(store, data, options, score_column=score_column)
    else:
        dataset = read_dataset(store, data, options, score_columns=score_column)
    given = dataset.rows.class_scores if dataset.score_columns else dataset.rows.scores
    assert given is not None
    progress("Calibrating", None)
    scores = FitScores.of_unseen_rows(given, dataset.sample, options.seed)
    return store_fit(store, "register", dataset, scores, options, author)


def store_fit(
    store: Store,
    origin: Origin,
    dataset: Dataset,
    scores: FitScores,
    options: FitOptions,
    author: Author,
    estimator: FittedEstimator | None = None,
) -> FitReport:
    """Calibrates the scores and stores the version. A name that is new makes a model."""
    sample, rows = dataset.sample, dataset.rows
    columns = {
        "target": dataset.target,
        "score_column": dataset.score_column,
        "score_columns": list(dataset.score_columns),
        "amount_column": dataset.amount_column,
        "weight_column": rows.weight_column,
        "group_column": rows.group_column,
        "skipped": rows.skipped,
        "left_out": estimator.left_out if estimator else {},
    }
    spec, scorer = (estimator.spec, estimator.scorer) if estimator else (None, None)
    files = EstimatorFiles(estimator.skops, estimator.scorer.arrays) if estimator else None
    warnings = (*(estimator.warnings if estimator else ()), *dataset.warnings)
    dataset_hash = dataset.table.dataset_hash()
    provenance = Provenance(origin, spec, scoring_of(scorer), dataset_hash, options.seed, columns, warnings)
    draft = fit_version(sample, scores, options.calibration, options.rule, provenance, dataset.per_day)
    if estimator and estimator.other_release:
        draft.packages["scikit-learn (fitted with)"] = estimator.other_release

    classes = dataset.classes if isinstance(dataset.classes, Classes) else TOP_CLASS
    fitted = (options.model, classes, draft, files, author)
    if isinstance(store, Remote):
        return call(store, store_upload, *fitted, uuid.uuid4().hex)
    return store_version(store, *fitted)
