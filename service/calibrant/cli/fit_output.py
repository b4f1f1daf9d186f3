"""A fit report in the terminal."""

from calibrant.cli.console import figure, heading, say, show_table, table, tell, with_options
from calibrant.dashboard.judgement import judge_fit
from calibrant.schemas.fitting import FitReport, RunMetrics

_MEASURES = (
    ("Ranking", "ROC AUC", "roc_auc"),
    ("", "Average precision", "average_precision"),
    ("Probabilities", "Brier score", "brier"),
    ("", "Log loss", "log_loss"),
    ("", "ECE", "ece_15_bins"),
    ("", "Mean probability", "mean_probability"),
)
_CLASS_MEASURES = (
    ("Decisions", "Accuracy", "accuracy"),
    ("Probabilities", "Brier score", "brier"),
    ("", "Log loss", "log_loss"),
    ("", "Top-label ECE", "top_label_ece"),
    ("", "Classwise ECE", "classwise_ece"),
)
_SHOWN_FLAG_RATES = (0.75, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.002)
_SHOWN_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.3, 0.1)


def show_fit(report: FitReport) -> None:
    show_evaluation(
        report, f"{report.model} version {report.version}", report.estimator, len(report.features)
    )
    say()
    if report.active:
        say(
            f"Stored {report.model} version {report.version}, which is active. Serve it with: calibrant serve"
        )
    else:
        say(f"Stored as a candidate. Next: calibrant promote {report.model} {report.version}")


def show_evaluation(report: RunMetrics, title: str, estimator: str | None, features: int) -> None:
    data = report.data
    what = "score-only" if estimator is None else f"{estimator} on {features} feature{'s' * (features != 1)}"
    tell(f"{title}: {what}, calibration {report.calibration.method}", style="bold")
    span = f", {data.since:%Y-%m-%d} to {data.until:%Y-%m-%d}" if data.since and data.until else ""
    weighted = data.weight_column is not None and data.base_rate != data.positives / data.rows
    corrected = f", corrected to {data.base_rate:.2%}" if data.true_base_rate or weighted else ""
    share = f"{data.positives / data.rows:.2%}{corrected}"
    if data.classes:
        right = f"the top class is right in {data.positives:,} ({share})"
        tell(f"Fitted on {data.rows:,} rows{span}, of {len(data.classes)} classes; {right}.")
    else:
        tell(f"Fitted on {data.rows:,} rows{span}; {data.positives:,} positive ({share}).")
    if note := data.in_words(data.rows):
        tell(note)
    if data.left_out:
        tell(f"Left out: {_left_out(data.left_out)}.")
    if estimator is not None:
        tell(f"Scoring path: {report.scoring.path}. {report.scoring.reason}")
    _show_quality(report)
    _show_comparison(report)
    show_threshold(report)
    show_warnings(report)


def show_warnings(report: RunMetrics, only: tuple[str, ...] | None = None) -> None:
    warnings = [each for each in report.warnings if only is None or each.code in only]
    if warnings:
        say()
    for warning in warnings:
        tell(f"Warning: {with_options(warning.detail)}", style="yellow")


def show_threshold(report: RunMetrics) -> None:
    chosen, rows = report.threshold, report.data.rows
    review = "" if chosen.review_threshold is None else f", review from {figure(chosen.review_threshold)}"
    if chosen.review_threshold == chosen.threshold:
        review = ", with no review"
    amount = f", at an amount of {chosen.typical_amount:,.6g}" if chosen.varies else ""
    heading(f"Threshold {figure(chosen.threshold)}{review}{amount}: {chosen.chosen_by}")
    _show_sweep(report)
    sentence = f"The sweep is over the {rows:,} fit rows"
    sentence += "." if chosen.is_single else ", with one threshold for all cases and no review."
    if chosen.cost_on_fit_rows is not None:
        sentence += f" There the rule itself costs {figure(chosen.cost_on_fit_rows / rows)} a case."
    if chosen.flag_rate is not None:
        errors = (
            f"false positives {chosen.false_positives:,.0f}, false negatives {chosen.false_negatives:,.0f}"
        )
        acted = "flagged"
        if report.data.classes:
            acted = "acted on"
            errors = (
                f"{chosen.false_positives:,.0f} of those wrong, {chosen.false_negatives:,.0f} right ones left"
            )
        sentence += f" Of the held-out rows the rule {acted} {chosen.flag_rate:.1%}"
        if chosen.reviews is not None:
            sentence += f" and sent {chosen.review_rate:.1%} to review"
            errors += f", reviews {chosen.reviews:,.0f}"
        cost = chosen.expected_cost
        sentence += f" ({errors})" + (
            "." if cost is None else f", costing {figure(cost / report.n_val)} a case."
        )
    tell(sentence)


