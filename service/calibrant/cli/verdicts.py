"""Verdicts and reliability tables in the terminal."""

from collections.abc import Sequence

from calibrant.cli.class_output import show_class_metrics
from calibrant.cli.console import figure, say, show_table, table, tell
from calibrant.dashboard.formats import between, count, evidence, file_verdict, percent, remark, scope, span
from calibrant.schemas.check import CheckReport, ClassCheck
from calibrant.schemas.health import LabelDelay, ModelHealth, Status, Verdict
from calibrant.schemas.reliability import BaseRate, Bin, CalibrationMetrics, Metrics, Reliability
from calibrant.schemas.windows import CaseCounts
from calibrant.values.subject import TOP_CLASS_SUBJECT, TWO_CLASSES, Subject

_STYLES: dict[Status, str] = {
    "drift": "bold red",
    "stale": "bold red",
    "warning": "bold yellow",
    "insufficient_data": "bold",
    "ok": "bold green",
}
_CROWDED = 0.8  # with this share of the rows in the first of the equal bins, they show nothing


def show_health(health: ModelHealth, reliability: Reliability) -> None:
    segment = "".join(f", {each}" for each in (health.segment, health.class_name) if each is not None)
    subject = Subject(health.many_classes, health.class_name)
    why = f" ({health.reasons[0].code})" if health.status != "ok" else ""
    _show_verdict(f"{health.model} version {health.version}{segment}: {health.status}{why}", health)
    if health.tracking:
        say()
        tell(health.tracking.summary)
    if not health.counts.predictions:
        return
    say()
    if health.inputs.note:
        tell(health.inputs.note)
    during = (
        "All predictions"
        if health.since is None or health.until is None
        else span(health.since, health.until)
    )
    tell(f"{during}: {_counts(health.counts, subject)}.")
    # Where only the positives have come in so far, a table would show a broken model.
    if health.counts.labelled > (health.counts.positives if health.provisional else 0):
        if health.provisional:
            tell("No label is mature yet, so these figures are provisional.")
        _show_bins(reliability.bins, subject)
        _show_figures(health, subject)
        if reliability.class_metrics:
            say()
            show_class_metrics(
                reliability.class_metrics, [(each.name, each.status) for each in health.classes]
            )


def _show_figures(health: ModelHealth, subject: Subject) -> None:
    tell(_ece(health.metrics))
    rates, flagged, labels = health.base_rate, health.among_flagged, health.labels
    interval = between(rates.interval, shares=True) if rates.weighted else ""
    tell(
        f"{subject.base_rate[0].upper()}{subject.base_rate[1:]}: {percent(rates.fitted)} fitted, "
        f"{percent(rates.predicted)} predicted, {percent(rates.observed)} observed{interval}{scope(rates)}."
    )
    if flagged.labelled:
        tell(
            f"Among {count(flagged.labelled)} flagged cases: {count(flagged.observed)} "
            f"{_positive(subject)}, {count(flagged.expected)} expected."
        )
    coverage = "" if labels.coverage is None else f"{percent(labels.coverage)} of mature cases have one; "
    source = "stated" if labels.maturity_stated else "automatic"
    others = "the others" if subject.many else "negatives"
    tell(
        f"Labels: {coverage}maturity {labels.maturity} ({source}); median delay "
        f"{_delay(labels.positive_delay)} for {subject.positives}, "
        f"{_delay(labels.negative_delay)} for {others}."
    )
    if not health.provisional:
        drift = health.drift
        tell(f"Evidence of drift: {evidence(drift.evidence)}; the alarm is at {drift.alarm_at:g}.")
        tell(f"Tolerated for a typical case: odds that are off by a factor of {drift.band:.2f}.")


def show_check(report: CheckReport, one: ClassCheck | None = None) -> None:
    """With `one` of many classes, the table and the verdict are that class's."""
    many, shown = report.class_metrics, one or report
    subject, counts = Subject(many is not None, one.name if one else None), report.counts
    metrics, rates = report.metrics, report.base_rate
    if many and one:
        row = many.by_class[report.class_checks.index(one)]
        counts = counts.model_copy(update={"positives": row.cases})
        metrics = Metrics(ece=row.ece, ece_noise_floor=row.ece_noise_floor)
        rates = BaseRate(predicted=row.predicted_rate, observed=row.observed_rate)
    during = f", {span(report.since, report.until)}" if report.since and report.until else ""
    tell(f"{report.file}{during}: {_counts(counts, subject)}.")
    bins = shown.bins
    crowded = bins[0].count > _CROWDED * counts.labelled
    _show_bins([*_up_to(shown.cells, bins[0].upper), *bins[1:]] if crowded else bins, subject)
    tell("Top-label " * (subject == TOP_CLASS_SUBJECT) + _ece(metrics))
    if many and not one:
        say()
        show_class_metrics(many, [(c.name, file_verdict(c.status)) for c, _ in report.classes_worst_first()])
    else:
        tell(f"Base rate: {percent(rates.predicted)} predicted, {percent(rates.observed)} observed.")
    if not many:
        tell(
            f"Brier score {figure(metrics.brier)}, log loss {figure(metrics.log_loss)}, "
            f"ROC AUC {figure(metrics.roc_auc)}, average precision {figure(metrics.average_precision)}."
        )
    say()
    _show_verdict(f"Verdict: {file_verdict(shown.status)}", shown)


def _up_to(cells: Sequence[Bin], edge: float) -> list[Bin]:
    return [cell for cell in cells if cell.upper <= edge]


def _show_verdict(title: str, verdict: Verdict) -> None:
    tell(title, style=_STYLES[verdict.status])
    is_ok = verdict.status == "ok"
    if is_ok:
        tell(verdict.summary)
    for place, reason in enumerate(verdict.reasons):
        if place or is_ok:
            say()
        tell(f"Also ({reason.code}): {reason.detail}" if place or is_ok else reason.detail)
        if reason.advice:
            tell(f"Next: {reason.advice}")
        if reason.command:
            say(f"  {reason.command}", style="cyan")


def _show_bins(bins: Sequence[Bin], subject: Subject = TWO_CLASSES) -> None:
    first = "Top class" if subject == TOP_CLASS_SUBJECT else "Probability"
    rows = table(first, ">Cases", ">Predicted", ">Observed", "95% interval", "")
    for each in bins:
        if each.interval is not None and each.mean_probability is not None:
            low, high = each.interval
            rows.add_row(
                f"{percent(each.lower)} to {percent(each.upper)}",
                count(each.count),
                percent(each.mean_probability),
                percent(each.observed_rate),
                f"{percent(low)} to {percent(high)}",
                remark(each),
            )
    show_table(rows)


def _positive(subject: Subject) -> str:
    return subject.positives if subject.many else "positive"


def _counts(counts: CaseCounts, subject: Subject = TWO_CLASSES) -> str:
    aside = {"immature": counts.immature, "treated": counts.treated}
    left_out = "".join(f", {number:,} {name}" for name, number in aside.items() if number)
    labelled = f"{counts.labelled:,} labelled ({counts.positives:,} {_positive(subject)})"
    return f"{counts.predictions:,} predicted, {labelled}{left_out}"


def _ece(metrics: CalibrationMetrics) -> str:
    return f"ECE {figure(metrics.ece)}; a perfect model would show about {figure(metrics.ece_noise_floor)}."


def _delay(delay: LabelDelay | None) -> str:
    return "unknown" if delay is None else f"{delay.median_days}d{' or more' * (delay.median_days >= 365)}"
