"""Random pipelines against scikit-learn, which is given the user's own frames and none of our code."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from calibrant.errors import InvalidInput
from calibrant.estimators.parts import parts_of
from calibrant.estimators.schema import rows_of
from tests.support.estimators import CATEGORIES, NUMBERS, customers, own_scores, served, typed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PIPELINES = int(os.environ.get("TEST_RANDOM_PIPELINES", "24"))
# Each model, and whether it takes NaN.
MODELS = [
    (lambda: ensemble.HistGradientBoostingClassifier(max_iter=6, min_samples_leaf=3), True),
    (lambda: ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=500), True),
    (lambda: ensemble.RandomForestClassifier(4, class_weight="balanced"), True),
    (lambda: ensemble.ExtraTreesClassifier(4, min_samples_leaf=2), True),
    (lambda: tree.DecisionTreeClassifier(min_samples_leaf=2), True),
    (lambda: ensemble.GradientBoostingClassifier(n_estimators=5), False),
    (lambda: ensemble.GradientBoostingClassifier(n_estimators=5, loss="exponential", init="zero"), False),
    (lambda: linear_model.LogisticRegression(max_iter=10), False),
    (lambda: linear_model.SGDClassifier(loss="modified_huber", alpha=10), False),
    (linear_model.RidgeClassifier, False),
    (LinearSVC, False),
    (LinearDiscriminantAnalysis, False),
]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def number_steps(rng, keep_gaps):
    imputer = SimpleImputer(
        strategy=pick(rng, "mean", "median", "most_frequent", "constant"),
        add_indicator=pick(rng, True, False),
    )
    scaler = pick(
        rng,
        "passthrough",
        "passthrough",
        preprocessing.StandardScaler(with_mean=pick(rng, True, False)),
        preprocessing.MinMaxScaler(clip=pick(rng, True, False)),
        preprocessing.RobustScaler(),
        make_union(preprocessing.MaxAbsScaler(), "passthrough"),
    )
    return make_pipeline(*([scaler] if keep_gaps else pick(rng, [imputer, scaler], [scaler, imputer])))


def category_steps(rng, keep_gaps):
    rare = pick(rng, {}, {"min_frequency": 15}, {"max_categories": 3})
    unknown = np.nan if keep_gaps else -1
    encoder = pick(
        rng,
        preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=unknown, encoded_missing_value=unknown, **rare
        ),
        preprocessing.OneHotEncoder(
            handle_unknown=pick(rng, "ignore", "infrequent_if_exist"),
            drop=pick(rng, None, "first", "if_binary"),
            **rare,
        ),
    )
    return make_pipeline(*pick(rng, [], [SimpleImputer(strategy="most_frequent")]), encoder)


def random_pipeline(rng, model, takes_gaps):
    keep_gaps = takes_gaps and rng.random() < 0.6
    needs_dense = isinstance(model, ensemble.HistGradientBoostingClassifier | LinearDiscriminantAnalysis)
    branches = [(category_steps(rng, keep_gaps), CATEGORIES), (number_steps(rng, keep_gaps), NUMBERS)]
    if rng.random() < 0.3:
        branches.append((preprocessing.OneHotEncoder(handle_unknown="ignore"), ["visits"]))
    prepare = make_column_transformer(
        *branches, sparse_threshold=0 if keep_gaps or needs_dense else pick(rng, 0, 1)
    )
    after = pick(rng, "passthrough", VarianceThreshold(), preprocessing.StandardScaler(with_mean=False))
    return make_pipeline(prepare, after, model)


def wrapped(rng, estimator, frame, labels):
    method = pick(rng, None, None, "sigmoid", "isotonic", "temperature")
    if method and rng.random() < 0.3:
        estimator = FrozenEstimator(estimator.fit(frame, labels))
    return CalibratedClassifierCV(estimator, method=method, cv=2) if method else estimator


def thresholds(estimator):
    found = [np.zeros(1)]
    for part in parts_of(estimator):
        if isinstance(part, tree._tree.Tree):
            found.append(part.threshold[part.children_left > 0])
        elif type(part).__name__ == "TreePredictor":
            found.append(part.nodes["num_threshold"])
    found = np.concatenate(found)
    return found[np.isfinite(found)]


def awkward_rows(rng, estimator):
    """Gaps, unseen categories, and numbers on split points and one bit to either side."""
    frame, _ = customers(300, seed=99, gaps=0.15)
    frame.loc[::7, "plan"], frame.loc[::11, "region"] = "team", 99
    for name in NUMBERS:
        points = rng.choice(thresholds(estimator), 200)
        frame.loc[:199, name] = np.nextafter(points, points + rng.integers(-1, 2, 200))
    return frame


def assert_agrees(rng, estimator, frame):
    positive_index = pick(rng, 0, 1)
    schema, scorer = served(estimator, frame, positive_index)
    assert scorer.path == "compiled", scorer.reason
    asked = awkward_rows(rng, estimator)
    rows = rows_of(typed(asked), schema)
    scores = scorer.score(rows)
    assert np.abs(scores - own_scores(estimator, asked, positive_index)).max() <= 1e-9
    assert [scorer.score([row])[0] for row in rows] == scores.tolist()


@pytest.mark.parametrize("seed", range(PIPELINES))
def test_a_random_pipeline_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    frame, labels = customers(200, seed, gaps=pick(rng, 0.0, 0.1))
    make, takes_gaps = MODELS[seed % len(MODELS)]
    model = make()
    if "random_state" in model.get_params():
        model.set_params(random_state=seed)
    estimator = wrapped(rng, random_pipeline(rng, model, takes_gaps), frame, labels)
    assert_agrees(rng, estimator.fit(frame, labels), frame)


@pytest.mark.parametrize("seed", range(PIPELINES // 8))
def test_native_categories_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    frame, labels = customers(1000, seed, gaps=pick(rng, 0.0, 0.1))
    frame["region"] += rng.integers(0, 60, len(frame))  # more codes than one word of a bitset holds
    model = ensemble.HistGradientBoostingClassifier(max_iter=8, categorical_features=CATEGORIES)
    assert_agrees(rng, wrapped(rng, model, frame, labels).fit(frame, labels), frame)


def test_a_weighted_vote_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    frame, labels = customers(gaps=0.1)
    voters = [(str(i), random_pipeline(rng, MODELS[i][0](), MODELS[i][1])) for i in (0, 2, 7)]
    assert_agrees(
        rng, ensemble.VotingClassifier(voters, voting="soft", weights=[1, 2, 4]).fit(frame, labels), frame
    )


def test_large_batches_on_several_threads_score_as_small_ones_do():
    frame, labels = customers(2000)
    frame = frame[NUMBERS]
    forest = ensemble.ExtraTreesClassifier(130, random_state=0).fit(frame[:60], labels[:60])
    schema, scorer = served(forest, frame)
    rows = rows_of(typed(frame), schema)
    expected = own_scores(forest, frame)
    with ThreadPoolExecutor(3) as pool:
        sizes = [2000, 0, 1, 3, 2000, 129, 2000]
        for size, scores in zip(sizes, pool.map(lambda size: scorer.score(rows[:size]), sizes), strict=True):
            assert np.array_equal(scores, expected[:size])


def test_a_score_that_overflows_is_bad_input():
    frame, labels = customers()
    model = linear_model.RidgeClassifier().fit(frame[NUMBERS], labels)
    model.coef_ = model.coef_ * 1e290
    _, scorer = served(model, frame[NUMBERS])
    assert scorer.path == "compiled"
    with pytest.raises(InvalidInput, match="no finite score"):
        scorer.score([[3e38, 1.0, 1.0]])
