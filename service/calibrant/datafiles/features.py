"""Whether a column holds numbers or categories, and how its categories are spelled."""

import re
import unicodedata
from collections import Counter

import pyarrow.compute as pc

from calibrant.datafiles.column import Column
from calibrant.datafiles.numbers import has_marks, look_like_numbers, tidied
from calibrant.domain.arrays import Bools
from calibrant.domain.features import Feature
from calibrant.values.names import GAP_WORDS, folded
from calibrant.values.numbers import without_zero_fraction

_TOO_LONG_FOR_A_FLOAT = r"\d{17,}"
_WITH_UNIT = r"^[+-]?(?P<before>\p{Sc}?) ?[+-]?\d[\d.,' ]*(?P<after>[\pL\p{Sc}%°][\pL/]{0,7}\.?)?$"
# "36 months" and "60 months" serve well as categories. Many such values are a measurement.
_FEW_CATEGORIES = 12
_REMEDY = "or pass `category` if the column holds categories"

_YEAR, _MONTH, _DAY = r"(?:1[89]|2[01]|99)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_CLOCK = r"[T ,_:]+\d\d?[:.]\d.*"
_DAYS = (
    rf"{_YEAR}[-/.年] ?{_MONTH}[-/.月] ?{_DAY}日?",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}",
    rf"{_DAY}/{_DAY}/\d\d",  # with points or dashes, a short year could be a release or a code
    rf"{_DAY}(?:st|nd|rd|th|\.)?[- /]?{_MONTH_NAME},?[- /]?(?:{_YEAR}|\d\d)",
    rf"{_MONTH_NAME} +{_DAY}(?:st|nd|rd|th)?,?(?: [\d:.]+(?: [a-z]+)?)? {_YEAR}(?: [a-z]+)?",
    rf"{_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:T\d{{4,6}}Z?|\.0)?",
)
_DATE = rf"(?:[a-z]+,? )?(?:{'|'.join(_DAYS)})(?:{_CLOCK})?|{_DAY}[-.]{_DAY}[-.]\d\d{_CLOCK}"
# Unix times in seconds to nanoseconds, and spreadsheets' days, are told from amounts only by their name.
_TIME_AS_NUMBER = r"[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?|[34]\d{4}(?:\.\d+)?"
_NAMED_AS_TIME = re.compile(
    r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|ts|dt|at|epoch)$|^date[\W_])|[a-z](?:Date|At)$"
)
_DATED_SHARE = 0.7


def holds_numbers(column: Column) -> bool:
    """Refuses a column that is mostly numbers and partly not, since either reading would hide a mistake."""
    tidy = tidied(column)
    filled, numeric = ~tidy.gaps, look_like_numbers(tidy)
    if not filled.any():
        return bool(column.gaps.all())
    if not has_marks(tidy).any() and _holds_codes(tidy):
        return False
    if 2 * numeric.sum() > filled.sum() or _mostly_placeholders(tidy, numeric):
        column.refuse_any(
            filled & ~numeric,
            f"is not a number, unlike the column's other values; correct it, leave it blank, {_REMEDY}",
        )
        return True
    _refuse_units(tidy)
    return False


def _distinct_count(column: Column, rows: Bools) -> int:
    return int(pc.count_distinct(column.cells.filter(rows)).as_py())


def _holds_codes(tidy: Column) -> bool:
    filled, padded = ~tidy.gaps, tidy.matches(r"0\d+")
    if not padded.any():
        return bool(2 * tidy.matches(_TOO_LONG_FOR_A_FLOAT).sum() > filled.sum())
    width = pc.min(pc.utf8_length(tidy.cells.filter(padded))).as_py()
    # Codes are padded to one width. A stray 007 among 5 and 12 is not, unless the column is of identifiers.
    unpadded = tidy.matches(rf"\d{{1,{min(width, 100) - 1}}}")
    distinct = _distinct_count(tidy, filled)
    stray = padded.sum() == 1 or distinct > _FEW_CATEGORIES
    if stray and unpadded.sum() > padded.sum() and distinct < filled.sum():
        tidy.refuse_any(
            padded, f"has a leading zero, unlike the column's other numbers; remove it, {_REMEDY}"
        )
    return True


def _mostly_placeholders(tidy: Column, numeric: Bools) -> bool:
    """Many different numbers, outnumbered by a few words such as "unknown"."""
    return _distinct_count(tidy, numeric) > max(_FEW_CATEGORIES, 2 * _distinct_count(tidy, ~numeric))


def _refuse_units(tidy: Column) -> None:
    distinct = tidy.cells.drop_null().unique()
    if len(distinct) <= _FEW_CATEGORIES:
        return
    parts = pc.extract_regex(distinct, _WITH_UNIT).drop_null()
    units = Counter(pc.binary_join_element_wise(parts.field("before"), parts.field("after"), "").to_pylist())
    del units[""]
    if 2 * max(units.values(), default=0) > len(distinct):
        tidy.refuse_any(
            tidy.matches(_WITH_UNIT) & ~look_like_numbers(tidy),
            f"is a number with a unit; remove the unit from the column, {_REMEDY}",
        )


def holds_dates(column: Column) -> bool:
    """By their look alone, so that an odd clock or zone, or a stray word, does not hide them."""
    column = column.without_gap_words()
    is_named = _NAMED_AS_TIME.search(column.name) is not None
    dated = column.matches(f"(?i:{_DATE}|{_TIME_AS_NUMBER})" if is_named else f"(?i:{_DATE})")
    # Words such as "never" may fill most rows, so the distinct texts are counted.
    return _distinct_count(column, dated) > _DATED_SHARE * _distinct_count(column, ~column.gaps)


def category_key(text: str) -> str:
    """Letter case tells codes apart (m and M, aB3 and Ab3), but not words."""
    text = unicodedata.normalize("NFC", text)
    is_word = len(text) > 2 and not any(map(str.isdigit, text))
    if is_word and text in (text.lower(), text.upper(), text.title(), text.capitalize()):
        return folded(text)
    return text


def infer_categories(column: Column) -> list[str | None]:
    """Spellings of one category become its commonest; booleans are spelled as in JSON."""
    counts = Counter(column.counts())
    spellings: dict[str, str] = {}
    for text, _ in counts.most_common():
        spellings.setdefault(category_key(text), unicodedata.normalize("NFC", text))
    if spellings.keys() <= {"true", "false"}:
        return column.read_each(category_key)
    return column.read_each(lambda text: spellings[category_key(text)])


def match_categories(column: Column, feature: Feature) -> list[str | None]:
    """Known categories in the feature's own spelling; others as they are."""
    known = {category_key(category): category for category in feature.categories} | feature.spellings

    def read(text: str) -> str | None:
        for spelling in (text, text.casefold(), category_key(text), without_zero_fraction(text)):
            if category := known.get(spelling) or feature.known_as(spelling):
                return category
        if feature.categories and feature.accepts_gaps and text.lower() in GAP_WORDS:
            return None  # as pandas read it for an estimator that does not know the word
        if not feature.accepts_unseen:
            raise ValueError("is a category that the estimator never saw, and its encoder refuses those")
        return text

    return column.read_each(read)
