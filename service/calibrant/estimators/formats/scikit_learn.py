"""scikit-learn's estimators, from a skops file or from a pickle that the user trusts."""

import io
import json
import re
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.svm._base import BaseSVC
from sklearn.utils.validation import check_is_fitted

from calibrant.errors import CalibrantError, InvalidInput
from calibrant.estimators import releases
from calibrant.estimators.columns import booster_of, library_of, unwrap
from calibrant.estimators.formats import imbalanced, skops_file
from calibrant.estimators.formats.base import missing_extra
from calibrant.estimators.parts import shed_leftovers_of_fitting

_ABSENT_CLASS = re.compile(r"get attribute '(?P<name>[^']+)' on <module '(?P<module>[^']+)'")
_EXTRAS = {"xgboost": "xgboost", "lightgbm": "lightgbm", "imblearn": "imbalanced-learn"}


def read(path: Path, content: bytes, trust_pickle: bool) -> tuple[Any, str | None]:
    """The estimator, and the release of scikit-learn that saved it if that is not the installed one."""
    release = releases.other_release(content) if trust_pickle or content.startswith(b"PK") else None
    with releases.blaming(release):
        estimator = _explained_load(path, content, trust_pickle)
    releases.refuse_misread(estimator, release)
    return estimator, release


def _explained_load(path: Path, content: bytes, trust_pickle: bool) -> Any:
    try:
        return _load(content, trust_pickle)
    except CalibrantError:
        raise
    except ModuleNotFoundError as error:
        raise _missing_module(error) from None
    except Exception as error:  # unpickling can raise anything
        if isinstance(error, AttributeError) and (absent := _ABSENT_CLASS.search(str(error))):
            raise skops_file.foreign_code(
                f"{absent['module']}.{absent['name']}", [absent["module"]]
            ) from None
        raise InvalidInput(
            f"The estimator file {path} did not load ({type(error).__name__}: {error}). Check that it is "
            "whole, and was saved with the library versions installed here."
        ) from error


def _load(content: bytes, trust_pickle: bool) -> Any:
    if content.startswith(b"PK"):
        estimator = _usable(skops_file.from_bytes(content, imbalanced.sampling_types(content)))
        imbalanced.leave_out_samplers(estimator)
        return estimator
    if not content.startswith(tuple(releases.PICKLE_STARTS)):
        raise InvalidInput(
            "The estimator file is not a skops, pickle or joblib file, nor XGBoost's JSON or UBJSON, "
            "LightGBM's text, CatBoost's cbm or ONNX. Save the fitted estimator with its library's "
            "save_model, or with skops.io.dump(estimator, 'model.skops')."
        )
    if not trust_pickle:
        raise InvalidInput(
            "The estimator file is a pickle, and loading one runs any code in it. If you trust its source, "
            "add `trust_pickle`; or save the estimator with skops.io.dump.",
            code="untrusted_estimator",
        )
    estimator = _usable(joblib.load(io.BytesIO(content)))
    imbalanced.leave_out_samplers(estimator)
    shed_leftovers_of_fitting(estimator)
    return skops_file.from_bytes(skops_file.to_bytes(estimator))


def _missing_module(error: ModuleNotFoundError) -> InvalidInput:
    module = error.name or ""
    if (package := module.partition(".")[0]) in _EXTRAS:
        return missing_extra(_EXTRAS[package])
    if skops_file.is_trusted_module(module):
        return skops_file.not_installed(f"the module {module}", error)
    return skops_file.foreign_code(f"the module {module}", [module])


def _usable(loaded: Any) -> Any:
    estimator = unwrap(loaded)
    name = type(estimator).__name__
    if not isinstance(estimator, BaseEstimator) or not is_classifier(estimator):
        raise InvalidInput(
            f"The file holds a {name}, which is not a scikit-learn classifier. Save a fitted "
            "classifier, or register the model's scores with `score_column`."
        )
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InvalidInput(f"The {name} in the file is not fitted. Call fit before saving it.") from None
    classes = estimator.classes_
    if isinstance(classes, list) or np.ndim(classes) != 1 or _is_multilabel(estimator):
        raise InvalidInput(f"The {name} has several targets. Fit it on one column of classes.")
    if len(classes) < 2:
        raise InvalidInput(f"The {name} has only one class. Fit it on rows of two or more.")
    if not hasattr(estimator, "predict_proba") and not hasattr(estimator, "decision_function"):
        raise InvalidInput(
            f"The {name} gives no score to calibrate: it has neither predict_proba nor decision_function."
        )
    if isinstance(last := _last_step(estimator), BaseSVC) and len(classes) > 2:
        last.decision_function_shape = "ovr"  # the same fit, with a column for each class and not each pair
    return estimator


def _last_step(estimator: Any) -> Any:
    """The step whose scores the estimator passes on."""
    step = unwrap(estimator)
    if isinstance(step, Pipeline):
        return _last_step(step.steps[-1][1])
    inner = vars(step).get("final_estimator_", vars(step).get("estimator_"))
    return step if inner is None else _last_step(inner)


def _is_multilabel(estimator: Any) -> bool:
    """Such an estimator numbers its targets in `classes_`, as if they were classes."""
    step = _last_step(estimator)
    if library_of(step) == "xgboost":
        shape = json.loads(booster_of(step).save_config())["learner"]["learner_model_param"]
        return int(shape["num_target"]) > 1
    binarizer = getattr(step, "label_binarizer_", getattr(step, "_label_binarizer", None))
    return str(getattr(binarizer, "y_type_", "")).startswith("multilabel")
