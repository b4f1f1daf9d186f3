"""Why a model's probabilities are wrong, and which repair fits."""

import math
import shlex
from dataclasses import replace

from calibrant.analysis.explain.advice import Findings, Repair, choose_repair
from calibrant.analysis.explain.columns import MOST_NAMES, Cases
from calibrant.analysis.explain.report import report_explanation
from calibrant.analysis.figures import LABELLED
from calibrant.analysis.health.assessment import assess_model, assess_segment
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.traffic_reasons import furthest_off, ranking_fell
from calibrant.analysis.windows import Part, Window
from calibrant.domain.tally import Sum
from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.monitoring.classes import read_class, with_classes
from calibrant.operations.monitoring.health import read_drifting
from calibrant.operations.monitoring.inputs import inputs_at
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.stored_result import read_stored
from calibrant.operations.monitoring.windows import among_kept_cases, find_window, labelled_in
from calibrant.schemas.explanation import Advice, Explanation
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.drift.counts import apply_policy
from calibrant.stats.slices import find_slices
from calibrant.storage import windows
from calibrant.storage.case_sample import Quota, read_sample
from calibrant.storage.database import Connection, Database

# These bound the time, however many cases are stored. A model with many features gets fewer rows.
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 24_000, 4_000, 1_000_000
_MOST_LOOKED_AT = 200_000  # rows, in search of those of one segment or version
_MOST_PASSED = 1_000_000  # entries of an index
_THINNEST = 1 / 16  # an index is read no further than this takes, so a very busy day gives its later cases

_Days = dict[tuple[int, int], int]  # labels, by the start and end of a day or a part of one


def read_explanation(database: Database, query: WindowQuery, *, segment_drift: bool = True) -> Explanation:
    """Without a window, it looks at the cases since the drift began, which sound ones would only dilute.

    A caller who has just found that no segment drifts saves judging them all again with `segment_drift`.
    """
    with open_snapshot(database, query) as (connection, snapshot):
        assessment, drifting, fell = assess_model(snapshot), None, False
        if snapshot.segment:
            assessment = assess_segment(snapshot, assessment.versions, snapshot.segment)
        else:
            if segment_drift:
                alarms = read_stored(connection, snapshot.model.id)[snapshot.model.id].segment_alarms()
                drifting = furthest_off(read_drifting(connection, snapshot, assessment.versions, alarms))
            fell = ranking_fell(snapshot, assessment) is not None
            assessment = with_classes(connection, snapshot, assessment)
            if assessment.drift.alarmed and (moved := assessment.subject.class_name) is not None:
                snapshot = replace(snapshot, segment=read_class(connection, snapshot, moved))
        inputs = inputs_at(connection, snapshot)
        window = find_window(connection, snapshot, assessment.versions, query)
        deviation = (
            assessment.drift.deviation if assessment.drift.alarmed else drifting and drifting.deviation
        )
        if deviation and not (query.window or query.last or query.since or query.until):
            window = window.during(deviation.since, window.selection.until)
        window = among_kept_cases(snapshot, window)
        window = replace(window, incomplete=tuple(sorted(window.incomplete + inputs.spans)))
        days = _labelled_days(connection, snapshot, window)

    cases = _read_cases(database, snapshot, window, days)
    slices = find_slices(cases.columns, cases.probability, cases.labels, days=cases.times // DAY)
    since = window.selection.since or 0
    breaks = [
        each for each in inputs.breaks if each.lasts or (each.until > since and each.since < window.until)
    ]
    found = Findings(snapshot, assessment, breaks, cases, slices, fell, drifting)
    repair = choose_repair(found)
    advice = Advice(code=repair.code, detail=repair.detail, command=_command(repair, snapshot, query, window))
    return report_explanation(found, advice, window, sum(days.values()))


def _labelled_days(connection: Connection, snapshot: Snapshot, window: Window) -> _Days:
    """Divides the window by day, and counts from the rollups the labels that count in each part."""
    served = snapshot.lineage.served.values()
    first, last = min((each[0] for each in served), default=0), max((each[1] for each in served), default=0)
    days = {}
    for part, selection in window.parts():
        since = first if selection.since is None else max(selection.since, first)
        until = last if selection.until is None else min(selection.until, last)
        if part != Part.COUNTED or since >= until:
            continue
        for day, sums in sorted(
            windows.read_periods(connection, selection.during(since, until), DAY).items()
        ):
            read = apply_policy(sums, window.policy, mature=not window.provisional)
            if count := round(read[:, list(window.counted)][:, :, LABELLED, Sum.COUNT].sum()):
                days[max(day, since), min(day + DAY, until)] = count
    return days


def _read_cases(database: Database, snapshot: Snapshot, window: Window, days: _Days) -> Cases:
    """Each day gives its share."""
    schema = snapshot.version.estimator.schema if snapshot.version.estimator else None
    most = min(max(_MOST_VALUES // (len(schema.names) if schema else MOST_NAMES), _FEWEST_ROWS), _MOST_ROWS)
    total = max(sum(days.values()), 1)
    taken, share = min(most / total, 1.0), min(max(most / total, _THINNEST), 1.0)
    looked_at = _MOST_LOOKED_AT if snapshot.tag else min(_MOST_LOOKED_AT, share * _MOST_PASSED)
    quotas = (Quota(*day, math.ceil(looked_at * n / total), math.ceil(taken * n)) for day, n in days.items())
    return Cases.of(read_sample(database, labelled_in(window), share, quotas), schema)


def _command(repair: Repair, snapshot: Snapshot, query: WindowQuery, window: Window) -> str | None:
    name, since = snapshot.model.name, window.selection.since
    if repair.code == "mend_input":
        return f"calibrant health {name}"
    if repair.code == "retrain":
        return f"calibrant export {name} --out {name}.parquet"
    if not repair.code.startswith("recalibrate") or snapshot.version.number != snapshot.model.active_version:
        return None
    words = ["calibrant", "recalibrate", name, *(["--by", repair.key] if repair.key else [])]
    if query.since and since is not None:
        words += ["--since", f"{to_datetime(since):%Y-%m-%dT%H:%M:%SZ}"]
    return shlex.join(words)
