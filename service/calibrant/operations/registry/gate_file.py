"""Reading a file's labelled rows for the gate, with both versions' scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Json, TypeAdapter, ValidationError
from pydantic_core import to_json

from calibrant.analysis.gate.rows import GateRows, was_fitted_on
from calibrant.analysis.traffic import Traffic, weight_to_traffic
from calibrant.datafiles.amounts import read_amounts
from calibrant.datafiles.options import ReadOptions
from calibrant.datafiles.reading import stream_table
from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Floats
from calibrant.domain.calibrator import segment_keys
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

# Scores a version's rows, given with their numbers in the file.
_Score = Callable[[int, list[Row], list[int]], list[float]]
_TAGS = TypeAdapter(list[Json[dict[TagKey, TagValue | None]]])


@dataclass(frozen=True)
class ScoredFile:
    """What the gate needs of a file. It may come from a caller, so `read` checks it."""

    baseline: int  # the version that was active
    source: str = ""
    blank: int = 0
    labels: Sequence[bool] = ()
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
            if version.calibrator.bounded and np.any(np.abs(scores - 0.5) > 0.5 + 1e-6):
                raise InvalidInput(f"The scores of version {version.number} must lie in [0, 1].")
            if was_fitted_on(version, scores, rows.labels):
                return GateRows.none(
                    f"Version {version.number} was fitted on some of the rows given, which would flatter it. "
                    "Give rows that neither version saw."
                )
        sample = weight_to_traffic(
            rows, baseline, traffic, same_scores=baseline.scores_of == candidate.scores_of
        )
        notes = [f"{self.blank:,} rows have no label, and were left out."] if self.blank else []
        return GateRows(sample, f"{len(rows):,} {self.source}", "Give more rows.", notes=notes)

    def _rows(self, baseline: Version, candidate: Version) -> ScoredRows:
        count, needs_amount = len(self.labels), baseline.rule.needs_amount or candidate.rule.needs_amount
        lengths = (len(self.scores), len(self.candidate_scores), len(self.segments) or count)
        if set(lengths) != {count} or len(self.amounts) != count * needs_amount:
            raise InvalidInput("Each row needs a label, both scores, and any amount that a rule needs.")
        try:
            _TAGS.validate_python(set(self.segments))
        except ValidationError:
            raise InvalidInput("Each row's segments must be a JSON object of tags.") from None
        return ScoredRows(
            np.array(self.labels, np.bool_),
            np.array(self.scores, np.float64),
            np.array(self.candidate_scores, np.float64),
            amounts=np.array(self.amounts, np.float64),
            segments=np.array(self.segments, object),
        )


@dataclass(frozen=True)
class GateFile:
    """A column that is not named is the one that the version was registered from."""

    data: Path | Table
    target: str | None = None
    score_column: str | None = None
    baseline_score_column: str | None = None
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
        for table in self._tables([target, *filter(None, columns)]):
            has_label = np.array([each is not None for each in table.optional_labels(target, model.classes)])
            blank += int((~has_label).sum())
            if has_label.any():
                table = table.where(has_label)
                amounts = self._amounts(table, amount) if needs_amount else np.empty(0)
                labels = table.labels(target, model.classes)
                tags = _tags(table, segment_keys(baseline.calibrator, candidate.calibrator))
                chunks.append(ScoredRows(labels, before(table), after(table), amounts=amounts, segments=tags))
        rows = ScoredRows.join(chunks)
        return ScoredFile(
            baseline.number,
            f"rows of {self.data.name}" if isinstance(self.data, Path) else "given rows",
            blank,
            rows.labels.tolist(),
            rows.scores.tolist(),
            rows.candidate_scores.tolist(),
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

    def _score_columns(self, baseline: Version, candidate: Version) -> tuple[str | None, str | None]:
        before = self.baseline_score_column or _registered(baseline, "score_column")
        after = self.score_column or _registered(candidate, "score_column")
        if baseline.scores_of == candidate.scores_of:
            shared = self.score_column or before
            return self.baseline_score_column or shared, shared
        if before is not None and before == after and not (self.score_column and self.baseline_score_column):
            raise InvalidInput(
                "Separately registered versions each have their own score. Name both columns, with "
                "`score_column` for the candidate's and `baseline_score_column` for the active version's."
            )
        return before, after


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


def _scorer(version: Version, column: str | None, score: _Score) -> Callable[[Table], Floats]:
    if version.estimator is None:
        return lambda table: read_scores(table, column or "score", version)
    from calibrant.estimators.schema import rows_of  # a score-only server never loads the estimators

    schema = version.estimator.schema
    return lambda table: np.array(
        score(version.number, rows_of(table.frame(schema), schema), table.rows.tolist())
    )


def _scores(served: Served, rows: list[Row], row_numbers: list[int]) -> list[float]:
    assert served.scorer is not None
    scores: list[float] = score_rows(served.scorer, rows, np.array(row_numbers)).tolist()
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
