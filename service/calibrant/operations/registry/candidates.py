"""Gating and storing a version that was made from the active one, and promoting it if that was asked for."""

from functools import cache, cached_property, partial

from calibrant.analysis.gate.comparison import compare
from calibrant.analysis.gate.limits import GateLimits
from calibrant.analysis.gate.rows import GateRows
from calibrant.analysis.traffic import Traffic
from calibrant.domain.decision import Action
from calibrant.domain.model import Model
from calibrant.domain.version import Version
from calibrant.operations.registry.activation import (
    add_version,
    lock_unchanged,
    require_loadable,
    settle_promotion,
)
from calibrant.operations.registry.describe import describe_offsets, fit_report
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.production import has_callers, recent_traffic
from calibrant.operations.registry.serving import Loader, load_served
from calibrant.schemas.models import Candidate, Workload
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database


class CandidateStore:
    """Reads a model's active version, and later stores a candidate that was made from it."""

    def __init__(
        self, database: Database, name: str, author: Author, load: Loader | None, *, promote: bool
    ) -> None:
        self._database, self._author, self._promote = database, author, promote
        self.load = load or cache(partial(load_served, database))
        with database.read() as connection:
            self.model: Model = registry.get_model(connection, name)
            self.active: Version = registry.get_version(connection, self.model.id, self.model.active_version)
        if promote:  # the new version has the same estimator
            require_loadable(database, self.model, self.active.number, author, self.load)

    @cached_property
    def traffic(self) -> Traffic | None:
        return recent_traffic(self._database, self.model, self.active)

    def add(self, draft: Version, rows: GateRows, limits: GateLimits, summary: str) -> Candidate:
        is_called = has_callers(self._database, self.model)
        gate = compare(self.active, draft, rows, limits, self.traffic, has_callers=is_called)

        def write(connection: Connection) -> tuple[Model, Version]:
            model = lock_unchanged(connection, self.model)
            version = add_version(connection, model, draft, self._author, summary, gate=gate)
            if self._promote:
                settle_promotion(connection, model, version.number, gate, self._author)
            return registry.get_model(connection, model.name), version

        model, version = self._database.write(write)
        return Candidate(
            model=model.name,
            version=version.number,
            active_version=model.active_version,
            promoted=model.active_version == version.number,
            threshold=version.threshold,
            review_threshold=version.choice.review_threshold,
            previous_threshold=self.active.threshold,
            by_segment=describe_offsets(self._database, model, version),
            workload=self.traffic and _workload(self.traffic, version, self.active),
            fit=fit_report(model, version) if version.evaluation else None,
            gate=gate,
        )


def _workload(traffic: Traffic, version: Version, previous: Version) -> Workload:
    new, old = traffic.shares(version), traffic.shares(previous)
    has_review = version.rule.review_cost is not None or previous.rule.review_cost is not None
    return Workload(
        predictions=len(traffic.rows),
        predictions_per_day=traffic.per_day,
        flag_rate=new[Action.FLAG],
        previous_flag_rate=old[Action.FLAG],
        review_rate=new[Action.REVIEW] if has_review else None,
        previous_review_rate=old[Action.REVIEW] if has_review else None,
    )
