"""The step that a server considers for a tracked model at each of its looks at health."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.tracking.status import Move, last_step_at, review_classes, review_snapshot
from calibrant.analysis.tracking.step import Step, may_step, next_class_steps, next_step
from calibrant.analysis.tracking.versions import with_class_corrections, with_correction
from calibrant.domain import times
from calibrant.domain.model import Model
from calibrant.domain.selection import Spans
from calibrant.domain.times import DAY, to_datetime, to_micros
from calibrant.domain.version import Version
from calibrant.operations.monitoring.classes import read_class
from calibrant.operations.monitoring.inputs import inputs_at
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.registry import audit
from calibrant.operations.registry.activation import add_version
from calibrant.operations.registry.audit import TRACKER
from calibrant.operations.registry.production import recent_traffic
from calibrant.schemas.alerts import Recalibrated, RecalibratedEvent
from calibrant.schemas.health import ModelHealth
from calibrant.schemas.windows import WindowQuery
from calibrant.stats.tracking import Filters
from calibrant.storage import outbox, registry
from calibrant.storage.database import Connection, Database

_log = logging.getLogger(__name__)


@dataclass
class _Memory:
    filters: defaultdict[int, Filters] = field(default_factory=lambda: defaultdict(Filters))  # by stream
    last_look: Hashable = None  # all that the last decision to stand still depended on


class Tracker:
    """What it remembers only saves work. Every replica decides alike, and the database lets one act."""

    def __init__(self, database: Database, *, announce: bool) -> None:
        self._database, self._announce = database, announce
        self._memories: dict[int, _Memory] = {}

    def keep_only(self, models: Iterable[Model]) -> None:
        tracked = {model.id for model in models if model.policy.auto_recalibrate}
        self._memories = {key: each for key, each in self._memories.items() if key in tracked}

    def look(self, model: Model, health: ModelHealth) -> Version | None:
        """Returns the version that it made. It reads nothing unless `health` shows that it might make one."""
        tracking, now = health.tracking, times.now()
        if tracking is None or tracking.state != "on":
            return None
        if not may_step(to_micros(tracking.last_step_at) if tracking.last_step_at else None, now):
            return None
        memory = self._memories.setdefault(model.id, _Memory())
        this_look = (model, now // DAY, tracking.labels)
        if memory.last_look == this_look:
            return None
        with open_snapshot(self._database, WindowQuery(model=model.name)) as (connection, snapshot):
            if snapshot.model != model or not may_step(last_step_at(snapshot), snapshot.as_of):
                return None
            inputs = inputs_at(connection, snapshot)
            class_days = [
                read_class(connection, snapshot, name).days for name in snapshot.version.class_names
            ]
        active, review, as_of = snapshot.version, review_snapshot(snapshot, inputs), snapshot.as_of
        if class_days and not review.pause:
            classes = review_classes(snapshot, inputs, class_days)
            filters = [memory.filters[n] for n in range(len(classes))]
            steps = next_class_steps(
                classes, active.class_references, active.calibrator.corrections, as_of, filters
            )
        else:
            steps = list(
                filter(None, [next_step(review, active.calibrator.correction, as_of, memory.filters[0])])
            )
        if steps:
            return self._take(snapshot, steps, inputs.spans)
        memory.last_look = this_look
        return None

    def _take(self, snapshot: Snapshot, steps: list[Step], broken: Spans) -> Version | None:
        """The version, its promotion, its audit entries and its webhook are one transaction."""
        model, active = snapshot.model, snapshot.version
        needs_traffic = active.rule.is_capped or active.rule.needs_amount
        traffic = recent_traffic(self._database, model, active, broken) if needs_traffic else None
        if active.class_names:
            draft = with_class_corrections(active, tuple(step.correction for step in steps), traffic)
        else:
            draft = with_correction(active, steps[0].correction, traffic)
        move = Move.of(draft, [step.scale for step in steps])
        summary = f"Gives {move} that version {active.probabilities_of} gives."
        if any(step.is_limited for step in steps):
            limit = "gives one class against another" if active.class_names else "is"
            summary += f" The labels ask for more, but a step {limit} at most twice the odds."
        if draft.threshold != active.threshold:
            summary += f" The threshold moves from {active.threshold:.4g} to {draft.threshold:.4g}."

        def store(connection: Connection) -> Version | None:
            # Another replica's step, a promotion, a rollback and a new policy all change the model.
            if registry.find_model(connection, model.name, lock=True) != model:
                return None
            version = add_version(connection, model, draft, TRACKER, summary)
            registry.set_activations(connection, model.id, (*model.activations, version.number))
            audit.record(
                connection, model, TRACKER, "promote", version.number, f"Replaced version {active.number}."
            )
            if self._announce:
                outbox.add_event(connection, model.id, _event(model, active, version, move, summary))
            return version

        if version := self._database.write(store):
            _log.info("Tracking made version %d of %s. %s", version.number, model.name, summary)
        return version


def _event(model: Model, previous: Version, version: Version, move: Move, summary: str) -> outbox.Event:
    event = RecalibratedEvent(
        timestamp=to_datetime(version.created_at),
        text=f"Calibrant: tracking made version {version.number} of {model.name}. {summary}",
        data=Recalibrated(
            model=model.name,
            version=version.number,
            previous_version=previous.number,
            fitted_version=version.probabilities_of,
            odds_ratio=move.odds_ratio,
            slope=1 + move.correction.tilt,
            threshold=version.threshold,
            previous_threshold=previous.threshold,
            summary=summary,
        ),
    )
    return outbox.Event(f"msg_{uuid.uuid4().hex}", event.model_dump_json(), version.created_at)
