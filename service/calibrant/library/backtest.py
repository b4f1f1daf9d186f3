"""`calibrant.backtest`, and the report that it returns."""

from datetime import timedelta
from os import PathLike
from typing import TYPE_CHECKING, Literal

from pydantic import PrivateAttr

from calibrant.dashboard.charts.backtest import rates_chart, savings_chart
from calibrant.dashboard.pages import render_backtest
from calibrant.datafiles.options import ReadOptions
from calibrant.domain.arrays import Floats
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import parse_duration
from calibrant.errors import InvalidInput
from calibrant.library.check import frame_and_request, open_rows
from calibrant.library.frames import in_library_words
from calibrant.library.notebook import render_backtest_cell
from calibrant.library.past_rows import backtest_rows, decisions_by
from calibrant.library.plots import plotly_figure
from calibrant.library.report import html_file
from calibrant.schemas.tracking import BacktestSummary

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class BacktestReport(BacktestSummary):
    """Has the fields of `calibrant backtest --json`."""

    _probability: Floats = PrivateAttr()

    @property
    def probability(self) -> Floats:
        """What tracking would have served for each row, in the order given; NaN without a score."""
        return self._probability

    def plot(self, chart: Literal["rates", "savings"] = "rates") -> "Figure":
        """Returns the observed and the predicted rates, or the log loss saved, as a Plotly figure."""
        charts = {"rates": rates_chart, "savings": savings_chart}
        if chart not in charts:
            raise InvalidInput(f"`chart` must be one of {', '.join(charts)}.", value=chart)
        return plotly_figure(charts[chart](self.days))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the HTML file that `calibrant backtest --report` writes, which opens with no network."""
        html_file(path, "path").write_text(render_backtest(self), encoding="utf-8")

    def _repr_html_(self) -> str:
        return render_backtest_cell(self)

    def __repr__(self) -> str:
        return f"<BacktestReport {self.verdict}: log loss {self.tracking.log_loss_change:+.1%}>"

    def __str__(self) -> str:
        return f"{self!r}\n{self.summary}"


def backtest(
    frame: object = None,
    *,
    score: object,
    target: object,
    time: object,
    label_delay: str | timedelta,
    positive: str | float | bool | None = None,
    fp_cost: float | None = None,
    fn_cost: float | None = None,
    max_flag_rate: float | None = None,
    threshold: float | None = None,
    timezone: str | None = None,
) -> BacktestReport:
    """Says what tracking would have served, as the command `calibrant backtest` does for a file.

    Args:
        frame: A pandas, Polars, DuckDB, PySpark or PyArrow frame, whose columns the next three arguments
            name. Those are brought into memory. With no frame, each is an array, a list or a Series.
        score: The probability of the positive class. A row without one is skipped.
        target: The outcome. A row without one is served, and never gets a label.
        time: When each row was scored.
        label_delay: How long after its time a row's label became known, such as "7d".
        positive: The positive class, unless it is 1, true or yes.
        fp_cost: The cost of flagging a negative. With `fn_cost`, the report has costs and flags.
        fn_cost: The cost of missing a positive.
        max_flag_rate: The largest share of cases to flag.
        threshold: The probability from which to flag, in place of the cheapest.
        timezone: The IANA zone of times that have no offset; UTC by default. The report's days are UTC days.

    Raises:
        InvalidInput: The message names the column or the argument at fault.
    """
    with in_library_words():
        if time is None:
            raise InvalidInput("`time=` must say when each row was scored, since a backtest goes day by day.")
        if isinstance(label_delay, timedelta):
            label_delay = f"{-(-label_delay // timedelta(minutes=1))}m"
        delay = parse_duration(str(label_delay), "`label_delay`")
        decisions = decisions_by(
            ThresholdRule(fp_cost, fn_cost, max_flag_rate=max_flag_rate, fixed=threshold)
        )
        given = {"score": score, "target": target, "time": time, "weight": "none", "group": "none"}
        frame, request = frame_and_request(frame, given, positive)
        served = backtest_rows(open_rows(frame, request, ReadOptions(timezone)), delay, decisions)
    report = BacktestReport(**dict(served.summary))
    report._probability = served.probability
    return report
