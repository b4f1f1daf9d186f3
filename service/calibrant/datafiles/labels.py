"""A target's classes, and columns of labels."""

import re
from collections import Counter
from difflib import get_close_matches

from calibrant.datafiles.column import Column
from calibrant.errors import InvalidInput
from calibrant.values.ids import refuse_control_characters
from calibrant.values.labels import (
    FALSE_WORDS,
    MAX_CLASSES,
    TRUE_WORDS,
    Classes,
    ClassNames,
    evident_positive,
    label_key,
)
from calibrant.values.names import GAP_WORDS, folded
from calibrant.values.numbers import without_zero_fraction

_KNOWN = TRUE_WORDS | FALSE_WORDS
# Beside two classes, values with under this share of the rows are strays. Beside yes and no, twice that.
_STRAY_SHARE = 0.05
_FEWEST_ROWS = 5  # of a class, on average; with fewer, the values are more likely ids
_MOST_UNEVEN_CODES = 10  # more whole numbers than this are a count or an age, unless all are common
_NUMBER = re.compile(r"[+-]?[\d.,]*\d(?:e[+-]?\d+)?")
_MISSPELT = 0.85  # difflib's ratio: a letter dropped or added, but not type_a for type_b


def _tally(column: Column) -> tuple[Counter[str], dict[str, str]]:
    """Returns the rows of each distinct value, and its commonest spelling."""
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for text, count in Counter(column.counts()).most_common():
        counts[label_key(text)] += count
        names.setdefault(label_key(text), without_zero_fraction(text))
    return counts, names


def _likeliest_pair(counts: Counter[str], wanted: str | None) -> list[str]:
    """A stray value can outnumber a rare class, so the names that are known to be classes go first."""
    return sorted(counts, key=lambda key: (key != wanted, key not in _KNOWN, -counts[key]))[:2]


def spellings_in(column: Column) -> list[str]:
    """Returns each distinct value as it is most often spelt."""
    return list(_tally(column)[1].values())


def many_classes(column: Column, positive: str | None = None) -> tuple[str, ...]:
    """Returns the classes of a target that plainly has more than two, in order, and otherwise none."""
    counts, names = _tally(column)
    rows, pair = counts.total(), _likeliest_pair(counts, positive and label_key(positive))
    if len(counts) < 3 or rows < _FEWEST_ROWS * len(counts):
        return ()
    is_yes_and_no = len(TRUE_WORDS & counts.keys()) == len(FALSE_WORDS & counts.keys()) == 1
    pairs = [pair, _KNOWN] if positive else [[key for key, _ in counts.most_common(2)], _KNOWN]
    others = rows - max(sum(counts[key] for key in each) for each in pairs)
    if others < max(_FEWEST_ROWS, _STRAY_SHARE * (1 + is_yes_and_no) * rows) or _are_quantities(counts):
        return ()
    if len(counts) <= MAX_CLASSES:
        column.read_each(lambda text: _check_spelling(text, counts, names))
    return tuple(sorted(names.values(), key=lambda name: (len(name) * name.isdigit(), name.casefold())))


def _are_quantities(counts: Counter[str]) -> bool:
    """Numbers are classes only as codes: whole, with none skipped, and from -1, 0 or 1."""
    numbers = [key for key in counts if _NUMBER.fullmatch(key)]
    if len(numbers) <= len(counts) / 2:
        return False
    are_codes = any(counts.keys() == set(map(str, range(at, at + len(counts)))) for at in (-1, 0, 1))
    are_even = min(counts.values()) * _FEWEST_ROWS * len(counts) >= counts.total()
    return not (are_codes and (are_even or len(counts) <= _MOST_UNEVEN_CODES))


def _check_spelling(text: str, counts: Counter[str], names: dict[str, str]) -> None:
    """A model keeps its classes for good, so a slip must not become one."""
    refuse_control_characters(text)
    key = label_key(text)
    if counts[key] < max(_FEWEST_ROWS, counts.total() / 1000):
        digits = re.findall(r"\d", key)
        commoner = [
            each for each in counts if counts[each] > 10 * counts[key] and re.findall(r"\d", each) == digits
        ]
        for near in get_close_matches(key, commoner, 1, _MISSPELT):
            raise ValueError(f"looks like a misspelling of the class {names[near]!r}; correct such rows")


def find_classes(column: Column, positive: str | None) -> Classes:
    """Each class is named by its commonest spelling. Of many classes, `positive` is set against the rest."""
    column.require_values()
    if 0 < len(many := many_classes(column, positive)) <= MAX_CLASSES:
        return against_the_rest(many, positive, column.name)
    counts, names = _tally(column)
    wanted = None if positive is None else label_key(positive)
    pair = _likeliest_pair(counts, wanted)
    column.read_each(lambda text: _check_class(text, pair, len(counts)))
    if len(pair) < 2:
        raise InvalidInput(
            f"Column {column.name!r} must hold both classes; add rows of the other one.",
            value=next(iter(names.values()), None),
        )
    wanted = evident_positive(*pair) if wanted is None else wanted
    if wanted not in pair:
        raise InvalidInput(
            f"`positive` must name one of the two classes in column {column.name!r}; "
            "it is inferred only for 1, true and yes.",
            value=" or ".join(sorted(names.values())),
        )
    pair.remove(wanted)
    return Classes(positive=names[wanted], negative=names[pair[0]])


def against_the_rest(names: tuple[str, ...], positive: str | None, target: str) -> Classes:
    if positive is None or (index := ClassNames(names).index(positive)) is None:
        raise InvalidInput(
            f"Column {target!r} has {len(names)} classes, and one score is for one of them against the rest. "
            "`positive` must name that one.",
            value=", ".join(names),
        )
    return Classes(names[index], f"not {names[index]}", names[:index] + names[index + 1 :])


def _check_class(text: str, pair: list[str], distinct: int) -> None:
    if label_key(text) not in pair:
        raise ValueError(
            f"is a third class (the column holds {distinct:,} values, and a target must hold two); "
            "correct or remove such rows"
        )
    refuse_control_characters(text)


def read_labels(column: Column, classes: Classes) -> list[bool | None]:
    def read(text: str) -> bool | None:
        label = classes.read(text)
        if label is None and folded(text) not in GAP_WORDS:
            raise ValueError(f"must be {classes.accepted()}")
        return label

    return column.read_each(read)


def read_class_labels(column: Column, classes: ClassNames, *, strict: bool = True) -> list[int | None]:
    """Returns each row's class, or None for a gap. Unless `strict`, one that is not among them is -1."""

    def read(text: str) -> int | None:
        if (index := classes.index(text)) is not None or folded(text) in GAP_WORDS:
            return index
        if strict:
            listed = ", ".join(map(repr, classes.names[:20])) + ", ..." * (len(classes.names) > 20)
            raise ValueError(
                f"is not one of the classes that have a score ({listed}); add that class, or correct or "
                "remove such rows"
            )
        return -1

    return column.read_each(read)