def _show_sweep(report: RunMetrics) -> None:
    sweep, threshold = report.sweep, report.threshold.threshold
    priced = sweep[0].expected_cost is not None
    own = (
        min(sweep, key=lambda point: abs(point.threshold - threshold)) if report.threshold.is_single else None
    )
    marks = [(own, "chosen" if own.threshold == threshold else "nearest")] if own else []
    if priced:
        marks.append((min(reversed(sweep), key=lambda point: point.expected_cost or 0), "cheapest"))
    is_many = bool(report.data.classes)
    rates = _SHOWN_COVERAGES if is_many else _SHOWN_FLAG_RATES
    spread = [min(sweep, key=lambda point: abs(point.flag_rate - rate)) for rate in rates]
    costs = [">Cost per case"] * priced
    counts = [">Flagged", ">False positives", ">False negatives"]
    if is_many:
        counts = [">Coverage", ">Accuracy", ">Wrong, acted on", ">Right, left"]
    rows = table(">Threshold", *counts, *costs, "")
    cases = sweep[0].false_positives + sweep[-1].false_negatives
    for point in sweep:
        remark = ", ".join(mark for marked, mark in marks if marked is point)
        if remark or point in spread:
            acted_on = point.flag_rate * cases
            rows.add_row(
                figure(point.threshold),
                f"{point.flag_rate:.1%}",
                *[f"{1 - point.false_positives / acted_on:.1%}" if acted_on else ""] * is_many,
                f"{point.false_positives:,.0f}",
                f"{point.false_negatives:,.0f}",
                *[figure((point.expected_cost or 0) / report.data.rows)] * priced,
                remark,
                style="bold" * (point is own),
            )
    show_table(rows)


def _show_quality(report: RunMetrics) -> None:
    if not report.n_val:
        return
    heading(f"Quality on {report.n_val:,} held-out row{'s' * (report.n_val != 1)} ({report.held_out})")
    remarks = {
        "ece_15_bins": f"noise alone gives {figure(report.metrics.ece_noise_floor)}",
        "mean_probability": f"observed {figure(report.positive_rate_val)}",
    }
    measured = (report.class_metrics_before or report.metrics_before, report.class_metrics or report.metrics)
    if found := report.class_metrics:
        remarks["top_label_ece"] = remarks["ece_15_bins"]
        remarks["classwise_ece"] = f"noise alone gives {figure(found.classwise_ece_noise_floor)}"
    rows = table("", "", ">Before", ">Calibrated", "")
    for kind, title, name in _CLASS_MEASURES if found else _MEASURES:
        before, after = (figure(getattr(each, name)) for each in measured)
        rows.add_row(kind, title, before, after, remarks.get(name, ""))
    show_table(rows)
    tell(judge_fit(report).sentence)


def _show_comparison(report: RunMetrics) -> None:
    if not report.calibration.comparison:
        return
    heading("Calibrators, cross-validated on the fit rows")
    rows = table("Method", ">Log loss", ">Brier score", "")
    for each in report.calibration.comparison:
        used = each.method == report.calibration.method
        rows.add_row(
            each.method, f"{each.log_loss:.5f}", f"{each.brier:.5f}", "used" * used, style="bold" * used
        )
    show_table(rows)


def _left_out(reasons: dict[str, str]) -> str:
    """Gives each reason once, since an export of many classes has hundreds of columns with the same."""
    columns: dict[str, list[str]] = {}
    for name, why in reasons.items():
        columns.setdefault(why, []).append(repr(name))
    return "; ".join(
        f"{'each of ' * (len(names) > 1)}{', '.join(names)} {with_options(why)}"
        for why, names in columns.items()
    )
