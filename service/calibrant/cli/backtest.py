"""`calibrant backtest`."""

from pathlib import Path
from typing import Annotated

import typer

from calibrant.cli import file_options as file
from calibrant.cli import fit_options as fit
from calibrant.cli.command import AsJson, opened_store
from calibrant.cli.console import print_json, say, show_table, table, tell
from calibrant.cli.option_groups import with_groups
from calibrant.domain.model import Policy
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import parse_duration
from calibrant.errors import InvalidInput
from calibrant.schemas.tracking import BacktestSummary

commands = typer.Typer()


@commands.command()
@with_groups
def backtest(
    *,
    data: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help=f"Rows of probabilities, outcomes and times. {file.FORMATS}"),
    ] = None,
    model: Annotated[str | None, typer.Option(help="Replay this model's stored cases, and no file.")] = None,
    score_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The probability of the positive class.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column with the two classes.")
    ] = None,
    positive: fit.PositiveOption = None,
    time_column: Annotated[str | None, typer.Option(metavar="COL", help="When each row was scored.")] = None,
    label_delay: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="How long a label takes, such as 7d. For a model, the default is each label's own time.",
        ),
    ] = None,
    fp_cost: Annotated[
        float | None, typer.Option(metavar="A", help="The cost of flagging a negative.")
    ] = None,
    fn_cost: Annotated[
        float | None, typer.Option(metavar="B", help="The cost of missing a positive.")
    ] = None,
    max_flag_rate: Annotated[
        float | None, typer.Option(metavar="R", help="Flag at most this share of cases.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="T", help="Flag from this probability on.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write what each row would have been served: .csv or .parquet."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page with the plots: .html.")
    ] = None,
    reading: file.ReadingGroup,
    as_json: AsJson = False,
) -> None:
    """Show what tracking would have served, from only the labels known at the time.

    It is compared with never recalibrating and with a weekly refit. Nothing is stored.
    """
    from calibrant.dashboard.pages import render_backtest
    from calibrant.library.audit import Request
    from calibrant.library.report import html_file
    from calibrant.operations.tracking.backtest import backtest_file, backtest_model

    rule = ThresholdRule(fp_cost, fn_cost, max_flag_rate=max_flag_rate, fixed=threshold)
    page = report and html_file(report, "report")
    delay = None if label_delay is None else parse_duration(label_delay, "`label_delay`")
    if model is not None:
        if data or score_column or target or time_column or positive or rule != ThresholdRule():
            raise InvalidInput(
                "With `model`, the cases and the threshold rule are the stored ones; leave out the file, its "
                "columns and the rule."
            )
        with opened_store() as store:
            summary = backtest_model(store, model, delay, out)
    elif data and score_column and target and time_column and delay is not None:
        request = Request(score_column, target, time_column, "none", "none", positive, Policy().tolerance)
        summary = backtest_file(data, request, delay, rule, reading, out)
    else:
        raise InvalidInput(
            "Give a file with `score_column`, `target`, `time_column` and `label_delay`, or else `model`."
        )
    if page:
        page.write_text(render_backtest(summary), encoding="utf-8")
    if as_json:
        print_json(summary)
        return
    show_backtest(summary)
    if written := [str(path) for path in (out, report) if path]:
        say(f"Wrote {' and '.join(written)}.")
    if model is not None and summary.verdict == "helps":
        say(f"To turn it on: calibrant policy {summary.model} --auto-recalibrate")


def show_backtest(summary: BacktestSummary) -> None:
    from calibrant.dashboard.charts.backtest import strategy_table

    tell(summary.summary, style="bold")
    known = f"after {summary.label_delay}" if summary.label_delay else "when they were observed"
    tell(
        f"{summary.cases:,} cases from {summary.since:%Y-%m-%d} to {summary.until:%Y-%m-%d}, and "
        f"{summary.labelled:,} labels, known {known}."
    )
    say()
    header, *rows = strategy_table(summary)
    strategies = table(header[0], *(f">{name}" for name in header[1:]))
    for row in rows:
        strategies.add_row(*row)
    show_table(strategies)
    say()
