"""The commands that act on a model once it exists."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from calibrant.cli import file_options as file
from calibrant.cli import fit_options as fit
from calibrant.cli import registry_output as output
from calibrant.cli.command import AsJson, ModelArgument, actor, opened_store
from calibrant.cli.console import print_json, progress_bar, say, tell
from calibrant.cli.option_groups import with_groups
from calibrant.cli.out_folder import prepare_folder, write_fit
from calibrant.cli.window_options import TimeOption
from calibrant.errors import InvalidInput
from calibrant.operations.registry.options import Author, gate_limits
from calibrant.operations.remote import call, loader_for
from calibrant.schemas.fitting import Method
from calibrant.schemas.models import Candidate, PolicyChange, RecalibrateRequest
from calibrant.settings import load_settings

commands = typer.Typer()

PromoteFlag = Annotated[bool, typer.Option("--promote", help="Make it active if the gate passes it.")]
_LARGEST_NUMBER = 2**31 - 1


@commands.command()
def gate(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE.json", help="The run_metrics.json to beat.")],
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE.json", help="The new run's.")],
    as_json: AsJson = False,
) -> None:
    """Compare two metrics files, for CI. Exits with 1 if the candidate is worse, and 2 with no verdict."""
    from calibrant.analysis.gate.totals import Totals, compare_totals

    before, after = (Totals(str(path), path.read_bytes()) for path in (baseline, candidate))
    result = compare_totals(before, after, gate_limits(load_settings()))
    (print_json if as_json else output.show_gate)(result)
    raise typer.Exit(output.EXIT_STATUS[result.verdict])


@commands.command()
@with_groups
def promote(
    model: ModelArgument,
    version: Annotated[int, typer.Argument(min=1, max=_LARGEST_NUMBER, help="The candidate's number.")],
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Labelled rows that neither saw. The default is production's."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The default is the candidate's target.")
    ] = None,
    score_column: Annotated[
        str | None, typer.Option(metavar="COL", help="A score-only candidate's scores.")
    ] = None,
    baseline_score_column: Annotated[
        str | None, typer.Option(metavar="COL", help="A score-only active version's scores.")
    ] = None,
    score_columns: fit.ScoreColumnsOption = None,
    baseline_score_columns: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="The active version's, with many classes.")
    ] = None,
    amount_column: fit.AmountColumnOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Promote whatever the gate says. Needs --reason.")
    ] = False,
    reason: fit.ReasonOption = None,
    *,
    reading: file.ReadingGroup,
    as_json: AsJson = False,
) -> None:
    """Make a version active, if the gate finds it no worse. Exits with 1 if it is, and 2 with no verdict."""
    from calibrant.operations.registry.promote import promote as promote_version

    rows = None
    after = fit.listed(score_columns) or score_column
    before = fit.listed(baseline_score_columns) or baseline_score_column
    if data is not None:
        from calibrant.operations.registry.gate_file import GateFile

        rows = GateFile(data, target, after, before, reading, amount_column)
    elif target or after or before or amount_column:
        raise InvalidInput(
            "--target and the score and amount columns name columns of a file; give it with --data."
        )
    with opened_store() as store, progress_bar() as progress:
        progress("Running the gate", None)
        author = Author(actor(), reason)
        if rows is None:
            result = call(store, promote_version, model, version, author, load_settings(), force=force)
        else:
            result = rows.promote(store, model, version, author, load_settings(), force=force)
    (print_json if as_json else output.show_promotion)(result)
    if result.gate is not None and result.active_version != version:
        raise typer.Exit(output.EXIT_STATUS[result.gate.verdict])


@commands.command()
def rollback(model: ModelArgument, reason: fit.ReasonOption = None, as_json: AsJson = False) -> None:
    """Restore the version that was active before."""
    from calibrant.operations.registry.activation import roll_back
    from calibrant.operations.registry.serving import load_model

    with opened_store() as store:
        was_tracked = call(store, load_model, model).policy.auto_recalibrate
        result = call(store, roll_back, model, Author(actor(), reason))
    if as_json:
        print_json(result)
    else:
        say(f"Version {result.version} is active again; version {result.previous_version} is retired.")
        if was_tracked:
            say(f"Tracking is now off. To turn it on again: calibrant policy {model} --auto-recalibrate")


@commands.command()
def recalibrate(
    model: ModelArgument,
    window: Annotated[
        str | None,
        typer.Option(metavar="W", help="Such as 14d. The default is since the drift began, else 30d."),
    ] = None,
    since: TimeOption = None,
    until: TimeOption = None,
    calibration: Annotated[
        Method | None, typer.Option(help="The default is the active version's method.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Also correct each value of this segment tag. Later runs keep it."),
    ] = None,
    overall: Annotated[bool, typer.Option("--overall", help="Drop the corrections by segment.")] = False,
    promote: PromoteFlag = False,
    reason: fit.ReasonOption = None,
    out: fit.OutOption = None,
    as_json: AsJson = False,
) -> None:
    """Refit the calibrator on recent mature labels, and gate the result on the newest of them."""
    from calibrant.operations.registry.recalibrate import recalibrate as refit

    request = RecalibrateRequest.model_validate(
        {
            "window": window,
            "since": since,
            "until": until,
            "calibration": calibration,
            "by": by,
            "overall": overall,
            "promote": promote,
            "reason": reason,
        }
    )
    prepare_folder(out)
    with opened_store() as store, progress_bar() as progress:
        progress("Recalibrating", None)
        candidate = call(store, refit, model, request, load_settings(), actor())
    (print_json if as_json else output.show_candidate)(candidate)
    if candidate.fit is not None:
        write_fit(candidate.fit, out, quietly=as_json)
    _exit_unless_promoted(candidate, asked=promote)


@commands.command()
@with_groups
def threshold(
    model: ModelArgument,
    rule: fit.RuleGroup,
    amount_column: Annotated[str | None, typer.Option(hidden=True)] = None,
    promote: PromoteFlag = False,
    reason: fit.ReasonOption = None,
    as_json: AsJson = False,
) -> None:
    """Store a version that differs from the active one only in its threshold. It keeps the drift evidence."""
    from calibrant.operations.registry.threshold import change_threshold

    if amount_column is not None:
        raise InvalidInput("threshold reads no file: it uses the stored amounts. Leave out --amount-column.")
    with opened_store() as store:
        candidate = call(
            store, change_threshold, model, rule, Author(actor(), reason), load_settings(), promote=promote
        )
    (print_json if as_json else output.show_candidate)(candidate)
    _exit_unless_promoted(candidate, asked=promote)


def _exit_unless_promoted(candidate: Candidate, *, asked: bool) -> None:
    if asked and not candidate.promoted:
        raise typer.Exit(output.EXIT_STATUS[candidate.gate.verdict])


@commands.command()
def policy(
    model: ModelArgument,
    tolerance: Annotated[
        float | None, typer.Option(metavar="RATIO", help="The odds ratio that is not yet drift.")
    ] = None,
    label_maturity: Annotated[
        str | None,
        typer.Option(metavar="auto|30d", help="How old a prediction must be for its label to count."),
    ] = None,
    missing_label: Annotated[
        Literal["ignore", "negative"] | None,
        typer.Option(help="What a mature prediction with no outcome is."),
    ] = None,
    flagged_are_treated: Annotated[
        bool | None,
        typer.Option(help="Acting on a flag changes its outcome, so flagged cases are not judged."),
    ] = None,
    stale_after: Annotated[
        str | None, typer.Option(metavar="auto|7d", help="The silence after which outcomes count as stopped.")
    ] = None,
    store_features: Annotated[
        bool | None, typer.Option(help="Keep each prediction's features, which the gate replays.")
    ] = None,
    holdout: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Let this share of flagged cases through at random; 0 for none."),
    ] = None,
    auto_recalibrate: Annotated[
        bool | None, typer.Option(help="Let a running server correct the probabilities, a step a day.")
    ] = None,
    keep_cases: Annotated[
        str | None,
        typer.Option(metavar="forever|400d", help="Remove cases older than this. Their statistics stay."),
    ] = None,
    reason: fit.ReasonOption = None,
    as_json: AsJson = False,
) -> None:
    """Show or change how a model's labels are read and its drift is judged."""
    from calibrant.operations.monitoring.decisions import explain_holdout
    from calibrant.operations.registry.describe import policy_reply
    from calibrant.operations.registry.models import change_policy
    from calibrant.operations.registry.serving import load_model

    change = PolicyChange(
        tolerance=tolerance,
        label_maturity=label_maturity,
        missing_label=missing_label,
        flagged_are_treated=flagged_are_treated,
        stale_after=stale_after,
        store_features=store_features,
        auto_recalibrate=auto_recalibrate,
        holdout=holdout,
        keep_cases=keep_cases,
        reason=reason,
    )
    with opened_store() as store:
        if change.model_dump(exclude_none=True):
            current = call(store, change_policy, model, change, actor())
        else:
            current = policy_reply(call(store, load_model, model).policy)
        cost = call(store, explain_holdout, model) if holdout and not as_json else None
    if as_json:
        print_json(current)
    else:
        output.show_policy(model, current)
        if cost:
            tell(cost)
        if keep_cases and current.keep_cases != "forever":
            tell(
                "A running server now removes older cases for good, once no label may still come for them. "
                "A later outcome for one is not stored, and a retry of its prediction is refused."
            )
            say(f"To remove them now: calibrant prune {model}")
        if store_features is False:
            say(f"Features stored so far stay. To drop them: calibrant prune {model} --older-than 0d")


