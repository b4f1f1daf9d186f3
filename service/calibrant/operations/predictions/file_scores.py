"""A file's scores: from an estimator, or from a column."""

from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.estimator import Scorer
from calibrant.domain.features import Row
from calibrant.domain.version import Version
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.scores import first_unscorable


def score_rows(scorer: Scorer, rows: list[Row], row_numbers: Ints) -> Floats:
    try:
        return scorer.score(rows)
    except InvalidInput:
        row = row_numbers[first_unscorable(scorer, rows)]
        raise InvalidInput(
            f"The estimator has no finite score for row {row}; check its values.", code="unscorable_features"
        ) from None


def read_scores(table: Table, column: str, version: Version) -> Floats:
    scores = table.scores(column, required=True)
    if version.calibrator.bounded:
        rule = f"must lie in [0, 1], as the scores did that version {version.number} was fitted on"
        table.column(column).refuse_any((scores < 0) | (scores > 1), rule)
    return scores
