"""A validation report's conclusion, and what it says was not checked."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from calibrant.analysis.health.wording import counted, listed
from calibrant.analysis.windows import Sums, Window
from calibrant.domain.times import to_datetime
from calibrant.schemas.health import ModelHealth
from calibrant.schemas.validation import MAX_ROWS_READ, NotChecked, Validation
from calibrant.values.subject import quoted

_NAMES_LISTED = 8
_AT_THE_END = {
    "drift": "The probabilities did not hold at the end of this period.",
    "stale": "The probabilities cannot be confirmed, because outcomes had stopped arriving.",
    "warning": "Health had a warning at the end of this period.",
    "insufficient_data": "Health had too little data for a verdict at the end of this period.",
    "ok": "Health found no drift at the end of this period.",
}


class Gaps(NamedTuple):
    """What limits a report, beyond what its sums show."""

    is_withheld: bool  # only one class has been reported
    removed: int  # of the period's predictions
    unmonitored: Sequence[str]  # the keys of tags
    unknown_labels: int
    in_sample: Sequence[int]  # the versions that scored cases from before the end of their fit rows


def conclude(report: Validation) -> str:
    """Health's verdict comes first, and then whatever in the period speaks against the model."""
    verdict = _AT_THE_END[report.health.status]
    if not report.counts.predictions:
        return "There were no predictions in this period, so nothing was validated."
    if not report.grades:
        return f"This period has no labels that can be tested. {verdict}"
    against = []
    if report.episodes:
        against.append(counted(len(report.episodes), "drift episode"))
    if failed := sum(bool(each.finding) for each in report.grades):
        against.append(counted(failed, "miscalibrated grade"))
    elif report.overall.finding:
        against.append("a miscalibrated overall rate")
    if failed := sum(bool(each.finding) for each in report.segments):
        against.append(counted(failed, "miscalibrated segment"))
    if any(each.shift == "large" and each.psi > each.psi_by_chance for each in report.stability):
        against.append("a large shift in the scores")
    early = " No label is mature yet, so the tests are provisional." * report.provisional
    if not against:
        return f"{verdict} No test of the period's labelled cases failed.{early}"
    return f"{verdict} The period had {_joined(against)}.{early}"


def findings(report: Validation, tolerance: float) -> Iterator[str]:
    if report.ranking and (ranking := report.ranking[0]).gini is not None:
        rough = f", to within {2 * ranking.auc_error:.3f}" if ranking.auc_error else ""
        yield f"The Gini coefficient of {ranking.labelled:,} labelled cases is {ranking.gini:.3f}{rough}."
    for finding, words in (("too_low", "too low"), ("too_high", "too high")):
        if grades := [str(each.grade) for each in report.grades if each.finding == finding]:
            named = f"grade{'s' * (len(grades) > 1)} {_joined(grades)}"
            yield f"The probabilities were {words} in {named}."
        if tags := [quoted(each.segment) for each in report.segments if each.finding == finding]:
            yield f"The probabilities were {words} for {listed(tags, _NAMES_LISTED)}."
    failed = any(each.finding for each in (report.overall, *report.grades))
    has_drifted = report.episodes or report.health.status == "drift"
    if failed and not has_drifted:
        yield (
            f"Health raised no alarm for this. It tolerates odds that are off by a factor of {tolerance:g}, "
            "and allows for swings from day to day. The tests here allow for neither."
        )
    if has_drifted and report.grades and not failed:
        yield "The tests by grade average over the whole period, which can hide a drift in a part of it."
    for episode in report.episodes:
        is_open = episode.ended_at is None or episode.ended_at > report.until
        if is_open and report.health.status != "drift":
            yield (
                f"Later labels show a drift from {episode.since:%Y-%m-%d} that outlasted the period. Health "
                "could not show it yet at the period's end."
            )
    yield from _of_stability(report)
    yield from _of_approvals(report)


def _of_stability(report: Validation) -> Iterator[str]:
    if report.stability:
        worst = max(report.stability, key=lambda each: each.psi)
        chance = ", and one that chance could explain" * (worst.psi <= worst.psi_by_chance)
        yield f"The highest PSI is {worst.psi:.3f}, against {worst.baseline}: a {worst.shift} shift{chance}."


def _of_approvals(report: Validation) -> Iterator[str]:
    for each in report.changes:
        if each.action == "force_promote":
            yield f"{each.actor} forced version {each.version} past the gate on {each.at:%Y-%m-%d}."
        if each.action == "rollback":
            yield f"{each.actor} rolled back to version {each.version} on {each.at:%Y-%m-%d}."
    for version in report.versions:
        if version.approval == "not_promoted":
            yield f"Version {version.version} scored cases, by request or as the shadow, with no promotion."
    if steps := sum(each.tracking_steps for each in report.versions):
        yield f"{counted(steps, 'step')} of tracking served, with no gate and no person's approval."


