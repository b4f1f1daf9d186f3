"""The pipelines that `train` fits. Each is deterministic, and regularised for rare positives."""

from typing import Literal

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from calibrant.domain.arrays import Bools
from calibrant.domain.features import FeatureSchema

Recipe = Literal["boosting", "forest", "logistic"]
TunedRecipe = Recipe | Literal["deep boosting"]

_FOREST_CATEGORIES = 32  # more columns of one-hot would crowd the numbers out of each split's sample
_FOREST_SAMPLE = 20_000  # rows a tree, which bounds the time to fit and the size of the file


def unfitted(recipe: TunedRecipe, schema: FeatureSchema, labels: Bools, seed: int) -> Pipeline:
    """`labels` are those of all rows, so that every fold gets the same settings as the final fit."""
    numbers = [f.name for f in schema.features if f.kind == "number"]
    names = [f.name for f in schema.features if f.kind == "category"]
    categories = [[*f.categories, np.nan] for f in schema.features if f.kind == "category"]
    scale = "passthrough"
    if recipe == "logistic":
        encode = OneHotEncoder(categories=categories, handle_unknown="ignore")
        impute = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        scale = make_pipeline(impute, StandardScaler())
        model = LogisticRegression(C=0.3, max_iter=1000)
    elif recipe == "forest":
        encode = OneHotEncoder(
            categories=categories,
            handle_unknown="ignore",
            sparse_output=False,
            max_categories=_FOREST_CATEGORIES,
        )
        model = RandomForestClassifier(
            min_samples_leaf=max(1, _leaf_size(labels) // 4),
            max_samples=_FOREST_SAMPLE if len(labels) > 2 * _FOREST_SAMPLE else None,
            random_state=seed,
        )
    else:
        encode = OrdinalEncoder(
            categories=categories, handle_unknown="use_encoded_value", unknown_value=np.nan
        )
        model = _boosting(recipe == "deep boosting", len(names), labels, seed)
    prepare = ColumnTransformer([("categories", encode, names), ("numbers", scale, numbers)])
    return Pipeline([("prepare", prepare), ("model", model)])


def _boosting(is_deep: bool, categorical: int, labels: Bools, seed: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        learning_rate=0.1 if is_deep else 0.06,
        max_depth=8 if is_deep else 4,  # the compiled scorer walks four levels at a time
        min_samples_leaf=20 if is_deep else _leaf_size(labels),
        l2_regularization=1.0 if is_deep else 10.0,
        max_features=0.5,
        categorical_features=list(range(categorical)) or None,
        early_stopping=False,  # stopping by chance would put each fold's scores on a scale of its own
        random_state=seed,
    )


def _leaf_size(labels: Bools) -> int:
    """Enough rows to expect five of the rarer class, while a small file can still be split."""
    rarer = max(min(labels.sum(), (~labels).sum()), 1)
    return int(max(1, min(max(20, 5 * len(labels) / rarer), len(labels) / 20)))
