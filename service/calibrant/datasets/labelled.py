"""The labelled rows of a table, with their weights and groups. `check`, `train` and `register` share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from calibrant.datafiles.column import Column
from calibrant.datafiles.labels import find_classes as two_classes
from calibrant.datafiles.labels import many_classes, read_class_labels
from calibrant.datafiles.table import Table
from calibrant.datasets import roles
from calibrant.datasets.class_scores import read_class_scores, too_many_classes
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.errors import InvalidInput
from calibrant.stats.design import repeat_one_case
from calibrant.values.labels import MAX_CLASSES, Classes, ClassNames

NO_LABEL, NO_SCORE, NO_WEIGHT, REPEATED = (
    "with no label",
    "with no score",
    "with a weight of 0",
    "repeating a case",
)
COLUMNS_TRIED = 20  # as unnamed ids; each costs a pass over the rows, and ids come first in a file
_ROWS_SEARCHED = 50_000
_AGREEMENT = 0.2
# With no score to say how alike two rows' labels should be, only copies count.
_AGREEMENT_OF_COPIES = 0.95


def find_classes(table: Table, target: str, positive: str | None) -> Classes:
    return classes_in(table.column(target), positive)


def classes_in(written: Column, positive: str | None) -> Classes:
    labels = without_gaps(written)
    if (count := len(many_classes(labels, positive))) > MAX_CLASSES:
        raise too_many_classes(f"Column {written.name!r} has {count:,} classes")
    return two_classes(labels, positive)


def without_gaps(written: Column) -> Column:
    """A word such as `None` is a gap in the target, unless it has to be one of two classes."""
    plain = written.without_gap_words()
    if plain.gaps.all():
        raise InvalidInput(
            f"Column {written.name!r} holds no label; name the column of outcomes with `target`."
        )
    kept = ~(plain if len({text.casefold() for text in plain.counts()}) > 1 else written).gaps
    return replace(written, cells=written.cells.filter(kept), rows=written.rows[kept])


def none_left(reason: str) -> InvalidInput:
    return InvalidInput(f"No row is left once those {reason} are skipped; check the columns named.")


@dataclass(frozen=True)
class Labelled:
    table: Table
    labels: Bools
    scores: Floats | None = None  # where the table has them
    weights: Floats | None = None
    groups: Ints | None = None
    counted: bool = False  # the weights are numbers of cases that were all seen
    weight_column: str | None = None
    group_column: str | None = None  # None also where groups were found with no id to name them
    share: float = 1.0  # of all labelled rows, where these are a random sample
    skipped: dict[str, int] = field(default_factory=dict)  # rows, by a phrase that says why
    # With many classes, each row's index and all its scores. `scores` and `labels` are then the top class's.
    classes: Ints | None = None
    class_scores: Floats | None = None

    @classmethod
    def of(cls, table: Table, target: str, classes: Classes | ClassNames) -> Self:
        if isinstance(classes, ClassNames):
            indexes = read_class_labels(table.column(target), classes)
            found = np.array([-1 if each is None else each for each in indexes], np.int64)
            return cls(table, np.zeros(len(found), np.bool_), classes=found).without(found < 0, NO_LABEL)
        read = table.optional_labels(target, classes)
        labels, gaps = (np.array([each is value for each in read], np.bool_) for value in (True, None))
        return cls(table, labels).without(gaps, NO_LABEL)

    @property
    def outcomes(self) -> Bools | Ints:
        return self.labels if self.classes is None else self.classes

    @property
    def size(self) -> int:
        """The number of rows, or of the cases that they count."""
        return round(self.weights.sum()) if self.counted and self.weights is not None else len(self.labels)

    def take(self, rows: Ints) -> Self:
        taken: dict[str, Any] = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        if self.groups is not None:
            taken["groups"] = np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(self, table=self.table.take(rows), **taken)

    def without(self, rows: Bools, reason: str) -> Self:
        if not rows.any():
            return self
        if rows.all():
            raise none_left(reason)
        return replace(self.take(np.flatnonzero(~rows)), skipped=self.skipped | {reason: int(rows.sum())})

    def scored(self, column: str) -> Self:
        scores = self.table.scores(column)
        return replace(self, scores=scores).without(np.isnan(scores), NO_SCORE)

    def scored_by_class(self, columns: Sequence[str]) -> Self:
        """`columns` are in the order of the classes."""
        scores = read_class_scores(self.table, columns)
        top, labels = scores.max(axis=1), scores.argmax(axis=1) == self.classes
        return replace(self, labels=labels, scores=top, class_scores=scores).without(np.isnan(top), NO_SCORE)

    def weighted(self, option: str | None, spare: Sequence[str], describing: Sequence[str]) -> Self:
        """`spare` columns have no role yet. Rows that are equal in the `describing` ones are like cases."""
        if option is None:
            scores = self.scores if self.classes is None else None
            roles.ask_about_weights(self.table, spare, self.outcomes, scores, describing, self.share)
        if (name := roles.named(self.table, option)) is None:
            return self
        weights = roles.read_weights(self.table, name)
        others = [each for each in describing if each != name]
        counted = roles.are_counts(self.table, name, weights, self.outcomes, others, self.share)
        weighted = replace(self, weights=weights, counted=counted, weight_column=name)
        return weighted.without(weights == 0, NO_WEIGHT)

    def grouped(self, option: str | None, spare: Sequence[str], inputs: Sequence[str]) -> Self:
        """With no option, by a repeated id among the `spare` columns, or by what shows repeated cases."""
        name = roles.named(self.table, option)
        if option is None:
            name = next(iter(roles.repeated_keys(self.table, spare)), None)
        if name is not None:
            return replace(self, groups=self._groups_by(name, inputs), group_column=name)
        if option is None and not self.counted:
            for name in self._sampled()._showing_repeats(spare, inputs):
                return replace(self, groups=self._groups_by(name, inputs), group_column=name)
        return self

    def each_case_once(self, inputs: Sequence[str]) -> Self:
        """If every group is one row over and over, the copies go. Where any differs, all are real rows."""
        if self.groups is None or self.counted or (self.group_column is None and self.scores is None):
            return self
        first = np.unique(self.groups, return_index=True)[1][self.groups]
        for values in (self.outcomes, self.weights, self.scores, self.class_scores):
            if values is not None and (values != values[first]).any():
                return self
        if ((pattern := roles.patterns(self.table, inputs)) != pattern[first]).any():
            return self
        once = self.without(first != np.arange(len(first)), REPEATED)
        return replace(once, groups=None)

    def _sampled(self) -> Self:
        """Enough rows to keep thousands of pairs, in a file that has each case twice."""
        rows = len(self.labels)
        size = max(_ROWS_SEARCHED, round(100 * rows**0.5))
        return self if rows <= size else self.take(np.random.default_rng(0).choice(rows, size, replace=False))

    def _showing_repeats(self, spare: Sequence[str], inputs: Sequence[str]) -> Iterator[str | None]:
        """The columns whose values mark repeated cases. None stands for equal scores or equal features."""
        if self.scores is None:
            copies, alike = self._groups_by(None, inputs), np.zeros(len(self.labels))
            # Copies agree on every class, so any split of the classes shows them.
            agree = repeat_one_case(copies, alike, self.outcomes % 2 == 1, agreement=_AGREEMENT_OF_COPIES)
            if agree and not roles.repeat_by_chance(self.table, inputs, copies):
                yield None
            return
        for name in (*(each.name for each in roles.readable(self.table, spare[:COLUMNS_TRIED])), None):
            if repeat_one_case(self._groups_by(name, inputs), self.scores, self.labels, agreement=_AGREEMENT):
                yield name

    def _groups_by(self, name: str | None, inputs: Sequence[str]) -> Ints:
        if name is not None:
            return roles.numbered(self.table.column(name))
        if self.scores is None:
            return roles.patterns(self.table, inputs)
        return np.unique(self.scores, return_inverse=True)[1]
