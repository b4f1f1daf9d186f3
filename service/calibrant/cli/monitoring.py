"""`calibrant check` and `calibrant health`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from calibrant.cli import file_options as file
from calibrant.cli import fit_options as fit
from calibrant.cli import window_options as within
from calibrant.cli.command import BAD_INPUT, CHECK_FAILED, AsJson, opened_store
from calibrant.cli.console import print_json, say, tell
from calibrant.cli.option_groups import with_groups
from calibrant.cli.out_folder import prepare_folder, write_check
from calibrant.cli.stakes_output import show_review_teams, show_stakes
from calibrant.cli.verdicts import show_check, show_health
from calibrant.domain.model import Policy
from calibrant.errors import InvalidInput
from calibrant.operations.remote import call
from calibrant.schemas.health import HealthQuery, Status, is_at_least
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.schemas.thresholds import ThresholdsQuery

commands = typer.Typer()

_TABLE_ROWS = 6


@commands.command()
@with_groups
def check(
    data: Annotated[
        Path, typer.Argument(metavar="FILE", help=f"Rows of probabilities and their outcomes. {file.FORMATS}")
    ],
    target: fit.TargetOption,
    score_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The probability of the positive class.")
    ] = None,
    score_columns: fit.ScoreColumnsOption = None,
    class_name: within.ClassOption = None,
    positive: fit.PositiveOption = None,
    time_column: Annotated[
        str | None, typer.Option(metavar="COL", help="When each row was scored; the verdict then says when.")
    ] = None,
    group_column: fit.GroupColumnOption = None,
    weight_column: fit.WeightColumnOption = None,
    tolerance: Annotated[
        float, typer.Option(help="The factor by which the true odds may differ from the stated ones.")
    ] = Policy().tolerance,
    out: fit.OutOption = None,
    *,
    reading: file.ReadingGroup,
    as_json: AsJson = False,
) -> None:
    """Audit a file of probabilities and labels, with no set-up.

    Exit status: 1 if they are miscalibrated, 2 if there are too few for a verdict, else 0.
    """
    if (score_column is not None) == bool(score_columns):
        raise InvalidInput("Give either --score-column COL, or with many classes --score-columns A,B,C.")
    if class_name is not None and not score_columns:
        raise InvalidInput(
            "--class goes with --score-columns. For one column, name its class with --positive."
        )
    prepare_folder(out)
    from calibrant.library.audit import Request
    from calibrant.operations.monitoring.check import check_file

    scores = fit.listed(score_columns) if score_column is None else score_column
    request = Request(scores, target, time_column, weight_column, group_column, positive, tolerance)
    report = check_file(data, request, reading)
    one = None if class_name is None else report.of_class(class_name)
    if as_json:
        print_json(one or report)
    else:
        show_check(report, one)
    write_check(report, out, quietly=as_json)
    raise typer.Exit(_exit_status((one or report).status, "drift"))


@commands.command()
def health(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="The default is every model.")
    ] = None,
    window: Annotated[
        str | None, typer.Option(help="For the figures, not the verdict. Default: 30d.")
    ] = None,
    last: within.LastOption = None,
    since: within.TimeOption = None,
    until: within.TimeOption = None,
    as_of: within.AsOfOption = None,
    version: within.VersionOption = None,
    segment: within.SegmentOption = None,
    class_name: within.ClassOption = None,
    fail_on: Annotated[
        Literal["drift", "stale", "warning"], typer.Option(help="Exit with 1 at this status or a worse one.")
    ] = "stale",
    as_json: AsJson = False,
) -> None:
    """Say whether the probabilities still hold.

    Exit status: 1 for drift or stale, 2 if there is too little to judge, else 0.
    """
    from calibrant.operations.monitoring.health import read_health
    from calibrant.operations.monitoring.reports import read_reliability, read_thresholds

    asked = {"window": window, "last": last, "since": since, "until": until}
    asked |= {"as_of": as_of, "version": version, "segment": segment, "class": class_name}
    with opened_store() as store:
        reply = call(store, read_health, HealthQuery.model_validate(asked | {"model": model}))
        if as_json:
            print_json(reply)
        elif not reply.models and not reply.unreadable:
            tell(reply.summary)
        for name in [] if as_json else reply.unreadable:
            tell(
                f"{name}: its active version cannot be read. See: calibrant models {name}",
                style="bold yellow",
            )
        for place, each in enumerate([] if as_json else reply.models):
            table = {"model": each.model, "pooled": True, "strategy": "adaptive", "bins": _TABLE_ROWS}
            if place:
                say()
            show_health(each, call(store, read_reliability, ReliabilityQuery.model_validate(asked | table)))
            show_stakes(each)
            if each.actions and each.actions.reviewed:
                query = ThresholdsQuery.model_validate(asked | {"model": each.model})
                show_review_teams(call(store, read_thresholds, query).review_teams)
    raise typer.Exit(_exit_status(reply.status, fail_on))


def _exit_status(status: Status, fail_on: Status) -> int:
    return CHECK_FAILED if is_at_least(status, fail_on) else BAD_INPUT if status == "insufficient_data" else 0
