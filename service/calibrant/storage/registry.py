"""Models, their versions and estimators, and the trail of changes to them."""

import secrets
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json
from sqlalchemy import Row, delete, func, insert, select, update

from calibrant.domain.estimator import EstimatorFiles, EstimatorSpec, Unloadable
from calibrant.domain.model import Classes, Model, Policy
from calibrant.domain.monitoring import VersionSummary
from calibrant.domain.version import Version
from calibrant.errors import NotFound
from calibrant.storage import bulk
from calibrant.storage.database import Connection
from calibrant.storage.tables import (
    audit_trail,
    default_model,
    estimator_arrays,
    estimators,
    models,
    versions,
)
from calibrant.storage.version_history import document_column

_POLICY = TypeAdapter(Policy)
_VERSION = TypeAdapter(Version)
_DEFAULT_ID = select(default_model.c.model_id)


class AuditEntry(NamedTuple):
    at: int
    actor: str
    action: str
    version: int | None
    reason: str | None
    details: dict[str, Any]


def no_such_model(name: str | None) -> NotFound:
    if name is None:
        return NotFound(
            "There is no model yet. Make one with calibrant train or calibrant register.",
            code="model_not_found",
        )
    return NotFound(
        "No model has that name. GET /models and calibrant models list them.",
        code="model_not_found",
        value=name,
    )


def _model(row: Row[*tuple[Any, ...]]) -> Model:
    return Model(
        id=row.id,
        name=row.name,
        classes=Classes(row.positive_class, row.negative_class, tuple(from_json(row.rest_classes))),
        policy=_POLICY.validate_json(row.policy),
        activations=tuple(from_json(row.activations)),
        latest_version=row.latest_version,
        created_at=row.created_at,
        holdout_key=row.holdout_key.encode(),
        shadow_version=row.shadow_version,
        removed_until=row.removed_until,
        class_names=tuple(from_json(row.class_names)),
    )


def list_models(connection: Connection) -> list[Model]:
    """In order of creation."""
    return [_model(row) for row in connection.execute(select(models).order_by(models.c.id))]


def default_model_id(connection: Connection) -> int | None:
    """The model that answers calls which name none."""
    model_id: int | None = connection.scalar(_DEFAULT_ID)
    return model_id


def lock_default(connection: Connection) -> None:
    connection.execute(_DEFAULT_ID.with_for_update())


def set_default_model(connection: Connection, model_id: int) -> None:
    connection.execute(update(default_model).values(model_id=model_id))


def find_model(connection: Connection, name: str | None, *, lock: bool = False) -> Model | None:
    """No name means the default model. Lock it before changing it or adding a version."""
    wanted = models.c.id == _DEFAULT_ID.scalar_subquery() if name is None else models.c.name == name
    query = select(models).where(wanted)
    # FOR NO KEY UPDATE, which does not hold up the foreign keys of concurrent predictions.
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    return None if row is None else _model(row)


def get_model(connection: Connection, name: str | None, *, lock: bool = False) -> Model:
    model = find_model(connection, name, lock=lock)
    if model is not None:
        return model
    if name is None and connection.scalar(select(models.c.id).limit(1)) is not None:
        raise NotFound(
            "The default model was deleted, and no other has been chosen. Name a model, or choose a "
            "default with: calibrant models NAME --make-default",
            code="no_default_model",
        )
    raise no_such_model(name)


def create_model(connection: Connection, name: str, classes: Classes, created_at: int) -> Model:
    """Add version 1, which becomes active, in the same transaction."""
    columns = ("name", "positive_class", "negative_class", "policy", "activations", "latest_version")
    row = (name, classes.positive, classes.negative, _POLICY.dump_json(Policy()).decode(), "[1]", 0)
    more = {
        "created_at": created_at,
        "holdout_key": secrets.token_hex(16),
        "rest_classes": to_json(classes.rest).decode(),
    }
    bulk.insert_absent(connection, models, (*columns, *more), [(*row, *more.values())])
    model = get_model(connection, name)
    # Only the first model ever becomes the default unasked. A later one would get another's callers.
    bulk.try_insert(connection, default_model, ("slot", "model_id"), [(1, model.id)])
    return model


def set_policy(connection: Connection, model_id: int, policy: Policy) -> None:
    _update_model(connection, model_id, policy=_POLICY.dump_json(policy).decode())


