"""A shadow version against the versions that answered, on the same cases."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import counted, percent, version_range
from calibrant.analysis.windows import Sums, Window
from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.decision import Action
from calibrant.domain.shadowed import ShadowedRows
from calibrant.domain.stakes import Arm, Stake
from calibrant.domain.tally import Sum, Tally
from calibrant.domain.threshold import ThresholdRule
from calibrant.schemas.shadow import Disagreements, Paired, ShadowComparison, ShadowVerdict
from calibrant.stats.metrics import log_losses, ratio, squared_errors
from calibrant.stats.paired import Figure, auc_of, ece_of, mean_of, share_of
from calibrant.stats.weights import stratum_of

_FEWEST_OF_A_CLASS = 20  # with fewer, the normal intervals are too narrow to rest a verdict on


@dataclass(frozen=True)
class Sample:
    """The labelled cases, each with the number of cases that it stands for."""

    rows: ShadowedRows
    weights: Floats
    unchecked: float = 0.0


def weighted_sample(rows: ShadowedRows, answered: Sums) -> Sample:
    """Takes the sums of what was answered in the rows' time, since that decides which cases get a label."""
    strata = stratum_of(rows.probabilities, rows.actions == Action.FLAG)
    # There are no sums of a class that only the shadow has.
    if (
        not answered.mature_cases.any()
        or (found := answered.weigh_rows(strata, rows.holdout_weights)) is None
    ):
        return Sample(rows, np.ones(len(rows)))
    (per_row, weights), cases = found, answered.mature_cases
    return Sample(rows.take(per_row > 0), per_row[per_row > 0], cases[weights.unchecked].sum() / cases.sum())


def flag_table(tally: Tally) -> Floats:
    """Returns a shadow's cases by the active version's flag, and then by its own."""
    only_active = only_shadow = 0.0
    if tally.stakes is not None:  # they hold every case on which the two differ
        counts = tally.stakes[..., Stake.COUNT].sum(axis=(0, 3))
        flagged = counts[[Arm.FLAGGED, Arm.BLOCKED, Arm.HELD_OUT]].sum(axis=0)
        only_active, only_shadow = flagged.sum() - flagged[Action.FLAG], counts[Arm.PASSED, Action.FLAG]
    passed, flags = tally.sums[..., Sum.COUNT].sum(axis=(0, 2))
    return np.array([[passed - only_shadow, only_shadow], [only_active, flags - only_active]])


def disagreements(flags: Floats) -> Disagreements:
    return Disagreements(
        only_active_flags=round(flags[1, 0]),
        only_shadow_flags=round(flags[0, 1]),
        share=ratio(flags[1, 0] + flags[0, 1], flags.sum()),
    )


def report_comparison(
    snapshot: Snapshot,
    window: Window,
    answering: list[int],
    active_rule: ThresholdRule,
    sample: Sample,
    flags: Floats,
    unscored: int,
) -> ShadowComparison:
    """`flags` is the window's `flag_table`."""
    rules = [rule for rule in (snapshot.version.rule, active_rule) if rule.has_costs]
    labels, is_of_class = sample.rows.labels, window.selection.class_index is not None
    report = ShadowComparison(
        model=snapshot.model.name,
        version=snapshot.version.number,
        is_shadow=snapshot.version.number == snapshot.model.shadow_version,
        active_versions=answering,
        segment=snapshot.tag,
        class_name=snapshot.class_name,
        **window.bounds(),
        verdict="insufficient_data",
        summary="",
        notes=[],
        scored=round(flags.sum()),
        unscored=unscored,
        labelled=len(labels),
        positives=int(labels.sum()),
        weighted=bool((sample.weights != 1).any()),
        unchecked=sample.unchecked,
        **_by_labels(sample, [] if is_of_class else rules),
        flag_rate=_flag_rates(flags),
        disagreements=disagreements(flags),
    )
    report.verdict, report.summary = _conclusion(report)
    report.notes = _notes(report, has_costs=bool(rules))
    return report


def _paired(active: Figure, shadow: Figure, highest: float = np.inf) -> Paired:
    difference = shadow - active
    return Paired(
        active=active.value,
        active_interval=active.interval(0, highest),
        shadow=shadow.value,
        shadow_interval=shadow.interval(0, highest),
        difference=difference.value,
        difference_interval=difference.interval(-highest, highest),
    )


def _flag_rates(flags: Floats) -> Paired | None:
    active, shadow = np.indices(flags.shape).reshape(2, -1).astype(np.bool_)
    counts = flags.ravel()
    return _paired(share_of(active, counts), share_of(shadow, counts), 1) if counts.any() else None


