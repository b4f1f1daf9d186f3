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


class Standing(NamedTuple):
    label: Label | None
    treated: bool
    observed_at: int | None  # of the label: a stream of treatment marks must not hide a dead label feed
    first_labelled_at: int | None


def standing_of(history: list[Report]) -> Standing:
    """`history` is in order of observation, and of receipt among equal times."""
    label, treated, observed_at, first_labelled_at = None, False, None, None
    for report in history:
        if report.label is not None:
            if label is None:
                first_labelled_at = report.observed_at
            label, observed_at = report.label, report.observed_at
        if report.treated is not None:
            treated = report.treated
    return Standing(label, treated, observed_at, first_labelled_at)


def add_report(history: list[Report], report: Report, *, time_stated: bool) -> tuple[list[Report], Effect]:
    """Adds to a history that is not empty. Returns `history` itself when there is nothing to store."""
    before = standing_of(history)
    extended = sorted([*history, report], key=lambda each: each.observed_at)
    after = standing_of(extended)
    if (after.label, after.treated) != (before.label, before.treated):
        undoes = before.label not in (None, after.label) or (before.treated and not after.treated)
        return extended, "corrected" if undoes else "recorded"
    if not time_stated and report.label in (None, before.label):
        return history, "unchanged"
    if any(each[:3] == report[:3] for each in history):
        return history, "unchanged"
    # A nightly export may repeat every label with a new time. The first and the latest of a run say it all.
    if len(extended) > 2 and extended[-1][:2] == extended[-2][:2] == extended[-3][:2]:
        del extended[-2]
    return extended, "unchanged"
