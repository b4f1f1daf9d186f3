"""A column of scores for each of many classes: which class each is for, and what kind of score they hold."""

from collections.abc import Iterable, Sequence

import numpy as np

from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Floats
from calibrant.domain.class_map import SUM_TOLERANCE
from calibrant.errors import InvalidInput
from calibrant.values.labels import MAX_CLASSES, label_key
from calibrant.values.names import name_key
from calibrant.values.numbers import without_zero_fraction


def too_many_classes(what: str) -> InvalidInput:
    return InvalidInput(
        f"{what}, and a model can have at most {MAX_CLASSES} classes. Monitor the top class's confidence as "
        "a two-class score instead: give it with `score_column`, and a target that says whether the top "
        "class was right.",
        code="too_many_classes",
    )


def classes_of_columns(columns: Sequence[str], labels: Iterable[str]) -> tuple[str, ...]:
    """Returns each column's class: its name, less the common prefix that lets most labels find a column.

    A class is spelt as the first of `labels` that names it. One that none names keeps the column's spelling.
    """
    if len(columns) > MAX_CLASSES:
        raise too_many_classes(f"`score_columns` names {len(columns):,} columns")
    spellings = [without_zero_fraction(label) for label in labels]
    exact, loose = ({key(each): each for each in reversed(spellings)} for key in (label_key, name_key))

    def label_of(ending: str) -> str | None:
        return exact.get(label_key(ending)) or loose.get(name_key(ending))

    starts = [at for at in range(min(map(len, columns))) if len({each[:at] for each in columns}) == 1]
    start = max(starts[::-1], key=lambda start: len({label_of(each[start:]) for each in columns} - {None}))
    names = tuple(label_of(each[start:]) or each[start:].strip() for each in columns)
    if not any(label_of(each[start:]) for each in columns):
        raise InvalidInput(
            "None of `score_columns` is named for a class of the target. Name each for its class, alone or "
            "after a prefix that all share, as in p_spam.",
            value=", ".join(spellings[:10]),
        )
    if len(columns) < 2 or len(set(map(label_key, names))) < len(names):
        raise InvalidInput("`score_columns` must name one column for each class, and none twice.")
    return names


def columns_in_order(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the column of each of a version's classes."""
    if len(columns) == 1:
        raise InvalidInput(f"With {len(names)} classes, each needs a score; name them with `score_columns`.")
    found = dict(zip(classes_of_columns(columns, names), columns, strict=True))
    for name in sorted(found.keys() ^ set(names)):
        fault = f"no column for the class {name!r}" if name in names else f"{found[name]!r}, of no class"
        raise InvalidInput(f"The columns that are named for the scores have {fault}.")
    return [found[name] for name in names]


def read_class_scores(
    table: Table, columns: Sequence[str], *, bounded: bool | None = None, required: bool = False
) -> Floats:
    """Returns a column for each class, and NaN throughout a row that has no scores.

    `bounded` says that they are probabilities and not logits. If it is None, the rows tell.
    """
    scores = np.column_stack([table.scores(name, required=required) for name in columns])
    blank = np.isnan(scores)
    scored = np.asarray(~blank.all(axis=1))
    if bounded is None:
        bounded = not are_logits(scores[scored], columns)
    outside = ((scores < 0) | (scores > 1)) & bounded
    for broken, rule in (
        (blank & scored[:, None], "each class needs a score; write 0 for a probability that was left out"),
        (outside, "must lie in [0, 1], since these scores are probabilities"),
    ):
        for name, cells in zip(columns, broken.T, strict=True):
            if cells.any():
                table.column(name).refuse_any(cells, rule)
    totals = scores.sum(axis=1)
    if bounded and (is_off := np.abs(totals - 1) > SUM_TOLERANCE).any():
        table.column(columns[0]).refuse_any(
            is_off,
            f"the row's probabilities add up to {totals[is_off][0]:.3g}, and must add up to 1; check that "
            "there is one column for every class",
        )
    return scores


def are_logits(scores: Floats, columns: Sequence[str]) -> bool:
    """Most rows decide, so that one wrong cell does not turn a file of probabilities into logits."""
    outside = (scores < 0) | (scores > 1)
    if outside.any(axis=1).sum() <= len(scores) / 2:
        return False
    totals, is_outside = scores.sum(axis=1), outside.any(axis=0)
    if (scores >= 0).all() and np.ptp(totals) < 2 * SUM_TOLERANCE * totals.mean():
        raise InvalidInput(
            f"Each row's scores add up to about {totals.mean():.3g}, as percentages or votes do. Divide them "
            "by that, so that they add up to 1."
        )
    if np.abs(scores[:, ~is_outside].sum(axis=1) - 1).max() <= SUM_TOLERANCE:
        raise InvalidInput(
            f"Column {columns[int(is_outside.argmax())]!r} holds no probabilities, and the others add up to "
            "1 without it. Leave it out of `score_columns`."
        )
    return True
