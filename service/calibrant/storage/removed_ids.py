"""Recognising the ids of cases that were removed for their age, by a 64-bit digest."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import chain

from sqlalchemy import select

from calibrant.domain.model import Model
from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.tables import removed_ids

_KEY = ("model_id", "digest")
_AT_ONCE = 2000  # well inside both databases' limits on a statement's parameters


def remember(connection: Connection, model_id: int, ids: Iterable[str]) -> None:
    bulk.try_insert(connection, removed_ids, _KEY, sorted((model_id, _digest(each)) for each in ids))


def among(connection: Connection, model: Model, ids: Iterable[str]) -> set[str]:
    """In a write, ask after locking the cases, since the lock waits for a removal that is under way."""
    if not model.removes_cases:
        return set()
    by_digest = {_digest(each): each for each in ids}
    query, digests = select(removed_ids.c.digest).filter_by(model_id=model.id), list(by_digest)
    parts = (digests[start : start + _AT_ONCE] for start in range(0, len(digests), _AT_ONCE))
    found = (connection.scalars(query.where(removed_ids.c.digest.in_(part))) for part in parts)
    return {by_digest[digest] for digest in chain.from_iterable(found)}


def _digest(case_id: str) -> int:
    return int.from_bytes(blake2b(case_id.encode(), digest_size=8).digest(), "little", signed=True)
