"""`calibrant train` and `calibrant register`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from calibrant.cli import fit_options as fit
from calibrant.cli.command import AsJson, actor, opened_store
from calibrant.cli.console import print_json, progress_bar
from calibrant.cli.fit_output import show_fit
from calibrant.cli.option_groups import with_groups
from calibrant.cli.out_folder import prepare_folder, write_fit
from calibrant.errors import InvalidInput
from calibrant.operations.registry.options import Author
from calibrant.schemas.fitting import FitReport

commands = typer.Typer()


@commands.command()
@with_groups
def train(
    data: fit.DataArgument,
    *,
    estimator: Annotated[
        Literal["boosting", "forest", "logistic"], typer.Option(help="What to fit.")
    ] = "boosting",
    classes: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="The target's many classes, if it leaves a doubt.")
    ] = None,
    options: fit.FitGroup,
    out: fit.OutOption = None,
    reason: fit.ReasonOption = None,
    as_json: AsJson = False,
) -> None:
    """Train, calibrate and store a version from labelled rows.

    Give --fp-cost and --fn-cost, --max-flag-rate or --threshold: there is no default threshold.
    """
    author = Author(actor(), reason)
    prepare_folder(out)
    from calibrant.operations.registry.train import train as train_version

    with opened_store() as store, progress_bar() as progress:
        options = replace(options, classes=fit.listed(classes))
        report = train_version(store, data, options, author, estimator, progress)
    _finish(report, out, as_json)


@commands.command()
@with_groups
def register(
    data: fit.DataArgument,
    *,
    score_column: Annotated[
        str | None, typer.Option(metavar="COL", help="Scores from a model that runs elsewhere.")
    ] = None,
    score_columns: fit.ScoreColumnsOption = None,
    estimator: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A classifier's file from skops, XGBoost, LightGBM, CatBoost or ONNX, or its MLflow folder.",
        ),
    ] = None,
    trust_pickle: Annotated[
        bool, typer.Option("--trust-pickle", help="Load a pickle or joblib file, which can run any code.")
    ] = False,
    train_data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="What the estimator trained on; DATA must not overlap it."),
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="The order of the inputs of an estimator fitted on a bare array."),
    ] = None,
    categories: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="JSON that lists the categories that the model's file does not."),
    ] = None,
    options: fit.FitGroup,
    out: fit.OutOption = None,
    reason: fit.ReasonOption = None,
    as_json: AsJson = False,
) -> None:
    """Calibrate and store a model that you already have, or its scores.

    DATA must be rows that the model did not train on. Give --fp-cost and --fn-cost, --max-flag-rate or
    --threshold: there is no default threshold.
    """
    if (estimator is not None) + (score_column is not None) + bool(score_columns) != 1:
        raise InvalidInput(
            "Give either --estimator FILE, to serve the model here, or --score-column COL, or with many "
            "classes --score-columns A,B,C."
        )
    if estimator is None and (trust_pickle or train_data or columns or categories):
        raise InvalidInput(
            "--trust-pickle, --train-data, --columns and --categories go with --estimator, not with "
            "--score-column."
        )
    author = Author(actor(), reason)
    prepare_folder(out)
    with opened_store() as store, progress_bar() as progress:
        if estimator is not None:
            from calibrant.operations.registry.register_estimator import EstimatorFile, register_estimator

            source = EstimatorFile(estimator, trust_pickle, train_data, fit.listed(columns), categories)
            report = register_estimator(store, data, source, options, author, progress)
        else:
            from calibrant.operations.registry.register import register_scores

            scores = fit.listed(score_columns) if score_column is None else score_column
            report = register_scores(store, data, scores, options, author, progress)
    _finish(report, out, as_json)


def _finish(report: FitReport, out: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        show_fit(report)
    write_fit(report, out, quietly=as_json)
