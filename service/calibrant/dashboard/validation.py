"""The validation report as one HTML file."""

from collections.abc import Sequence

from calibrant.dashboard import formats
from calibrant.dashboard.charts.axes import Axis, is_lopsided, linear_axis, plain_percent, probability_axis
from calibrant.dashboard.charts.figure import Chart, Key, Panel, Point, Series
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.dashboard.rendering import render_file
from calibrant.schemas.validation import SIGNIFICANCE, GradeRow, Validation

_OBSERVED = Key("Observed, with its 95% interval", "observed", "point")
_PREDICTED = Key("Predicted", "predicted", "diamond")
_MOST_TICKS = 12


def render_validation(report: Validation) -> str:
    tested = [each for each in report.grades if each.labelled]
    history = report.history
    return render_file(
        "validation.html",
        report=report,
        grades_chart=_grades_chart(tested, report.overall.predicted_rate) if tested else None,
        tests=len(tested),
        any_by_chance=1 - (1 - SIGNIFICANCE) ** len(tested),
        timeline=Timeline(history.periods, history.episodes, history.version_changes),
    )


def _grades_chart(grades: Sequence[GradeRow], mean_probability: float | None) -> Chart:
    """The two marks stand side by side, or one would hide the other where the model is right."""
    predicted = [
        Point(
            each.grade - 0.12, each.predicted_rate or 0, f"Predicted {formats.percent(each.predicted_rate)}"
        )
        for each in grades
    ]
    observed = [
        Point(
            each.grade + 0.12,
            each.observed_rate or 0,
            f"Observed {formats.percent(each.observed_rate)}",
            interval=(each.observed_lower or 0, each.observed_upper or 0),
        )
        for each in grades
    ]
    heights = [point.y for point in predicted] + [each.observed_upper or 0 for each in grades]
    y = linear_axis("Rate", heights, plain_percent)
    if is_lopsided(mean_probability):
        inside = [each for each in (*heights, *(point.y for point in observed)) if 0 < each < 1]
        y = probability_axis("Rate", inside, in_log_odds=True) if inside else y
    last = grades[-1].grade
    ticks = {float(grade): str(grade) for grade in range(1, last + 1, -(-last // _MOST_TICKS))}
    series = [Series(_PREDICTED, predicted), Series(_OBSERVED, observed)]
    return Chart(Axis("Grade", 0.5, last + 0.5, ticks), [Panel(y, series, height=220)])
