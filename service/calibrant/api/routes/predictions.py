"""Stored predictions: look one up, page through them, erase one."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from calibrant.api.dependencies import ExampleModelQuery, ModelQuery, Running
from calibrant.operations.predictions import stored
from calibrant.schemas.base import CaseId
from calibrant.schemas.predictions import PredictionPage, StoredPrediction

router = APIRouter(tags=["Predictions"])

IdInPath = Annotated[CaseId, Path(description="Percent-encoded; it may contain /.", examples=["order-1042"])]


@router.get("/predictions")
def list_predictions(
    service: Running,
    model: ModelQuery = None,
    labelled: Annotated[bool | None, Query(description="false lists the cases that await a label.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    cursor: Annotated[str | None, Query(description="The previous page's next_cursor.")] = None,
) -> PredictionPage:
    """Page through predictions, oldest first."""
    return stored.list_predictions(service.database, model, labelled=labelled, limit=limit, cursor=cursor)


@router.get("/predictions/{id:path}")
def get_prediction(id: IdInPath, service: Running, model: ExampleModelQuery = None) -> StoredPrediction:
    """One prediction, with its input, its label and every report of its outcome."""
    return stored.get_prediction(service.database, model, id)


@router.delete("/predictions/{id:path}", status_code=204)
def erase_prediction(id: IdInPath, service: Running, model: ExampleModelQuery = None) -> None:
    """Erase one case, its history and its share of every statistic."""
    stored.erase_prediction(service.database, model, id)
