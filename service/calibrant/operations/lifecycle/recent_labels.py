"""The mature labels that a recalibration rests on, and their split between the fit and the gate."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.model import Model
from calibrant.domain.selection import Selection
from calibrant.domain.tally import State, Sum
from calibrant.domain.times import format_duration, to_datetime, to_micros
from calibrant.domain.version import Version
from calibrant.errors import Conflict
from calibrant.operations.lifecycle import production
from calibrant.operations.monitoring.judgement import Footing, find_footing
from calibrant.operations.monitoring.windows import DEFAULT_WINDOW, check_window, positive_duration
from calibrant.schemas.models import RecalibrateRequest
from calibrant.schemas.windows import WindowQuery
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
    """Oldest first, and by draw within one instant."""

    times: Ints
    draws: Ints
    scores: Floats
    labels: Bools

    def take(self, rows: slice | Ints) -> Self:
        return type(self)(self.times[rows], self.draws[rows], self.scores[rows], self.labels[rows])


@dataclass(frozen=True)
class Window:
    rows: Rows
    selection: Selection
    description: str
    immature: int  # labels that are newer than the window because they do not count yet

    def split(self, for_gate: int) -> tuple[Rows, Rows]:
        """The newest fifth goes to the gate, or another share if a part would have too few of a class."""
        places = {
            "positives": np.flatnonzero(self.rows.labels),
            "negatives": np.flatnonzero(~self.rows.labels),
        }
        for name, found in places.items():
            if len(found) < _FEWEST_TO_FIT + for_gate:
                raise self._too_few(name, len(found), for_gate)
        earliest = max(found[_FEWEST_TO_FIT - 1] + 1 for found in places.values())
        latest = min(found[-for_gate] for found in places.values())
        if earliest > latest:
            raise Conflict(
                f"In the window ({self.description}), one class is nearly all older than the other, so "
                "neither the fit nor the gate would be fair. Check that both are reported, and the policy's "
                "--label-maturity.",
                code="too_few_labels",
            )
        cut = int(np.clip(round(len(self.rows.labels) * (1 - _GATE_SHARE)), earliest, latest))
        return self.rows.take(slice(cut)), self.rows.take(slice(cut, None))

    def _too_few(self, name: str, found: int, for_gate: int) -> Conflict:
        labels, lacking = len(self.rows.labels), _FEWEST_TO_FIT + for_gate - found
        more_labels = math.ceil(lacking * labels / found) if found else None
        at_this_rate = "" if more_labels is None else f", or about {more_labels:,} more labels at this rate"
        waiting = f" Another {self.immature:,} labels are not mature yet." if self.immature else ""
        return Conflict(
            f"Recalibrating needs {lacking:,} more {name}{at_this_rate}. It takes {_FEWEST_TO_FIT} to fit "
            f"and {for_gate:,} for the gate. The window ({self.description}) has {found:,} among "
            f"{labels:,} mature, untreated labels of the active version's scores.{waiting} Wait, or give a "
            "longer --window.",
            code="too_few_labels",
            extra={f"{name}_needed": lacking, "labels_needed": more_labels},
        )


def read_window(database: Database, model: Model, active: Version, request: RecalibrateRequest) -> Window:
    check_window(WindowQuery(window=request.window, since=request.since, until=request.until))
    footing = find_footing(database, model.name)
    everything = Selection(model.id, production.sharing_scores(database, model, active))
    until = min(footing.mature_until, to_micros(request.until)) if request.until else footing.mature_until
    mature = Labelled(everything.during(None, until), model.policy, skipping=footing.incomplete)
    with database.read() as connection:
        newest = nth_newest(connection, mature, 1)
        young = windows.read_tally(connection, everything.during(footing.mature_until, None)).sums
    since, description = _start(request, footing, until if newest is None else newest[0] + 1)
    selection = everything.during(since, until)
    immature = round(young[..., [State.NEGATIVE, State.POSITIVE], Sum.COUNT].sum())
    rows = _read(database, replace(mature, selection=selection))
    return Window(rows, selection, description, immature)


def _start(request: RecalibrateRequest, footing: Footing, end: int) -> tuple[int, str]:
    if request.since is not None:
        return to_micros(request.since), f"since {request.since:%Y-%m-%d}"
    if request.window is None and request.until is None and footing.drift_since is not None:
        return footing.drift_since, f"since the drift began on {to_datetime(footing.drift_since):%Y-%m-%d}"
    length = DEFAULT_WINDOW if request.window is None else positive_duration(request.window, "window")
    since = end - length
    for lost_from, lost_until in reversed(footing.incomplete):  # an outage's days do not use the window up
        if since < lost_until <= end:
            since -= lost_until - lost_from
    return since, f"{format_duration(length)} back from the newest mature label"


def _read(database: Database, labelled: Labelled) -> Rows:
    chunks = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0, np.bool_))]
    chunks += [
        (
            np.array(page.predicted_at),
            production.draws_of(page),
            np.array(page.score),
            np.array(page.label, np.bool_),
        )
        for page in production.pages(database, labelled)
    ]
    rows = Rows(*(np.concatenate(column) for column in zip(*chunks, strict=True)))
    return rows.take(np.lexsort((rows.draws, rows.times)))
