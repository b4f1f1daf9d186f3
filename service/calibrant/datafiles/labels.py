"""Columns with two values: a target's classes, labels, and yes-or-no flags."""

from collections import Counter

from calibrant.datafiles.column import GAP_WORDS, Column
from calibrant.datafiles.names import folded, without_zero_fraction
from calibrant.domain.model import FALSE_WORDS, TRUE_WORDS, Classes, numbered_otherwise
from calibrant.errors import InvalidInput
from calibrant.schemas.base import refuse_control_characters


def _key(text: str) -> str:
    return without_zero_fraction(folded(text))


def find_classes(column: Column, positive: str | None) -> Classes:
    """Each class is named by its commonest spelling."""
    column.require_values()
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for text, count in Counter(column.counts()).most_common():
        counts[_key(text)] += count
        names.setdefault(_key(text), without_zero_fraction(text))
    wanted = None if positive is None else _key(positive)
    # A stray value can outnumber a rare class, so the names that are known to be classes go first.
    known = TRUE_WORDS | FALSE_WORDS
    pair = sorted(counts, key=lambda key: (key != wanted, key not in known, -counts[key]))[:2]
    column.read_each(lambda text: _check_class(text, pair, len(counts)))
    if len(pair) < 2:
        raise InvalidInput(
            f"Column {column.name!r} must hold both classes; add rows of the other one.",
            value=next(iter(names.values()), None),
        )
    wanted = _infer_positive(pair) if wanted is None else wanted
    if wanted not in pair:
        raise InvalidInput(
            f"--positive must name one of the two classes in column {column.name!r}; "
            "it is inferred only for 1, true and yes.",
            value=" or ".join(sorted(names.values())),
        )
    pair.remove(wanted)
    return Classes(positive=names[wanted], negative=names[pair[0]])


def _check_class(text: str, pair: list[str], distinct: int) -> None:
    if _key(text) not in pair:
        raise ValueError(
            f"is a third class (the column holds {distinct:,} values, and a target must hold two); "
            "correct or remove such rows"
        )
    refuse_control_characters(text)


def _infer_positive(pair: list[str]) -> str | None:
    affirmative = [key for key in pair if key in TRUE_WORDS]
    return affirmative[0] if len(affirmative) == 1 and not numbered_otherwise(*pair) else None


def read_labels(column: Column, classes: Classes) -> list[bool | None]:
    own = {_key(classes.positive): True, _key(classes.negative): False}

    def read(text: str) -> bool | None:
        for label in (classes.read(text), own.get(_key(text)), classes.read(_key(text))):
            if label is not None:
                return label
        if folded(text) in GAP_WORDS:
            return None
        raise ValueError(f"must be {classes.accepted()}")

    return column.read_each(read)


def read_flags(column: Column) -> list[bool | None]:
    def read(text: str) -> bool:
        if _key(text) not in TRUE_WORDS | FALSE_WORDS:
            raise ValueError("must be 1/0, true/false or yes/no")
        return _key(text) in TRUE_WORDS

    return column.without_gap_words().read_each(read)
