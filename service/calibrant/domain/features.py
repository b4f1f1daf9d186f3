"""The inputs that an estimator takes, and how a request's values bind to them."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from types import NoneType
from typing import Any, Literal, NamedTuple

from calibrant.errors import FieldProblem, InvalidInput, pointer_to

Value = float | str | None
Row = list[Value]  # in schema order: a float or a category's text, and None for a gap

# Trees compare in float32, and scikit-learn refuses what overflows it.
LARGEST_NUMBER = 3.4e38
UNSEEN = "(a category never seen)"
_PLAIN_NUMBERS = {float, int, NoneType}


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Literal["number", "category"]
    categories: tuple[str, ...] = ()  # empty for free text, where no value counts as unseen
    accepts_gaps: bool = True  # False where the estimator itself would fail on one
    accepts_unseen: bool = True
    gap_words: tuple[str, ...] = ()  # in lower case; each is a gap, unless it is one of the categories
    gap_category: str | None = None  # what a gap is scored as, where the fit rows spelt gaps with a word

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Each known category under its own text, and in lower case where that is unambiguous."""
        folded: dict[str, list[str]] = {}
        for category in self.categories:
            folded.setdefault(category.strip().casefold(), []).append(category)
        unambiguous = {text: found[0] for text, found in folded.items() if len(found) == 1}
        # pandas writes a column of whole numbers as 3.0 once it has a gap.
        decimals = {f"{text}.0": text for text in self.categories if text.removeprefix("-").isdecimal()}
        bits = {"0": "false", "1": "true"} if set(self.categories) == {"false", "true"} else {}
        return bits | decimals | unambiguous | {category: category for category in self.categories}

    def known_as(self, text: str) -> str | None:
        known = self.spellings.get(text) or self.spellings.get(text.casefold())
        if known is None and self._only_whole_numbers and text.isdecimal():
            return self.spellings.get(text.lstrip("0") or "0")  # pandas reads the code 02134 as 2134
        return known

    @cached_property
    def _only_whole_numbers(self) -> bool:
        return all(text == "0" or (text.isdecimal() and text[0] != "0") for text in self.categories)

    def read(self, given: object) -> Value:
        """The value as a row holds it. Raises ValueError with the rule that was broken."""
        value = read_number(given) if self.kind == "number" else _read_category(self, given)
        if value is None and not self.accepts_gaps:
            raise ValueError("needs a value, because the estimator does not take missing ones")
        return value


def odd_values(feature: Feature) -> list[Value]:
    """The gap and the unseen category, as far as the feature takes them."""
    gap: list[Value] = [None] if feature.accepts_gaps else []
    return [*gap, UNSEEN] if feature.kind == "category" and feature.accepts_unseen else gap


class Bound(NamedTuple):
    row: Row
    unseen: list[str]  # features whose category the estimator never saw
    extra: list[str]  # keys that are no feature


class BoundRows(NamedTuple):
    rows: list[Row]
    unseen: dict[int, list[str]]  # by row, for those that have any


def category_text(value: object) -> str:
    """One spelling for a category, whether it came as JSON, as a typed column or as text."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", str(value).strip())


def read_number(value: object) -> float | None:
    """A finite number, or None for a gap. Raises ValueError with the rule that was broken."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    number = math.nan
    if type(value) in (int, float) or (isinstance(value, str) and "_" not in value):
        try:  # noqa: SIM105 - on the scoring path, where suppress() costs more than the conversion
            number = float(value)  # type: ignore[arg-type]
        except (ValueError, OverflowError):
            pass
    if not -LARGEST_NUMBER <= number <= LARGEST_NUMBER:
        raise ValueError("must be a finite number within 3.4e38; send null for a missing value")
    return number


def _read_category(feature: Feature, value: object) -> str | None:
    if isinstance(value, list | dict) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("must be text, a finite number, a boolean or null")
    text = "" if value is None else category_text(value)
    if text and (known := feature.known_as(text)) is not None:
        return known
    if not text or text.casefold() in feature.gap_words:
        return feature.gap_category
    if not feature.accepts_unseen:
        raise ValueError("is a category that the estimator never saw, and its encoder refuses those")
    return text


