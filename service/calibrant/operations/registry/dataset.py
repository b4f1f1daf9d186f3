"""A user's table as a fit sees it: its labels, times and groups, and the columns that are left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calibrant.analysis.fit.sample import Sample
from calibrant.datafiles.reading import read_table
from calibrant.datafiles.table import Table
from calibrant.datasets import roles
from calibrant.datasets.labelled import Labelled, find_classes
from calibrant.errors import InvalidInput
from calibrant.operations.registry.options import FitOptions
from calibrant.storage import registry
from calibrant.storage.database import Database
from calibrant.values.labels import Classes

Data = Path | Table  # datafiles.memory.table_of makes a Table of a data frame

_MOST_COUNTED = 2_000_000  # cases that a file of counts may stand for, since a fit spells them out


@dataclass(frozen=True)
class Dataset:
    rows: Labelled
    classes: Classes
    sample: Sample
    target: str  # as the file spells it
    score_column: str | None
    set_aside: dict[str, str]  # the columns that options gave a role, each with its reason

    @property
    def table(self) -> Table:
        return self.rows.table

    @property
    def other_columns(self) -> list[str]:
        return [name for name in self.table.columns if name != self.target and name not in self.set_aside]


def read_dataset(
    database: Database,
    data: Data,
    options: FitOptions,
    *,
    score_column: str | None = None,
    inputs: Sequence[str] = (),
) -> Dataset:
    """`inputs` are the columns that an estimator is known to read, which are therefore no weights."""
    asked = (options.target, score_column, options.time_column, options.group_column, options.weight_column)
    expected = [*filter(None, asked), *options.drop]
    table = read_table(data, options.reading, expected) if isinstance(data, Path) else data
    target, score = table.find(options.target), score_column and table.find(score_column)
    if score == target:
        raise InvalidInput("`score_column` and `target` must name different columns.")
    dropped = [table.find(name) for name in options.drop]
    set_aside = dict.fromkeys(dropped, "was dropped") | _roles(table, options)
    if target in set_aside:
        raise InvalidInput(f"Column {target!r} is the target, but it also {set_aside[target]}; choose one.")

    classes, rows = _labelled(database, table, options)
    rows = rows.scored(score) if score else rows
    spare = [name for name in table.columns if name not in (target, score, *set_aside)]
    known = set(map(table.find_optional, inputs))
    describing = [name for name in table.columns if name != target]
    rows = rows.weighted(options.weight_column, [name for name in spare if name not in known], describing)
    # Leaving a customer's id out does not make that customer's rows independent.
    wanted = set(map(table.find, options.reading.categories))
    features = [] if score else spare
    rows = rows.grouped(
        options.group_column, [name for name in spare + dropped if name not in wanted], features
    )
    if rows.counted:
        rows = _spelt_out(rows)
    elif options.time_column is None:
        rows = rows.each_case_once(features)
    if rows.labels.all() or not rows.labels.any():
        raise InvalidInput(f"Column {target!r} must hold both classes; add rows of the other one.")
    times = None if options.time_column is None else rows.table.times(options.time_column)
    sample = Sample.of(rows.labels, times, rows.groups, options.true_base_rate, rows.weights)
    return Dataset(rows, classes, sample, target, score, set_aside)


def _roles(table: Table, options: FitOptions) -> dict[str, str]:
    found = {
        "is the time column": options.time_column and table.find(options.time_column),
        "is the group column": roles.named(table, options.group_column),
        "is the weight column": roles.named(table, options.weight_column),
    }
    return {name: role for role, name in found.items() if name}


def _labelled(database: Database, table: Table, options: FitOptions) -> tuple[Classes, Labelled]:
    with database.read() as connection:
        model = registry.find_model(connection, options.model)
    if model is None:
        classes = find_classes(table, options.target, options.positive)
        return classes, Labelled.of(table, options.target, classes)
    rule = (
        f"A later version must have the model's classes, {model.classes.positive!r} (positive) and "
        f"{model.classes.negative!r}; for others, make a model with another name."
    )
    if options.positive is not None and not model.classes.read(options.positive):
        raise InvalidInput(rule, code="classes_differ", value=options.positive)
    try:
        return model.classes, Labelled.of(table, options.target, model.classes)
    except InvalidInput as error:
        raise InvalidInput(f"{error.detail} {rule}", code="classes_differ", value=error.value) from None


def _spelt_out(rows: Labelled) -> Labelled:
    """Returns a row for each case, so that the cases of one row can fall into different folds."""
    assert rows.weights is not None
    if rows.weights.sum() > _MOST_COUNTED:
        raise InvalidInput(
            f"Column {rows.weight_column!r} counts {rows.weights.sum():,.0f} cases, and a fit takes up to "
            f"{_MOST_COUNTED:,} that way. Count a random sample of them."
        )
    each = rows.take(np.arange(len(rows.labels)).repeat(rows.weights.astype(np.int64)))
    return replace(each, weights=None, counted=False)
