import dataclasses

import numpy as np

from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import Feature, FeatureSchema
from calibrant.errors import InvalidInput
from calibrant.operations.predict import predict, predict_together
from calibrant.operations.predictions import list_predictions
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import segments
from tests.support.databases import on_both
from tests.support.models import store_model


def outcomes_of(results):
    return [len(result) if isinstance(result, list) else result.code for result in results]


@on_both
def test_a_bad_or_conflicting_request_fails_alone(database):
    served = store_model(database)
    requests = [
        [PredictItem(id="a", score=0.1)],
        [PredictItem(id="b", score=0.1), PredictItem(id="c", score=7)],
        [PredictItem(id="d", score=0.1), PredictItem(id="a", score=0.2)],
        [PredictItem(id="a", score=0.1), PredictItem(id="b", score=0.9)],
    ]
    assert outcomes_of(predict_together(database, served, requests)) == [1, "invalid_input", "id_conflict", 2]
    stored = list_predictions(database, None, labelled=None, limit=10, cursor=None).predictions
    assert {each.id: each.score for each in stored} == {"a": 0.1, "b": 0.9}


def test_a_row_that_the_estimator_cannot_score_fails_alone(database):
    class RefusesNegatives:
        def score(self, rows):
            if min(rows) < [0]:
                raise InvalidInput("No finite score.")
            return np.ravel(rows)

    served = store_model(database)
    spec = EstimatorSpec("", "", FeatureSchema((Feature("x", "number"),)), "predict_proba", 1, {}, [], [])
    served = dataclasses.replace(
        served, version=dataclasses.replace(served.version, estimator=spec), scorer=RefusesNegatives()
    )
    requests = [[PredictItem(features={"x": x})] for x in (0.1, 0.2, -1, 0.4)]
    results = predict_together(database, served, requests)
    assert outcomes_of(results) == [1, 1, "unscorable_features", 1]
    assert results[3][0]["probability"] == 0.4


@on_both
def test_only_the_first_hundred_tags_are_monitored_and_all_are_kept(database):
    served = store_model(database)
    predict(database, served, [PredictItem(id=n, score=0.1, segments={"shop": n}) for n in range(120)])
    with database.read() as connection:
        monitored = segments.monitored(connection, served.model.id)
    assert list(monitored) == [f"shop={n}" for n in range(MAX_MONITORED_SEGMENTS)]
    stored = list_predictions(database, None, labelled=None, limit=200, cursor=None).predictions
    assert all(each.segments == {"shop": each.id} for each in stored)
