"""Loading a version so that it can answer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from calibrant.domain.estimator import EstimatorSpec, Scorer, Unloadable
from calibrant.domain.model import Model
from calibrant.domain.version import Version
from calibrant.storage import registry
from calibrant.storage.database import Database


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
    # Imported here so that a server with only score-only versions never loads scikit-learn.
    from calibrant.estimators.artifacts import load_scorer

    with database.read() as connection:
        skops = registry.read_estimator(connection, model.id, spec.digest)
    return load_scorer(spec, skops)
