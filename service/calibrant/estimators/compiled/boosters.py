"""Translates XGBoost's and LightGBM's trees, from their own files or their scikit-learn classes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from calibrant.domain.arrays import Ints
from calibrant.domain.estimator import Response
from calibrant.estimators.columns import booster_of, library_of, vocabularies_of
from calibrant.estimators.compiled.plan import Choice, Formula, Link, Member, NotCompilable, Op, Step, Trees
from calibrant.estimators.compiled.transformers import Table, as_choice
from calibrant.estimators.formats import lightgbm, xgboost
from calibrant.estimators.formats.trees import Tree

_NUMBER, _ZERO_AS_GAP, _CATEGORY = _READINGS = range(3)  # the ways in which a split can read its column


def booster_member(model: Any, table: Table, response: Response) -> Member:
    translate = _xgboost if library_of(model) == "xgboost" else _lightgbm
    margin, steps, link = translate(model, _coded(table, vocabularies_of(model)))
    return replace(margin.then(*steps), link=link) if response == "predict_proba" else margin


def _coded(table: Table, vocabularies: dict[int, list[Any]]) -> Table:
    """Replaces each category by its place in the model's list. One that is not listed becomes a gap."""
    columns = list(table.columns)
    for position, known in vocabularies.items():
        choice = as_choice(columns[position], np.array(known, dtype=object))
        codes = pd.Index(known, dtype=object).get_indexer(choice.values)
        columns[position] = Choice(choice.code, np.where(codes < 0, np.nan, codes))
    return Table(columns, table.is_sparse)


def _xgboost(model: Any, table: Table) -> tuple[Member, list[Step], Link]:
    booster = booster_of(model)
    learner = xgboost.learner_of(booster)
    if learner["gradient_booster"]["name"] == "gblinear":
        raise NotCompilable("its linear booster has no compiled form")
    if xgboost.has_vector_leaves(learner):
        raise NotCompilable("its trees of several outputs have no compiled form")
    classes, objective = len(model.classes_), learner["objective"]["name"]
    if objective not in (xgboost.SOFTMAX if classes > 2 else xgboost.LOGISTIC):
        raise NotCompilable(f"its objective {objective} has no compiled form")
    # To XGBoost, what a sparse matrix leaves out is a gap and not 0.
    steps = [Step(Op.REPLACE, 0.0, math.nan)] if table.is_sparse else []
    steps.append(Step(Op.TO_FLOAT32))
    if not pd.isna(marker := getattr(model, "missing", None)):
        steps.append(Step(Op.REPLACE, float(np.float32(marker)), math.nan))
    inputs = [formula.then(*steps) for formula in table.formulas()]
    columns, trees = _joined(xgboost.trees_of(learner, xgboost.best_rounds(booster)), inputs, Op.FLOOR)
    margin = Member(columns, trees, xgboost.base_margin(learner), in_float32=True)
    return (margin, [], Link.SOFTMAX) if classes > 2 else (margin, [Step(Op.EXPIT_FLOAT32)], Link.NONE)


def _lightgbm(model: Any, table: Table) -> tuple[Member, list[Step], Link]:
    text = booster_of(model).model_to_string()  # which stops at the best iteration, as predicting does
    header = lightgbm.header_of(text)
    objective, *settings = header.get("objective", "custom").split()
    runs = int(header["num_tree_per_iteration"])
    if objective not in (lightgbm.MANY_CLASSES if runs > 2 else lightgbm.LOGISTIC):
        raise NotCompilable(f"its objective {objective} has no compiled form")
    if "\nis_linear=1" in text:
        raise NotCompilable("its linear trees have no compiled form")
    if vars(model).get("pred_early_stop"):
        raise NotCompilable("stopping a prediction early has no compiled form")
    grown = lightgbm.trees_of(text)
    grown = [tree for run in range(runs) for tree in grown[run::runs]]
    # LightGBM drops the tiniest numbers as it reads a dense row, but takes a sparse row as it is.
    steps = [] if table.is_sparse else [Step(Op.REPLACE_SMALL, lightgbm.ZERO, 0.0)]
    inputs = [formula.then(*steps) for formula in table.formulas()]
    # The base score is part of the first tree's leaves.
    margin = Member(*_joined(grown, inputs, Op.TRUNCATE), np.zeros(runs) if runs > 1 else 0.0)
    link = [Step(Op.DIVIDE, len(grown) // runs)] if "average_output" in header else []  # a random forest
    if objective == "multiclass":
        return margin, link, Link.SOFTMAX
    slope = float(dict(setting.split(":") for setting in settings).get("sigmoid", 1))
    return margin, [*link, Step(Op.MULTIPLY, slope), Step(Op.EXPIT)], Link.NONE


def _joined(grown: list[Tree], inputs: list[Formula], to_code: Op) -> tuple[list[Formula], Trees]:
    """Each input becomes one column for each way of reading it; the scorer computes only those in use."""
    if not grown:
        raise NotCompilable("it has no trees")
    kept = [tree.reachable(len(inputs)) for tree in grown]
    places = [_places(tree, nodes) for tree, nodes in zip(grown, kept, strict=True)]

    def joined(name: str) -> Any:
        return np.concatenate([getattr(tree, name)[nodes] for tree, nodes in zip(grown, kept, strict=True)])

    def children(side: str) -> Ints:
        each = zip(grown, kept, places, strict=True)
        return np.concatenate([place[getattr(tree, side)[nodes]] for tree, nodes, place in each])

    sizes, is_leaf = np.array([len(nodes) for nodes in kept]), joined("left") == -1
    right_codes = {
        int(root + place[node]): codes
        for tree, place, root in zip(grown, places, np.cumsum(sizes) - sizes, strict=True)
        for node, codes in tree.right_codes.items()
        if place[node] >= 0 and tree.left[node] != -1
    }
    reading = np.where(joined("zero_is_gap"), _ZERO_AS_GAP, _NUMBER)
    reading[list(right_codes)] = _CATEGORY
    source = np.where(is_leaf, 0, joined("column"))
    # Codes can be as large as postcodes, so those that some split names are numbered afresh.
    named: list[set[int]] = [set() for _ in inputs]
    for node, codes in right_codes.items():
        named[source[node]].update(codes.tolist())
    listed = [np.array(sorted(codes), np.float64) for codes in named]
    columns: list[Formula] = []
    for formula, known in zip(inputs, listed, strict=True):
        renumber = Step(Op.LOOK_UP, table=np.append(np.arange(len(known)), [np.nan, len(known)]))
        as_category = formula.then(Step(to_code), Step(Op.FIND, table=known), renumber)
        columns += [formula, formula.then(Step(Op.REPLACE_SMALL, lightgbm.ZERO, math.nan)), as_category]
    return columns, Trees(
        sizes=sizes,
        is_leaf=is_leaf,
        left=children("left"),
        right=children("right"),
        column=source * len(_READINGS) + reading,
        threshold=joined("threshold"),
        gaps_go_left=joined("gaps_go_left"),
        value=joined("value"),
        visits=np.ceil(joined("weight")).astype(np.int64),
        category_splits={
            node: np.append(np.isin(listed[source[node]], codes), False)
            for node, codes in right_codes.items()
        },
    )


def _places(tree: Tree, kept: Ints) -> Ints:
    """Each node's place among those kept, else -1. A last entry keeps a leaf's child at -1."""
    places = np.full(len(tree.left) + 1, -1)
    places[kept] = np.arange(len(kept))
    return places
