"""The registry: models, their versions, and the changes between them. No route takes an estimator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query

from calibrant.api.dependencies import Actor, Running
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import (
    Conflict,
    FieldProblem,
    InvalidInput,
    Unavailable,
    pointer_to,
    refusal,
    spell_fields,
)
from calibrant.operations.registry import describe
from calibrant.operations.registry.activation import roll_back
from calibrant.operations.registry.models import change_policy, make_default
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.runtime.service import Service
from calibrant.schemas import models as wire
from calibrant.schemas.base import ModelName, Request
from calibrant.schemas.fitting import FitReport
from calibrant.schemas.gate import GateResult
from calibrant.schemas.predictions import MAX_SEGMENT_TAGS

# The operations that fit or gate are imported when first called: they load SciPy's optimisers or pandas.

router = APIRouter(tags=["Models"])

Name = Annotated[ModelName, Path(examples=["steady"])]
Number = Annotated[int, Path(ge=1, le=2**31 - 1, examples=[1])]

# A message may name the options of a file, which a request sends under these names instead.
_ROW_FIELDS = {"data": "`rows`"} | {
    f"{field}_column{s}": f"`{field}{s}`" for field in ("score", "baseline_score") for s in ("", "s")
}
_ROW_COLUMNS = {"amount_column": "`amount` in every row", "time_column": "`predicted_at`"}
_REFUSAL: dict[int | str, dict[str, Any]] = {
    409: {"description": "`gate_failed` and `no_verdict` come with `checks`, `gate` and `version`."}
}


@router.get("/models")
def list_models(service: Running) -> wire.ModelList:
    """Every model, with its active version and policy."""
    return describe.list_models(service.database)


@router.get("/models/{name}")
def get_model(
    name: Name,
    service: Running,
    everything: Annotated[bool, Query(alias="all", description="List every step of tracking too.")] = False,
) -> wire.ModelDetail:
    """A model's versions, and the trail of who changed what, when and why."""
    return describe.describe_model(
        service.database, name, service.catalog.load_version, everything=everything
    )


@router.get("/models/{name}/versions/{n}")
def get_version(name: Name, n: Number, service: Running) -> wire.VersionDetail:
    """A version's features, calibrator and threshold, and its evaluation when it was fitted."""
    return describe.describe_version(service.database, name, n, service.catalog.load_version)


@router.post("/models/{name}/versions", status_code=201)
def register_version(name: Name, body: wire.RegisterRequest, service: Running, actor: Actor) -> FitReport:
    """Register a score-only version. A new name makes a model; a later version is a candidate."""
    from calibrant.datafiles.memory import table_of
    from calibrant.operations.registry.register import register_scores

    has_times = any(row.predicted_at for row in body.rows)
    has_amounts = any(row.amount is not None for row in body.rows)
    score, scores = _scores(body.rows, "score")
    columns = ("label", *["predicted_at"] * has_times, *["amount"] * has_amounts)
    with _changing(service, body):
        options = FitOptions(
            name,
            "label",
            _rule(body),
            positive=body.positive,
            time_column="predicted_at" if has_times else None,
            amount_column="amount" if has_amounts else None,
            calibration=body.calibration,
            true_base_rate=body.true_base_rate,
            seed=body.seed,
        )
        table = table_of(scores | {column: [getattr(row, column) for row in body.rows] for column in columns})
        return register_scores(service.database, table, score, options, Author(actor, body.reason))


@router.post("/models/{name}/promote", responses=_REFUSAL)
def promote_version(name: Name, body: wire.PromoteRequest, service: Running, actor: Actor) -> wire.Activation:
    """Make a version active, if the gate finds it no worse than the active one on the same rows."""
    from calibrant.operations.registry.promote import promote

    file = None
    if body.rows is not None:
        from calibrant.datafiles.memory import table_of
        from calibrant.operations.registry.gate_file import GateFile

        has_amounts = any(row.amount is not None for row in body.rows)
        (score, after), (baseline_score, before) = (
            _scores(body.rows, each) for each in ("score", "baseline_score")
        )
        columns = ("label", *["amount"] * has_amounts)
        cells = {column: [getattr(row, column) for row in body.rows] for column in columns}
        keys = {key for row in body.rows for key in row.segments}
        if len(keys) > MAX_SEGMENT_TAGS:
            raise refusal("rows", f"The rows' segments may have at most {MAX_SEGMENT_TAGS} keys in all.")
        tags = {f"segments.{key}": [row.segments.get(key) for row in body.rows] for key in sorted(keys)}
        table = table_of(after | before | cells | tags)
        file = GateFile(table, "label", score, baseline_score)
    with _changing(service, body):
        result = promote(
            service.database,
            name,
            body.version,
            Author(actor, body.reason),
            service.settings,
            file=file,
            force=body.force,
            load=service.catalog.load_version,
        )
    if result.gate is not None and result.active_version != result.version:
        raise _refusal(result.version, result.gate)
    return result