@dataclass(frozen=True)
class FeatureSchema:
    features: tuple[Feature, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def _name_set(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def _plan(self) -> list[tuple[str, dict[str, str] | None, Feature]]:
        return [(f.name, f.spellings if f.kind == "category" else None, f) for f in self.features]

    def bind(self, values: Mapping[str, object]) -> Bound:
        """Raises InvalidInput with a problem for each feature at fault, pointing under /features."""
        row: Row = []
        unseen: list[str] = []
        problems: list[FieldProblem] = []
        lowest, highest = -LARGEST_NUMBER, LARGEST_NUMBER
        for name, spellings, feature in self._plan:
            value = values.get(name)
            # The usual values are taken inline: the gate runs this loop for every stored case.
            if spellings is None:
                if (type(value) is float or type(value) is int) and lowest <= value <= highest:
                    row.append(value * 1.0)
                    continue
            elif type(value) is str and (category := spellings.get(value)):
                row.append(category)
                continue
            if value is None and feature.accepts_gaps and name in values:
                row.append(feature.gap_category)
                continue
            try:
                row.append(_read_unusual(feature, values, unseen))
            except ValueError as broken:
                problems.append(FieldProblem(pointer_to("features", name), f"Feature {name!r} {broken}."))
        if problems:
            raise InvalidInput(problems[0].detail, errors=problems)
        return Bound(row, unseen, self.extra_keys(values) if len(values) > len(row) else [])

    def extra_keys(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key not in self._name_set]

    def bind_all(self, records: Sequence[Mapping[str, object]]) -> BoundRows:
        """Binds a feature at a time. Raises KeyError if a record lacks one.

        Otherwise it raises what `bind` does for the first record at fault, whose index is `extra["item"]`.
        """
        # With one name alone, itemgetter would give no tuple.
        cells = zip(*map(itemgetter(*self.names, self.names[0]), records), strict=True)
        columns, faults = [], []
        unseen: dict[int, list[str]] = {}
        for feature, given in zip(self.features, cells, strict=False):
            try:
                columns.append(_read_column(feature, given, unseen))
            except _BadCell as bad:
                faults.append(bad.args[0])
        if faults:
            try:
                self.bind(records[min(faults)])
            except InvalidInput as error:
                error.extra["item"] = min(faults)
                raise
        return BoundRows(list(map(list, zip(*columns, strict=True))), unseen)


class _BadCell(Exception):
    """Its argument is the row."""


def _read_column(feature: Feature, given: Sequence[Any], unseen: dict[int, list[str]]) -> Sequence[Value]:
    """The usual values are read with no Python code for each."""
    values: list[Value]
    try:
        if feature.kind == "category":
            if all(values := list(map(feature.spellings.get, given))):
                return values
            return _read_rest(feature, given, values, unseen)
        kinds = set(map(type, given))
        plain = kinds <= _PLAIN_NUMBERS and (feature.accepts_gaps or NoneType not in kinds)
        if plain and math.hypot(*filter(None, given)) < LARGEST_NUMBER:  # false with a NaN
            return [None if each is None else each * 1.0 for each in given] if int in kinds else given
    except (TypeError, OverflowError):  # a list or an object, or a huge whole number
        pass
    return _read_rest(feature, given, [None] * len(given), unseen)


def _read_rest(
    feature: Feature, given: Sequence[Any], values: list[Value], unseen: dict[int, list[str]]
) -> list[Value]:
    """Fills in the rows that have no value yet."""
    codes: dict[int, Value] = {}  # categories often come as whole numbers
    for row, cell in enumerate(given):
        if values[row]:
            continue
        if cell is None and feature.accepts_gaps:
            values[row] = feature.gap_category
            continue
        try:
            if type(cell) is not int:
                value = feature.read(cell)
            elif (value := codes.get(cell)) is None:
                value = codes[cell] = feature.read(cell)
        except ValueError:
            raise _BadCell(row) from None
        if _is_unseen(feature, value):
            unseen.setdefault(row, []).append(feature.name)
        values[row] = value
    return values


def _is_unseen(feature: Feature, value: Value) -> bool:
    return bool(feature.categories) and value is not None and value not in feature.spellings


def _read_unusual(feature: Feature, values: Mapping[str, object], unseen: list[str]) -> Value:
    if feature.name not in values:
        raise ValueError("is required; send null for a missing value")
    value = feature.read(values[feature.name])
    if _is_unseen(feature, value):
        unseen.append(feature.name)
    return value
