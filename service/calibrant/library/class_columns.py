"""Turns rows with a score for each of many classes into two-class streams.

Such a part has the columns `class_0`, `class_1`... as they were given, the `highest` of them and its index
`top_class`, and `label_class`, which is -1 for a class with no column.
Its own `score` and `label` are the top class's probability, and whether it was right.
"""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import narwhals as nw

from calibrant.datafiles.column import Column
from calibrant.datafiles.labels import read_class_labels
from calibrant.datasets.class_scores import classes_of_columns
from calibrant.datasets.labelled import without_gaps
from calibrant.domain.class_map import SUM_TOLERANCE
from calibrant.errors import InvalidInput
from calibrant.library.reduction import Part, collect, has, is_used
from calibrant.values.labels import ClassNames

CLASSES_A_PASS = 10  # their sums by day are in memory together
_highest = nw.col("highest")


def class_roles(count: int) -> list[str]:
    return [f"class_{index}" for index in range(count)]


def total(terms: Iterable[nw.Expr]) -> nw.Expr:
    """Null where any term is. It adds in pairs, since engines limit how deep an expression goes."""
    level = list(terms)
    while len(level) > 1:
        level = [reduce(operator.add, level[start : start + 2]) for start in range(0, len(level), 2)]
    return level[0]


def top_index(roles: Sequence[str], highest: nw.Expr) -> nw.Expr:
    """Of tied classes, the first is the top one, as in serving."""
    places = (
        nw.when(nw.col(role) == highest).then(nw.lit(index, nw.Int8)) for index, role in enumerate(roles)
    )
    return nw.min_horizontal(*places)


def match_labels(
    target: Column, columns: Sequence[str], given: tuple[str, ...], *, bounded: bool
) -> tuple["ClassColumns", list[int | None]]:
    """Finds the columns' classes, unless they are `given`, and each cell's index among them."""
    without_gaps(target)  # it refuses a column with no label
    texts = [text for text, _ in Counter(target.counts()).most_common()]
    names = given or classes_of_columns(columns, texts)
    classes, numbered = ClassNames(names), ClassNames(tuple(map(str, range(len(names) + 1))))
    if all(classes.index(text) is None for text in texts):
        classes = ClassNames(numbered.names[:-1])
    if all(classes.index(text) is None for text in texts):
        raise InvalidInput(
            f"No label in column {target.name!r} is one of `classes`, or a class's index.", value=texts[0]
        )
    numbers = set(map(numbered.index, texts))
    if classes.names == numbered.names[:-1] and len(names) in numbers and 0 not in numbers:
        raise InvalidInput(
            f"Column {target.name!r} numbers the classes from 1, and the scores number them from 0. "
            "Subtract 1 from the labels."
        )

    labels = read_class_labels(target, classes, strict=False)
    label_of = dict(zip(target.cells.to_pylist(), labels, strict=True))
    return ClassColumns(names, bounded, tuple(text for text in texts if label_of[text] == -1)), labels


def are_sound(roles: Sequence[str], *, bounded: bool) -> nw.Expr:
    """Whether a row has every score, each in range. `read_class_scores` has these rules for a file."""
    scores = [nw.col(role) for role in roles]
    sound = total(scores).is_finite()
    if bounded:
        sound = nw.all_horizontal(*(each.is_between(0.0, 1.0) for each in scores), ignore_nulls=False)
        sound &= (total(scores) - 1).abs() <= SUM_TOLERANCE
    return sound.fill_null(False)


def refuse_unsound(part: Part, columns: Mapping[str, str], *, bounded: bool) -> None:
    """`columns` has the user's name for each column of scores. A row may lack all of them."""
    scored = nw.any_horizontal(~nw.col(*columns).is_null(), ignore_nulls=True)
    broken = part.select(*columns).filter(scored & ~are_sound([*columns], bounded=bounded))
    for row in collect(broken.head(1)).to_pylist():
        for role, score in row.items():
            if score is None or not (0 <= score <= 1 if bounded else math.isfinite(score)):
                rule = "a probability from 0 to 1" if bounded else "a finite logit"
                raise InvalidInput(
                    f"Column {columns[role]!r} must hold {rule} in each row that has scores.", value=score
                )
        raise InvalidInput(
            f"A row's probabilities add up to {sum(row.values()):.3g}, and must add up to 1; check that "
            "there is one column for every class."
        )


@dataclass(frozen=True)
class ClassColumns:
    names: tuple[str, ...]
    bounded: bool  # the scores are probabilities, and not logits
    unknown: tuple[str, ...]  # the labels that have no column, commonest first

    @property
    def roles(self) -> list[str]:
        return class_roles(len(self.names))

    def with_top_stream(self, part: Part) -> Part:
        """Adds `score` and `label`. A row has all its scores or none."""
        odds = ((nw.col(role) - _highest).exp() for role in self.roles)
        return part.with_columns(
            score=_highest if self.bounded else 1.0 / total(odds),
            label=(nw.col("top_class") == nw.col("label_class")).cast(nw.Int8),
        )

    def against_rest(self, part: Part, indexes: Sequence[int]) -> Part:
        """Returns each used row once for each of these classes, whose index is its `stream`."""
        roles = [self.roles[index] for index in indexes]
        kept = [name for name in ("time", "weight") if has(part, name)]
        carried = [*kept, "label_class", *(() if self.bounded else ("score", "highest"))]
        rows = part.filter(is_used(part)).unpivot(
            roles, index=carried, variable_name="role", value_name="own"
        )
        stream = nw.col("role").replace_strict(roles, list(indexes), default=-1, return_dtype=nw.Int32)
        own = nw.col("own")
        return rows.with_columns(stream=stream).select(
            "stream",
            *kept,
            score=own if self.bounded else (own - _highest).exp() * nw.col("score"),
            label=(nw.col("label_class") == nw.col("stream")).cast(nw.Int8),
        )