@router.post("/models/{name}/rollback")
def rollback(
    name: Name, service: Running, actor: Actor, body: wire.RollbackRequest | None = None
) -> wire.Activation:
    """Restore the version that was active before."""
    body = body or wire.RollbackRequest()
    with _changing(service, body):
        author = Author(actor, body.reason)
        return roll_back(
            service.database, name, author, from_version=body.from_version, load=service.catalog.load_version
        )


@router.post("/models/{name}/recalibrate", responses=_REFUSAL)
def recalibrate_model(
    name: Name, service: Running, actor: Actor, body: wire.RecalibrateRequest | None = None
) -> wire.Candidate:
    """Refit the calibrator on recent mature labels, store it as a candidate, and gate it on the newest."""
    from calibrant.operations.registry.recalibrate import recalibrate

    body = body or wire.RecalibrateRequest()
    with _changing(service, body):
        candidate = recalibrate(
            service.database, name, body, service.settings, actor, service.catalog.load_version
        )
    if body.promote and not candidate.promoted:
        raise _refusal(candidate.version, candidate.gate)
    return candidate


@router.post("/models/{name}/threshold", responses=_REFUSAL)
def set_threshold(name: Name, body: wire.ThresholdRequest, service: Running, actor: Actor) -> wire.Candidate:
    """Store a candidate that differs only in its threshold, and so keeps the drift evidence."""
    from calibrant.operations.registry.threshold import change_threshold

    with _changing(service, body):
        candidate = change_threshold(
            service.database,
            name,
            _rule(body),
            Author(actor, body.reason),
            service.settings,
            promote=body.promote,
            load=service.catalog.load_version,
        )
    if body.promote and not candidate.promoted:
        raise _refusal(candidate.version, candidate.gate)
    return candidate


@router.post("/models/{name}/default")
def choose_default(
    name: Name, service: Running, actor: Actor, body: wire.DefaultRequest | None = None
) -> wire.ModelDetail:
    """Make this the model that answers calls which name none."""
    body = body or wire.DefaultRequest()
    with _changing(service, body):
        make_default(service.database, name, Author(actor, body.reason))
    return describe.describe_model(service.database, name)


@router.patch("/models/{name}")
def set_policy(name: Name, body: wire.PolicyChange, service: Running, actor: Actor) -> wire.ModelDetail:
    """Change how the model's labels are read and its drift is judged."""
    with _changing(service, body):
        change_policy(service.database, name, body, actor)
    return describe.describe_model(service.database, name)


def _rule(body: wire.RuleRequest) -> ThresholdRule:
    stated = body.model_dump(include=set(wire.RuleRequest.model_fields))
    return ThresholdRule(fixed=stated.pop("threshold"), **stated)


def _scores(rows: Sequence[Request], field: str) -> tuple[str | tuple[str, ...], dict[str, list[float]]]:
    """Returns the name of the rows' column of scores, or of one for each class, and those columns."""
    single, many = ([getattr(row, name) for row in rows] for name in (field, f"{field}s"))
    for index, (score, scores) in enumerate(zip(single, many, strict=True)):
        if (score is None) == (not scores) or (scores or {}).keys() != (many[0] or {}).keys():
            detail = f"Each row needs `{field}`, or else each needs `{field}s` with the same classes."
            if score is None and scores and many[0]:
                detail += f" This one differs in {min(scores.keys() ^ many[0].keys())[:128]!r}."
            at = pointer_to("rows", index, field if scores is None else f"{field}s")
            raise InvalidInput(detail, errors=[FieldProblem(at, detail)])
    if not many[0]:
        return field, {field: single}
    columns = {f"{field}s.{name}": [each[name] for each in many] for name in many[0]}
    return tuple(columns), columns


def _refusal(version: int, gate: GateResult) -> Conflict:
    stated = gate.model_dump(mode="json")
    return Conflict(
        f"Version {version} stays a candidate. {spell_fields(gate.summary, _ROW_FIELDS)}",
        code="gate_failed" if gate.verdict == "failed" else "no_verdict",
        extra={"version": version, "checks": stated["checks"], "gate": stated},
    )


@contextmanager
def _changing(service: Service, body: Request) -> Iterator[None]:
    """Lets this worker's next request see the change, and points an error at the field that it names."""
    try:
        yield
    except InvalidInput as error:
        error.detail = spell_fields(error.detail, _ROW_COLUMNS | _ROW_FIELDS)
        at_fault = [name for name in (*error.fields, "rows") if name in type(body).model_fields]
        error.errors = error.errors or [FieldProblem(pointer_to(*at_fault[:1]), error.detail)]
        raise
    with suppress(Unavailable):  # the change is committed, and the next periodic refresh will find it
        service.catalog.refresh()
