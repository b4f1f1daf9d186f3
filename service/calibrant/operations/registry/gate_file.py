"""Reading a file's labelled rows for the gate, with both versions' scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, Json, TypeAdapter, ValidationError
from pydantic_core import to_json

from calibrant.analysis.gate.rows import GateRows, was_fitted_on
from calibrant.analysis.traffic import Traffic, weight_to_traffic
from calibrant.datafiles.amounts import read_amounts
from calibrant.datafiles.labels import read_class_labels
from calibrant.datafiles.options import ReadOptions
from calibrant.datafiles.reading import stream_table
from calibrant.datafiles.table import Table
from calibrant.datasets.class_scores import columns_in_order, read_class_scores
from calibrant.domain.arrays import Floats
from calibrant.domain.calibrator import segment_keys
from calibrant.domain.class_map import SUM_TOLERANCE
from calibrant.domain.estimator import Unloadable
from calibrant.domain.features import Row
from calibrant.domain.model import Model
from calibrant.domain.rows import ScoredRows
from calibrant.domain.version import Version
from calibrant.errors import Conflict, InvalidInput, Unavailable
from calibrant.operations.predictions.file_items import read_scores, read_tags, score_rows, tag_column
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.serving import Loader, Served, load_model
from calibrant.operations.remote import Store, call, loader_for
from calibrant.schemas.models import Activation
from calibrant.schemas.predictions import Amount, TagKey, TagValue
from calibrant.settings import Settings
from calibrant.storage import registry
from calibrant.storage.database import Database
from calibrant.values.labels import MAX_CLASSES, ClassNames

# Scores a version's rows, given with their numbers in the file. Many classes' scores come row after row.
_Score = Callable[[int, list[Row], list[int]], list[float]]
Columns = str | tuple[str, ...]  # of a version's scores: one, or one for each of many classes
_TAGS = TypeAdapter(list[Json[dict[TagKey, TagValue | None]]])


@dataclass(frozen=True)
class ScoredFile:
    """What the gate needs of a file. It may come from a caller, so `read` checks it."""

    baseline: int  # the version that was active
    source: str = ""
    blank: int = 0
    labels: Sequence[Annotated[int, Field(ge=-1, lt=MAX_CLASSES)]] = ()  # 1 or 0, or the index of a class
    scores: Sequence[float] = ()
    candidate_scores: Sequence[float] = ()
    amounts: Sequence[Amount] = ()
    segments: Sequence[str] = ()
    obstacle: str | None = None  # why a version could not score it

    def read(
        self, model: Model, baseline: Version, candidate: Version, load: Loader, traffic: Traffic | None
    ) -> GateRows:
        if baseline.number != self.baseline:
            raise Conflict(
                f"Version {baseline.number} became active meanwhile, so nothing was changed. Try again.",
                code="active_version_changed",
            )
        if self.obstacle is not None:
            raise Unloadable(self.obstacle)
        rows = self._rows(baseline, candidate)
        for version, scores in ((candidate, rows.candidate_scores), (baseline, rows.scores)):
            if was_fitted_on(version, scores, rows.outcomes):
                return GateRows.none(
                    f"Version {version.number} was fitted on some of the rows given, which would flatter it. "
                    "Give rows that neither version saw."
                )
        sample = weight_to_traffic(
            rows, baseline, traffic, same_scores=baseline.scores_of == candidate.scores_of
        )
        notes = [f"{self.blank:,} rows have no label, and were left out."] if self.blank else []
        if unknown := int((rows.outcomes < 0).sum()):
            notes.append(f"{unknown:,} labels name a class that the model does not have.")
        return GateRows(sample, f"{len(rows):,} {self.source}", "Give more rows.", notes=notes)

    def _rows(self, baseline: Version, candidate: Version) -> ScoredRows:
        count, needs_amount = len(self.labels), baseline.rule.needs_amount or candidate.rule.needs_amount
        before, after = (len(each.class_names) or 1 for each in (baseline, candidate))
        lengths = (len(self.scores) / before, len(self.candidate_scores) / after, len(self.segments) or count)
        if set(lengths) != {count} or len(self.amounts) != count * needs_amount:
            raise InvalidInput("Each row needs a label, both scores, and any amount that a rule needs.")
        try:
            _TAGS.validate_python(set(self.segments))
        except ValidationError:
            raise InvalidInput("Each row's segments must be a JSON object of tags.") from None
        labels = np.array(self.labels, np.int64)
        rows = ScoredRows(
            labels == 1,
            _shaped(self.scores, baseline),
            _shaped(self.candidate_scores, candidate),
            classes=labels if baseline.class_names else None,
            amounts=np.array(self.amounts, np.float64),
            segments=np.array(self.segments, object),
        )
        for version, scores in ((candidate, rows.candidate_scores), (baseline, rows.scores)):
            _check_range(version, scores)
        return rows.judged_by(rows.calibrated(baseline.calibrator)) if baseline.class_names else rows


@dataclass(frozen=True)
class GateFile:
    """A column that is not named is the one that the version was registered from."""

    data: Path | Table
    target: str | None = None
    score_column: Columns | None = None
    baseline_score_column: Columns | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    amount_column: str | None = None

    def promote(
        self, store: Store, name: str, number: int, author: Author, settings: Settings, *, force: bool
    ) -> Activation:
        """Reads the file here, and has its rows scored and judged where the versions are."""
        model, load = call(store, load_model, name), loader_for(store)

        def score(version: int, rows: list[Row], row_numbers: list[int]) -> list[float]:
            return call(store, score_file_rows, name, version, rows, row_numbers, load)

        scored = ScoredFile(model.active_version)
        try:
            if number != model.active_version:
                baseline, candidate = (
                    call(store, read_version, name, each) for each in (model.active_version, number)
                )
                scored = self._score(model, baseline, candidate, score)
        except Unavailable as error:
            if error.code != Unloadable.code:
                raise
            scored = ScoredFile(model.active_version, obstacle=error.detail)
        return call(store, promote_on_scores, name, number, author, settings, scored, force, load)

    def read(
        self, model: Model, baseline: Version, candidate: Version, load: Loader, traffic: Traffic | None
    ) -> GateRows:
        def score(number: int, rows: list[Row], row_numbers: list[int]) -> list[float]:
            return _scores(load(model.name, number), rows, row_numbers)

        return self._score(model, baseline, candidate, score).read(model, baseline, candidate, load, traffic)

    def _score(self, model: Model, baseline: Version, candidate: Version, score: _Score) -> ScoredFile:
        target = self.target or _registered(candidate, "target") or _registered(baseline, "target") or "label"
        columns = self._score_columns(baseline, candidate)
        before, after = _scorer(baseline, columns[0], score), _scorer(candidate, columns[1], score)
        amount = (
            self.amount_column
            or _registered(candidate, "amount_column")
            or _registered(baseline, "amount_column")
        )
        needs_amount = baseline.rule.needs_amount or candidate.rule.needs_amount
        chunks, blank = [], 0
        for table in self._tables([target, *_listed(columns[0]), *_listed(columns[1])]):
            read = _labels(table, target, model)
            has_label = np.array([each is not None for each in read])
            blank += int((~has_label).sum())
            if has_label.any():
                table = table.where(has_label)
                amounts = self._amounts(table, amount) if needs_amount else np.empty(0)
                labels = np.array([each for each in read if each is not None], np.int64)
                tags = _tags(table, segment_keys(baseline.calibrator, candidate.calibrator))
                scores = before(table), after(table)
                chunks.append(
                    ScoredRows(labels == 1, *scores, classes=labels, amounts=amounts, segments=tags)
                )
        rows = ScoredRows.join(chunks)
        return ScoredFile(
            baseline.number,
            f"rows of {self.data.name}" if isinstance(self.data, Path) else "given rows",
            blank,
            rows.outcomes.tolist(),
            rows.scores.ravel().tolist(),
            rows.candidate_scores.ravel().tolist(),
            rows.amounts.tolist() if needs_amount else [],
            rows.segments.tolist() if segment_keys(baseline.calibrator, candidate.calibrator) else [],
        )

    def _amounts(self, table: Table, name: str | None) -> Floats:
        found = self.amount_column or (name and table.find_optional(name)) or table.find_optional("amount")
        if not found:
            raise InvalidInput(
                "A version's costs depend on what is at stake. Give each row's amount with `amount_column`.",
                code="amounts_needed",
            )
        return read_amounts(table, found)

    def _tables(self, expect: list[str]) -> Iterable[Table]:
        return stream_table(self.data, self.reading, expect) if isinstance(self.data, Path) else [self.data]

    def _score_columns(self, baseline: Version, candidate: Version) -> tuple[Columns | None, Columns | None]:
        before = self.baseline_score_column or _registered_scores(baseline)
        after = self.score_column or _registered_scores(candidate)
        if baseline.scores_of == candidate.scores_of:
            shared = self.score_column or before
            return self.baseline_score_column or shared, shared
        if {*_listed(before)} & {*_listed(after)} and not (self.score_column and self.baseline_score_column):
            s = "s" * bool(candidate.class_names)
            raise InvalidInput(
                "Separately registered versions each have their own score. Name both columns, with "
                f"`score_column{s}` for the candidate's and `baseline_score_column{s}` for the active "
                "version's."
            )
        return before, after


def _listed(columns: Columns | None) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else columns or ()


def _labels(table: Table, target: str, model: Model) -> Sequence[int | None]:
    if model.class_names:
        return read_class_labels(table.column(target), ClassNames(model.class_names), strict=False)
    return table.optional_labels(target, model.classes)


def _shaped(scores: Sequence[float], version: Version) -> Floats:
    return np.array(scores, np.float64).reshape((-1, len(version.class_names)) if version.class_names else -1)


def _check_range(version: Version, scores: Floats) -> None:
    if not version.calibrator.bounded:
        return
    if np.any(np.abs(scores - 0.5) > 0.5 + 1e-6):
        raise InvalidInput(f"The scores of version {version.number} must lie in [0, 1].")
    if version.class_names and np.any(np.abs(scores.sum(axis=1) - 1) > SUM_TOLERANCE):
        raise InvalidInput(f"The scores of version {version.number} must add up to 1 in each row.")


def _tags(table: Table, keys: list[str]) -> NDArray[np.object_]:
    """Returns each row's tags with these keys, as they would be stored."""
    columns = []
    for key in keys:
        if (column := tag_column(table, key)) is None:
            raise InvalidInput(
                f"A version corrects by the segment tag {key!r}. Give each row's tag, in a file as a column "
                "of that name.",
                code="segments_needed",
            )
        columns.append(read_tags(table, column))
    rows = (dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True))
    return np.array([to_json(tags).decode() for tags in rows], object)