def not_checked(window: Window, sums: Sums, health: ModelHealth, gaps: Gaps) -> Iterator[NotChecked]:
    for topic, cases, detail in _of_cases(window, sums, gaps):
        if cases:
            yield NotChecked(topic=topic, cases=cases, detail=detail)
    for topic, applies, detail in _of_method(window, sums, health, gaps):
        if applies:
            yield NotChecked(topic=topic, detail=detail)


def _of_cases(window: Window, sums: Sums, gaps: Gaps) -> list[tuple[str, int, str]]:
    counts = sums.counts()
    cutoff = to_datetime(window.cutoff or window.now)
    return [
        (
            "Immature labels",
            counts.immature,
            f"Labels of predictions from {cutoff:%Y-%m-%d} on are left out, since the first to arrive are no "
            "fair sample.",
        ),
        (
            "Unlabelled cases",
            counts.predictions - counts.labelled - counts.immature - counts.treated,
            "They have no label that counts, and are only in the PSI. If labels are missing because of the "
            "outcome itself, every rate is biased.",
        ),
        (
            "Treated cases",
            counts.treated,
            "They were acted on, so their outcome says nothing of the probability. They are only in the PSI.",
        ),
        (
            "Removed cases",
            gaps.removed,
            "Only their sums are kept, by hour or day. They count in the tests, but the grades' edges and "
            "the ranking are approximate, and the PSI against fit rows leaves them out.",
        ),
        (
            "Unknown classes",
            gaps.unknown_labels,
            "Their labels name a class that the version does not have. They count as wrong answers.",
        ),
    ]


def _of_method(window: Window, sums: Sums, health: ModelHealth, gaps: Gaps) -> list[tuple[str, object, str]]:
    unchecked, labelled = sums.base_rate(None).unchecked, sums.counts().labelled
    return [
        (
            "One class only",
            gaps.is_withheld,
            "Only one class has been reported, so every figure that needs labels is withheld.",
        ),
        (
            "Provisional labels",
            window.provisional and labelled,
            "No label is mature yet, so all are used. The first to arrive may be no fair sample.",
        ),
        (
            "Scores without labels",
            unchecked,
            f"No label stands for {unchecked or 0:.1%} of the mature cases, such as those on one side of the "
            "threshold. Nothing here speaks for them, and the ranking of the rest is usually lower.",
        ),
        (
            "Uneven labelling",
            labelled and not sums.weights.is_fair,
            "Some scores get labels more often than others, as under a hold-out. The tests still hold, since "
            "each compares the labelled cases with their own probabilities. The headline rates and the "
            "weighted ranking assume that those cases are a fair sample of their like.",
        ),
        (
            "Missing labels",
            window.policy.missing_label == "negative",
            "The policy counts a mature case with no label as a negative. That was assumed, not checked.",
        ),
        (
            "An outage of outcomes",
            any(window.selection.overlaps(*span) for span in window.incomplete),
            "Positives may have been lost for a part of the period, so no label from that part counts.",
        ),
        (
            "Many cases",
            labelled > MAX_ROWS_READ,
            f"Above {MAX_ROWS_READ:,} labelled cases, the grades' edges come from stored sums, and "
            "nearly equal probabilities rank as ties. A shorter period gives exact figures.",
        ),
        (
            "Overlap with the fit",
            gaps.in_sample,
            f"Version {listed(list(map(str, gaps.in_sample)), _NAMES_LISTED)} scored "
            "cases from before the end of its fit rows. If they are the same cases, the figures flatter it.",
        ),
        (
            "Unmonitored tags",
            gaps.unmonitored,
            "Recent cases have values that are not monitored, and so not among the segments, under: "
            f"{listed(list(map(quoted, gaps.unmonitored)), _NAMES_LISTED)}.",
        ),
        (
            "Unmatched outcomes",
            health.labels.pending,
            f"The model holds outcomes that match no prediction: {health.labels.pending:,}.",
        ),
        (
            "Other classes",
            health.many_classes,
            "The tests are of one class against the rest, or of the top class being right. Each class needs "
            "a report of its own.",
        ),
        (
            "Dependence between cases",
            True,
            "The tests and intervals take the cases as independent. Shared shocks, and customers who are "
            "scored repeatedly, make the true intervals wider and false findings more common.",
        ),
        (
            "Outside the records",
            True,
            "The model's design, the truth of its inputs and labels, fairness, and erased cases. An approver "
            "is the name of a key or an account, whose authority and independence are not checked.",
        ),
    ]


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
