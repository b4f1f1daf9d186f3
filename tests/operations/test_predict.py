import dataclasses

import numpy as np
import pytest

from calibrant.datafiles.options import ReadOptions
from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import Feature, FeatureSchema
from calibrant.errors import InvalidInput
from calibrant.operations.predictions import predict_file
from calibrant.operations.predictions.file_items import ItemColumns
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.predict import predict, predict_together
from calibrant.operations.predictions.stored import list_predictions
from calibrant.schemas.base import MAX_MONITORED_SEGMENTS
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import segments
from tests.support.databases import on_both
from tests.support.models import store_model


def together(database, served, requests):
    return predict_together(database, served, list(map(Items.of, requests)))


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
    assert outcomes_of(together(database, served, requests)) == [1, "invalid_input", "id_conflict", 2]
    stored = list_predictions(database, None, labelled=None, limit=10, cursor=None).predictions
    assert {each.id: each.score for each in stored} == {"a": 0.1, "b": 0.9}


class RefusesNegatives:
    def __init__(self):
        self.rows_seen = 0

    def score(self, rows):
        self.rows_seen += len(rows)
        if min(rows) < [0]:
            raise InvalidInput("No finite score.")
        return np.ravel(rows)


@pytest.fixture
def served(database):
    served = store_model(database)
    spec = EstimatorSpec(
        "", "", FeatureSchema((Feature("x", "number"),)), "predict_proba", 1, {}, [[0.5]], [0.5]
    )
    version = dataclasses.replace(served.version, estimator=spec)
    return dataclasses.replace(served, version=version, scorer=RefusesNegatives())


def test_a_batch_is_refused_at_its_first_unscorable_row_without_finding_the_others(database, served):
    items = [PredictItem(id=n, features={"x": 0.5 if n < 37 else -1}) for n in range(1000)]
    with pytest.raises(InvalidInput) as caught:
        predict(database, served, items)
    assert caught.value.extra["item"] == 37
    assert served.scorer.rows_seen <= 2 * len(items)


def test_a_batch_is_refused_at_its_first_bad_item_without_reading_the_others(database, served, monkeypatch):
    bound, bind = [], FeatureSchema.bind
    monkeypatch.setattr(FeatureSchema, "bind", lambda *given: bound.append(given) or bind(*given))
    with pytest.raises(InvalidInput, match="'x' is required"):
        predict(database, served, [PredictItem(id=n, features={}) for n in range(1000)])
    assert len(bound) == 1


@on_both
def test_retries_that_this_version_cannot_read_stand_beside_new_items(database, served):
    old = PredictItem(id="old", score=0.3)
    predict(database, store_model(database), [old])
    new, bad = PredictItem(id="new", features={"x": 0.5}), PredictItem(id="bad", features={})
    refused, answers = together(database, served, [[old, new, bad], [old, new]])
    assert refused.extra["item"] == 2
    assert [(each["version"], each["probability"]) for each in answers] == [(2, 0.3), (1, 0.5)]


def test_a_feature_is_found_as_a_files_column_is(database, served):
    predict(database, served, [PredictItem(id="a", features={"X": 0.5})])
    (stored,) = list_predictions(database, None, labelled=None, limit=10, cursor=None).predictions
    assert (stored.probability, stored.features) == (0.5, {"x": 0.5})


def test_a_file_with_an_unscorable_row_stores_nothing(database, served, tmp_path, monkeypatch):
    monkeypatch.setattr(predict_file, "loader_for", lambda _: lambda *_: served)
    path = tmp_path / "in.csv"

    def stored_after(last_row):
        path.write_text("x\n" + "0.5\n" * predict_file.COMMIT_ROWS + last_row)
        return predict_file.predict_file(
            database, "m", path, ItemColumns(), ReadOptions(), None, lambda *_: None
        )

    with pytest.raises(InvalidInput, match="row 2002"):
        stored_after("-1")
    assert list_predictions(database, None, labelled=None, limit=1, cursor=None).predictions == []
    assert stored_after("1").rows == 2001


def test_a_row_that_the_estimator_cannot_score_fails_alone(database, served):
    requests = [[PredictItem(features={"x": x})] for x in (0.1, 0.2, -1, 0.4)]
    results = together(database, served, requests)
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
