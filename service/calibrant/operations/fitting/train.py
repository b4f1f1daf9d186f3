"""`train`: from a table to a stored version with an estimator."""

from itertools import count

import numpy as np

from calibrant.datafiles.dates import holds_dates
from calibrant.domain.arrays import Bools, Floats
from calibrant.estimators import artifacts, training
from calibrant.estimators.library_scorer import LibraryScorer
from calibrant.estimators.schema import infer_schema, rows_of
from calibrant.operations.author import Author
from calibrant.operations.export import own_columns
from calibrant.operations.fitting.dataset import Data, Dataset, read_dataset
from calibrant.operations.fitting.options import FitOptions
from calibrant.operations.fitting.versions import Packed, Scored, store_fit
from calibrant.operations.progress import Progress, silently
from calibrant.schemas.fitting import FitReport
from calibrant.stats.splits import FOLDS, deal_folds, hold_out
from calibrant.storage.database import Database


def train(
    database: Database,
    data: Data,
    options: FitOptions,
    author: Author,
    recipe: training.Recipe = "boosting",
    progress: Progress = silently,
) -> FitReport:
    """Runs the whole recipe twice: without the held-out rows to evaluate it, then on all rows to keep."""
    progress("Reading", None)
    dataset = read_dataset(database, data, options)
    sample = dataset.sample
    unfit = _unfit_columns(dataset, options)
    frame = dataset.table.infer_frame([name for name in dataset.other_columns if name not in unfit])
    schema, left_out = infer_schema(frame, unfit)
    rows = rows_of(frame, schema)
    holdout = hold_out(sample.labels, sample.times, sample.groups, options.seed)
    done, fits = count(1), (FOLDS + 1) * (2 if holdout else 1)

    def step() -> None:
        progress("Training", next(done) / fits)

    def fit(kept: Bools) -> tuple[object, Floats]:
        part, known, seed = frame[kept], sample.take(kept), options.seed
        folds = deal_folds(known.labels, known.groups, seed)
        tuned = training.tune(recipe, part, schema, known.labels, folds, seed)
        scores = training.out_of_fold_scores(tuned, part, schema, known.labels, folds, seed, step)
        estimator = training.fit_estimator(tuned, part, schema, known.labels, seed)
        step()
        return estimator, scores

    progress("Training", 0)
    for_trial = np.empty(len(sample))
    if holdout is not None:
        rehearsal, for_trial[~holdout.rows] = fit(~holdout.rows)
        held_rows = [rows[index] for index in np.flatnonzero(holdout.rows)]
        for_trial[holdout.rows] = LibraryScorer(rehearsal, schema, training.POSITIVE_INDEX).score(held_rows)
    estimator, out_of_fold = fit(np.ones(len(sample), np.bool_))
    progress("Calibrating", None)
    spec, skops = artifacts.pack(estimator, schema, training.POSITIVE_INDEX, frame)
    packed = Packed(spec, skops, artifacts.load_scorer(spec, skops))
    scored = Scored(
        "train",
        out_of_fold,
        for_trial,
        packed.scorer.score(rows),
        holdout,
        packed,
        left_out=dataset.set_aside | left_out,
    )
    return store_fit(database, dataset, scored, options, author)


def _unfit_columns(dataset: Dataset, options: FitOptions) -> dict[str, str]:
    """Those that a later case would not have, or would have only with values never seen."""
    table = dataset.table
    exported, wanted = own_columns(table.columns), set(map(table.find, options.reading.categories))
    unfit = {}
    for name in dataset.other_columns:
        if name in exported:
            unfit[name] = "was added by `calibrant export`"
        elif name not in wanted and holds_dates(table.column(name)):
            unfit[name] = "holds dates (make it the --time-column, or turn it into a number of days)"
    return unfit
