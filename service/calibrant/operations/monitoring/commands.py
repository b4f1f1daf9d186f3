"""Spelling the next step of each reason as a command line."""

import shlex
from typing import TypeVar

from calibrant.analysis.health.explanation import Actionable
from calibrant.errors import spell_fields
from calibrant.schemas.explanation import EXPLAINED_REASONS
from calibrant.schemas.health import Reason, Verdict

_ARGUMENTS = {"outcomes": "FILE --model {}", "report": "{} --out report.html"}
V = TypeVar("V", bound=Verdict)


def with_commands(verdict: V, model: str) -> V:
    return verdict.model_copy(update={"reasons": [_spelled(reason, model) for reason in verdict.reasons]})


def _spelled(reason: Reason, model: str) -> Reason:
    spellings = {
        name: f"calibrant policy {model} {_flag(name)}" for name in ("label_maturity", "stale_after")
    }
    advice = reason.advice and spell_fields(reason.advice, spellings | {"missing_label": "--missing-label"})
    if advice and reason.code in EXPLAINED_REASONS:
        advice += f" (calibrant explain {model} says where the error lies, and which repair fits.)"
    command = None
    if isinstance(reason, Actionable) and reason.action:
        command = f"calibrant {reason.action} {_ARGUMENTS.get(reason.action, '{}').format(model)}"
        command += "".join(f" {_flag(name)} {shlex.quote(value)}" for name, value in reason.options.items())
    return Reason(
        code=reason.code,
        detail=reason.detail,
        advice=advice,
        command=command,
        feature=reason.feature,
        class_name=reason.class_name,
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
