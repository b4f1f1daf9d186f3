"""On SQLite, outcomes are planned before the write. Whatever happens in between must not be lost."""

import pytest

from calibrant.operations.maintenance.check import check_database
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction, get_prediction
from calibrant.schemas.predictions import PredictItem
from tests.support.models import store_model


def predicting(case_id, score=0.5):
    return lambda database, served: predict(database, served, [PredictItem(id=case_id, score=score)])


def labelling(database, served):
    record_outcomes(database, served.model, [Observation("a", False)])


def erasing(database, _):
    erase_prediction(database, "m", "a")


@pytest.mark.parametrize(
    ("before", "between", "effect", "reports"),
    [
        ([predicting("a")], [labelling], "corrected", 2),
        ([], [predicting("a")], "recorded", 1),
        ([], [labelling], "pending", 2),
        ([labelling], [predicting("a")], "corrected", 2),
        ([predicting("a")], [erasing], "pending", 1),
        ([predicting("a")], [erasing, predicting("b")], "pending", 1),
        ([predicting("a")], [erasing, predicting("a", 0.9)], "recorded", 1),
    ],
)
def test_a_write_between_the_plan_and_the_commit(database, monkeypatch, before, between, effect, reports):
    served = store_model(database)
    for step in before:
        step(database, served)

    def overtaken(work, **options):
        monkeypatch.undo()
        for step in between:
            step(database, served)
        return database.write(work, **options)

    monkeypatch.setattr(database, "write", overtaken)
    counts = record_outcomes(database, served.model, [Observation("a", True)]).counts
    assert getattr(counts, effect) == 1
    if effect == "pending":
        predicting("a")(database, served)
    case = get_prediction(database, "m", "a")
    assert (case.label, len(case.outcome_history)) == (True, reports)
    assert check_database(database).clean
