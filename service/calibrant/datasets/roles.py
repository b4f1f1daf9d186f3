"""Columns that describe the rows and not the cases: weights, counts, repeated ids and a saved index."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from calibrant.datafiles.column import Column
from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.errors import InvalidInput
from calibrant.values.names import Columns, name_key

# These are matched against a name in lower case with no word breaks.
_WEIGHT = r"(?:weights?|wts?|wgts?|wght|w)"
_SAMPLING_WEIGHT = re.compile(
    rf"\.?(?:sampl(?:e|ing)|case|row|obs|observation|instance|example|class|survey|design|importance|ip|ipt"
    rf"|propensity|selection|inverseprobability|freq)\.?{_WEIGHT}(?:col)?|[pf]weights?|weightcol|\(weights\)"
)
_ANY_WEIGHT = re.compile(_WEIGHT)
# BigQuery calls a count f0_, DuckDB count_star(), pandas size or 0, and a pivot table Count of id.
_COUNT = re.compile(
    r"n|f0|0|size|f(?:req)?weights?|freq|frequency|(?:n|num|numberof)?(?:rows|cases|obs)"
    r"|(?:row|case)?(?:cnt|counts?)|count(?:star|\(|of).*"
)
_PEOPLE = "customer|user|patient|member|person|participant|borrower|subscriber|employee"
_HOLDERS = f"{_PEOPLE}|client|subject|cust|household|account|acct|visitor"
# These name a kind of thing as often as one thing, so only their number tells.
_THINGS = "card|policy|loan|contract|device|session|case"
# Later cases have the same shops and products, so an estimator may learn them.
_CATALOGUE = (
    "shop|store|branch|merchant|product|item|sku|brand|campaign|channel|plan|category|type|segment|"
    "zip|zipcode|postcode|city|region|state|country"
)
_KEY = r"(?:id|uuid|guid|key|no|nr|num|number|ref|hash)"
_HOLDER_KEY = re.compile(rf".*(?:{_HOLDERS})\.?{_KEY}|id\.?(?:{_HOLDERS})|id|uuid|guid|uid")
_HOLDER = re.compile(rf"{_PEOPLE}|email|username")
_THING_KEY = re.compile(rf".*(?:{_THINGS})\.?{_KEY}|id\.?(?:{_THINGS})|client|subject")
_CATALOGUE_KEY = re.compile(rf".*(?:{_CATALOGUE})\.?id|id\.?(?:{_CATALOGUE})")
# This one needs the word breaks, or `paid` would match.
_OTHER_KEY = re.compile(r"(?i:.*[\W_](?:id|uuid|guid)|id[\W_].*)|.*[a-z](?:Id|ID)")
# What Calibrant, pandas, Dask, Polars and R call a column that had no name, also once another has renamed it.
_UNNAMED = re.compile(
    r"column \d+|_*unnamed[:._ ]*\d[\d._]*|__index_level_\d+__|__null_dask_index__|\.\.\.\d+|row[._]?names?",
    re.IGNORECASE,
)
# The same from pandas, R, data.table, Spark, BigQuery, DuckDB and Excel, but a feature may be called so too.
_INDEX = re.compile(r"index|level_\d+", re.IGNORECASE)
_NUMBERED = re.compile(r"(?i:_c0|int64_field_0|column_?(?:0+|1))|X(?:\.?1)?|V1")
_NEXT_NUMBERED = re.compile(r"Y|X\.?2|V2|(?i:_c1|[a-z0-9]+_field_1|column_?0*2)")

_MANY = 20  # distinct values
_FEWEST_HOLDERS = ((_HOLDER_KEY, 10), (_HOLDER, _MANY), (_THING_KEY, 2 * _MANY))  # 10 is two for each fold
_TOO_MANY_TO_LEARN = 1000
_ROWS_TO_LEARN_A_VALUE = 20
_LEAST_WHOLE = 0.3  # of an index; a measurement with one decimal has a tenth
_ROWS_A_NUMBER = 5  # at most, in a shuffled index
_FEW_WEIGHTS = 6
_ROWS_MISSED = 5
_NO_COLUMN = "none"


def named(table: Table | Columns, option: str | None) -> str | None:
    """The column that an option names. `none` says that there is none, unless a column has that name."""
    if option is None or (option.casefold() == _NO_COLUMN and table.find_optional(option) is None):
        return None
    return table.find(option)


def readable(table: Table, names: Iterable[str]) -> Iterator[Column]:
    """Nobody asked for these columns, so one that cannot be read is no error."""
    for name in names:
        with suppress(InvalidInput):
            yield table.column(name)


def numbered(column: Column) -> Ints:
    """Equal cells get one number, from 0. A gap gets a number of its own."""
    encoded = column.without_gap_words().cells.dictionary_encode()
    codes = np.array(encoded.indices.fill_null(-1), np.int64)
    codes[codes < 0] = len(encoded.dictionary) + np.arange((codes < 0).sum())
    return codes


def patterns(table: Table, names: Iterable[str]) -> Ints:
    """Rows that are equal in these columns get one number, from 0. Row numbers and ids are passed over."""
    pattern = np.zeros(len(table), np.int64)
    for column in readable(table, names):
        if is_index(table, column) or (is_named_as_key(column.name) and _distinct(column) == len(table)):
            continue
        codes = np.array(column.cells.dictionary_encode(null_encoding="encode").indices, np.int64)
        pattern = pd.factorize(pattern * (codes.max() + 1) + codes)[0]
        if pattern.max() == len(table) - 1:
            break
    return pattern


def repeat_by_chance(table: Table, names: Iterable[str], pattern: Ints) -> bool:
    """Whether the columns have so few values that different cases are often equal in all of them."""

    def chance_of_a_match(codes: Ints) -> float:
        return float(((np.bincount(codes) / len(codes)) ** 2).sum())

    chances = [chance_of_a_match(patterns(table, [name])) for name in names]
    are_coarse = min(chances, default=1) > len(table) ** -0.5
    return bool(are_coarse and np.prod(chances) > chance_of_a_match(pattern) / 2)


def is_index(table: Table, column: Column) -> bool:
    """Row numbers that were saved with a table. Joining or resampling tables makes them repeat."""
    is_unnamed = _UNNAMED.fullmatch(column.name)
    is_alone = _NUMBERED.fullmatch(column.name) and not any(map(_NEXT_NUMBERED.fullmatch, table.columns))
    if not (is_unnamed or is_alone or _INDEX.fullmatch(column.name)):
        return False
    # R tells the names of resampled rows apart as 7, 7.1 and 7.2.
    are_numbers, are_whole = column.matches(r"\d+(?:\.\d+)?").all(), column.matches(r"\d+(?:\.0)?")
    if (distinct := _distinct(column)) < _MANY or not are_numbers or are_whole.mean() <= _LEAST_WHOLE:
        return False
    counts_up = (np.diff(column.cells.cast("float64").to_numpy()) == 1).mean() > 0.5
    return bool(is_unnamed or counts_up or len(table) <= _ROWS_A_NUMBER * distinct)


def repeated_keys(table: Table, names: Iterable[str]) -> list[str]:
    """The ids of customers and the like that have several rows, the best to group by first."""
    found = []
    for column in readable(table, filter(is_named_as_key, names)):
        filled = column.without_gap_words()
        distinct, rows, key = _distinct(filled), int((~filled.gaps).sum()), name_key(column.name)
        if distinct == rows or _CATALOGUE_KEY.fullmatch(key) or column.matches(r".*\d[.,]\d*[1-9]\d*").all():
            continue
        is_holder = any(distinct >= fewest for kind, fewest in _FEWEST_HOLDERS if kind.fullmatch(key))
        if is_holder or distinct > min(_TOO_MANY_TO_LEARN, max(2 * _MANY, rows / _ROWS_TO_LEARN_A_VALUE)):
            found.append((not is_holder, distinct, column.name))
    return [name for *_, name in sorted(found)]


def _distinct(column: Column) -> int:
    return len(column.cells.drop_null().unique())


def is_named_as_key(name: str) -> bool:
    key = name_key(name)
    return bool(_OTHER_KEY.fullmatch(name)) or any(kind.fullmatch(key) for kind, _ in _FEWEST_HOLDERS)


def read_weights(table: Table, name: str) -> Floats:
    weights = table.numbers(name, required=True)
    table.column(name).refuse_any(weights < 0, "a weight must not be negative")
    return weights


def are_counts(
    table: Table, name: str, weights: Floats, labels: Bools | Ints, others: Sequence[str], share: float
) -> bool:
    """Whether the cases that a row stands for were all seen, as after GROUP BY, and not sampled."""
    if (weights != np.floor(weights)).any():
        return False
    return bool(_COUNT.fullmatch(name_key(name))) or _is_tally(table, labels, others, share)


def _is_tally(table: Table, labels: Bools | Ints, others: Sequence[str], share: float) -> bool:
    """No row repeats, while many differ from another only in their label."""
    pattern = patterns(table, others)
    distinct = len(np.unique((int(labels.max()) + 1) * pattern + labels))
    # A sample holds both rows of a pair only by chance.
    fewest_pairs = len(table) / 10 if share == 1 else max(share * len(table) / 10, _MANY)
    return distinct == len(table) and len(table) - (pattern.max() + 1) > fewest_pairs


def ask_about_weights(
    table: Table,
    candidates: Sequence[str],
    labels: Bools | Ints,
    scores: Floats | None,
    inputs: Sequence[str],
    share: float,
) -> None:
    """Stops at a column that seems to weight the rows. `inputs` are the columns that describe a case."""
    for name in filter(is_named_as_weight, candidates):
        key = name_key(name)
        try:
            values = read_weights(table, name)
        except InvalidInput:
            if not _SAMPLING_WEIGHT.fullmatch(key):
                continue
        else:
            others = [each for each in inputs if each != name]
            if np.ptp(values) == 0 or not (
                _SAMPLING_WEIGHT.fullmatch(key)
                or (_ANY_WEIGHT.fullmatch(key) and _look_like_weights(values, labels, scores))
                or ((values == np.floor(values)).all() and _is_tally(table, labels, others, share))
            ):
                continue
        raise InvalidInput(
            f"Does column {name!r} say how many cases each row stands for? If so, name it with "
            f"`weight_column`. If it is an ordinary column, add `weight_column` {_NO_COLUMN}.",
            code="weights_unclear",
        )


def is_named_as_weight(name: str) -> bool:
    return any(pattern.fullmatch(name_key(name)) for pattern in (_SAMPLING_WEIGHT, _ANY_WEIGHT, _COUNT))


def may_be_weights(name: str) -> bool:
    return bool(_ANY_WEIGHT.fullmatch(name_key(name)))


def _look_like_weights(values: Floats, labels: Bools | Ints, scores: Floats | None) -> bool:
    """A body's or a parcel's weight takes the same values in both classes, and does not mend the scores."""
    for side in (labels == each for each in np.unique(labels)):
        own = np.unique(values[side])
        # Were the column a feature, this many rows of the class would have the values that it lacks.
        if len(own) <= _FEW_WEIGHTS and (~np.isin(values, own)).mean() * side.sum() >= _ROWS_MISSED:
            return True
    if abs(values.mean() - 1) < 1e-3:
        return True
    if scores is None or scores.min() < 0 or scores.max() > 1:
        return False
    errors = labels - scores
    plain, weighted = abs(errors.mean()), abs(np.average(errors, weights=values))
    return bool(plain > 3 * errors.std() / np.sqrt(len(errors)) and weighted < plain / 2)
