"""Translates a classifier into members whose weighted sum scores `classes_[1]`, or each of many classes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, linear_model, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import Response
from calibrant.estimators.columns import booster_of, unwrap
from calibrant.estimators.compiled.boosters import booster_member
from calibrant.estimators.compiled.plan import Formula, Link, Member, NotCompilable, Op, Step, Trees
from calibrant.estimators.compiled.transformers import Table, transformed
from calibrant.estimators.formats.base import NativeModel

_EXPIT = Step(Op.EXPIT)
_LOG_EPSILON = 1e-12  # what scikit-learn's temperature scaling adds before a logarithm


def members_of(estimator: Any, table: Table, response: Response) -> list[Member]:
    estimator = unwrap(estimator)
    if type(estimator) is Pipeline:
        for _, step in estimator.steps[:-1]:
            table = transformed(step, table)
        return members_of(estimator.steps[-1][1], table, response)
    if type(estimator) is CalibratedClassifierCV:
        if len(estimator.classes_) > 2:
            raise NotCompilable("its own calibration of many classes has no compiled form")
        folds = estimator.calibrated_classifiers_
        return [replace(_calibrated(fold, table), weight=1 / len(folds)) for fold in folds]
    if type(estimator) is ensemble.VotingClassifier:
        return _voters(estimator, table)
    if booster_of(estimator) is not None:
        return [booster_member(estimator, table, response)]
    if isinstance(estimator, NativeModel):
        raise NotCompilable("its format has no compiled form")
    if type(estimator) not in _MODELS:
        raise NotCompilable(f"{type(estimator).__name__} has no compiled form")
    member = _MODELS[type(estimator)](estimator, table)
    has_margin = hasattr(estimator, "decision_function")
    return [_linked(member, estimator) if response == "predict_proba" and has_margin else member]


def _linked(margin: Member, estimator: Any) -> Member:
    """The link function turns a margin into a probability."""
    if margin.outputs > 1 and type(estimator) is not linear_model.SGDClassifier:
        return replace(margin, link=Link.SOFTMAX)
    loss = getattr(estimator, "loss", None)
    steps = [Step(Op.MULTIPLY, 2.0), _EXPIT] if loss == "exponential" else [_EXPIT]
    if loss == "modified_huber":
        steps = [Step(Op.CLIP, -1.0, 1.0), Step(Op.ADD, 1.0), Step(Op.DIVIDE, 2.0)]
    return replace(margin.then(*steps), link=Link.NORMALISE if margin.outputs > 1 else Link.NONE)


def _voters(voting: Any, table: Table) -> list[Member]:
    weights = np.array(voting._weights_not_none or [1.0] * len(voting.estimators_))
    return [
        replace(member, weight=member.weight * share)
        for voter, share in zip(voting.estimators_, weights / weights.sum(), strict=True)
        for member in members_of(voter, table, "predict_proba")
    ]


def _calibrated(fold: Any, table: Table) -> Member:
    has_margin = hasattr(fold.estimator, "decision_function")
    member, *others = members_of(
        fold.estimator, table, "decision_function" if has_margin else "predict_proba"
    )
    if others:
        raise NotCompilable("it calibrates an average of several models, which has no compiled form")
    (calibrator,) = fold.calibrators
    if fold.method == "sigmoid":
        return member.then(Step(Op.MULTIPLY, -calibrator.a_), Step(Op.ADD, -calibrator.b_), _EXPIT)
    if fold.method == "isotonic":
        curve = np.concatenate([calibrator.X_thresholds_, calibrator.y_thresholds_], dtype=np.float64)
        return member.then(Step(Op.INTERPOLATE, table=curve))
    # A softmax over (-margin, margin), or over the logarithms of both probabilities.
    log_odds = Step(Op.MULTIPLY, 2.0) if has_margin else Step(Op.LOG_ODDS, _LOG_EPSILON)
    return member.then(log_odds, Step(Op.MULTIPLY, float(calibrator.beta_)), _EXPIT)


def _linear(model: Any, table: Table) -> Member:
    weights = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    weights = np.atleast_2d(weights).astype(np.float64)
    start = _start(np.broadcast_to(model.intercept_, len(weights)))
    return Member(table.formulas(), weights.T if len(weights) > 1 else weights[0], start)


def _start(numbers: Any) -> float | Floats:
    return np.ravel(numbers).astype(np.float64) if numbers.size > 1 else float(numbers.item())


def _forest(model: Any, table: Table) -> Member:
    grown = getattr(model, "estimators_", [model])
    trees = _classic_trees(grown, 1.0)
    member = Member(_in_float32(table), trees, 0.0, (Step(Op.DIVIDE, len(grown)),))
    if (classes := len(model.classes_)) == 2:
        return member
    # Many leaves hold one class alone, so equal vectors are kept once.
    rows: dict[bytes, int] = {}
    shares = (leaf for each in grown for leaf in each.tree_.value[each.tree_.children_left < 0, 0])
    trees.value[trees.is_leaf] = [rows.setdefault(leaf.tobytes(), len(rows)) for leaf in shares]
    vectors = np.frombuffer(b"".join(rows)).reshape(-1, classes)
    return replace(member, body=replace(trees, vectors=vectors), start=np.zeros(classes))


def _classic_boosting(model: Any, table: Table) -> Member:
    if model.init_ != "zero" and not (
        type(model.init_) is DummyClassifier and model.init_.strategy == "prior"
    ):
        raise NotCompilable("its boosting starts from another model, which has no compiled form")
    start = _start(model._raw_predict_init(np.zeros((1, model.n_features_in_))))
    return Member(_in_float32(table), _classic_trees(model.estimators_.T.ravel(), model.learning_rate), start)


def _in_float32(table: Table) -> list[Formula]:
    """Classic trees round their input to float32; histogram boosting does not."""
    return [formula.then(Step(Op.TO_FLOAT32)) for formula in table.formulas()]


def _classic_trees(estimators: Any, scale: float) -> Trees:
    grown = [estimator.tree_ for estimator in estimators]

    def joined(attribute: str) -> Any:
        return np.concatenate([getattr(each, attribute) for each in grown])

    left = joined("children_left")
    return Trees(
        sizes=np.array([each.node_count for each in grown]),
        is_leaf=left < 0,
        left=left,
        right=joined("children_right"),
        column=joined("feature"),
        threshold=joined("threshold"),
        gaps_go_left=joined("missing_go_to_left").astype(bool),
        value=scale * np.concatenate([each.value[:, 0, -1] for each in grown]),
        visits=joined("n_node_samples"),
    )


def _histogram_boosting(model: Any, table: Table) -> Member:
    predictors = [each for of_class in zip(*model._predictors, strict=True) for each in of_class]
    nodes = np.concatenate([predictor.nodes for predictor in predictors])
    trees = Trees(
        sizes=np.array([len(predictor.nodes) for predictor in predictors]),
        is_leaf=nodes["is_leaf"].astype(bool),
        left=nodes["left"].astype(np.int64),
        right=nodes["right"].astype(np.int64),
        column=nodes["feature_idx"].astype(np.int64),
        threshold=nodes["num_threshold"],
        gaps_go_left=nodes["missing_go_to_left"].astype(bool),
        value=nodes["value"],
        visits=nodes["count"].astype(np.int64),
    )
    owners = np.repeat(np.arange(len(predictors)), trees.sizes)
    for at in np.flatnonzero(nodes["is_categorical"].astype(bool) & ~trees.is_leaf).tolist():
        bitset = predictors[owners[at]].raw_left_cat_bitsets[nodes["bitset_idx"][at]]
        goes_left = np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little")
        categories = len(model._bin_mapper.bin_thresholds_[trees.column[at]])
        trees.category_splits[at] = goes_left[:categories] == 0
    columns = transformed(model._preprocessor, table).formulas()
    return Member(columns, trees, _start(model._baseline_prediction))


_MODELS: dict[type, Callable[[Any, Table], Member]] = {
    ensemble.HistGradientBoostingClassifier: _histogram_boosting,
    ensemble.GradientBoostingClassifier: _classic_boosting,
    ensemble.RandomForestClassifier: _forest,
    ensemble.ExtraTreesClassifier: _forest,
    tree.DecisionTreeClassifier: _forest,
    tree.ExtraTreeClassifier: _forest,
    linear_model.LogisticRegression: _linear,
    linear_model.LogisticRegressionCV: _linear,
    linear_model.RidgeClassifier: _linear,
    linear_model.RidgeClassifierCV: _linear,
    linear_model.SGDClassifier: _linear,
    linear_model.Perceptron: _linear,
    LinearDiscriminantAnalysis: _linear,
    LinearSVC: _linear,
}
