"""Formats numbers and times for the pages. An undefined value is shown as a dash."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta

from calibrant.schemas.history import DriftEpisode
from calibrant.schemas.models import Action, AuditEvent
from calibrant.schemas.reliability import BaseRate, Bin

UNDEFINED = "\N{EN DASH}"

_ACTION_TITLES: dict[Action, str] = {
    "train": "Version {} trained",
    "register": "Version {} registered",
    "recalibrate": "Version {} made by recalibrating",
    "threshold": "Version {} made with a new threshold",
    "track": "Version {} made by tracking",
    "promote": "Version {} promoted",
    "force_promote": "Version {} promoted by force, overruling the gate",
    "refuse_promotion": "Version {} refused",
    "rollback": "Rolled back to version {}",
    "policy": "Policy",
    "make_default": "Default model",
    "shadow": "Version {} made the shadow",
    "end_shadow": "Shadowing by version {} ended",
    "repair": "Repair",
    "forget_segment": "Segment forgotten",
    "undo": "Undo",
}


def number(value: float | None, digits: int = 3) -> str:
    """Writes `digits` significant figures, with no exponent and without rounding whole units away."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    rounded = float(f"{value:.{digits}g}")
    if rounded == 0:
        return "0"
    decimals = digits - 1 - math.floor(math.log10(abs(rounded)))
    if decimals > 9:
        return f"{value:.0e}"
    return f"{value:,.{max(decimals, 0)}f}"


def brief(value: float | None) -> str:
    """Writes a figure that somebody chose, such as a cost or a limit, with no trailing zeros."""
    text = number(value, 4)
    return text.rstrip("0").rstrip(".") if "." in text else text


def count(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:,.0f}"


def percent(share: float | None) -> str:
    """Writes a share as a percentage. Only exactly 1 is shown as 100%."""
    if share is None or not math.isfinite(share):
        return UNDEFINED
    if 0 < share < 1e-9:
        return "<0.0000001%"
    if 0.999 < share < 1:
        return f"{math.floor(share * 1e5) / 1e3:g}%"
    return f"{number(100 * share, 2 if share < 0.001 else 3)}%"


def evidence(value: float | None) -> str:
    """Writes the evidence of drift. All values below 0.01 mean the same, and so look the same."""
    return "<0.01" if value is not None and value < 0.01 else number(value, 2)


def day(moment: datetime | None) -> str:
    if moment is None:
        return UNDEFINED
    moment = moment.astimezone(UTC)
    return f"{moment.day} {moment:%b %Y}"


def minute(moment: datetime | None) -> str:
    return UNDEFINED if moment is None else f"{day(moment)}, {moment.astimezone(UTC):%H:%M} UTC"


def span(since: datetime, until: datetime) -> str:
    """Writes a period that excludes `until` as its first and last day, or to the minute if it is short."""
    if until - since < timedelta(days=2) and not since.time() == until.time() == time():
        return f"{minute(since).removesuffix(' UTC')} to {minute(until)}"
    first, last = day(since), day(until - timedelta(microseconds=1))
    return first if first == last else f"{first} to {last}"


def versions(numbers: Sequence[int]) -> str:
    if len(numbers) > 3:
        return f"{len(numbers)} versions from {min(numbers)} to {max(numbers)}"
    return ("version " if len(numbers) == 1 else "versions ") + ", ".join(map(str, numbers))


def scope(rates: BaseRate) -> str:
    """Returns a clause on which cases the rates speak of, or nothing if the labels are a fair sample."""
    if rates.unchecked:
        return f", in the {percent(1 - rates.unchecked)} of traffic that labels cover"
    return ", weighted to all traffic" if rates.weighted else ""


def between(interval: tuple[float, float] | None, *, shares: bool = False) -> str:
    """Returns an interval in brackets after a space, or nothing."""
    return "" if interval is None else f" ({' to '.join(map(percent if shares else number, interval))})"


def band(odds_ratio: float | None) -> str:
    """Returns a clause on how far off the odds may be without any evidence building up."""
    return "" if odds_ratio is None else f", for odds off by over \N{MULTIPLICATION SIGN}{number(odds_ratio)}"


def remark(each: Bin) -> str:
    """Says so if a bin's probability lies outside the interval of its observed rate."""
    if each.interval is None or each.mean_probability is None:
        return ""
    if each.mean_probability < each.interval[0]:
        return "predicted too low"
    return "predicted too high" if each.mean_probability > each.interval[1] else ""


def episode_size(episode: DriftEpisode) -> str:
    """Says which way the probabilities were wrong, where, and by how much."""
    whose = "" if episode.class_name is None else f" for “{episode.class_name}”"
    low, high = episode.score_range or (0, 1)
    where = "" if (low, high) == (0, 1) else f" between {percent(low)} and {percent(high)}"
    lead = f"The error changed on {day(episode.changed_at)}. " if episode.changed_at else ""
    return (
        f"{lead}Predicted too {'low' if episode.direction == 'higher' else 'high'}{whose}{where}: "
        f"{percent(episode.observed_rate)} observed, {percent(episode.predicted_rate)} predicted."
    )


def action_title(event: AuditEvent) -> str:
    """An event's summary leaves out its own action and version."""
    return _ACTION_TITLES[event.action].format(event.version)


def file_verdict(status: str) -> str:
    """Words the status of a check. A file may be wrong from its first row, which is no drift."""
    return {"drift": "miscalibrated", "insufficient_data": "no verdict"}.get(status, status)


def first_sentence(text: str) -> str:
    """A full stop in a quoted name, such as 'Mr. X', ends no sentence."""
    ends = re.finditer(r"""(?<!\w)'[^']*'|"[^"]*"|(\.) (?=[A-Z])""", text)
    return text[: next((end.end(1) for end in ends if end[1]), None)]