def _by_labels(sample: Sample, rules: list[ThresholdRule]) -> dict[str, Paired]:
    rows, labels, weights = sample.rows, sample.rows.labels, sample.weights
    if len(rows) < 2:
        return {}

    sides = ((rows.probabilities, labels), (rows.shadow_probabilities, rows.shadow_labels))

    def of_both(figure: Callable[[Floats, Bools], Figure], highest: float = 1) -> Paired:
        return _paired(figure(*sides[0]), figure(*sides[1]), highest)

    if (losses := rows.class_losses) is None:
        found = {
            "log_loss": of_both(lambda p, y: mean_of(log_losses(p, y), weights), np.inf),
            "brier": of_both(lambda p, y: mean_of(squared_errors(p, y), weights)),
        }
    else:
        found = {"accuracy": of_both(lambda _, y: mean_of(y.astype(np.float64), weights))}
        for name, (active, shadow), highest in zip(("log_loss", "brier"), losses.T, (np.inf, 2), strict=True):
            found[name] = _paired(mean_of(active, weights), mean_of(shadow, weights), highest)
    if all(y.any() and not y.all() for _, y in sides):
        found["roc_auc"] = of_both(lambda p, y: auc_of(p, y, weights))
    # Without the cases that one version picked, the other looks miscalibrated, and its misses go unpriced.
    if not sample.unchecked:
        found["ece"] = of_both(lambda p, y: ece_of(p, y, weights))
        if rules:
            active = _costs(rows, rows.actions, labels, rules)
            shadow = _costs(rows, rows.shadow_actions, rows.shadow_labels, rules)
            found["cost_per_case"] = _paired(mean_of(active, weights), mean_of(shadow, weights))
    return found


def _costs(rows: ShadowedRows, actions: Ints, labels: Bools, rules: list[ThresholdRule]) -> Floats:
    """Prices errors by the first rule, and a review by the first that has any.

    As in the gate, a case that only the other version's top class gets right is a miss too.
    """
    false_positive, false_negative = rules[0].costs_of(rows.amounts)
    missed = false_negative * ((rows.labels | rows.shadow_labels) & ~labels)
    review = next((rule.review_cost for rule in rules if rule.review_cost is not None), 0.0)
    if_passed, if_flagged = false_negative * labels, false_positive * ~labels
    own = np.select([actions == Action.PASS, actions == Action.FLAG], [if_passed, if_flagged], review)
    return np.asarray(own + missed)


def _conclusion(report: ShadowComparison) -> tuple[ShadowVerdict, str]:
    shadow = f"version {report.version}"
    if not report.scored:
        failures = f", and could not score {report.unscored:,}" if report.unscored else ""
        return "insufficient_data", f"As the shadow, {shadow} has scored no case in this window{failures}."
    active = version_range(tuple(report.active_versions))
    differ = f"their flags differ on {percent(report.disagreements.share or 0)} of cases"
    if min(report.positives, report.labelled - report.positives) < _FEWEST_OF_A_CLASS:
        if report.accuracy:
            return "insufficient_data", (
                f"Comparing {shadow} with {active} needs {_FEWEST_OF_A_CLASS} right and as many wrong top "
                f"classes, and {report.positives:,} of {report.labelled:,} are right; {differ}."
            )
        return "insufficient_data", (
            f"Comparing {shadow} with {active} needs {_FEWEST_OF_A_CLASS} labels of each class, and there "
            f"are {counted(report.positives, 'positive')} among {report.labelled:,}; {differ}."
        )
    figures = {"log loss": report.log_loss, "cost": report.cost_per_case}
    signs = {name: _sign(each) for name, each in figures.items() if each is not None}
    words = {-1: "a lower", 0: "no clearly different", 1: "a higher"}
    findings = " and ".join(f"{words[sign]} {name}" for name, sign in signs.items())
    among = f", which leave out {percent(report.unchecked)} of the traffic" if report.unchecked else ""
    summary = (
        f"On {counted(report.labelled, 'labelled case')}{among}, {shadow} has {findings} "
        f"compared with {active}; {differ}."
    )
    if -1 in signs.values():
        return "mixed" if 1 in signs.values() else "better", summary
    return "worse" if 1 in signs.values() else "no_clear_difference", summary


def _sign(figure: Paired) -> int:
    lowest, highest = figure.difference_interval
    return (lowest > 0) - (highest < 0)


def _notes(report: ShadowComparison, *, has_costs: bool) -> list[str]:
    notes = {
        f"The shadow could not score {counted(report.unscored, 'case')}: an input that it needs was missing "
        "or unusable, or it was not loaded. Both versions are compared without them.": report.unscored,
        f"No label stands for {percent(report.unchecked)} of the cases, as when flagged ones are blocked. "
        "The figures describe the rest, and the ECE and the cost are not known. A hold-out would measure "
        "them.": report.unchecked,
        "Labels depend on the active version's decision, so each is weighted by the cases that it stands "
        "for.": report.weighted and not report.unchecked,
        "No label is mature yet, and early ones may favour one class.": report.provisional
        and report.labelled,
        "The flags are those of all classes, since a decision is about the top class.": report.class_name,
        "Neither version states what errors cost, so no cost is compared.": not has_costs,
    }
    return [note for note, holds in notes.items() if holds]
