"""`calibrant validation`."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from calibrant.cli.command import AsJson, ModelArgument, opened_store
from calibrant.cli.console import print_json, say, tell
from calibrant.cli.window_options import ClassOption, SegmentOption, TimeOption
from calibrant.errors import InvalidInput
from calibrant.operations.remote import call
from calibrant.schemas.validation import TableName, ValidationQuery

commands = typer.Typer()


@commands.command()
def validation(
    model: ModelArgument,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="The report to write.")] = None,
    tables: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each table there as a CSV file.")
    ] = None,
    since: TimeOption = None,
    until: TimeOption = None,
    window: Annotated[str | None, typer.Option(help="Instead of dates. Default: 30d.")] = None,
    grades: Annotated[
        str | None,
        typer.Option(metavar="EDGES", help="Between the grades, such as 1%,5%,20%. Default: deciles."),
    ] = None,
    baseline_since: TimeOption = None,
    baseline_until: TimeOption = None,
    version: Annotated[int | None, typer.Option(metavar="N", help="The default is all that served.")] = None,
    segment: SegmentOption = None,
    class_name: ClassOption = None,
    as_json: AsJson = False,
) -> None:
    """Write a period's validation report: approvals, ranking, calibration by grade and stability.

    The period leaves out --until. The baseline is the earlier period that the scores are compared with.
    """
    # The ending also keeps a slip of the shell's completion from overwriting the data or the database.
    if out and (out.suffix.lower() not in (".html", ".htm") or not out.parent.is_dir()):
        raise InvalidInput("--out must name a .html file in a folder that exists.", value=str(out))
    if tables and tables.exists() and not tables.is_dir():
        raise InvalidInput("--tables must name a folder.", value=str(tables))
    from calibrant.dashboard.validation import render_validation
    from calibrant.operations.monitoring.validation import read_validation
    from calibrant.operations.monitoring.validation_tables import table_as_csv

    query = ValidationQuery.model_validate(
        {"model": model, "window": window, "since": since, "until": until, "version": version}
        | {"segment": segment, "class": class_name, "grades": grades}
        | {"baseline_since": baseline_since, "baseline_until": baseline_until}
    )
    with opened_store() as store:
        report = call(store, read_validation, query)
    if out:
        out.write_text(render_validation(report), encoding="utf-8")
    if tables:
        tables.mkdir(parents=True, exist_ok=True)
        for name in get_args(TableName):
            (tables / f"{name}.csv").write_bytes(table_as_csv(report, name))
    if as_json:
        print_json(report)
        return
    tell(report.conclusion, style="bold")
    for sentence in (
        f"Health of the version that was active at the end: {report.health.summary}",
        *report.findings,
    ):
        tell(sentence)
    written = " and ".join(str(path) for path in (out, tables) if path)
    say(f"Wrote {written}." if written else "For the whole report, add --out FILE.html.")
