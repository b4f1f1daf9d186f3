"""`calibrant predict`, `calibrant outcomes` and `calibrant export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.cli.command import CHECK_FAILED, AsJson, ModelArgument, ModelOption, opened_store
from calibrant.cli.console import complain, print_json, progress_bar, say
from calibrant.cli.file_options import FORMATS, ReadingGroup
from calibrant.cli.fit_options import listed
from calibrant.cli.option_groups import with_groups
from calibrant.cli.window_options import TimeOption

if TYPE_CHECKING:
    from calibrant.operations.outcomes.import_file import ImportCounts
    from calibrant.operations.predictions.predict_file import PredictCounts

commands = typer.Typer()

File = Annotated[Path, typer.Argument(metavar="FILE", help=FORMATS)]
IdColumns = Annotated[
    list[str] | None,
    typer.Option("--id-column", metavar="COL", help="The default is id. Several are joined with a colon."),
]
_OUT_HELP = "A file ending in .csv, .csv.gz or .parquet."


@commands.command()
@with_groups
def predict(
    file: File,
    model: ModelOption,
    id_column: IdColumns = None,
    score_column: Annotated[
        str | None, typer.Option(metavar="COL", help="For a score-only version. The default is score.")
    ] = None,
    score_columns: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="With many classes. The default is by name.")
    ] = None,
    time_column: Annotated[
        str | None,
        typer.Option(metavar="COL", help="When each was made. The default is predicted_at, else now."),
    ] = None,
    segment_column: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column to monitor by. Repeat for up to 5.")
    ] = None,
    amount_column: Annotated[
        str | None,
        typer.Option(metavar="COL", help="What is at stake. The default is amount, if the rule needs one."),
    ] = None,
    shadow_score_column: Annotated[
        str | None, typer.Option(metavar="COL", help="For a score-only shadow. The default is shadow_score.")
    ] = None,
    shadow_score_columns: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="For a score-only shadow of many classes.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=f"For the answers. {_OUT_HELP}")] = None,
    version: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=2**31 - 1, help="The default is the active version.")
    ] = None,
    *,
    options: ReadingGroup,
    as_json: AsJson = False,
) -> None:
    """Score and store every row of a file. Running it again stores nothing twice."""
    from calibrant.operations.predictions.file_items import ItemColumns
    from calibrant.operations.predictions.predict_file import predict_file

    columns = ItemColumns(
        id_column or (),
        score_column,
        time_column,
        segment_column or (),
        amount_column,
        shadow_score_column,
        listed(score_columns),
        listed(shadow_score_columns),
    )
    with opened_store() as store, progress_bar() as progress:
        counts = predict_file(store, model, file, columns, options, out, progress, version)
    if as_json:
        print_json(counts)
    else:
        _say_predicted(counts, out)


@commands.command()
@with_groups
def outcomes(
    file: File,
    model: ModelOption,
    id_column: IdColumns = None,
    label_column: Annotated[str | None, typer.Option(metavar="COL", help="The default is label.")] = None,
    time_column: Annotated[
        str | None,
        typer.Option(metavar="COL", help="When each was seen. The default is observed_at, else now."),
    ] = None,
    allow_pending: Annotated[
        bool, typer.Option("--allow-pending", help="Succeed even if no id matches a prediction yet.")
    ] = False,
    *,
    options: ReadingGroup,
    as_json: AsJson = False,
) -> None:
    """Record the labels in a file, and its treated column if it has one. Running it again changes nothing."""
    from calibrant.operations.outcomes.import_file import import_outcomes
    from calibrant.schemas.outcomes import NOTHING_MATCHED
    from calibrant.values.outcomes import OutcomeColumns

    columns = OutcomeColumns(id_column or ("id",), label_column, time_column)
    with opened_store() as store, progress_bar() as progress:
        counts = import_outcomes(store, model, file, columns, options, progress)
    (print_json if as_json else _say_imported)(counts)
    if counts.nothing_matched and not allow_pending:
        complain(f"{NOTHING_MATCHED} If they are meant to come first, pass --allow-pending.")
        raise typer.Exit(CHECK_FAILED)


@commands.command()
def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help=_OUT_HELP)],
    since: TimeOption = None,
    until: TimeOption = None,
    as_json: AsJson = False,
) -> None:
    """Write a model's predictions to a file, with their labels and features.

    --since and --until go by prediction time. A prediction made exactly at --until is left out.
    """
    from calibrant.operations.predictions.export import export_cases
    from calibrant.schemas.windows import WindowQuery

    window = WindowQuery.model_validate({"since": since, "until": until})
    with opened_store() as store, progress_bar() as progress:
        counts = export_cases(store, model, out, progress, window.since, window.until)
    if as_json:
        print_json(counts)
    else:
        say(f"Wrote {out}. Predictions: {counts.rows:,}; labelled: {counts.labelled:,}.")


def _say_predicted(counts: "PredictCounts", out: Path | None) -> None:
    others = {"held out": counts.held_out, "for review": counts.reviewed}
    actions = "".join(f", {count:,} {action}" for action, count in others.items() if count)
    say(
        f"Rows scored by {counts.model} version {counts.version}: {counts.rows:,} "
        f"({counts.rows - counts.replayed:,} new, {counts.replayed:,} already stored); "
        f"{counts.flagged:,} flagged{actions}."
    )
    for feature, rows in counts.unseen_categories.items():
        say(f"Rows with a category of {feature!r} that the model never saw: {rows:,}.", style="yellow")
    if counts.ids_derived:
        say("The file has no id column, so ids were made from its content and row numbers.")
    say(f"Wrote the answers to {out}." if out else "Run it again with --out FILE to get the answers.")


def _say_imported(counts: "ImportCounts") -> None:
    say(
        f"Outcomes received: {counts.received:,} ({counts.recorded:,} recorded, "
        f"{counts.corrected:,} corrected, {counts.unchanged:,} unchanged, {counts.pending:,} pending)."
    )
    if counts.too_late:
        say(f"Not stored, since --keep-cases has removed their cases: {counts.too_late:,}.", style="yellow")
    if counts.skipped:
        say(f"Rows skipped for having no label: {counts.skipped:,}.")
    if counts.unknown_class:
        say(
            f"Outcomes of a class that the model lacks, kept as they are: {counts.unknown_class:,}.",
            style="yellow",
        )
    if counts.already_imported:
        say(f"Stored by an earlier import of this file, and left alone: {counts.already_imported:,}.")
    if counts.pending == counts.received > 0:
        say("No id matches a prediction yet. Each outcome joins its own when that arrives.", style="yellow")
    elif counts.pending:
        say("Pending ids match no prediction yet, and join theirs when it arrives.", style="yellow")
