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
FOLDS = 5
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
    groups: np.ndarray | None,
    seed: int,
    on_fold: Callable[[], object] = lambda: None,
) -> Floats:
    """Each row's probability from an estimator that saw neither it nor its group.

    `on_fold()` is called FOLDS times, once after each fold.
    """
    inputs = _inputs(frame, schema)
    folds = _assign_folds(labels, groups, seed)
    scores = np.empty(len(labels))
    for fold in range(FOLDS):
        held = folds == fold
        known = labels[~held]
        if known.all() or not known.any():
            # Nothing to rank by. Laplace's rule keeps the score off 0 and 1.
            scores[held] = (known.sum() + 1) / (len(known) + 2)
        elif held.any():
            fitted = _fit(recipe, inputs[~held], schema, known, seed, _leaf_size(labels))
            scores[held] = fitted.predict_proba(inputs[held])[:, POSITIVE_INDEX]
        on_fold()
    return scores


def _assign_folds(labels: Bools, groups: np.ndarray | None, seed: int) -> Ints:
    """Deals groups out in order of their positives, which spreads both classes however few they are.

    StratifiedGroupKFold refuses tiny classes and takes minutes on 100,000 groups.
    """
    group = np.arange(len(labels)) if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    sizes, positives = np.bincount(group), np.bincount(group, weights=labels)
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes, -positives))
    # Back and forth, so that the first fold does not get the largest group of every round.
    rounds, seats = np.divmod(np.argsort(order), FOLDS)
    folds: Ints = np.where(rounds % 2, FOLDS - 1 - seats, seats)[group]
    return folds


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
