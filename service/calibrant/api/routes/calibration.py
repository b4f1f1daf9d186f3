"""How true the probabilities are: the curve, the verdict, its history, segments and thresholds."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from calibrant.api.dependencies import Running
from calibrant.dashboard.rendering import SERVED_POLICY
from calibrant.dashboard.validation import render_validation
from calibrant.errors import refusal
from calibrant.operations.monitoring.explain import read_explanation
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.monitoring.reports import (
    read_history,
    read_reliability,
    read_segments,
    read_thresholds,
)
from calibrant.operations.monitoring.validation import read_validation
from calibrant.schemas.explanation import Explanation
from calibrant.schemas.health import Health, HealthQuery, Segments, is_at_least
from calibrant.schemas.history import History, HistoryQuery
from calibrant.schemas.reliability import Reliability, ReliabilityQuery
from calibrant.schemas.thresholds import Thresholds, ThresholdsQuery
from calibrant.schemas.validation import Validation, ValidationFileQuery
from calibrant.schemas.windows import WindowQuery

router = APIRouter(prefix="/calibration", tags=["Calibration"])

_FAILED = "The status is `fail_on` or worse; or, with problem details, the database is away."


@router.get("/health", responses={503: {"model": Health, "description": _FAILED}})
def health(service: Running, query: Annotated[HealthQuery, Query()], response: Response) -> Health:
    """Whether the probabilities still hold, and if not, since when, where and what to do.

    The answer is 200 whatever the status, unless `fail_on` is given. `window`, `last`, `since` and `until`
    change the counts and metrics, never the verdict.
    """
    reply = read_health(service.database, query)
    if query.fail_on is not None and is_at_least(reply.status, query.fail_on):
        response.status_code = 503
    return reply


@router.get("/explain")
def explain(service: Running, query: Annotated[WindowQuery, Query()]) -> Explanation:
    """Why the probabilities are wrong: broken inputs, the slices where the error lies, and the repair.

    Without a window, it looks at the cases since the drift began, or else at 30 days.
    """
    return read_explanation(service.database, query)


@router.get("/reliability")
def reliability(service: Running, query: Annotated[ReliabilityQuery, Query()]) -> Reliability:
    """The reliability curve of a window, with its metrics and the errors of the decisions made."""
    return read_reliability(service.database, query)


@router.get("/history")
def history(service: Running, query: Annotated[HistoryQuery, Query()]) -> History:
    """Counts, ECE, rates and evidence for each period, with drift episodes and other changes."""
    return read_history(service.database, query)


@router.get("/segments")
def segments(service: Running, query: Annotated[WindowQuery, Query()]) -> Segments:
    """A verdict for each monitored segment."""
    return read_segments(service.database, query)


@router.get("/thresholds")
def thresholds(service: Running, query: Annotated[ThresholdsQuery, Query()]) -> Thresholds:
    """For each threshold: cases flagged a day, and the errors and cost, expected and realised."""
    return read_thresholds(service.database, query)


@router.get(
    "/validation", response_model=Validation, responses={200: {"content": {"text/html": {}, "text/csv": {}}}}
)
def validation(service: Running, query: Annotated[ValidationFileQuery, Query()]) -> Validation | Response:
    """A period's validation report: approvals, ranking, tests by grade, stability, and what was not checked.

    `format=html` gives it as one file, and `format=csv` gives one `table`.
    """
    if query.table and query.format != "csv":
        raise refusal("table", "`table` chooses what `format=csv` gives. Add that, or leave `table` out.")
    report = read_validation(service.database, query)
    if query.format == "json":
        return report
    name = f"{report.model}-validation-{report.since:%Y-%m-%d}"
    headers = {"Content-Security-Policy": SERVED_POLICY, "Cache-Control": "no-store"}
    if query.format == "html":
        headers["Content-Disposition"] = f'inline; filename="{name}.html"'
        return Response(render_validation(report), headers=headers, media_type="text/html")
    from calibrant.operations.monitoring.validation_tables import table_as_csv  # few workers need PyArrow

    table = query.table or "grades"
    headers["Content-Disposition"] = f'attachment; filename="{name}-{table}.csv"'
    return Response(table_as_csv(report, table), headers=headers, media_type="text/csv")
