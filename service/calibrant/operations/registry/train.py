"""`train`: from a table to a stored version with an estimator."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from calibrant.analysis.fit.versions import FitScores
from calibrant.datafiles.features import holds_dates
from calibrant.datasets import roles
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.features import FeatureSchema
from calibrant.estimators import artifacts, training
from calibrant.estimators.library_scorer import LibraryScorer
from calibrant.estimators.schema import infer_schema, rows_of
from calibrant.operations.predictions.export import own_columns
from calibrant.operations.progress import Progress, silently
from calibrant.operations.registry.dataset import Data, Dataset, read_dataset
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.register import FittedEstimator, store_fit
from calibrant.operations.registry.target import classes_to_train
from calibrant.operations.remote import Store
from calibrant.schemas.fitting import FitReport, FitWarning
from calibrant.stats.design import as_independent
from calibrant.stats.inputs.profile import profile_of
from calibrant.stats.splits import FOLDS, deal_folds, hold_out


def train(
    store: Store,
    data: Data,
    options: FitOptions,
    author: Author,
    recipe: training.Recipe = "boosting",
    progress: Progress = silently,
) -> FitReport:
    """Runs the whole recipe twice: without the held-out rows to evaluate it, then on all rows to keep."""
    progress("Reading", None)
    dataset = read_dataset(
        store,
        data,
        options,
        naming=lambda target, model: classes_to_train(target, options.classes, options.positive, model),
    )
    sample, given, many = dataset.sample, dataset.rows.weights, len(dataset.sample.class_names)
    outputs, classes = tuple(range(many)) or training.POSITIVE_INDEX, many or 2
    unfit = _unfit_columns(dataset, options)
    frame = dataset.table.infer_frame([name for name in dataset.other_columns if name not in unfit])
    schema, left_out = infer_schema(frame, unfit)
    rows = rows_of(frame, schema)
    holdout = hold_out(sample.outcomes, sample.times, sample.groups, options.seed)
    done, fits = count(1), (FOLDS + 1) * (2 if holdout else 1)

    def step() -> None:
        progress("Training", next(done) / fits)

    def fit(kept: Bools) -> tuple[object, Floats]:
        part, known, seed = frame[kept], sample.take(kept), options.seed
        labels, folds = known.outcomes, deal_folds(known.outcomes, known.groups, seed)
        weights = None if given is None else as_independent(given[kept], known.labels)
        tuned = training.tune(recipe, part, schema, labels, folds, seed, weights, classes=classes)
        scores = training.out_of_fold_scores(
            tuned, part, schema, labels, folds, seed, step, weights, classes=classes
        )
        estimator = training.fit_estimator(tuned, part, schema, labels, seed, weights, classes=classes)
        step()
        return estimator, scores

    progress("Training", 0)
    for_evaluation = np.empty((len(sample), many) if many else len(sample))
    if holdout is not None:
        earlier, for_evaluation[~holdout.rows] = fit(~holdout.rows)
        held_rows = [rows[index] for index in np.flatnonzero(holdout.rows)]
        for_evaluation[holdout.rows] = LibraryScorer(earlier, schema, outputs).score(held_rows)
    estimator, out_of_fold = fit(np.ones(len(sample), np.bool_))
    progress("Calibrating", None)
    spec, skops = artifacts.pack(estimator, schema, outputs, frame)
    scorer = artifacts.load_scorer(spec, skops)
    warnings = _weights_as_features(schema) if options.weight_column is None else ()
    spec = replace(spec, profiles=profile_of(schema, rows, sample.times))
    fitted = FittedEstimator(spec, skops, scorer, dataset.set_aside | left_out, tuple(warnings))
    scores = FitScores(out_of_fold, for_evaluation, scorer.score(rows), holdout)
    return store_fit(store, "train", dataset, scores, options, author, fitted)


def _weights_as_features(schema: FeatureSchema) -> Iterator[FitWarning]:
    for name in filter(roles.may_be_weights, schema.names):
        yield FitWarning(
            code="weight_is_feature",
            detail=f"{name!r} was taken as a feature. If it says how many cases each row stands for, name it "
            "with `weight_column`; if it does not, set `weight_column` to none.",
        )


def _unfit_columns(dataset: Dataset, options: FitOptions) -> dict[str, str]:
    """Returns the columns that a later case would not have, or would have only with values never seen."""
    table = dataset.table
    exported, wanted = own_columns(table.columns), set(map(table.find, options.reading.categories))
    keys = roles.repeated_keys(table, dataset.other_columns)
    unfit = {}
    for name in dataset.other_columns:
        if name == dataset.amount_column:
            continue
        if name in exported:
            unfit[name] = "was added by `calibrant export`"
        elif name in wanted:
            continue
        elif roles.is_index(table, column := table.column(name)) or name in keys:
            unfit[name] = "looks like an identifier"
        elif holds_dates(column):
            unfit[name] = "holds dates (name it with `time_column`, or turn it into a number of days)"
    return unfit
