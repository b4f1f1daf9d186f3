"""`recalibrate`: a new calibrator for the active estimator, from recent mature labels."""

from dataclasses import replace

from calibrant.analysis.fit.recalibration import LabelWindow, recalibrated
from calibrant.analysis.health.assessment import UsableLabels
from calibrant.analysis.traffic import describe_rows
from calibrant.analysis.windows import DEFAULT_WINDOW, check_window, positive_duration
from calibrant.domain.model import Model
from calibrant.domain.rows import StoredRows
from calibrant.domain.selection import Selection
from calibrant.domain.tally import State, Sum
from calibrant.domain.times import format_duration, to_datetime, to_micros
from calibrant.domain.version import Version
from calibrant.operations.monitoring.snapshot import read_usable_labels
from calibrant.operations.registry import production
from calibrant.operations.registry.candidates import CandidateStore
from calibrant.operations.registry.options import Author, gate_limits
from calibrant.operations.registry.serving import Loader
from calibrant.schemas.models import Candidate, RecalibrateRequest
from calibrant.schemas.windows import WindowQuery
from calibrant.settings import Settings
from calibrant.storage import windows
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled, nth_newest


def recalibrate(
    database: Database,
    name: str,
    request: RecalibrateRequest,
    settings: Settings,
    actor: str,
    load: Loader | None = None,
) -> Candidate:
    """The newest rows stay out of the fit for good, so that a later `promote` still has unseen ones."""
    store = CandidateStore(database, name, Author(actor, request.reason), load, promote=request.promote)
    active, limits = store.active, gate_limits(settings)
    source, window = _read_window(database, store.model, active, request)
    older, newer, fit_rows = window.split(limits.min_positives)
    fitted, held = (production.weighted(database, source, rows, same_scores=True) for rows in (older, newer))
    draft = recalibrated(active, fitted, held, fit_rows, request.calibration, store.traffic)
    summary = f"Refitted version {active.number}'s calibrator on {describe_rows(older)}."
    return store.add(draft, window.gate_rows(fitted, held), limits, summary)


def _read_window(
    database: Database, model: Model, active: Version, request: RecalibrateRequest
) -> tuple[Labelled, LabelWindow]:
    check_window(WindowQuery(window=request.window, since=request.since, until=request.until))
    usable = read_usable_labels(database, model.name)
    everything = Selection(model.id, production.sharing_scores(database, model, active))
    asked = everything.during(None, to_micros(request.until) if request.until else None)
    mature = production.mature_labels(database, model, asked, usable)
    until = mature.selection.until
    assert until is not None
    with database.read() as connection:
        newest = nth_newest(connection, mature, 1)
        young = windows.read_tally(connection, everything.during(usable.mature_until, None)).sums
    since, description = _start(request, usable, until if newest is None else newest[0] + 1)
    if request.since is None:
        since = production.batch_start(database, everything, since)
    source = replace(mature, selection=everything.during(since, until))
    immature = round(young[..., [State.NEGATIVE, State.POSITIVE], Sum.COUNT].sum())
    oldest_first = StoredRows.join(production.pages(database, source)).take(slice(None, None, -1))
    return source, LabelWindow(oldest_first, description, immature)


def _start(request: RecalibrateRequest, usable: UsableLabels, end: int) -> tuple[int, str]:
    if request.since is not None:
        return to_micros(request.since), f"since {request.since:%Y-%m-%d}"
    if request.window is None and request.until is None and usable.drift_since is not None:
        return usable.drift_since, f"since the drift began on {to_datetime(usable.drift_since):%Y-%m-%d}"
    length = DEFAULT_WINDOW if request.window is None else positive_duration(request.window, "window")
    since = end - length
    for lost_from, lost_until in reversed(usable.incomplete):  # an outage's days do not use the window up
        if since < lost_until <= end:
            since -= lost_until - lost_from
    return since, f"{format_duration(length)} back from the newest mature label"
