"""Models stored directly, for tests that are not about fitting."""

import dataclasses

from calibrant.domain import times
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.model import Classes
from calibrant.domain.reference import Reference
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.version import Version
from calibrant.operations.registry.serving import load_served
from calibrant.storage import registry


def store_model(database, name="m", *, classes=("1", "0"), threshold=0.25, policy=None, **version_fields):
    """Adds an active, score-only version whose probability is its score. Returns it ready to predict."""

    def store(connection):
        model = registry.find_model(connection, name) or registry.create_model(
            connection, name, Classes(*classes), times.now()
        )
        number = model.latest_version + 1
        version = Version(
            number=number,
            origin="register",
            created_at=times.now(),
            scores_of=number,
            probabilities_of=number,
            estimator=None,
            calibrator=Calibrator("none"),
            threshold=threshold,
            rule=ThresholdRule(fixed=threshold),
            reference=Reference(base_rate=0.1, rows=10_000, weight=750.0, centre=-1.7, spread=1200.0),
            evaluation={},
            dataset_hash="",
            packages={},
        )
        registry.add_version(connection, model.id, dataclasses.replace(version, **version_fields))
        registry.set_activations(connection, model.id, (*model.activations[: number - 1], number))
        if policy:
            registry.set_policy(connection, model.id, policy)

    database.write(store)
    return load_served(database, name)


def store_shadow(database, name="m", **version_fields):
    """Adds a score-only version as the shadow. Returns the active version, ready to predict with it."""
    model = store_model(database, name, **version_fields).model

    def demote(connection):
        registry.set_activations(connection, model.id, model.activations[:-1])
        registry.set_shadow(connection, model.id, model.active_version)

    database.write(demote)
    return load_served(database, name)
