"""What the audit trail says of a period: who let each version serve, and what was done about drift."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from calibrant.analysis.health.lineage import Lineage, Versions
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.domain.times import to_datetime
from calibrant.schemas.history import DriftEpisode
from calibrant.schemas.models import AuditEvent
from calibrant.schemas.validation import Change, EpisodeRow

_APPROVALS = {"promote": "gate_passed", "force_promote": "forced"}
_DONE = {
    "promote": "promoted version {version}",
    "force_promote": "forced version {version} past the gate",
    "refuse_promotion": "was refused the promotion of version {version}",
    "rollback": "rolled back to version {version}",
    "recalibrate": "recalibrated, which made version {version}",
    "train": "trained version {version}",
    "register": "registered version {version}",
    "threshold": "made version {version} with another threshold",
    "shadow": "made version {version} the shadow",
    "policy": "changed the policy",
    "undo": "undid a load",
}


class VersionGroup(NamedTuple):
    """A version alone, or the steps that tracking took from it, of which there may be one a day."""

    version: int
    is_tracked: bool


def group_versions(lineage: Lineage, numbers: Sequence[int]) -> dict[VersionGroup, Versions]:
    groups: dict[VersionGroup, Versions] = {}
    for each in (lineage.summaries[number] for number in numbers):
        is_step = each.origin == "track"
        group = VersionGroup(each.probabilities_of if is_step else each.number, is_step)
        groups[group] = (*groups.get(group, ()), each.number)
    return groups


def approval_of(group: VersionGroup, trail: Sequence[AuditEvent], until: datetime) -> dict[str, Any]:
    """Returns a `ServedVersion`'s fields on who made it and who let it serve.

    That is the last promotion before `until`, or else the first, since cases may be loaded with past dates.
    """
    own = [] if group.is_tracked else [each for each in trail if each.version == group.version]
    promotions = [each for each in own if each.action in _APPROVALS]
    event = next((each for each in promotions[::-1] if each.at < until), next(iter(promotions), None))
    approval = "tracking" if group.is_tracked else _APPROVALS[event.action] if event else "not_promoted"
    if approval == "not_promoted" and group.version == 1:
        approval, event = "first_version", next(iter(own), None)
    return {
        "made_by": own[0].actor if own else None,
        "approval": approval,
        "approved_by": event and event.actor,
        "approved_at": event and event.at,
        "reason": event and event.reason,
    }


def without_step_promotions(trail: Sequence[AuditEvent]) -> list[AuditEvent]:
    """A step of tracking is one change, though the trail has both its version and its promotion."""
    steps = {(each.version, each.actor) for each in trail if each.action == "track"}
    return [each for each in trail if each.action != "promote" or (each.version, each.actor) not in steps]


def changes_of(
    trail: Sequence[AuditEvent], served: Versions, since: datetime, until: datetime
) -> list[Change]:
    return [
        Change.model_validate(each, from_attributes=True)
        for each in trail
        if since <= each.at < until or each.version in served
    ]


def episode_row(episode: DriftEpisode, trail: Sequence[AuditEvent], snapshot: Snapshot) -> EpisodeRow:
    """Lists the changes made while it lasted, and those of the versions that began to serve meanwhile."""
    start, end, lineage = episode.raised_at, episode.ended_at, snapshot.lineage
    lag = timedelta(microseconds=snapshot.maturity.age)  # the alarm was seen to end only this much later

    def is_during(moment: datetime) -> bool:
        return start <= moment and (end is None or moment <= end + lag)

    successors = {
        number
        for number, (first_day, _) in lineage.served.items()
        if number > max(episode.versions) and is_during(to_datetime(first_day))
    }
    # Where past cases were loaded, the version that drifted was itself made after the alarm's date.
    made_at = to_datetime(lineage.summaries[min(episode.versions)].created_at)
    origin = (min(episode.versions), lineage.summaries[min(episode.versions)].origin)
    events = [
        each
        for each in trail
        if each.version in successors
        or (is_during(each.at) and each.at >= made_at and (each.version, each.action) != origin)
    ]
    done = [
        f"On {each.at:%Y-%m-%d}, {each.actor} {_DONE[each.action].format(version=each.version)}"
        + (f" (“{each.reason}”)." if each.reason else ".")
        for each in events
        if each.action in _DONE
    ]
    if steps := sum(each.action == "track" for each in events):
        done.append(f"Tracking took {steps:,} step{'s' * (steps != 1)}.")
    return EpisodeRow(
        since=episode.since,
        raised_at=start,
        ended_at=end,
        first_version=min(episode.versions),
        last_version=max(episode.versions),
        of_class=episode.class_name,
        peak_evidence=episode.peak_evidence,
        predicted_rate=episode.predicted_rate,
        observed_rate=episode.observed_rate,
        done=" ".join(done) or "The audit trail has no change from that time.",
    )
