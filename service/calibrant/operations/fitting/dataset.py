"""A user's table as a fit sees it: its labels, times and groups, and the columns that are left."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrant.datafiles.reading import read_table
from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.model import Classes
from calibrant.errors import InvalidInput
from calibrant.operations.fitting.options import FitOptions
from calibrant.operations.fitting.sample import Sample
from calibrant.storage import registry
from calibrant.storage.database import Database

Data = Path | Table  # datafiles.memory.table_of makes a Table of a data frame


@dataclass(frozen=True)
class Dataset:
    table: Table
    classes: Classes
    sample: Sample
    target: str  # as the file spells it
    set_aside: dict[str, str]  # the dropped, time and group columns, each with its reason

    @property
    def other_columns(self) -> list[str]:
        return [name for name in self.table.columns if name != self.target and name not in self.set_aside]


def read_dataset(database: Database, data: Data, options: FitOptions, *expect: str) -> Dataset:
    roles = {options.time_column: "is the time column", options.group_column: "is the group column"}
    named = [name for name in (options.target, *roles, *options.drop, *expect) if name is not None]
    table = read_table(data, options.reading, named) if isinstance(data, Path) else data
    target = table.find(options.target)
    set_aside = {table.find(name): "was dropped" for name in options.drop}
    set_aside |= {table.find(name): role for name, role in roles.items() if name is not None}
    if target in set_aside:
        raise InvalidInput(f"Column {target!r} is the target, but it also {set_aside[target]}; choose one.")
    classes, labels = _classes(database, table, options)
    sample = Sample.of(
        labels,
        times=None if options.time_column is None else table.times(options.time_column),
        groups=None if options.group_column is None else _groups(table.text(options.group_column)),
        true_base_rate=options.true_base_rate,
    )
    return Dataset(table, classes, sample, target, set_aside)


def _classes(database: Database, table: Table, options: FitOptions) -> tuple[Classes, Bools]:
    with database.read() as connection:
        model = registry.find_model(connection, options.model)
    if model is None:
        return table.classes(options.target, options.positive)
    rule = (
        f"A later version must have the model's classes, {model.classes.positive!r} (positive) and "
        f"{model.classes.negative!r}; for others, make a model with another name."
    )
    if options.positive is not None and not model.classes.read(options.positive):
        raise InvalidInput(rule, code="classes_differ", value=options.positive)
    try:
        labels = table.labels(options.target, model.classes)
    except InvalidInput as error:
        raise InvalidInput(f"{error.detail} {rule}", code="classes_differ", value=error.value) from None
    if labels.all() or not labels.any():
        raise InvalidInput(f"Column {options.target!r} must hold both classes; add rows of the other one.")
    return model.classes, labels


def _groups(names: list[str | None]) -> Ints:
    """A row with no group is a group of its own."""
    numbers: dict[str | int, int] = {}
    keys = (row if name is None else name for row, name in enumerate(names))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
