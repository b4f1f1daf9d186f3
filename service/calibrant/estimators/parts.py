"""Everything that an estimator is made of, however deeply nested."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection._search import BaseSearchCV
from sklearn.tree._tree import Tree

from calibrant.estimators.columns import library_of
from calibrant.estimators.formats.base import NativeModel


def parts_of(estimator: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}  # holding each part keeps its id from being used again
    waiting = [estimator]
    while waiting:
        part = waiting.pop()
        if part is None or isinstance(part, str | int | float) or id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, dict):
            waiting += part.values()
        elif isinstance(part, list | tuple):
            waiting += part
        elif isinstance(part, np.ndarray):
            waiting += list(part.flat) if part.dtype == object else []
        else:
            yield part
            if not isinstance(part, NativeModel):  # whose insides are its library's business
                waiting += getattr(part, "__dict__", {}).values()


def make_quiet_and_serial(estimator: Any) -> None:
    """Threads cost more than they save on a request, and progress lines would fill the log."""
    for part in parts_of(estimator):
        if not isinstance(part, BaseEstimator):
            continue
        if library_of(part) == "xgboost":
            part.set_params(n_jobs=1)  # which passes it on to the booster
        elif "n_jobs" in vars(part):
            part.n_jobs = 1 if library_of(part) == "lightgbm" else None  # to LightGBM, None is every core
        if library_of(part) == "sklearn" and vars(part).get("verbose"):
            part.verbose = 0


def shed_leftovers_of_fitting(estimator: Any) -> None:
    """Removes what scoring never uses and a skops file cannot hold."""
    for part in parts_of(estimator):
        if isinstance(part, BaseEstimator):
            vars(part).update({name: _without_pandas(value) for name, value in vars(part).items()})
        if isinstance(part, BaseSearchCV) and hasattr(part, "param_distributions"):
            part.param_distributions = {}
        if isinstance(part, HistGradientBoostingClassifier):
            vars(part).pop("_raw_predict", None)  # early stopping leaves the method bound, which is a cycle


def _without_pandas(setting: Any) -> Any:
    """Lists of columns or categories often come from a frame, as `X.select_dtypes(...).columns` does."""
    if isinstance(setting, pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
        return np.asarray(setting)
    if type(setting) in (list, tuple):
        return type(setting)(map(_without_pandas, setting))
    if type(setting) is dict:
        return {key: _without_pandas(value) for key, value in setting.items()}
    return setting


def has_sound_trees(estimator: Any) -> bool:
    """scikit-learn follows a tree's indices unchecked, which is why skops does not trust trees by itself."""
    for part in parts_of(estimator):
        if isinstance(part, Tree):
            splits = np.flatnonzero(part.children_left != -1)
            children = np.stack([part.children_left, part.children_right])
            if not _is_tree(splits, children, part.feature, part.n_features):
                return False
        elif isinstance(part, HistGradientBoostingClassifier):
            predictors = [each for stage in getattr(part, "_predictors", ()) for each in stage]
            if not all(_is_sound_predictor(each, part.n_features_in_) for each in predictors):
                return False
    return True


def _is_sound_predictor(predictor: Any, width: int) -> bool:
    nodes = predictor.nodes
    splits = np.flatnonzero(nodes["is_leaf"] == 0)
    bitsets = nodes["bitset_idx"][splits][nodes["is_categorical"][splits] != 0]
    return bool((bitsets < len(predictor.raw_left_cat_bitsets)).all()) and _is_tree(
        splits, np.stack([nodes["left"], nodes["right"]]), nodes["feature_idx"], width
    )


def _is_tree(splits: np.ndarray, children: np.ndarray, columns: np.ndarray, width: int) -> bool:
    """Every node but the root is the child of exactly one split, and every split reads a real column."""
    read = columns[splits]
    is_whole = np.array_equal(np.sort(children[:, splits], axis=None), np.arange(1, len(columns)))
    return len(columns) > 0 and is_whole and bool(((read >= 0) & (read < width)).all())
