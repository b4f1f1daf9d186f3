"""Columns with two values: a target's classes, and labels."""

from collections import Counter

from calibrant.datafiles.column import Column
from calibrant.errors import InvalidInput
from calibrant.values.ids import refuse_control_characters
from calibrant.values.labels import FALSE_WORDS, TRUE_WORDS, Classes, evident_positive, label_key
from calibrant.values.names import GAP_WORDS, folded
from calibrant.values.numbers import without_zero_fraction


def find_classes(column: Column, positive: str | None) -> Classes:
    """Each class is named by its commonest spelling."""
    column.require_values()
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for text, count in Counter(column.counts()).most_common():
        counts[label_key(text)] += count
        names.setdefault(label_key(text), without_zero_fraction(text))
    wanted = None if positive is None else label_key(positive)
    # A stray value can outnumber a rare class, so the names that are known to be classes go first.
    known = TRUE_WORDS | FALSE_WORDS
    pair = sorted(counts, key=lambda key: (key != wanted, key not in known, -counts[key]))[:2]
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