def _registered(version: Version, role: str) -> str | None:
    evaluation = version.run_metrics()
    column: str | None = getattr(evaluation.data, role) if evaluation else None
    return column


def _registered_scores(version: Version) -> Columns | None:
    evaluation = version.run_metrics()
    return (tuple(evaluation.data.score_columns) or evaluation.data.score_column) if evaluation else None


def _scorer(version: Version, column: Columns | None, score: _Score) -> Callable[[Table], Floats]:
    if version.estimator is None and version.class_names:
        ordered = columns_in_order(_listed(column) or version.class_names, version.class_names)
        return lambda table: read_class_scores(
            table, ordered, bounded=version.calibrator.bounded, required=True
        )
    if version.estimator is None:
        if isinstance(column, tuple):
            raise InvalidInput(f"Version {version.number} has two classes, and so takes a single score.")
        return lambda table: read_scores(table, column or "score", version)
    from calibrant.estimators.schema import rows_of  # a score-only server never loads the estimators

    schema = version.estimator.schema
    return lambda table: _shaped(
        score(version.number, rows_of(table.frame(schema), schema), table.rows.tolist()), version
    )


def _scores(served: Served, rows: list[Row], row_numbers: list[int]) -> list[float]:
    assert served.scorer is not None
    scores: list[float] = score_rows(served.scorer, rows, np.array(row_numbers)).ravel().tolist()
    return scores


def read_version(database: Database, name: str, number: int) -> Version:
    with database.read() as connection:
        return registry.get_version(connection, registry.get_model(connection, name).id, number)


def score_file_rows(
    database: Database, name: str, number: int, rows: list[Row], row_numbers: list[int], load: Loader
) -> list[float]:
    """The rows are bound again, since compiled code must read only what fits the schema."""
    served = load(name, number)
    if served.version.estimator is None or not len(rows) == len(row_numbers) > 0:
        raise InvalidInput("The version must have an estimator, and each row a number.")
    schema = served.version.estimator.schema
    bound = [schema.bind(dict(zip(schema.names, row, strict=False))).row for row in rows]
    return _scores(served, bound, row_numbers)


def promote_on_scores(
    database: Database,
    name: str,
    number: int,
    author: Author,
    settings: Settings,
    scored: ScoredFile,
    force: bool,
    load: Loader,
) -> Activation:
    return promote(database, name, number, author, settings, file=scored, force=force, load=load)
