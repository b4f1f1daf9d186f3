"""`register --estimator`: a version around a classifier that the user fitted."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.analysis.fit.versions import FitScores
from calibrant.analysis.fit.warnings import saved_by_other_release, unseen_categories
from calibrant.datafiles.column import Column
from calibrant.datafiles.labels import spellings_in
from calibrant.datafiles.reading import read_table
from calibrant.datasets.labelled import Labelled, without_gaps
from calibrant.domain.estimator import Outputs
from calibrant.domain.features import FeatureSchema
from calibrant.errors import InvalidInput
from calibrant.estimators import artifacts, declared, loading, releases
from calibrant.estimators.columns import input_names
from calibrant.estimators.formats.base import NativeModel
from calibrant.estimators.order import likelier_order
from calibrant.estimators.overlap import find_overlap
from calibrant.estimators.schema import lenient, rows_of
from calibrant.operations.predictions.file_items import score_rows
from calibrant.operations.progress import Progress, silently
from calibrant.operations.registry.dataset import Data, Dataset, read_dataset
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.register import FittedEstimator, store_fit
from calibrant.operations.remote import Store
from calibrant.schemas.fitting import FitReport
from calibrant.stats.inputs.profile import profile_of
from calibrant.values.labels import Classes, ClassNames


@dataclass(frozen=True)
class EstimatorFile:
    path: Path
    trust_pickle: bool = False
    train_data: Data | None = None  # what it was trained on, to refuse calibration rows from there
    columns: tuple[str, ...] = ()  # in the order of the bare array that it was fitted on
    categories: Path | None = None  # a JSON file of what the model's file does not say of its categories


def register_estimator(
    store: Store,
    data: Data,
    file: EstimatorFile,
    options: FitOptions,
    author: Author,
    progress: Progress = silently,
) -> FitReport:
    progress("Reading", None)
    estimator, release, signature = loading.read_estimator(file.path, file.trust_pickle)
    if input_names(estimator) is None and not file.columns:
        file = replace(file, columns=signature)
    given = {} if file.categories is None else declared.read_categories(file.categories)
    own = list(loading.class_names(estimator))

    def naming(target: Column, model: Classes | ClassNames | None) -> tuple[str, ...]:
        if len(own) <= 2:
            return ()
        labels = spellings_in(without_gaps(target))
        own[:] = loading.match_classes(estimator, target.name, labels, given.pop(target.name, None))
        return tuple(own)

    dataset = read_dataset(store, data, options, inputs=input_names(estimator) or file.columns, naming=naming)
    outputs = _outputs(own, dataset.classes)
    with releases.blaming(release):
        schema = loading.schema_of(estimator, _first_reading(estimator, dataset, file, given, options))
    frame = dataset.table.frame(schema)
    if file.train_data is not None:
        _refuse_overlap(dataset, frame, schema, file.train_data, options)
    progress("Scoring", None)
    spec, skops = artifacts.pack(estimator, schema, outputs, frame)
    scorer = artifacts.load_scorer(spec, skops)
    rows = rows_of(frame, schema)
    scores = score_rows(scorer, rows, dataset.table.rows)
    if input_names(estimator) is None and not file.columns:
        _refuse_other_order(likelier_order(estimator, schema, scorer, rows, dataset.sample.outcomes))
    progress("Calibrating", None)
    used = {dataset.target, *map(dataset.table.find, schema.names)}
    left_out = {
        name: dataset.set_aside.get(name, "is not an input of the estimator")
        for name in dataset.table.columns
        if name not in used
    }
    warnings = (*unseen_categories(schema, rows), *saved_by_other_release(release))
    spec = replace(spec, profiles=profile_of(schema, rows, dataset.sample.times))
    fitted = FittedEstimator(spec, skops, scorer, left_out, warnings, release)
    unseen = FitScores.of_unseen_rows(scores, dataset.sample, options.seed)
    return store_fit(store, "register", dataset, unseen, options, author, fitted)


def _outputs(names: list[str], classes: Classes | ClassNames) -> Outputs:
    """Returns the place among the estimator's classes of the positive one, or of each of many."""
    if isinstance(classes, ClassNames):
        places = {classes.index(name): place for place, name in enumerate(names)}
        return tuple(places[index] for index in range(len(classes.names)))
    readings = [classes.read(name) for name in names]
    if set(readings) != {True, False} or readings.count(True) > 1:
        raise InvalidInput(
            f"The estimator's classes are {' and '.join(map(repr, names))}, but the target's are "
            f"{classes.positive!r} and {classes.negative!r}. Write the target as the estimator knows it.",
            code="classes_differ",
        )
    return readings.index(True)


def _refuse_other_order(likelier: tuple[list[str], str] | None) -> None:
    if likelier is not None:
        raise InvalidInput(
            "The estimator was fitted on unnamed columns, and the file seems to have them in another order: "
            f"{likelier[1]}. Give the order that it was fitted on with `columns`. The rows suggest "
            f"{','.join(likelier[0])}, but check that against the training code.",
            code="column_order",
        )


def _first_reading(
    estimator: Any, dataset: Dataset, file: EstimatorFile, given: dict[str, Any], options: FitOptions
) -> pd.DataFrame:
    """Returns the estimator's columns under its own names, typed well enough to work out its schema."""
    table, available = dataset.table, dataset.other_columns
    names = input_names(estimator)
    if file.columns:
        available = [table.find(name) for name in file.columns]
        if names is not None:
            raise InvalidInput("The estimator knows its columns by name, so leave out `columns`.")
        if dataset.target in available or len(set(available)) < len(available):
            raise InvalidInput("`columns` must name each of the estimator's inputs once, and not the target.")
    elif names is not None:
        barred = {dataset.target, *map(table.find, options.drop)}
        own_name = {table.find_optional(name): name for name in names}
        available = [own_name.get(column, column) for column in table.columns if column not in barred]
    loading.name_own_inputs(estimator, available)
    if given:
        declared.declare(estimator, loading.feature_columns(estimator, available), given)
    as_text = loading.text_columns(estimator, available)
    frame = pd.DataFrame(
        {
            name: pd.Series(table.text(name), dtype=object)
            if name in as_text
            else table.infer_frame([name]).iloc[:, 0]
            for name in loading.feature_columns(estimator, available)
        }
    )
    if isinstance(estimator, NativeModel):
        declared.complete(estimator, frame)
    return frame


def _refuse_overlap(
    dataset: Dataset, frame: pd.DataFrame, schema: FeatureSchema, train_data: Data, options: FitOptions
) -> None:
    try:
        table = (
            read_table(train_data, options.reading, schema.names)
            if isinstance(train_data, Path)
            else train_data
        )
        labels = None
        if table.find_optional(dataset.target) is not None:
            known = Labelled.of(table, dataset.target, dataset.classes)
            table, labels = known.table, (dataset.sample.outcomes, known.outcomes)
        training = table.frame(lenient(schema))
    except InvalidInput as error:
        raise InvalidInput(f"In `train_data`: {error.detail}", value=error.value) from None
    overlap = find_overlap(frame, training, schema, labels)
    if overlap.is_leak:
        raise InvalidInput(
            f"{overlap.matched:,} of the {len(frame):,} calibration rows are also in `train_data`, where "
            f"chance explains about {overlap.expected:,.0f}. An estimator is too sure of rows that it "
            "trained on, so calibrate on others.",
            code="training_rows",
        )
