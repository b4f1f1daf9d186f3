"""The features that `train` takes from a table, and a table's rows as a scorer takes them.

A *typed frame* has float64 number columns with NaN gaps, and object columns of `str` with None gaps.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from calibrant.domain.features import LARGEST_NUMBER, Feature, FeatureSchema, Row
from calibrant.errors import InvalidInput
from calibrant.values.names import GAP_WORDS

# Histogram boosting takes 255 categories a feature. Rarer ones are treated as unseen, in training too.
MAX_CATEGORIES = 250
# In fewer rows than this, honest columns are all distinct or consecutive by chance.
_ROWS_TO_JUDGE_BY_VALUES = 20
_KEY_WORDS = frozenset({"id", "uuid", "guid", "key", "index", "idx", "rowid", "rownum", "unnamed"})
# "account_number" is a key and "number_of_calls" is not, so these count only as the last word.
_KEY_ENDINGS = frozenset({"no", "nr", "num", "number", "code", "ref"})
_MEASURE_WORDS = frozenset({
    "age", "amount", "balance", "cents", "cost", "count", "days", "income", "price", "revenue", "salary",
    "score", "tenure", "total", "value",
})  # fmt: skip
_DIGITS_OF_ISSUED_NUMBER = 8
_GAPS_TO_LEARN = 20  # the smallest leaf of a boosted tree
_LONGEST_CYCLE = 366  # a day of the year also counts up and starts again
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def infer_schema(
    frame: pd.DataFrame, absent: dict[str, str] | None = None
) -> tuple[FeatureSchema, dict[str, str]]:
    """The usable columns of a typed frame, and for each of the others a phrase that says why it is left out.

    Pass only candidate features: not the target, time or group column. `absent` has the reasons for any
    that the caller has left out already.
    """
    features, left_out = [], dict(absent or {})
    for name, column in frame.items():
        if reason := _reason_to_leave_out(name, column):
            left_out[name] = reason
        elif _holds_numbers(column):
            features.append(Feature(name, "number"))
        else:
            feature = Feature(name, "category", common_categories(column))
            features.append(with_gap_words(feature, column, knows_gaps=column.isna().sum() >= _GAPS_TO_LEARN))
    if not features:
        reasons = "; ".join(f"{name!r} {reason}" for name, reason in left_out.items())
        raise InvalidInput(
            f"No column is left to learn from{f' ({reasons})' if reasons else ''}. Add columns that describe "
            "each case, or register existing scores with `score_column`."
        )
    return FeatureSchema(tuple(features)), left_out


def with_gap_words(feature: Feature, column: pd.Series, *, knows_gaps: bool) -> Feature:
    """Makes `NA` and null score alike, whichever of them the estimator learnt.

    An estimator that learnt both keeps them apart, since `NA` may then be Namibia.
    """
    feature = replace(feature, gap_words=GAP_WORDS)
    learnt = [each for each in feature.categories if each.casefold() in feature.gap_words]
    if knows_gaps or not learnt:
        return feature
    return replace(feature, gap_category=max(learnt, key=lambda each: (column == each).sum()))


def common_categories(column: pd.Series) -> tuple[str, ...]:
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return tuple(sorted(counts.index[:MAX_CATEGORIES]))


def _holds_numbers(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "f")


def _reason_to_leave_out(name: str, column: pd.Series) -> str | None:
    present = column.dropna()
    distinct = present.nunique()
    if distinct == 0:
        return "is empty"
    if distinct == 1 and len(present) == len(column):
        return "has the same value in every row"
    if _holds_numbers(column):
        is_identifier = _is_serial_number(name, present.to_numpy(), distinct)
    else:
        can_tell = len(present) >= _ROWS_TO_JUDGE_BY_VALUES or _is_named_as_key(name)
        is_identifier = can_tell and distinct > 0.9 * len(present)
    return "looks like an identifier" if is_identifier else None


def _is_serial_number(name: str, values: np.ndarray, distinct: int) -> bool:
    if np.any(values != np.floor(values)):
        return False
    if distinct > _LONGEST_CYCLE and np.mean(np.diff(values) == 1) > 0.99 and not _is_measure(name):
        return True  # a counter that starts again, as after joining two tables
    if _is_named_as_key(name):
        return distinct > 0.9 * len(values)
    if distinct < max(len(values), _ROWS_TO_JUDGE_BY_VALUES) or _is_measure(name):
        return False
    # Amounts this dense would collide: only a counter fills half of its range without one repeat.
    is_counter = np.ptp(values) < 2 * distinct
    # Amounts spread over orders of magnitude, while issued numbers all have one length.
    shortest, longest = (len(f"{end:.0f}") for end in (values.min(), values.max()))
    return bool(is_counter or shortest == longest >= _DIGITS_OF_ISSUED_NUMBER)


def _is_measure(name: str) -> bool:
    return not _MEASURE_WORDS.isdisjoint(_words(name))


def _is_named_as_key(name: str) -> bool:
    words = _words(name)
    return not name.strip() or (bool(words) and words[-1] in _KEY_WORDS | _KEY_ENDINGS) or words[:1] == ["id"]


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def rows_of(frame: pd.DataFrame, schema: FeatureSchema) -> list[Row]:
    """What `schema.bind` gives for each row of a typed frame; other columns are ignored.

    Raises InvalidInput naming the column and the row, counted from 1 among the frame's rows.
    """
    return list(map(list, zip(*(column.tolist() for column in columns_of(frame, schema)), strict=True)))


def columns_of(frame: pd.DataFrame, schema: FeatureSchema) -> list[np.ndarray]:
    """The values of `rows_of`, as one object array a feature."""
    if missing := [name for name in schema.names if name not in frame.columns]:
        raise InvalidInput(f"The file lacks columns that the model needs: {', '.join(map(repr, missing))}.")
    return [_bound_column(frame[feature.name], feature) for feature in schema.features]


def _bound_column(column: pd.Series, feature: Feature) -> np.ndarray:
    if feature.kind == "number" and _holds_numbers(column):
        numbers = column.to_numpy()
        gaps = np.isnan(numbers)
        if (feature.accepts_gaps or not gaps.any()) and not (np.abs(numbers) > LARGEST_NUMBER).any():
            bound: np.ndarray = numbers.astype(object)
            bound[gaps] = None
            return bound
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    bound = np.empty(len(distinct), dtype=object)
    for code, value in enumerate(distinct.tolist()):
        try:
            bound[code] = feature.read(None if pd.isna(value) else value)
        except ValueError as broken:
            row = int(np.argmax(codes == code)) + 1
            raise InvalidInput(
                f"Column {feature.name!r}, data row {row}, {broken}.", value=None if pd.isna(value) else value
            ) from None
    return bound[codes]  # type: ignore[no-any-return]


def lenient(schema: FeatureSchema) -> FeatureSchema:
    """The same features, taking gaps and unseen categories, for rows that are compared and never scored."""
    return FeatureSchema(tuple(replace(f, accepts_gaps=True, accepts_unseen=True) for f in schema.features))
