"""The estimators that `train` fits. Each is deterministic, and regularised for rare positives."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.features import FeatureSchema
from calibrant.estimators.schema import columns_of

Recipe = Literal["boosting", "forest", "logistic"]
POSITIVE_INDEX = 1  # labels are booleans, so classes_ is [False, True]


def fit_estimator(
    recipe: Recipe, frame: pd.DataFrame, schema: FeatureSchema, labels: Bools, seed: int
) -> Pipeline:
    """A fitted pipeline, ready for `pack(pipeline, schema, POSITIVE_INDEX, frame)`. Needs both classes."""
    return _fit(recipe, _inputs(frame, schema), schema, labels, seed, _leaf_size(labels))


def out_of_fold_scores(
    recipe: Recipe,
    frame: pd.DataFrame,
    schema: FeatureSchema,
    labels: Bools,
    folds: Ints,
    seed: int,
    on_fold: Callable[[], object] = lambda: None,
) -> Floats:
    """Each row's probability from an estimator fitted without its fold. Calls `on_fold` after each."""
    inputs = _inputs(frame, schema)
    scores = np.empty(len(labels))
    for fold in np.unique(folds):
        held = folds == fold
        known = labels[~held]
        if known.all() or not known.any():
            # Nothing to rank by. Laplace's rule keeps the score off 0 and 1.
            scores[held] = (known.sum() + 1) / (len(known) + 2)
        else:
            fitted = _fit(recipe, inputs[~held], schema, known, seed, _leaf_size(labels))
            scores[held] = fitted.predict_proba(inputs[held])[:, POSITIVE_INDEX]
        on_fold()
    return scores


def _inputs(frame: pd.DataFrame, schema: FeatureSchema) -> pd.DataFrame:
    columns = {}
    for feature, values in zip(schema.features, columns_of(frame, schema), strict=True):
        dtype = np.float64 if feature.kind == "number" else object
        columns[feature.name] = pd.Series(np.where(pd.isna(values), np.nan, values), dtype=dtype)
    return pd.DataFrame(columns)


def _leaf_size(labels: Bools) -> int:
    """Enough rows to expect a few of the rarer class, while a small file can still be split."""
    rarer = max(min(labels.sum(), (~labels).sum()), 1)
    return int(max(1, min(max(20, 5 * len(labels) / rarer), len(labels) / 20)))


def _fit(
    recipe: Recipe, inputs: pd.DataFrame, schema: FeatureSchema, labels: Bools, seed: int, leaf_size: int
) -> Pipeline:
    numbers = [f.name for f in schema.features if f.kind == "number"]
    names = [f.name for f in schema.features if f.kind == "category"]
    categories = [[*f.categories, np.nan] for f in schema.features if f.kind == "category"]
    scale: Any = "passthrough"
    if recipe == "boosting":
        encode = OrdinalEncoder(
            categories=categories, handle_unknown="use_encoded_value", unknown_value=np.nan
        )
        model = HistGradientBoostingClassifier(
            learning_rate=0.06,
            max_iter=100,
            max_depth=4,
            min_samples_leaf=leaf_size,
            l2_regularization=10.0,
            max_features=0.5,
            categorical_features=list(range(len(names))) or None,
            early_stopping=False,  # stopping by chance would put each fold's scores on a scale of its own
            random_state=seed,
        )
    elif recipe == "forest":
        encode = OneHotEncoder(
            categories=categories, handle_unknown="ignore", sparse_output=False, max_categories=32
        )
        model = RandomForestClassifier(
            n_estimators=100,
            min_samples_leaf=max(1, leaf_size // 2),
            max_samples=min(len(labels), 20_000),
            n_jobs=-1,
            random_state=seed,
        )
    else:
        encode = OneHotEncoder(categories=categories, handle_unknown="ignore")
        impute = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        scale = make_pipeline(impute, StandardScaler())
        model = LogisticRegression(C=0.3, max_iter=1000)
    prepare = ColumnTransformer([("categories", encode, names), ("numbers", scale, numbers)])
    return Pipeline([("prepare", prepare), ("model", model)]).fit(inputs, labels)
