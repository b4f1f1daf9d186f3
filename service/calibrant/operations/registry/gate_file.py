"""Reading a file's labelled rows for the gate, with both versions' scores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from calibrant.analysis.gate.rows import GateRows, was_fitted_on
from calibrant.analysis.traffic import Traffic, weight_to_traffic
from calibrant.datafiles.amounts import read_amounts
from calibrant.datafiles.options import ReadOptions
from calibrant.datafiles.reading import stream_table
from calibrant.datafiles.table import Table
from calibrant.domain.arrays import Floats
from calibrant.domain.calibrator import segment_keys
from calibrant.domain.model import Model
from calibrant.domain.rows import ScoredRows
from calibrant.domain.version import Version
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.file_items import read_scores, read_tags, score_rows, tag_column
from calibrant.operations.registry.serving import Loader


@dataclass(frozen=True)
class GateFile:
    """A column that is not named is the one that the version was registered from."""

    data: Path | Table
    target: str | None = None
    score_column: str | None = None
    baseline_score_column: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    amount_column: str | None = None

    def read(
        self, model: Model, baseline: Version, candidate: Version, load: Loader, traffic: Traffic | None
    ) -> GateRows:
        target = self.target or _registered(candidate, "target") or _registered(baseline, "target") or "label"
        columns = self._score_columns(baseline, candidate)
        before, after = (
            _scorer(model, baseline, columns[0], load),
            _scorer(model, candidate, columns[1], load),
        )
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
        for version, scores in ((candidate, rows.candidate_scores), (baseline, rows.scores)):
            if was_fitted_on(version, scores, rows.labels):
                return GateRows.none(
                    f"Version {version.number} was fitted on some of the rows given, which would flatter it. "
                    "Give rows that neither version saw."
                )
        sample = weight_to_traffic(
            rows, baseline, traffic, same_scores=baseline.scores_of == candidate.scores_of
        )
        source = f"rows of {self.data.name}" if isinstance(self.data, Path) else "given rows"
        notes = [f"{blank:,} rows have no label, and were left out."] if blank else []
        return GateRows(sample, f"{len(rows):,} {source}", "Give more rows.", notes=notes)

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


def _scorer(model: Model, version: Version, column: str | None, load: Loader) -> Callable[[Table], Floats]:
    if version.estimator is None:
        return lambda table: read_scores(table, column or "score", version)
    from calibrant.estimators.schema import rows_of  # a score-only server never loads the estimators

    schema, scorer = version.estimator.schema, load(model.name, version.number).scorer
    assert scorer is not None
    return lambda table: score_rows(scorer, rows_of(table.frame(schema), schema), table.rows)
