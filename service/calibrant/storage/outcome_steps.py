"""Cutting a request of outcomes into short steps, and working out what each step changes."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from calibrant.domain.model import Model
from calibrant.domain.outcome import Label, Report, add_report
from calibrant.domain.times import DAY, HOUR
from calibrant.schemas.outcomes import OutcomeCounts
from calibrant.storage import removed_ids, segments
from calibrant.storage.database import Connection
from calibrant.storage.ledger import Held, Ledger, OutcomePlan, Settled, history_from

# A step's work is counted in outcomes. Each page or rollup that it rewrites adds to that.
_WORK_OF_A_STEP, _WORK_OF_A_PAGE = 700, 2
_NEIGHBOURS = 8  # about this many cases share a page
_READ_AT_ONCE = 1000  # the driver holds the interpreter while it builds one statement's rows


class Observation(NamedTuple):
    """It has a label, a treatment mark or both. No time means the time of receipt."""

    id: str
    label: Label | None
    treated: bool | None = None
    observed_at: int | None = None


def lock_cases(connection: Connection, model: Model, observations: Sequence[Observation]) -> dict[str, Held]:
    ledger = Ledger(connection, model.id)
    ids = sorted({each.id for each in observations})
    held: dict[str, Held] = {}
    for start in range(0, len(ids), _READ_AT_ONCE):
        held |= ledger.lock(ids[start : start + _READ_AT_ONCE])
    return held


def into_steps(observations: Sequence[Observation], held: dict[str, Held]) -> list[list[Observation]]:
    """In order of prediction, so that few steps share a rollup. An id's outcomes stay together, in order.

    Ids without a row come first and sorted, which is the order in which all writers insert.
    """

    def position(each: Observation) -> tuple[bool, int, str]:
        case = held.get(each.id)
        return case is not None, (case and case.predicted_at) or 0, each.id

    steps: list[list[Observation]] = [[]]
    pages: set[object] = set()
    for case_id, reports in groupby(sorted(observations, key=position), attrgetter("id")):
        if len(steps[-1]) + _WORK_OF_A_PAGE * len(pages) >= _WORK_OF_A_STEP:
            steps.append([])
            pages.clear()
        steps[-1] += reports
        case = held.get(case_id)
        pages.add(case.seq // _NEIGHBOURS if case else case_id)
        if case and case.version is not None:
            pages.add((case.predicted_at // HOUR,))
            if case.segment_ids or case.probabilities:
                classes = range(-len(case.probabilities or b"") // 8, 0)
                streams = (*segments.split_numbers(case.segment_ids), *classes)
                pages.update((case.predicted_at // DAY, stream) for stream in streams)
    return steps


def plan_step(
    connection: Connection,
    model: Model,
    observations: Sequence[Observation],
    held: dict[str, Held],
    received_at: int,
) -> tuple[OutcomePlan, OutcomeCounts]:
    ledger = Ledger(connection, model.id)
    removed = removed_ids.among(connection, model, (each.id for each in observations if each.id not in held))

    def report_of(label: Label | None, treated: bool | None, observed_at: int | None) -> Report:
        return Report(label, treated, received_at if observed_at is None else observed_at, received_at)

    @cache
    def first(label: Label | None, treated: bool | None, observed_at: int | None) -> Settled:
        return ledger.settle([report_of(label, treated, observed_at)])

    changed: dict[str, Settled] = {}
    effects: list[str] = []
    for case_id, label, treated, observed_at in observations:
        if case_id in removed:
            effects.append("too_late")
            continue
        case = held.get(case_id)
        latest = changed.get(case_id) or case
        if latest is None or latest.reports is None:
            changed[case_id], effect = first(label, treated, observed_at), "recorded"
        else:
            history, report = history_from(latest.reports), report_of(label, treated, observed_at)
            extended, effect = add_report(history, report, time_stated=observed_at is not None)
            if extended is not history:
                changed[case_id] = ledger.settle(extended)
        waiting = case is None or case.version is None
        effects.append("pending" if waiting and effect != "unchanged" else effect)
    unknown = sum(isinstance(each.label, str) and not ledger.knows(each.label) for each in observations)
    counts = OutcomeCounts(received=len(observations), unknown_class=unknown, **Counter(effects))
    return ledger.plan_outcomes(changed, held), counts
