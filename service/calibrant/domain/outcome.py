"""What the reports about one case add up to, whatever order they came in."""

from typing import Literal, NamedTuple

Effect = Literal["recorded", "corrected", "unchanged"]
Label = bool | str  # whether the case was positive or, for a model of many classes, its class


class Report(NamedTuple):
    """A label or treatment mark of None says nothing, and leaves what earlier reports said."""

    label: Label | None
    treated: bool | None
    observed_at: int
    received_at: int
    # It said nothing new, and is kept only so that it can take the place of a report that is undone.
    is_repeat: bool = False


class Standing(NamedTuple):
    label: Label | None
    treated: bool
    observed_at: int | None  # of the label: a stream of treatment marks must not hide a dead label feed
    first_labelled_at: int | None


def standing_of(history: list[Report]) -> Standing:
    """`history` is in order of observation, and of receipt among equal times. Repeats come after the rest."""
    label, treated, observed_at, first_labelled_at = None, False, None, None
    for report in history:
        if report.is_repeat:
            break
        if report.label is not None:
            if label is None:
                first_labelled_at = report.observed_at
            label, observed_at = report.label, report.observed_at
        if report.treated is not None:
            treated = report.treated
    return Standing(label, treated, observed_at, first_labelled_at)


def add_report(history: list[Report], report: Report, *, time_stated: bool) -> tuple[list[Report], Effect]:
    """Adds to a history that is not empty. Returns `history` itself when there is nothing to store."""
    said = [each for each in history if not each.is_repeat]
    repeats = history[len(said) :]
    before = standing_of(said)
    extended = sorted([*said, report], key=lambda each: each.observed_at)
    after = standing_of(extended)
    if (after.label, after.treated) != (before.label, before.treated):
        undoes = before.label not in (None, after.label) or (before.treated and not after.treated)
        return extended + repeats, "corrected" if undoes else "recorded"
    if (not time_stated and report.label in (None, before.label)) or any(e[:3] == report[:3] for e in said):
        if any(each[:4] == report[:4] for each in history):
            return history, "unchanged"
        return _with_repeat(said, repeats, report), "unchanged"
    # A nightly export may repeat every label with a new time. The first and the latest of a run say it all.
    if len(extended) > 2 and extended[-1][:2] == extended[-2][:2] == extended[-3][:2]:
        middle = extended.pop(-2)
        return _with_repeat(extended, repeats, middle), "unchanged"
    return extended + repeats, "unchanged"


def _with_repeat(said: list[Report], repeats: list[Report], report: Report) -> list[Report]:
    """Of like repeats, the first and the latest two stay. No one span can take those and leave another."""
    observed = {each[:3] for each in said}
    alike: dict[object, list[Report]] = {}
    for each in sorted([*repeats, report._replace(is_repeat=True)], key=lambda each: each.received_at):
        alike.setdefault(each[:3] if each[:3] in observed else each[:2], []).append(each)
    return said + [each for group in alike.values() for each in group[:1] + group[1:][-2:]]


def without_received(history: list[Report], since: int, until: int) -> list[Report]:
    """Returns the history as it would be if nothing had been received in that span."""
    kept: list[Report] = []
    # A repeat changed nothing, so among the reports of one request it must not come last.
    for each in sorted(history, key=lambda each: (each.received_at, not each.is_repeat)):
        if not since <= each.received_at < until:
            report, time_stated = each._replace(is_repeat=False), each.observed_at != each.received_at
            kept = add_report(kept, report, time_stated=time_stated)[0] if kept else [report]
    return kept
