"""Looking up, listing and erasing stored predictions."""

import re

from pydantic_core import from_json

from calibrant.domain.decision import Action
from calibrant.domain.model import Model
from calibrant.domain.outcome import standing_of
from calibrant.domain.selection import Selection
from calibrant.domain.times import to_datetime
from calibrant.errors import NotFound, refusal
from calibrant.operations.maintenance.segments import forget_unused
from calibrant.operations.predictions.answers import stored_answers
from calibrant.schemas.predictions import OutcomeReport, PredictionPage, ShadowPrediction, StoredPrediction
from calibrant.storage import cases, registry, segments, stored_text, vectors
from calibrant.storage.database import Connection, Database
from calibrant.storage.ledger import Ledger, history_from


def _no_such_prediction() -> NotFound:
    return NotFound("The model has no prediction with that id.", code="prediction_not_found")


def get_prediction(database: Database, model_name: str | None, case_id: str) -> StoredPrediction:
    with database.read() as connection:
        model = registry.get_model(connection, model_name)
        case = cases.find_case(connection, model.id, case_id)
        if case is None:
            raise _no_such_prediction()
        return _describe(connection, model, [case])[0]


def list_predictions(
    database: Database, model_name: str | None, *, labelled: bool | None, limit: int, cursor: str | None
) -> PredictionPage:
    """Oldest first. A treated case needs no label, so `labelled=False` leaves it out."""
    with database.read() as connection:
        model = registry.get_model(connection, model_name)
        page = cases.page_cases(
            connection,
            Selection(model.id),
            limit=limit + 1,
            after=_position(cursor) if cursor else None,
            labelled=labelled,
            treated=False if labelled is False else None,
        )
        next_cursor = "{}_{}".format(*page[limit - 1].position) if len(page) > limit else None
        return PredictionPage(predictions=_describe(connection, model, page[:limit]), next_cursor=next_cursor)


def erase_prediction(database: Database, model_name: str | None, case_id: str) -> None:
    """Also erases an outcome that is still waiting for its prediction."""

    def erase(connection: Connection) -> None:
        model_id = registry.get_model(connection, model_name).id
        ledger = Ledger(connection, model_id)
        case = ledger.lock([case_id]).get(case_id)
        if case is None:
            raise _no_such_prediction()
        stored = cases.find_case(connection, model_id, case_id)
        ledger.erase(case)
        stored_text.forget_slices(connection, model_id)
        if stored is not None and stored.segments:
            forget_unused(connection, model_id, segments.tags_of(stored.segments))

    database.write(erase, alone=True)
    database.drop_old_pages()


def _position(cursor: str) -> cases.Position:
    match = re.fullmatch(r"(-?[0-9]{1,18})_([0-9]{1,18})", cursor)
    if match is None:
        raise refusal("cursor", "cursor must be the next_cursor of the previous page.")
    return int(match[1]), int(match[2])


def _describe(connection: Connection, model: Model, stored: list[cases.StoredCase]) -> list[StoredPrediction]:
    thresholds = {each.number: each.threshold for each in registry.list_versions(connection, model.id)}
    return [
        StoredPrediction(
            **answer,
            amount=case.amount,
            shadow=_shadow_of(model, case),
            score=case.score,
            scores=vectors.by_name(model.class_names, case.scores) if case.scores else None,
            features=from_json(case.features) if case.features else None,
            segments=from_json(case.segments) if case.segments else {},
            label=standing_of(history_from(case.reports)).label,
            treated=bool(case.treated) or case.holdout_weight == 0,
            outcome_history=[
                OutcomeReport(
                    label=report.label,
                    treated=bool(report.treated),
                    observed_at=to_datetime(report.observed_at),
                    received_at=to_datetime(report.received_at),
                )
                for report in history_from(case.reports)
                if not report.is_repeat
            ],
        )
        for case, answer in zip(stored, stored_answers(model, thresholds, stored), strict=True)
    ]


def _shadow_of(model: Model, case: cases.StoredCase) -> ShadowPrediction | None:
    if case.shadow_probability is None:
        return None
    names, top, vector = model.class_names, case.shadow_top_class, case.shadow_probabilities
    return ShadowPrediction(
        class_=None if top is None else names[top],
        probabilities=vectors.by_name(names, vector) if vector else None,
        version=case.shadow_version,
        score=case.shadow_score,
        probability=case.shadow_probability,
        decision=case.shadow_action == Action.FLAG,
        review=case.shadow_action == Action.REVIEW,
    )
