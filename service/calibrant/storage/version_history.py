"""Which versions served when, with their sums and their fits."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import AliasPath, BaseModel, Field, ValidationError
from sqlalchemy import ColumnElement, Engine, LargeBinary, func, select

from calibrant.domain.calibrator import Calibrator
from calibrant.domain.monitoring import Fit, Rollups, VersionSummary
from calibrant.domain.reference import FittedRanking, Reference
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY
from calibrant.storage.database import Connection
from calibrant.storage.rollups import PAIR, matching, read_pairs
from calibrant.storage.tables import rollups, versions
from calibrant.storage.windows import counted_days


class _Document(BaseModel):
    reference: Reference
    class_references: tuple[Reference, ...] = ()
    calibrator: Calibrator
    auc: float | None = Field(None, validation_alias=AliasPath("evaluation", "metrics", "roc_auc"))
    rows: float = Field(0, validation_alias=AliasPath("evaluation", "n_val"))
    rate: float | None = Field(None, validation_alias=AliasPath("evaluation", "positive_rate_val"))

    def fit(self) -> Fit:
        reference, *of_classes = (
            replace(each, calibrated=self.calibrator.method != "none")
            for each in (self.reference, *self.class_references)
        )
        ranking = None
        if self.auc is not None and self.rate:
            ranking = FittedRanking(self.auc, (self.rows * self.rate, self.rows * (1 - self.rate)))
        return Fit(reference, self.calibrator, ranking, tuple(of_classes))


# By model, number and creation time, since a restored backup can give a number out again.
_FITS: WeakKeyDictionary[Engine, dict[tuple[int, int, int], Fit]] = WeakKeyDictionary()


def days_served(connection: Connection, selection: Selection) -> dict[int, tuple[int, int]]:
    """Returns, for each version, the start of its first day and the end of its last."""
    query = select(rollups.c.version, func.min(rollups.c.start), func.max(rollups.c.start))
    rows = connection.execute(query.where(*matching(selection, DAY)).group_by(rollups.c.version))
    return {version: (first, last + DAY) for version, first, last in rows}


def versions_by_bucket(connection: Connection, selection: Selection, span: int) -> dict[int, set[int]]:
    """Returns the versions that served, by the start of each hour or day with predictions, oldest first."""
    if not selection.has_rollups:
        selection = replace(selection, segment=selection.tagged)
    query = select(rollups.c.start, rollups.c.version).where(*matching(selection, span))
    buckets: dict[int, set[int]] = {}
    for start, version in connection.execute(query.order_by(rollups.c.start)):
        buckets.setdefault(start, set()).add(version)
    return buckets


def read_rollups(connection: Connection, selection: Selection, span: int) -> Rollups:
    """Reads the hours or days that start within the selection. Segments have days only."""
    query = select(rollups.c.version, rollups.c.start, rollups.c.slots).where(*matching(selection, span))
    rows: list[Sequence[Any]] = list(connection.execute(query))
    if not selection.has_rollups:
        for number in days_served(connection, replace(selection, segment=selection.tagged)):
            rows += [
                (number, *day) for day in counted_days(connection, replace(selection, versions=(number,)))
            ]
    keys = np.array([(version, start, len(packed) // PAIR.itemsize) for version, start, packed in rows], int)
    numbers, starts, sizes = keys.reshape(-1, 3).T
    return Rollups(numbers, starts, sizes, *read_pairs([row[2] for row in rows], selection))


def document_column(connection: Connection) -> ColumnElement[Any]:
    """SQLite can hold damaged text, which its driver could not decode, so it is read as bytes."""
    document = versions.c.document
    return document.cast(LargeBinary) if connection.dialect.name == "sqlite" else document


def read_fits(connection: Connection, model_id: int, wanted: Iterable[VersionSummary]) -> dict[int, Fit]:
    """Versions never change, so each is read once: a year of weekly ones is megabytes of documents.

    One that cannot be read is left out, so that it does not cost its successors their verdict.
    """
    known = _FITS.setdefault(connection.engine, {})
    keys = {each.number: (model_id, each.number, each.created_at) for each in wanted}
    if missing := [number for number, key in keys.items() if key not in known]:
        query = select(versions.c.number, document_column(connection)).filter_by(model_id=model_id)
        for number, document in connection.execute(query.where(versions.c.number.in_(missing))):
            with suppress(ValidationError):
                known[keys[number]] = _Document.model_validate_json(document).fit()
    return {number: known[key] for number, key in keys.items() if key in known}
