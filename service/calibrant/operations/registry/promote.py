"""`promote`: making a version active, if the gate finds it no worse than the one that is."""

from functools import cache, partial
from typing import TYPE_CHECKING

from calibrant.analysis.explain.input_breaks import Inputs
from calibrant.analysis.gate.checks import conclude
from calibrant.analysis.gate.comparison import compare
from calibrant.analysis.gate.rows import GateRows
from calibrant.domain.estimator import Unloadable
from calibrant.errors import InvalidInput
from calibrant.operations.monitoring.inputs import read_inputs
from calibrant.operations.registry.activation import lock_unchanged, require_loadable, settle_promotion
from calibrant.operations.registry.gate import production_rows
from calibrant.operations.registry.options import Author, gate_limits
from calibrant.operations.registry.production import has_callers, recent_traffic
from calibrant.operations.registry.serving import Loader, load_served
from calibrant.schemas.models import Activation
from calibrant.settings import Settings
from calibrant.storage import registry
from calibrant.storage.database import Database

if TYPE_CHECKING:
    from calibrant.operations.registry.gate_file import GateFile, ScoredFile


def promote(
    database: Database,
    name: str,
    number: int,
    author: Author,
    settings: Settings,
    *,
    file: "GateFile | ScoredFile | None" = None,
    force: bool = False,
    load: Loader | None = None,
) -> Activation:
    """A refusal is returned, with the old `active_version`. Promoting the active one changes nothing."""
    if force and not (author.reason or "").strip():
        raise InvalidInput("`force` needs `reason`, so that the audit trail says why the gate was overruled.")
    load = load or cache(partial(load_served, database))
    with database.read() as connection:
        model = registry.get_model(connection, name)
        candidate = registry.get_version(connection, model.id, number)
    if number == model.active_version:
        return Activation(model=model.name, version=number, active_version=number, previous_version=number)
    require_loadable(database, model, number, author, load)
    try:
        with database.read() as connection:
            baseline = registry.get_version(connection, model.id, model.active_version)
    except Unloadable as error:
        gate = conclude([], "no rows", f"There is nothing to compare the candidate with. {error.detail}")
    else:
        limits = gate_limits(settings)
        is_needed = file is not None or candidate.rule.needs_amount or baseline.rule.needs_amount
        traffic = recent_traffic(database, model, baseline) if is_needed else None
        inputs = read_inputs(database, model, candidate) if candidate.origin == "recalibrate" else Inputs()
        if file is None:
            rows = production_rows(database, model, baseline, candidate, limits, load, inputs.spans)
        else:
            try:
                rows = file.read(model, baseline, candidate, load, traffic)
            except Unloadable as error:
                rows = GateRows.none(f"The active version cannot score the file. {error.detail}")
        rows = rows.held_by(inputs)
        gate = compare(baseline, candidate, rows, limits, traffic, has_callers=has_callers(database, model))
    return database.write(
        lambda connection: settle_promotion(
            connection, lock_unchanged(connection, model), number, gate, author, force=force
        )
    )
