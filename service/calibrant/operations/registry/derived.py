"""Storing a version that was made from the active one, and promoting it if that was asked for."""

from functools import cache, partial

from calibrant.domain.model import Model
from calibrant.domain.tally import decide
from calibrant.domain.version import Version
from calibrant.operations.registry.activation import lock_unchanged, require_loadable, settle_promotion
from calibrant.operations.registry.describe import fit_report
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.production import Traffic
from calibrant.operations.registry.serving import Loader, load_served
from calibrant.operations.registry.versions import add_version
from calibrant.schemas.gate import GateResult
from calibrant.schemas.models import Candidate, Workload
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database


class Derivation:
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

    def store(self, draft: Version, gate: GateResult, summary: str, traffic: Traffic | None) -> Candidate:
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
            previous_threshold=self.active.threshold,
            workload=_workload(self.active, version, traffic) if traffic else None,
            fit=fit_report(model, version) if version.evaluation else None,
            gate=gate,
        )


def _workload(before: Version, after: Version, traffic: Traffic) -> Workload:
    old, new = (
        float(decide(each.calibrator(traffic.scores), each.threshold).mean()) for each in (before, after)
    )
    return Workload(
        predictions=len(traffic.scores),
        predictions_per_day=traffic.a_day,
        flag_rate=new,
        previous_flag_rate=old,
    )
