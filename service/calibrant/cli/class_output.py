"""The figures of a model of many classes in the terminal."""

from collections.abc import Sequence

from calibrant.cli.console import figure, printable, show_table, table, tell
from calibrant.dashboard.formats import count, percent
from calibrant.schemas.classes import ClassMetrics, CoveragePoint

_MOST_CLASSES = 20
_COVERAGES = (1.0, 0.9, 0.75, 0.5, 0.25)


def show_class_metrics(metrics: ClassMetrics, verdicts: Sequence[tuple[str, str]] = ()) -> None:
    """`verdicts` has each class and its status, in order. Without it, the highest ECE comes first."""
    if not metrics.labelled:
        return
    unknown = f" Labels of an unknown class: {count(metrics.unknown)}." if metrics.unknown else ""
    if metrics.unchecked:
        tell(f"These figures leave out the {percent(metrics.unchecked)} of cases that no label stands for.")
    tell(
        f"Accuracy {percent(metrics.accuracy)}, log loss {figure(metrics.log_loss)}, Brier score "
        f"{figure(metrics.brier)}. Classwise ECE {figure(metrics.classwise_ece)}; a perfect model would show "
        f"about {figure(metrics.classwise_ece_noise_floor)}.{unknown}"
    )
    statuses = dict(verdicts)
    places = {name: place for place, name in enumerate(statuses)}
    classes = sorted(metrics.by_class, key=lambda row: places.get(row.name, -(row.ece or 0)))
    rows = table("Class", ">Cases", ">Predicted", ">Observed", ">ECE", *["Status"] * bool(verdicts))
    for row in classes[:_MOST_CLASSES]:
        rates = percent(row.predicted_rate), percent(row.observed_rate)
        status = [statuses[row.name]] if verdicts else []
        rows.add_row(printable(row.name), count(row.cases), *rates, figure(row.ece), *status)
    show_table(rows)
    if len(classes) > _MOST_CLASSES:
        tell(f"--json has the other {len(classes) - _MOST_CLASSES} classes.")
    show_coverage(metrics.by_coverage)


def show_coverage(points: Sequence[CoveragePoint]) -> None:
    if not points:
        return
    rows = table(">Acting from", ">Coverage", ">Accuracy", ">Expected")
    nearest = {
        min((abs(each.coverage - share), at) for at, each in enumerate(points))[1] for share in _COVERAGES
    }
    for each in (points[at] for at in sorted(nearest)):
        rows.add_row(*map(percent, (each.threshold, each.coverage, each.accuracy, each.expected_accuracy)))
    show_table(rows)
