"""The pipelines that `train` fits to a typed frame: once on all rows, and fold by fold for honest scores.

Each recipe is deterministic, and regularised for rare positives. Labels are booleans, or with more than two
`classes` their numbers from 0.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.features import FeatureSchema
from calibrant.estimators.schema import columns_of

Recipe = Literal["boosting", "forest", "logistic"]
TunedRecipe = Recipe | Literal["deep boosting"]
Labels = Bools | Ints

POSITIVE_INDEX = 1  # labels are booleans, so classes_ is [False, True]
_ROWS_WORTH_THREADS = 20_000  # a smaller fit is mostly Python, and threads would only queue for the GIL
_ROWS_A_VALUE = 10_000
_TRIAL_ROWS = 30_000
_TRIAL_CASES = 40  # held-out rows outside the commonest class; fewer cannot tell two models apart
_ABSENT_WEIGHT = 0.01  # of the one row that stands in for a class without any
_DEEP_LOSS_SHARE = 0.95  # deep trees give noisier scores, so they must win clearly
_FOREST_CATEGORIES = 32  # more columns of one-hot would crowd the numbers out of each split's sample
_FOREST_SAMPLE = 20_000  # rows a tree, which bounds the time to fit and the size of the file


def tune(
    recipe: Recipe,
    frame: pd.DataFrame,
    schema: FeatureSchema,
    labels: Labels,
    folds: Ints,
    seed: int,
    weights: Floats | None = None,
    classes: int = 2,
) -> TunedRecipe:
    """Shallow boosting suits noisy labels and underfits clean ones, so one fold decides between depths."""
    trial = np.sort(np.random.default_rng(seed).permutation(len(labels))[:_TRIAL_ROWS])
    labels, held = labels[trial], folds[trial] == folds.max()
    counts = [np.bincount(labels[side], minlength=classes) for side in (held, ~held)]
    if recipe != "boosting" or min(each.sum() - each.max() for each in counts) < _TRIAL_CASES:
        return recipe
    inputs = _inputs(frame.iloc[trial], schema)
    weights = _of(weights, trial)
    shallow, deep = (
        log_loss(
            labels[held],
            _held_out_scores(_unfitted(depth, schema, labels, seed), inputs, labels, held, weights, classes),
            sample_weight=_of(weights, held),
            labels=range(classes),
        )
        for depth in ("boosting", "deep boosting")
    )
    return "deep boosting" if deep < _DEEP_LOSS_SHARE * shallow else recipe


def fit_estimator(
    recipe: TunedRecipe,
    frame: pd.DataFrame,
    schema: FeatureSchema,
    labels: Labels,
    seed: int,
    weights: Floats | None = None,
    classes: int = 2,
) -> Pipeline:
    """A fitted pipeline, ready for `pack`. Of two classes, the rows must have both."""
    with _one_openmp_thread():
        return _fit(_unfitted(recipe, schema, labels, seed), _inputs(frame, schema), labels, weights, classes)


def out_of_fold_scores(
    recipe: TunedRecipe,
    frame: pd.DataFrame,
    schema: FeatureSchema,
    labels: Labels,
    folds: Ints,
    seed: int,
    on_fold: Callable[[], object] = lambda: None,
    weights: Floats | None = None,
    classes: int = 2,
) -> Floats:
    """Each row's scores from an estimator fitted without its fold. Calls `on_fold` after each."""
    inputs = _inputs(frame, schema)
    scores = np.empty(len(labels) if classes == 2 else (len(labels), classes))

    def score_fold(fold: int) -> None:
        held = folds == fold
        scores[held] = _held_out_scores(
            _unfitted(recipe, schema, labels, seed), inputs, labels, held, weights, classes
        )

    with ThreadPoolExecutor(joblib.cpu_count() if len(labels) >= _ROWS_WORTH_THREADS else 1) as pool:
        for _ in pool.map(score_fold, np.unique(folds)):
            on_fold()
    return scores


def _held_out_scores(
    pipeline: Pipeline,
    inputs: pd.DataFrame,
    labels: Labels,
    held: Bools,
    weights: Floats | None,
    classes: int,
) -> Floats:
    known = labels[~held]
    if classes == 2 and (known.all() or not known.any()):
        # Nothing to rank by. Laplace's rule keeps the score off 0 and 1.
        return np.full(held.sum(), (known.sum() + 1) / (len(known) + 2))
    with _one_openmp_thread():
        fitted = _fit(pipeline, inputs[~held], known, _of(weights, ~held), classes)
        scores: Floats = fitted.predict_proba(inputs[held])
    return scores[:, POSITIVE_INDEX] if classes == 2 else scores


def _of(weights: Floats | None, rows: Bools | Ints) -> Floats | None:
    return None if weights is None else weights[rows]


def _fit(
    pipeline: Pipeline, inputs: pd.DataFrame, labels: Labels, weights: Floats | None, classes: int
) -> Pipeline:
    # A rare class can be absent from a fold, and the estimator must still have a column for it.
    if classes > 2 and len(absent := np.setdiff1d(np.arange(classes), labels)):
        weights = np.append(
            np.ones(len(labels)) if weights is None else weights, [_ABSENT_WEIGHT] * len(absent)
        )
        inputs, labels = pd.concat([inputs, inputs.iloc[absent % len(inputs)]]), np.r_[labels, absent]
    # Boosting fails on a column that is all gaps in a fold, or in the 200,000 rows that it samples for its
    # bins. A column that empty teaches nothing, and a constant is never split on.
    present = inputs.select_dtypes("number").count()
    inputs = inputs.copy(deep=False)
    for name in present.index[present <= len(inputs) // _ROWS_A_VALUE]:
        inputs[name] = 0.0
    return pipeline.fit(inputs, labels, model__sample_weight=weights)


def _one_openmp_thread() -> threadpool_limits:
    """OpenMP's threads spin while they wait: on a machine with other work, two fit many times slower."""
    return threadpool_limits(limits=1, user_api="openmp")


def _inputs(frame: pd.DataFrame, schema: FeatureSchema) -> pd.DataFrame:
    columns = {}
    for feature, values in zip(schema.features, columns_of(frame, schema), strict=True):
        dtype = np.float64 if feature.kind == "number" else object
        columns[feature.name] = pd.Series(np.where(pd.isna(values), np.nan, values), dtype=dtype)
    return pd.DataFrame(columns)


def _unfitted(recipe: TunedRecipe, schema: FeatureSchema, labels: Labels, seed: int) -> Pipeline:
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


def _boosting(is_deep: bool, categorical: int, labels: Labels, seed: int) -> HistGradientBoostingClassifier:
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


def _leaf_size(labels: Labels) -> int:
    """Enough rows to expect five of the rarer class, while a small file can still be split."""
    if labels.dtype != np.bool_:  # among many classes, a leaf must be able to hold a typical one alone
        return int(np.clip(np.median(np.unique(labels, return_counts=True)[1]) // 2, 1, 20))
    rarer = max(min(labels.sum(), (~labels).sum()), 1)
    return int(max(1, min(max(20, 5 * len(labels) / rarer), len(labels) / 20)))
