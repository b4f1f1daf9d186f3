"""The gate's checks, and the registry, in the terminal."""

from rich.padding import Padding
from rich.text import Text

from calibrant.cli.command import BAD_INPUT, CHECK_FAILED
from calibrant.cli.console import (
    console,
    figure,
    heading,
    printable,
    say,
    show_table,
    table,
    tell,
    with_options,
)
from calibrant.cli.fit_output import show_evaluation, show_threshold, show_warnings
from calibrant.schemas.fitting import RULE_CODES
from calibrant.schemas.gate import CHECK_TITLES, GateCheck, GateResult
from calibrant.schemas.models import (
    Activation,
    Candidate,
    ModelDetail,
    ModelList,
    PolicyReply,
    SegmentCorrections,
    VersionDetail,
    Workload,
)

EXIT_STATUS = {"passed": 0, "failed": CHECK_FAILED, "no_verdict": BAD_INPUT}

_STYLES = {"passed": "green", "failed": "red", "missing": "yellow", "no_verdict": "yellow", "skipped": "dim"}
_SETTINGS = {
    "tolerance": "the odds ratio that is not yet drift",
    "label_maturity": "how old a prediction must be for its label to count",
    "missing_label": "what a mature prediction with no outcome is",
    "flagged_are_treated": "whether acting on a flag changes its outcome",
    "stale_after": "the silence after which outcomes count as stopped",
    "store_features": "whether predictions keep their features",
    "auto_recalibrate": "whether a server corrects the probabilities by itself",
    "holdout": "the share of flagged cases that is let through at random",
    "keep_cases": "the age after which cases are removed; their statistics stay",
}


def show_gate(gate: GateResult) -> None:
    positives = f" ({gate.positives:,} positive)" if gate.rows else ""
    tell("Gate" if gate.rows == 0 else f"Gate on {gate.compared_on}{positives}", style="bold")
    rows = table("Check", ">Baseline", ">Candidate", ">Limit", ">z", "Result")
    for check in gate.checks:
        rows.add_row(CHECK_TITLES[check.name], *_values(check), Text(check.status, _STYLES[check.status]))
    show_table(rows)
    for check in gate.checks:
        is_past_limit = abs(check.candidate or 0) > (check.limit or 0)
        if check.status in ("failed", "skipped") or (check.status == "passed" and is_past_limit):
            tell(f"{CHECK_TITLES[check.name]}: {check.detail}")
    for note in gate.notes:
        tell(with_options(note))
    tell(
        f"{gate.verdict.replace('_', ' ').capitalize()}. {with_options(gate.summary)}",
        style=f"bold {_STYLES[gate.verdict]}",
    )


def _values(check: GateCheck) -> list[str]:
    if check.name == "inputs" or check.status == "skipped":
        return [""] * 4
    z = "" if check.z is None else f"{check.z:+.1f}"
    limit = "±" * (check.name == "shift") + figure(check.limit)
    return [figure(check.baseline), figure(check.candidate), limit, z]


def show_promotion(result: Activation) -> None:
    if result.gate is None:
        say(f"Version {result.version} of {result.model} is already active.")
        return
    show_gate(result.gate)
    say()
    if result.active_version != result.version:
        _say_refused(result.model, result.version, result.active_version)
    else:
        _say_active(
            result.model, result.version, "was forced past the gate and is now" if result.forced else "is now"
        )


def show_candidate(candidate: Candidate) -> None:
    fit, title = candidate.fit, f"{candidate.model} version {candidate.version}"
    if fit is not None and fit.origin == "recalibrate":
        show_evaluation(fit, title, fit.estimator, len(fit.features))
    else:
        tell(
            f"{title}: threshold {figure(candidate.threshold)}, was {figure(candidate.previous_threshold)}",
            style="bold",
        )
        if fit is not None:
            show_threshold(fit)
            show_warnings(fit, RULE_CODES)
    _show_corrections(candidate.by_segment)
    if (load := candidate.workload) is not None:
        new, old = (_daily(rate, load) for rate in (load.flag_rate, load.previous_flag_rate))
        say()
        tell(f"Of the {load.predictions:,} latest predictions it flags {new}; the old one, {old}.")
        if load.review_rate is not None and load.previous_review_rate is not None:
            new, old = (_daily(rate, load) for rate in (load.review_rate, load.previous_review_rate))
            tell(f"It sends {new} to review; the old one, {old}.")
    say()
    show_gate(candidate.gate)
    say()
    if candidate.promoted:
        _say_active(candidate.model, candidate.version, "is now")
    elif candidate.gate.verdict == "passed":
        say(f"Stored as a candidate. Next: calibrant promote {candidate.model} {candidate.version}")
    else:
        _say_refused(candidate.model, candidate.version, candidate.active_version)


