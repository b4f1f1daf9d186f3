"""A model's stored result, and what of it may be used again."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from math import gcd
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Segment, Snapshot
from calibrant.domain.times import HOUR, floor_to, to_datetime
from calibrant.operations.monitoring.shadow import ShadowReadings
from calibrant.schemas.health import ModelHealth
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.drift.feed import last_outcome
from calibrant.storage import results
from calibrant.storage.database import Connection
from calibrant.storage.results import State

# By `segment_digest`: the deviation and whether it is recovering, or None for a segment without an alarm.
SegmentAlarms = dict[str, tuple[Deviation, bool] | None]


@dataclass(frozen=True)
class Result:
    state: State
    judged_at: int
    expires_at: int  # from then on, the passing of time alone could change it
    work: int = 0  # what judging the model costs, in days of one stream
    health: ModelHealth | None = None  # over the default window; None if it could not be computed
    shadow: ShadowReadings | None = None
    segments: SegmentAlarms = field(default_factory=dict)


RESULT = TypeAdapter(Result)


class Stored(NamedTuple):
    """A model's state now, and its result, which may be of an earlier state."""

    state: State
    result: Result | None

    def current(self, now: int) -> Result | None:
        """Returns what judging the model at `now` would give, if nothing has changed that could alter it."""
        result = self.result
        if result is None or result.health is None or result.state != self.state:
            return None
        if not result.judged_at <= now < result.expires_at:
            return None
        then, health, labels = to_datetime(result.judged_at), result.health, result.health.labels
        passed, moved = to_datetime(now) - then, {}
        if health.until == then:  # a window without predictions also starts from the clock
            starts_later = health.since is not None and not health.counts.predictions
            moved = {"until": then + passed, "since": health.since and health.since + passed * starts_later}
        if labels.mature_until == then:
            labels = labels.model_copy(update={"mature_until": then + passed})
        return replace(result, judged_at=now, health=health.model_copy(update=moved | {"labels": labels}))

    def segment_alarms(self) -> SegmentAlarms:
        return dict(self.result.segments) if self.result else {}


def read_stored(connection: Connection, model_id: int | None = None) -> dict[int, Stored]:
    """Of one model or of all, by id. A result that another release wrote differently counts as absent."""
    found = {}
    for key, document in results.read_documents(connection, model_id).items():
        with suppress(ValidationError):
            found[key] = RESULT.validate_json(document)
    states = results.read_states(connection, model_id)
    return {key: Stored(state, found.get(key)) for key, state in states.items()}


def expiry(snapshot: Snapshot, health: ModelHealth) -> int:
    """A verdict compares the clock with the start of an hour or with the last outcome, plus whole hours and
    the policy's durations. Tracking also compares it with each step, so its result is never used again.
    """
    now, policy = snapshot.now, snapshot.policy
    step = gcd(HOUR, policy.label_maturity or 0, policy.stale_after or 0)
    # One microsecond back, since some limits are passed only after their instant.
    ends = (at + floor_to(now - at - 1, step) + step for at in (0, last_outcome(snapshot.feed) or 0))
    return now if health.tracking else min(ends)


def segment_digest(snapshot: Snapshot, versions: Versions, segment: Segment) -> str:
    """Of all that a segment's alarm depends on. Its sums are daily, so the time of day is not among it."""
    model, as_of, days = snapshot.model, snapshot.as_of, segment.days
    maturity = snapshot.maturity.in_whole_days(as_of)
    sides = [(side.state, side.age, side.cutoff < as_of and side.cutoff) for side in maturity.sides]
    context = (
        (results.RELEASE, model.policy, snapshot.version.number, snapshot.is_pinned, snapshot.is_past),
        (versions, snapshot.lineage, sorted(snapshot.fits), snapshot.days.has_held_out),
        (snapshot.today, sides, maturity.stated, maturity.incomplete, segment.number, len(snapshot.segments)),
    )
    digest = blake2b(repr(context).encode(), digest_size=12)
    for column in (days.versions, days.starts, days.sizes, days.slots, days.values):
        digest.update(column.tobytes())
    return digest.hexdigest()