@commands.command()
def models(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Show this one's versions and trail.")
    ] = None,
    version: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=_LARGEST_NUMBER, help="Show this version's evaluation."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every step of tracking too.")] = False,
    make_default: Annotated[
        bool, typer.Option("--make-default", help="Let this model answer calls that name none.")
    ] = False,
    delete: Annotated[
        bool, typer.Option("--delete", help="Erase the model and all its predictions.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the models, show one, choose the default, or delete one."""
    from calibrant.operations.registry import describe
    from calibrant.operations.registry.models import make_default as choose_default

    if (delete or version or make_default) and model is None:
        raise InvalidInput("--delete, --make-default and --version need a model's name.")
    if make_default and (delete or version):
        raise InvalidInput("--make-default cannot be combined with --delete or --version.")
    if delete and version:
        raise InvalidInput(
            "Versions are kept for the predictions that name them; only a whole model can be deleted."
        )
    if delete and model is not None:
        _delete(model, confirmed=yes, as_json=as_json)
        return
    with opened_store() as store:
        load = loader_for(store)
        if make_default and model is not None:
            call(store, choose_default, model, Author(actor()))
        if model is None or make_default:
            (print_json if as_json else output.show_models)(call(store, describe.list_models))
        elif version is None:
            (print_json if as_json else output.show_model)(
                call(store, describe.describe_model, model, load, everything=everything)
            )
        else:
            (print_json if as_json else output.show_version)(
                call(store, describe.describe_version, model, version, load)
            )


def _delete(model: str, *, confirmed: bool, as_json: bool) -> None:
    from calibrant.operations.registry.models import delete_model, is_default
    from calibrant.operations.registry.serving import load_model

    with opened_store() as store:
        refusals = call(store, is_default, model) * (
            " Without the default model, calls that name none are refused until you run: "
            "calibrant models NAME --make-default."
        )
        if not confirmed:
            call(store, load_model, model)
            loss = f"Deleting {model} erases its versions, predictions, outcomes and audit trail for good."
            if not sys.stdin.isatty():
                raise InvalidInput(f"{loss}{refusals} Add --yes if you mean it.")
            typer.confirm(f"{loss}{refusals} Go on?", abort=True, err=True)
        with progress_bar() as progress:
            progress("Deleting", None)
            deleted = call(store, delete_model, model)
    if as_json:
        print_json(deleted)
    else:
        say(f"Deleted {model}. Cases erased: {deleted.cases:,}.{refusals}")