def _show_corrections(found: SegmentCorrections | None) -> None:
    if found is None:
        return
    listed = [f"{ratio:.2f} for {value!r}" for value, ratio in found.odds_ratios.items()]
    listed += [f"others for {found.unnamed:,} values that are not monitored"] * bool(found.unnamed)
    say()
    if listed:
        tell(f"By the tag {found.key!r}, the odds are multiplied by {', '.join(listed)}.")
    else:
        tell(f"No value of the tag {found.key!r} needs a correction of its own.")


def _daily(rate: float, load: Workload) -> str:
    return f"{rate:.1%} ({rate * load.predictions_per_day:,.1f} a day)"


def _say_active(model: str, version: int, how: str) -> None:
    tell(f"Version {version} of {model} {how} active. Servers switch within 2 seconds.")
    say(f"To go back: calibrant rollback {model}")


def _say_refused(model: str, version: int, active: int) -> None:
    say(f"Version {version} is not promoted; version {active} stays active.")
    say(f"To overrule the gate: calibrant promote {model} {version} --force --reason TEXT")


def show_policy(model: str, policy: PolicyReply) -> None:
    tell(f"Policy of {model}", style="bold")
    rows = table("Setting", "Value", "Meaning")
    for name, value in policy:
        spelt = ("yes" if value else "no") if isinstance(value, bool) else str(value)
        rows.add_row(name.replace("_", "-"), spelt, _SETTINGS[name])
    show_table(rows)


def show_models(listing: ModelList) -> None:
    if not listing.models:
        say("No models yet. Make one with calibrant train or calibrant register.")
        return
    rows = table("Model", "Predicts", ">Active", ">Versions", "Created (UTC)", "")
    for model in listing.models:
        rows.add_row(
            model.name,
            f"{len(model.classes)} classes" if model.classes else printable(model.positive_class),
            str(model.active_version),
            str(model.latest_version),
            f"{model.created_at:%Y-%m-%d %H:%M}",
            ", ".join(["default"] * model.default + [f"shadow {n}" for n in [model.shadow_version] if n]),
        )
    show_table(rows)
    if not any(model.default for model in listing.models):
        say("No model is the default. Choose one with: calibrant models NAME --make-default")


def show_model(model: ModelDetail) -> None:
    others = ", ".join(map(repr, model.negative_classes or [model.negative_class]))
    what, rate = f"the probability of {model.positive_class!r} against {others}", ">Base rate"
    if model.classes:
        what, rate = f"a probability for each of {', '.join(map(repr, model.classes))}", ">Accuracy"
    tell(f"{model.name}: {what}", style="bold")
    rows = table(">Version", "State", "Origin", "Calibration", ">Threshold", rate, "Scoring")
    for each in model.versions:
        cells = (
            each.calibration,
            figure(each.threshold),
            f"{each.base_rate:.2%}",
            each.scoring.path if each.scoring else "",
        )
        rows.add_row(
            str(each.version), each.state, each.origin, *cells, style="bold" * (each.state == "active")
        )
    show_table(rows)
    listed = {each.version: each.scoring for each in model.versions}
    # Only the steps of tracking that are left out have no entry in the trail.
    audited = {event.version for event in model.audit_trail}
    for number in range(1, model.latest_version + 1):
        if number not in listed and (number in audited or not model.unlisted_versions):
            tell(f"Version {number} is stored in a form that cannot be read.", style="red")
    if model.unlisted_versions:
        tell(f"Earlier steps of tracking: {model.unlisted_versions:,}. Add --all to list them.")
    if (scoring := listed.get(model.active_version)) is not None:
        tell(f"Version {model.active_version}: {scoring.reason}", style="red" * (scoring.path == "refused"))
    say()
    show_policy(model.name, model.policy)
    heading("Audit trail (UTC)")
    for event in model.audit_trail:
        what = event.action.replace("_", " ") + (
            "" if event.version is None else f", version {event.version}"
        )
        say(f"  {event.at:%Y-%m-%d %H:%M}  {event.actor}  {what}")
        reason = f" Reason: {event.reason}" if event.reason else ""
        console().print(
            Padding(printable(with_options(event.summary) + reason), (0, 0, 0, 4), expand=False), style="dim"
        )


def show_version(version: VersionDetail) -> None:
    title = f"{version.model} version {version.version} ({version.state})"
    if version.evaluation is None:
        tell(title, style="bold")
    else:
        evaluation = version.evaluation.model_copy(update={"scoring": version.scoring})
        show_evaluation(evaluation, title, version.estimator, len(version.features))
    _show_corrections(version.by_segment)
    say()
    if version.features:
        tell(
            "Features: " + ", ".join(f"{feature.name} ({feature.kind})" for feature in version.features) + "."
        )
    tell("Packages: " + ", ".join(f"{name} {release}" for name, release in version.packages.items()) + ".")
    say(f"Dataset hash: {version.dataset_hash}")
