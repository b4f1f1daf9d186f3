"""Loading a version so that it can answer."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from calibrant.domain.estimator import EstimatorSpec, Scorer, Unloadable
from calibrant.domain.model import Model
from calibrant.domain.version import Version
from calibrant.errors import CalibrantError
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Served:
    """Everything that a request needs, fixed together, so that no answer mixes two versions."""

    model: Model
    version: Version
    scorer: Scorer | None  # None for a score-only version
    shadow: "Served | None" = None  # it scores the active version's cases too

    @cached_property
    def shadow_number(self) -> int | None:
        """The version that should score these cases too, even if it could not be loaded."""
        if self.shadow is not None:
            return self.shadow.version.number
        return self.model.shadow_version if self.version.number == self.model.active_version else None

    @cached_property
    def shadow_reads_alike(self) -> bool:
        """Whether the shadow's estimator takes the very rows that this version's does."""
        own, other = self.version.estimator, self.shadow.version.estimator if self.shadow else None
        return own is not None and other is not None and own.schema == other.schema


# Gives a model's version ready to score. A server passes its catalog, so that nothing is loaded twice.
Loader = Callable[[str, int], Served]


def load_model(database: Database, name: str | None) -> Model:
    with database.read() as connection:
        return registry.get_model(connection, name)


def load_served(database: Database, model_name: str | None, number: int | None = None) -> Served:
    with database.read() as connection:
        model = registry.get_model(connection, model_name)
        version = registry.get_version(connection, model.id, number or model.active_version)
    spec, shadow = version.estimator, None
    if version.number == model.active_version and model.shadow_version is not None:
        with suppress(Unloadable):  # a shadow's failure never fails a prediction
            shadow = load_served(database, model.name, model.shadow_version)
    return Served(model, version, None if spec is None else load_stored_scorer(database, model, spec), shadow)


def load_stored_scorer(database: Database, model: Model, spec: EstimatorSpec) -> Scorer:
    """An estimator whose arrays are absent or damaged gains new ones, if the database can be written."""
    from calibrant.estimators import stored  # a server with only score-only versions needs none of it

    def read_file() -> bytes:
        with database.read() as connection:
            return registry.read_estimator(connection, model.id, spec.digest)

    with database.read() as connection:
        arrays = registry.read_arrays(connection, model.id, spec)
    return stored.load_scorer(spec, arrays, read_file, partial(_keep_arrays, database, model, spec, arrays))


def _keep_arrays(
    database: Database, model: Model, spec: EstimatorSpec, seen: bytes | None, new: bytes
) -> None:
    def store(connection: Connection) -> None:
        registry.get_model(connection, model.name, lock=True)
        if registry.read_arrays(connection, model.id, spec) == seen:  # or another worker was first
            registry.store_arrays(connection, model.id, spec, new)

    try:
        database.write(store)
    except CalibrantError as error:
        cause = error.value or error.detail
        _log.warning("The arrays of %s were not stored (%s); the next load tries again.", model.name, cause)
