"""`register --score-column`: a version that calibrates the scores of a model that runs elsewhere."""

from calibrant.operations.progress import Progress, silently
from calibrant.operations.registry.dataset import Data, read_dataset
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.versions import Scored, store_fit
from calibrant.schemas.fitting import FitReport
from calibrant.stats.splits import hold_out
from calibrant.storage.database import Database


def register_scores(
    database: Database,
    data: Data,
    score_column: str,
    options: FitOptions,
    author: Author,
    progress: Progress = silently,
) -> FitReport:
    progress("Reading", None)
    dataset = read_dataset(database, data, options, score_column=score_column)
    column, sample, scores = dataset.table.find(score_column), dataset.sample, dataset.rows.scores
    assert scores is not None
    progress("Calibrating", None)
    holdout = hold_out(sample.labels, sample.times, sample.groups, options.seed)
    scored = Scored("register", scores, scores, scores, holdout, score_column=column)
    return store_fit(database, dataset, scored, options, author)
