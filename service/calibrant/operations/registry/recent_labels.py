"""The mature labels that a recalibration rests on, and their split between the fit and the gate."""

import math
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from calibrant.analysis.health.judgement import UsableLabels, read_usable_labels
from calibrant.analysis.windows import DEFAULT_WINDOW, check_window, positive_duration
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.model import Model
from calibrant.domain.selection import Selection
from calibrant.domain.tally import State, Sum
from calibrant.domain.times import format_duration, to_datetime, to_micros
from calibrant.domain.version import FitRows, Version
from calibrant.errors import Conflict
from calibrant.operations.registry import production
from calibrant.schemas.models import RecalibrateRequest
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.batches import split_in_time
from calibrant.stats.splits import FOLDS
from calibrant.storage import windows
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled, nth_newest

# As in a first fit. Under drift the newest rows are those that the fit misses most, so the gate gets no more.
_GATE_SHARE = 1 / FOLDS
# Of each class. With fewer, a fit's own error in the odds passes a third, and it repairs little.
_FEWEST_TO_FIT = 50


@dataclass(frozen=True)
class Rows:
    """Labelled rows, as columns."""

    times: Ints
    draws: Ints
    scores: Floats
    labels: Bools
    strata: Ints

    def take(self, rows: slice | Ints) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


@dataclass(frozen=True)
class Window:
    rows: Rows  # oldest first
    source: Labelled
    description: str
    immature: int  # labels that are newer than the window because they do not count yet

    def split(self, for_gate: int) -> tuple[Rows, Rows, FitRows]:
        """Returns the rows to fit on, those for the gate, and how to tell them apart later.

        The newest fifth goes to the gate, or another share if a part would have too few of a class.
        """
        labels = self.rows.labels
        for name, found in (("positives", labels.sum()), ("negatives", (~labels).sum())):
            if found < _FEWEST_TO_FIT + for_gate:
                raise self._too_few(name, int(found), for_gate)

        def bounds(order: Ints) -> tuple[int, int]:
            places = np.flatnonzero(labels[order]), np.flatnonzero(~labels[order])
            return max(each[_FEWEST_TO_FIT - 1] + 1 for each in places), min(
                each[-for_gate] for each in places
            )

        fifth = round(len(labels) * (1 - _GATE_SHARE))
        order, cut, since, until = split_in_time(
            self.rows.times, self.rows.draws, lambda order: int(np.clip(fifth, *bounds(order)))
        )
        if cut < bounds(order)[0]:
            raise Conflict(
                f"In the window ({self.description}), one class is nearly all older than the other, so "
                "neither the fit nor the gate would be fair. Check that both are reported, and the policy's "
                "`label_maturity`.",
                code="too_few_labels",
            )
        seen = FitRows(since, int(self.rows.draws[order[cut]]), tie_until=until)
        return self.rows.take(order[:cut]), self.rows.take(order[cut:]), seen

    def _too_few(self, name: str, found: int, for_gate: int) -> Conflict:
        labels, lacking = len(self.rows.labels), _FEWEST_TO_FIT + for_gate - found
        more_labels = math.ceil(lacking * labels / found) if found else None
        at_this_rate = "" if more_labels is None else f", or about {more_labels:,} more labels at this rate"
        waiting = f" Another {self.immature:,} labels are not mature yet." if self.immature else ""
        return Conflict(
            f"Recalibrating needs {lacking:,} more {name}{at_this_rate}. It takes {_FEWEST_TO_FIT} to fit "
            f"and {for_gate:,} for the gate. The window ({self.description}) has {found:,} among "
            f"{labels:,} mature, untreated labels of the active version's scores.{waiting} Wait, or give a "
            "longer `window`.",
            code="too_few_labels",
            extra={f"{name}_needed": lacking, "labels_needed": more_labels},
        )


def read_window(database: Database, model: Model, active: Version, request: RecalibrateRequest) -> Window:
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
    return Window(_read(database, source), source, description, immature)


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


def _read(database: Database, labelled: Labelled) -> Rows:
    chunks = [
        (
            np.empty(0, np.int64),
            np.empty(0, np.int64),
            np.empty(0),
            np.empty(0, np.bool_),
            np.empty(0, np.int64),
        )
    ]
    chunks += [
        (
            np.array(page.predicted_at),
            production.draws_of(page),
            np.array(page.score),
            np.array(page.label, np.bool_),
            production.strata_of(page),
        )
        for page in production.pages(database, labelled)
    ]
    rows = Rows(*(np.concatenate(column) for column in zip(*chunks, strict=True)))
    return rows.take(slice(None, None, -1))
