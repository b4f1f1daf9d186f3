import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score

from calibrant.estimators.artifacts import load_scorer, pack
from calibrant.estimators.schema import infer_schema, rows_of
from calibrant.estimators.training import POSITIVE_INDEX, fit_estimator, out_of_fold_scores, tune
from calibrant.stats.splits import deal_folds
from tests.support.estimators import customers, typed
from tests.support.shared_data import data_file

RECIPES = ["boosting", "forest", "logistic"]


def trained(recipe, frame, labels):
    schema, _ = infer_schema(frame)
    estimator = fit_estimator(recipe, frame, schema, labels, seed=0)
    return schema, load_scorer(*pack(estimator, schema, POSITIVE_INDEX, frame))


@pytest.mark.parametrize("recipe", [*RECIPES, "deep boosting"])
def test_every_recipe_compiles_and_takes_gaps_and_unseen_categories(recipe):
    frame, labels = customers(gaps=0.05)
    schema, scorer = trained(recipe, typed(frame), labels)
    assert scorer.path == "compiled", scorer.reason
    assert roc_auc_score(labels, scorer.score(rows_of(typed(frame), schema))) > 0.75
    strange = schema.bind(dict.fromkeys(schema.names) | {"plan": "team"})
    assert strange.unseen == ["plan"]
    assert 0 < scorer.score([strange.row])[0] < 1


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("labels", [[True, False], [True, False, False, True]])
def test_a_tiny_file_with_nearly_empty_columns_trains(recipe, labels):
    labels, gaps = np.array(labels), [None] * (len(labels) - 1)
    frame = typed(pd.DataFrame({"x": np.arange(len(labels)) / 2, "once": [1.5, *gaps], "tag": ["a", *gaps]}))
    schema, scorer = trained(recipe, frame, labels)
    scores = out_of_fold_scores(recipe, frame, schema, labels, deal_folds(labels, None, 0), 0)
    assert scorer.path == "compiled", scorer.reason
    assert ((scores >= 0) & (scores <= 1)).all()


def test_a_fold_is_scored_without_its_own_labels():
    frame, labels = customers(200)
    frame, folds = typed(frame), np.arange(200) % 3
    schema, _ = infer_schema(frame)
    calls = []
    before = out_of_fold_scores("logistic", frame, schema, labels, folds, 0, lambda: calls.append(1))
    after = out_of_fold_scores("logistic", frame, schema, labels ^ (folds == 0), folds, 0)
    assert np.array_equal(before[folds == 0], after[folds == 0])
    assert not np.allclose(before[folds == 1], after[folds == 1])
    assert len(calls) == 3


@pytest.mark.parametrize("recipe", ["boosting", "forest"])
def test_the_same_seed_gives_the_same_scores(recipe):
    frame, labels = customers(100)
    frame = typed(frame)
    schema, _ = infer_schema(frame)
    first, second = (out_of_fold_scores(recipe, frame, schema, labels, np.arange(100) % 2, 7) for _ in "ab")
    assert np.array_equal(first, second)


def test_clean_labels_get_deep_trees():
    values, labels = make_classification(4000, 8, n_informative=6, flip_y=0, random_state=0)
    frame, labels = pd.DataFrame(values).add_prefix("x"), labels == 1
    schema, _ = infer_schema(frame)
    assert tune("boosting", frame, schema, labels, deal_folds(labels, None, 0), 0) == "deep boosting"


def test_telco_gets_shallow_trees_that_rank_well_and_resemble_the_final_model():
    table = pd.read_csv(data_file("Telco-Customer-Churn.csv"), na_values=[" "])
    labels = (table.pop("Churn") == "Yes").to_numpy()
    frame, folds = typed(table), deal_folds(labels, None, 0)
    schema, scorer = trained("boosting", frame, labels)
    scores = out_of_fold_scores("boosting", frame, schema, labels, folds, 0)
    assert tune("boosting", frame, schema, labels, folds, 0) == "boosting"
    assert "customerID" not in schema.names
    assert roc_auc_score(labels, scores) > 0.84
    assert scores.std() == pytest.approx(scorer.score(rows_of(frame, schema)).std(), rel=0.03)
