"""Which versions served when, from the keys of the rollups."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter
from sqlalchemy import Engine, func, select

from calibrant.domain.reference import Reference
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY
from calibrant.storage.database import Connection
from calibrant.storage.registry import VersionSummary
from calibrant.storage.rollups import matching
from calibrant.storage.tables import rollups, versions


@dataclass(frozen=True)
class _Fitted:
    reference: Reference


_FITTED = TypeAdapter(_Fitted)
# By model, number and creation time, since a restored backup can give a number out again.
_REFERENCES: WeakKeyDictionary[Engine, dict[tuple[int, int, int], Reference]] = WeakKeyDictionary()


def days_served(connection: Connection, selection: Selection) -> dict[int, tuple[int, int]]:
    """For each version, the start of its first day and the end of its last."""
    query = select(rollups.c.version, func.min(rollups.c.start), func.max(rollups.c.start))
    rows = connection.execute(query.where(*matching(selection, DAY)).group_by(rollups.c.version))
    return {version: (first, last + DAY) for version, first, last in rows}


def versions_by_bucket(connection: Connection, selection: Selection, span: int) -> dict[int, set[int]]:
    """By the start of each hour or day that has predictions, oldest first."""
    query = select(rollups.c.start, rollups.c.version).where(*matching(selection, span))
    buckets: dict[int, set[int]] = {}
    for start, version in connection.execute(query.order_by(rollups.c.start)):
        buckets.setdefault(start, set()).add(version)
    return buckets


def read_references(
    connection: Connection, model_id: int, wanted: Sequence[VersionSummary]
) -> dict[int, Reference]:
    """Versions never change, so each is read once: a year of weekly ones is megabytes of documents."""
    known = _REFERENCES.setdefault(connection.engine, {})
    keys = {each.number: (model_id, each.number, each.created_at) for each in wanted}
    if missing := [number for number, key in keys.items() if key not in known]:
        query = select(versions.c.number, versions.c.document).filter_by(model_id=model_id)
        for number, document in connection.execute(query.where(versions.c.number.in_(missing))):
            known[keys[number]] = _FITTED.validate_json(document).reference
    return {number: known[key] for number, key in keys.items()}