def set_activations(connection: Connection, model_id: int, activations: tuple[int, ...]) -> None:
    """A shadow version that becomes active ceases to be the shadow."""
    shadow = func.nullif(models.c.shadow_version, activations[-1])
    _update_model(connection, model_id, activations=to_json(activations).decode(), shadow_version=shadow)


def set_shadow(connection: Connection, model_id: int, number: int | None) -> None:
    _update_model(connection, model_id, shadow_version=number)


def _update_model(connection: Connection, model_id: int, **values: object) -> None:
    connection.execute(update(models).where(models.c.id == model_id).values(**values))


def delete_model(connection: Connection, model_id: int) -> None:
    """Everything but its cases goes with it."""
    connection.execute(delete(models).where(models.c.id == model_id))


def add_version(
    connection: Connection, model_id: int, version: Version, files: EstimatorFiles | None = None
) -> None:
    """Only the first version with an estimator needs `files`. Stored ones are never replaced."""
    summary = {name: getattr(version, name) for name in VersionSummary._fields}
    document = _VERSION.dump_json(version, by_alias=True).decode()
    connection.execute(insert(versions).values(model_id=model_id, document=document, **summary))
    if version.estimator is not None and files is not None:
        digest = version.estimator.digest
        stored = select(estimators.c.digest).filter_by(model_id=model_id, digest=digest)
        if connection.scalar(stored) is None:
            connection.execute(insert(estimators).values(model_id=model_id, digest=digest, skops=files.file))
        if files.arrays is not None and read_arrays(connection, model_id, version.estimator) is None:
            store_arrays(connection, model_id, version.estimator, files.arrays)
    _update_model(connection, model_id, latest_version=version.number)
    if len(version.class_names) > len(class_names(connection, model_id)):
        _update_model(connection, model_id, class_names=to_json(version.class_names).decode())


def class_names(connection: Connection, model_id: int) -> tuple[str, ...]:
    return tuple(from_json(connection.scalar(select(models.c.class_names).filter_by(id=model_id)) or "[]"))


def get_version(connection: Connection, model_id: int, number: int) -> Version:
    document = connection.scalar(
        select(document_column(connection)).filter_by(model_id=model_id, number=number)
    )
    if document is None:
        raise NotFound("The model has no version with that number.", code="version_not_found", value=number)
    try:
        return _VERSION.validate_json(document)
    except ValidationError:
        raise Unloadable(
            f"Version {number} is stored in a form that cannot be read: it is damaged, or a newer Calibrant "
            "wrote it. Roll back or promote another version, upgrade, or restore a backup."
        ) from None


def list_versions(connection: Connection, model_id: int) -> list[VersionSummary]:
    query = select(*(versions.c[name] for name in VersionSummary._fields)).filter_by(model_id=model_id)
    return [VersionSummary._make(row) for row in connection.execute(query.order_by(versions.c.number))]


def read_estimator(connection: Connection, model_id: int, digest: str) -> bytes:
    """A missing file reads as empty, so that the check of its digest refuses that version alone."""
    query = select(estimators.c.skops).filter_by(model_id=model_id, digest=digest)
    return bytes(connection.scalar(query) or b"")


def read_arrays(connection: Connection, model_id: int, spec: EstimatorSpec) -> bytes | None:
    query = select(estimator_arrays.c.arrays).filter_by(model_id=model_id, key=spec.arrays_key)
    found = connection.scalar(query)
    return None if found is None else bytes(found)


def store_arrays(connection: Connection, model_id: int, spec: EstimatorSpec, arrays: bytes) -> None:
    """Takes the place of any that are stored. Lock the model first."""
    key = {"model_id": model_id, "key": spec.arrays_key}
    connection.execute(delete(estimator_arrays).filter_by(**key))
    connection.execute(insert(estimator_arrays).values(**key, arrays=arrays))


def add_audit_entry(connection: Connection, model_id: int, entry: AuditEntry) -> None:
    values = entry._asdict() | {"details": to_json(entry.details, inf_nan_mode="null").decode()}
    connection.execute(insert(audit_trail).values(model_id=model_id, **values))


def read_audit_trail(connection: Connection, model_id: int) -> list[AuditEntry]:
    query = select(*(audit_trail.c[name] for name in AuditEntry._fields)).filter_by(model_id=model_id)
    rows = connection.execute(query.order_by(audit_trail.c.seq))
    return [AuditEntry._make((*row[:-1], from_json(row[-1]))) for row in rows]
