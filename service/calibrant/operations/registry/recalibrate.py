"""`recalibrate`: a new calibrator for the active estimator, from recent mature labels."""

from dataclasses import replace

from calibrant.analysis.explain.input_breaks import Inputs
from calibrant.analysis.fit.recalibration import LabelWindow, recalibrated
from calibrant.analysis.health.assessment import UsableLabels, assess_model, usable_labels
from calibrant.analysis.health.traffic_reasons import furthest_off, segment_alarm
from calibrant.analysis.traffic import describe_rows
from calibrant.analysis.windows import DEFAULT_WINDOW, check_window, positive_duration
from calibrant.domain.calibrator import segment_keys
from calibrant.domain.estimator import Unloadable
from calibrant.domain.model import Model
from calibrant.domain.rows import StoredRows
from calibrant.domain.selection import Selection
from calibrant.domain.tally import State, Sum
from calibrant.domain.times import DAY, format_duration, to_datetime, to_micros
from calibrant.domain.version import Version
from calibrant.errors import Conflict, InvalidInput
from calibrant.operations.monitoring.classes import with_classes
from calibrant.operations.monitoring.inputs import read_inputs
from calibrant.operations.monitoring.snapshot import open_snapshot, read_segment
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

_KEYS_NAMED = 10
_ONSET_ERROR = 2 * DAY  # a drift's start is an estimate, in whole days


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
    if request.by is not None and request.overall:
        raise InvalidInput("Give `by` or `overall`, not both.")
    if request.by is not None and active.class_names:
        raise InvalidInput(
            "`by` moves one probability in each segment, and this model has one for each of many classes. "
            "Leave it out, or give a segment that differs a model of its own.",
            code="two_classes_only",
        )
    key = request.by or (None if request.overall else next(iter(segment_keys(active.calibrator)), None))
    inputs = _read_inputs(database, store.model, active)
    source, window = _read_window(database, store.model, active, request, key, inputs)
    older, newer, fit_rows = window.split(limits.min_positives)
    if key is not None and not any(key in tags for tags in older.tags()):
        raise _no_such_tag(key, older, window)
    fitted, held = (production.weighted(database, source, rows, same_scores=True) for rows in (older, newer))
    traffic = (
        production.recent_traffic(database, store.model, active, inputs.spans)
        if inputs.spans
        else store.traffic
    )
    draft = recalibrated(active, fitted, held, fit_rows, request.calibration, traffic, key, window.overlap)
    summary = f"Refitted version {active.number}'s calibrator on {describe_rows(older)}."
    if key is not None:
        summary += f" It corrects by the tag {key!r}."
    return store.add(draft, window.gate_rows(fitted, held).held_by(inputs), limits, summary)


def _read_inputs(database: Database, model: Model, active: Version) -> Inputs:
    """A candidate needs only stored scores. Without its estimator, it cannot be promoted anyway."""
    try:
        return read_inputs(database, model, active)
    except Unloadable:
        return Inputs()


def _no_such_tag(key: str, rows: StoredRows, window: LabelWindow) -> Conflict:
    others = list(dict.fromkeys(name for tags in rows.tags() for name in tags))[:_KEYS_NAMED]
    found = f"They have {', '.join(map(repr, others))}." if others else "They have no tags."
    return Conflict(
        f"No labelled case in the window has the tag to correct by ({window.description}). {found} Name "
        "another with `by`, or correct all cases alike with `overall`.",
        code="tag_not_found",
        value=key,
    )


def _read_usable(database: Database, model: Model, key: str | None, inputs: Inputs) -> UsableLabels:
    """A drift in one segment may raise no alarm in all traffic, and earlier rows would dilute its offset."""
    with open_snapshot(database, WindowQuery(model=model.name)) as (connection, snapshot):
        assessed = assess_model(snapshot)
        usable = usable_labels(snapshot, with_classes(connection, snapshot, assessed))
        since = usable.drift_since
        if tags := [tag for tag in snapshot.segments if tag.partition("=")[0] == key]:
            versions = assessed.versions
            alarms = (
                segment_alarm(snapshot, versions, read_segment(connection, snapshot, tag)) for tag in tags
            )
            if worst := furthest_off(list(filter(None, alarms))):
                since = max(since or 0, worst.deviation.since)
    # No sound row follows a drift that began with a break which still lasts.
    if since is not None and any(each.since < since + _ONSET_ERROR for each in inputs.broken):
        since = None
    return usable._replace(drift_since=since).without(inputs.spans)


def _read_window(
    database: Database,
    model: Model,
    active: Version,
    request: RecalibrateRequest,
    key: str | None,
    inputs: Inputs,
) -> tuple[Labelled, LabelWindow]:
    check_window(WindowQuery(window=request.window, since=request.since, until=request.until))
    usable = _read_usable(database, model, key, inputs)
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
    if any(start < until and since < end for start, end in inputs.spans):
        description += ", without the rows that were scored on a broken input"
    source = replace(mature, selection=everything.during(since, until))
    immature = round(young[..., [State.NEGATIVE, State.POSITIVE], Sum.COUNT].sum())
    oldest_first = StoredRows.join(production.pages(database, source)).take(slice(None, None, -1))
    if active.class_names and not len(oldest_first):  # so that the refusal speaks of top classes
        oldest_first = StoredRows(classes=oldest_first.seqs)
    return source, LabelWindow(oldest_first, description, immature, usable.overlap)


def _start(request: RecalibrateRequest, usable: UsableLabels, end: int) -> tuple[int, str]:
    if request.since is not None:
        return to_micros(request.since), f"since {request.since:%Y-%m-%d}"
    if request.window is None and request.until is None and usable.drift_since is not None:
        return usable.drift_since, f"since the drift began on {to_datetime(usable.drift_since):%Y-%m-%d}"
    length = DEFAULT_WINDOW if request.window is None else positive_duration(request.window, "window")
    since, reached = end - length, end
    # Lost days do not use the window up. They count once, though several inputs may have broken together.
    for lost_from, lost_until in sorted(usable.incomplete, key=lambda span: -span[1]):
        if since < lost_until <= end and lost_from < reached:
            since -= min(lost_until, reached) - lost_from
            reached = lost_from
    return since, f"{format_duration(length)} back from the newest mature label"
