"""XGBoost's JSON and UBJSON files."""

import json
from typing import Any

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.estimators.formats.base import NativeModel
from calibrant.estimators.formats.trees import Tree

LOGISTIC = ("binary:logistic", "reg:logistic")
SOFTMAX = ("multi:softprob", "multi:softmax")


class Model(NativeModel):
    format = package = "xgboost"
    title = "XGBoost"
    saved_with = "save_model('model.json')"

    def __init__(self, content: bytes) -> None:
        self.booster = booster = self.library().Booster({"nthread": 1}, model_file=bytearray(content))
        booster.set_param({"nthread": 1})
        super().__init__(content, booster.num_features(), booster.feature_names)
        learner = json.loads(booster.save_config())["learner"]
        self._read_objective(learner)
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        if not self._is_linear:
            for tree in trees_of(learner_of(booster)):
                tree.reachable(self.n_features_in_)
                self.unnamed_codes |= {int(tree.column[node]) for node in tree.right_codes}
        listed = categories_of(booster)
        self.categories = {position: known for position, known in listed.items() if known is not None}
        self.unnamed_codes |= {i for i, kind in enumerate(booster.feature_types or ()) if kind == "c"}
        self.unnamed_codes -= self.categories.keys()

    def _read_objective(self, learner: dict[str, Any]) -> None:
        objective, shape = learner["objective"]["name"], learner["learner_model_param"]
        self.classes_ = np.arange(max(int(shape["num_class"]), 2))
        if int(shape["num_target"]) > 1:
            raise self.not_classifier("several targets")
        is_regressor = "regressor" in (self.booster.attr("scikit_learn") or "")
        if is_regressor or objective not in (*LOGISTIC, *SOFTMAX, "binary:logitraw"):
            raise self.not_classifier(f"the objective {objective}")
        if objective == "binary:logitraw":
            self.response = "decision_function"
        if objective == "multi:softmax":  # the same model, which would answer with the top class alone
            self.booster.set_param({"objective": "multi:softprob"})

    def respond(self, columns: list[Any]) -> Floats:
        table = np.column_stack(columns)
        if self._is_linear:  # which has neither rounds to leave out nor prediction in place
            answer = self.booster.predict(self.library().DMatrix(table, nthread=1), validate_features=False)
        else:
            rounds = (0, best_rounds(self.booster))
            answer = self.booster.inplace_predict(table, iteration_range=rounds, validate_features=False)
        return np.asarray(answer, np.float64).reshape(len(table), -1)


def best_rounds(booster: Any) -> int:
    """Early stopping leaves the later rounds in the file, and XGBClassifier does not use them."""
    best = booster.attr("best_iteration")
    return int(booster.num_boosted_rounds() if best is None else int(best) + 1)


def categories_of(booster: Any) -> dict[int, list[Any] | None]:
    """The categories that XGBoost 3.1 and later keep, by column. A list that cannot be trusted is None."""
    if "c" not in (booster.feature_types or ()):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    found: dict[int, list[Any] | None] = {}
    for position, (_, known) in enumerate([] if stored.empty() else stored.to_arrow()):
        if known is not None:
            # XGBoost measures each name in characters and cuts it in bytes, which garbles all but ASCII.
            is_garbled = known.type == "string" and not known.buffers()[-1].to_pybytes().isascii()
            found[position] = None if is_garbled else known.to_pylist()
    return found


def learner_of(booster: Any) -> dict[str, Any]:
    learner: dict[str, Any] = json.loads(booster.save_raw("json"))["learner"]
    return learner


def has_vector_leaves(learner: dict[str, Any]) -> bool:
    return any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in _model_of(learner)["trees"])


def _model_of(learner: dict[str, Any]) -> Any:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def base_margin(learner: dict[str, Any]) -> float | Floats:
    """What the trees add to. The file holds a probability, or many classes' margins; since 3.1 in a list."""
    shape = learner["learner_model_param"]
    stored = np.array(shape["base_score"].strip("[]").split(","), np.float32)
    if (classes := int(shape["num_class"])) > 2:
        return np.broadcast_to(stored, classes).astype(np.float64)
    probability = stored[0]
    return float(np.float32(-np.log(float(np.float32(1) / probability - np.float32(1)))))


def trees_of(learner: dict[str, Any], rounds: int | None = None) -> list[Tree]:
    """The trees of the first rounds, class by class. A forest's round has many, and DART weighs each."""
    booster, model = learner["gradient_booster"], _model_of(learner)
    trees = model["trees"] if rounds is None else model["trees"][: model["iteration_indptr"][rounds]]
    weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * len(trees)
    by_class = sorted(range(len(trees)), key=model["tree_info"].__getitem__)
    return [_tree(trees[at], weights[at]) for at in by_class]


def _tree(tree: dict[str, Any], weight: float) -> Tree:
    numbers = np.array(tree["split_conditions"], np.float32)  # a split's threshold, or a leaf's value
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    return Tree(
        left=np.array(tree["left_children"]),
        right=np.array(tree["right_children"]),
        column=np.array(tree["split_indices"]),
        # XGBoost sends a float32 left only if it is less, so the one before is the last to go left.
        threshold=np.nextafter(numbers, np.float32(-np.inf)).astype(np.float64),
        gaps_go_left=np.array(tree["default_left"], bool),
        value=(numbers * np.float32(weight)).astype(np.float64),
        weight=np.array(tree.get("sum_hessian", numbers), np.float64),
        zero_is_gap=np.zeros(len(numbers), bool),
        right_codes={
            node: np.array(tree["categories"][at : at + size], np.int64) for node, at, size in spans
        },
    )
