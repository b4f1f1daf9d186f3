"""A user's table as a fit sees it: its labels, times and groups, and the columns that are left."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calibrant.analysis.fit.sample import Sample
from calibrant.datafiles.amounts import read_amounts
from calibrant.datafiles.column import Column
from calibrant.datafiles.labels import spellings_in
from calibrant.datafiles.reading import read_table
from calibrant.datafiles.table import Table
from calibrant.datasets import roles
from calibrant.datasets.class_scores import classes_of_columns, read_class_scores
from calibrant.datasets.labelled import Labelled
from calibrant.domain.estimator import Unloadable
from calibrant.domain.times import HOUR
from calibrant.errors import InvalidInput
from calibrant.operations.registry.options import FitOptions
from calibrant.operations.registry.production import recent_traffic
from calibrant.operations.registry.target import classes_differ, version_classes
from calibrant.operations.remote import Store, call
from calibrant.schemas.fitting import FitWarning
from calibrant.stats.capacity import days_spanned
from calibrant.storage import registry
from calibrant.storage.database import Database
from calibrant.values.labels import Classes, ClassNames

Data = Path | Table  # datafiles.memory.table_of makes a Table of a data frame
# Given the target and the model's classes, it returns those that each have a score; none if one score is all.
Naming = Callable[[Column, Classes | ClassNames | None], tuple[str, ...]]

_MOST_COUNTED = 2_000_000  # cases that a file of counts may stand for, since a fit spells them out


@dataclass(frozen=True)
class Dataset:
    rows: Labelled
    classes: Classes | ClassNames
    sample: Sample
    target: str  # as the file spells it
    score_column: str | None
    set_aside: dict[str, str]  # the columns that options gave a role, each with its reason
    amount_column: str | None = None  # it is not set aside, since an estimator may read it too
    per_day: float | None = None  # how many cases come in a day, if the rule has a daily cap
    warnings: tuple[FitWarning, ...] = ()
    score_columns: Sequence[str] = ()  # with many classes, in their order

    @property
    def table(self) -> Table:
        return self.rows.table

    @property
    def other_columns(self) -> list[str]:
        return [name for name in self.table.columns if name != self.target and name not in self.set_aside]


def read_dataset(
    store: Store,
    data: Data,
    options: FitOptions,
    *,
    score_column: str | None = None,
    score_columns: Sequence[str] = (),
    inputs: Sequence[str] = (),
    naming: Naming | None = None,
) -> Dataset:
    """`inputs` are the columns that an estimator is known to read, which are therefore no weights."""
    asked = (options.target, score_column, options.time_column, options.group_column, options.weight_column)
    expected = [*filter(None, (*asked, options.amount_column)), *score_columns, *options.drop]
    table = read_table(data, options.reading, expected) if isinstance(data, Path) else data
    target, score = table.find(options.target), score_column and table.find(score_column)
    scores = [score] if score else [table.find(name) for name in score_columns]
    if target in scores:
        raise InvalidInput(f"`score_column{'s' * (not score)}` and `target` must name different columns.")
    dropped = [table.find(name) for name in options.drop]
    set_aside = dict.fromkeys(dropped, "was dropped") | _roles(table, options)
    if target in set_aside:
        raise InvalidInput(f"Column {target!r} is the target, but it also {set_aside[target]}; choose one.")
    amount = options.amount_column and table.find(options.amount_column)
    if amount and amount in (target, *scores, *_roles(table, options)):
        raise InvalidInput(f"Column {amount!r} has another role; name the amounts with `amount_column`.")

    model, labels = call(store, read_classes, options.model), table.column(target)
    scored = naming(labels, model) if naming else ()
    if score_columns:
        scored = classes_of_columns(scores, [*getattr(model, "names", ()), *spellings_in(labels)])
    classes = version_classes(labels, scored, options.positive, model)
    rows = _labelled(table, target, classes, model)
    rows, by_class = rows.scored(score) if score else rows, list[str]()
    if score_columns:
        rows, score, by_class = _with_scores(rows, classes, dict(zip(scored, scores, strict=True)))
    spare = [name for name in table.columns if name not in (target, *scores, *set_aside)]
    known = {*map(table.find_optional, inputs), amount}
    describing = [name for name in table.columns if name != target]
    rows = rows.weighted(options.weight_column, [name for name in spare if name not in known], describing)
    # Leaving a customer's id out does not make that customer's rows independent.
    wanted = {*map(table.find, options.reading.categories), amount}
    features = [] if scores else spare
    rows = rows.grouped(
        options.group_column, [name for name in spare + dropped if name not in wanted], features
    )
    if rows.counted:
        rows = _spelt_out(rows)
    elif options.time_column is None:
        rows = rows.each_case_once([*features, amount] if amount else features)
    sample = _sample(rows, classes, target, options)
    if amount:
        sample = replace(sample, amounts=read_amounts(rows.table, amount))
    per_day, warnings = _cases_per_day(store, options, sample)
    return Dataset(rows, classes, sample, target, score, set_aside, amount, per_day, warnings, by_class)


def _sample(rows: Labelled, classes: Classes | ClassNames, target: str, options: FitOptions) -> Sample:
    if len(np.unique(rows.outcomes)) < 2:
        wanted = "both classes; add rows of the other one" if rows.classes is None else "more than one class"
        raise InvalidInput(f"Column {target!r} must hold {wanted}.")
    times = None if options.time_column is None else rows.table.times(options.time_column)
    if isinstance(classes, Classes):
        return Sample.of(rows.labels, times, rows.groups, options.true_base_rate, rows.weights)
    if options.true_base_rate is not None:
        raise InvalidInput(
            "`true_base_rate` is for two classes. If the classes were resampled, say how many cases each row "
            "stands for with `weight_column`."
        )
    assert rows.classes is not None
    return Sample.of_classes(classes.names, rows.classes, times, rows.groups, rows.weights)


def read_classes(database: Database, name: str) -> Classes | ClassNames | None:
    with database.read() as connection:
        model = registry.find_model(connection, name)
    return model.label_reader if model else None


def read_cases_per_day(database: Database, name: str) -> float | None:
    model = active = None
    with database.read() as connection, suppress(Unloadable):
        if model := registry.find_model(connection, name):
            active = registry.get_version(connection, model.id, model.active_version)
    traffic = recent_traffic(database, model, active) if model and active else None
    return traffic.per_day if traffic else None


def _cases_per_day(
    store: Store, options: FitOptions, sample: Sample
) -> tuple[float | None, tuple[FitWarning, ...]]:
    """A daily cap goes by the model's recent predictions, and before there are any by the rows' own times."""
    caps = [name for name in options.rule.numbers if name.endswith("_per_day")]
    if not caps:
        return None, ()
    if (recent := call(store, read_cases_per_day, options.model)) is not None:
        return recent, ()
    later = f"set `{caps[0]}` with calibrant threshold once the model has made predictions"
    if sample.times is None or sample.weights is not None:
        raise InvalidInput(
            f"`{caps[0]}` needs to know how many cases come in a day. Give `time_column` on unweighted rows "
            f"that are all the cases of their days, or {later}.",
            code="cases_per_day_needed",
        )
    per_day = len(sample) / (days_spanned(np.unique(sample.times // HOUR) * HOUR, None) or 1.0)
    detail = f"The daily cap assumes {per_day:,.0f} cases a day, as in these rows. If more come, {later}."
    return per_day, (FitWarning(code="cases_per_day", detail=detail),)


def _roles(table: Table, options: FitOptions) -> dict[str, str]:
    found = {
        "is the time column": options.time_column and table.find(options.time_column),
        "is the group column": roles.named(table, options.group_column),
        "is the weight column": roles.named(table, options.weight_column),
    }
    return {name: role for role, name in found.items() if name}


def _labelled(
    table: Table, target: str, classes: Classes | ClassNames, model: Classes | ClassNames | None
) -> Labelled:
    try:
        return Labelled.of(table, target, classes)
    except InvalidInput as error:
        if not isinstance(model, Classes):
            raise
        raise classes_differ(model, error.detail, error.value) from None


def _with_scores(
    rows: Labelled, classes: Classes | ClassNames, columns: dict[str, str]
) -> tuple[Labelled, str | None, list[str]]:
    """Takes each class's column. Returns the rows, and the one column or the many that were used."""
    if isinstance(classes, ClassNames):
        places = {classes.index(name): column for name, column in columns.items()}
        ordered = [places[index] for index in range(len(classes.names))]
        return rows.scored_by_class(ordered), None, ordered
    positives = [column for name, column in columns.items() if classes.read(name)]
    if len(positives) != 1:
        raise InvalidInput(
            f"One of `score_columns` must be that of the positive class, {classes.positive!r}."
        )
    if (np.abs(read_class_scores(rows.table, list(columns.values())) - 0.5) > 0.5).any():
        raise InvalidInput(
            "One class's logit says little without the others. Give its probability with `score_column`."
        )
    return rows.scored(positives[0]), positives[0], []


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
