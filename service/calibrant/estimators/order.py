"""Whether a file's columns come in the order that an estimator of bare arrays was fitted on."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.tree._tree import Tree

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.estimator import Scorer
from calibrant.domain.features import FeatureSchema, Row
from calibrant.errors import InvalidInput
from calibrant.estimators.columns import ColumnUse, booster_of, column_uses, library_of
from calibrant.estimators.formats.xgboost import has_vector_leaves, learner_of
from calibrant.estimators.parts import parts_of

_ROWS_A_CLASS = 1000
_FEWEST_A_CLASS = 10
_SPLITS_FOR_A_SPREAD = 8
_NODES_A_TREE = 2000
_MISFIT = 1.5  # in logarithms: of the standard deviations between the centres, and of the spreads' ratio
_MOST_SWAPS = 400
_SEARCH_SECONDS = 20  # reached only by slow estimators, such as a large SVM
_CLEAR_GAIN = 0.02  # in AUC
_EVIDENCE = 3.0  # standard errors

_Score = Callable[[list[Row]], Floats]
Summary = tuple[float, float]  # a column's centre and spread as the estimator saw it; an unknown spread is 0


def likelier_order(
    estimator: Any, schema: FeatureSchema, scorer: Scorer, rows: list[Row], classes: Bools | Ints
) -> tuple[list[str], str] | None:
    """An order of the features that the rows speak for, with the reason; None if the given one stands."""
    numbers = [place for place, feature in enumerate(schema.features) if feature.kind == "number"]
    if len(numbers) < 2:
        return None
    score, labels = _as_two_classes(scorer, classes)
    random = np.random.default_rng(0)
    sides = [random.permutation(np.flatnonzero(side))[:_ROWS_A_CLASS] for side in (labels, ~labels)]
    drawn = np.concatenate(sides)
    cells, labels = np.array([rows[row] for row in drawn], dtype=object), labels[drawn]
    given, names = np.arange(len(schema.features)), np.array(schema.names, dtype=object)
    uses = [use for use in column_uses(estimator) if use.is_read]
    sample = rows[:: 1 + len(rows) // 5000]
    values = np.array([[row[place] for place in numbers] for row in sample], np.float64)

    misfit = np.where(np.eye(len(given)), 0.0, np.inf)  # categories stay where they are
    misfit[np.ix_(numbers, numbers)] = _misfits(_remembered([uses[i] for i in numbers]), values)
    matched = _match(misfit)
    can_rank = min(map(len, sides)) >= _FEWEST_A_CLASS
    if (matched != given).any() and not (
        can_rank and _is_clearly_better(score, cells, labels, given, matched)
    ):
        return names[matched].tolist(), "the means or split points that it learnt fit other columns"
    if not can_rank:
        return None
    # One half chooses the order and the other judges it, or some order would always win by luck.
    best = _climb(score, cells[::2], labels[::2], misfit)
    if (best != given).any() and _is_clearly_better(score, cells[1::2], labels[1::2], best, given):
        before, after = (_auc(score, cells[1::2], labels[1::2], order) for order in (given, best))
        return names[best].tolist(), f"another order lifts its AUC from {before:.2f} to {after:.2f}"
    return None


def _as_two_classes(scorer: Scorer, classes: Bools | Ints) -> tuple[_Score, Bools]:
    """Many classes are judged by how well the commonest is told from the rest."""
    if classes.dtype == np.bool_:
        return scorer.score, classes.astype(np.bool_)
    commonest = np.bincount(classes).argmax()
    return lambda rows: scorer.score(rows)[:, commonest], classes == commonest


def _remembered(uses: list[ColumnUse]) -> list[Summary | None]:
    steps = {id(step): step for use in uses for step, _ in use.readers}
    summaries = {key: _summaries(step) for key, step in steps.items()}
    found = ([summaries[id(step)].get(place) for step, place in use.readers] for use in uses)
    return [max(filter(None, each), key=lambda summary: summary[1] > 0, default=None) for each in found]


def _summaries(step: Any) -> dict[int, Summary]:
    """Returns the centre and spread that a fitted step holds for each column, by position."""
    known = vars(step)
    centres = known.get("mean_", known.get("center_"))
    if centres is not None and known.get("scale_") is not None:
        spreads = step.scale_
    elif "theta_" in known:
        centres, spreads = step.theta_.mean(axis=0), np.sqrt(step.var_.mean(axis=0))
    elif "data_range_" in known:  # a sample spans some five standard deviations
        centres, spreads = step.data_min_ + step.data_range_ / 2, step.data_range_ / 5
    elif "statistics_" in known and step.strategy in ("mean", "median"):
        centres, spreads = step.statistics_, np.zeros(len(step.statistics_))
    else:
        splits = pd.DataFrame(_split_points(step), columns=["place", "point"], dtype=np.float64)
        # A split that only parts gaps from values lies at infinity.
        points = splits[splits["point"].abs() < 1e30].groupby("place")["point"]
        centres, spreads = points.mean(), points.std().where(points.nunique() >= _SPLITS_FOR_A_SPREAD, 0)
    table = pd.DataFrame({"centre": centres, "spread": spreads}).dropna()
    return {int(place): (centre, spread) for place, centre, spread in table.itertuples()}


def _split_points(step: Any) -> Iterator[tuple[int, float]]:
    if (booster := booster_of(step)) is not None:
        is_xgboost = library_of(step) == "xgboost"
        if is_xgboost and ("gblinear" in booster.save_config() or has_vector_leaves(learner_of(booster))):
            return  # XGBoost lists the nodes of neither
        nodes = booster.trees_to_dataframe()
        names, points = ("Feature", "Split") if is_xgboost else ("split_feature", "threshold")
        places = nodes[names].astype(str).str.extract(r"(\d+)$")[0]
        yield from zip(
            *(pd.to_numeric(each, errors="coerce") for each in (places, nodes[points])), strict=True
        )
    elif hasattr(step, "_bin_mapper"):
        if step.is_categorical_ is None:  # otherwise it has put its columns in an order of its own
            for place, edges in enumerate(step._bin_mapper.bin_thresholds_):
                yield from ((place, edge) for edge in edges)
    elif not hasattr(step, "estimators_features_"):  # bagged trees each number their own choice of columns
        for tree in parts_of(step):
            if isinstance(tree, Tree):
                splits = np.flatnonzero(tree.feature >= 0)[:: 1 + tree.node_count // _NODES_A_TREE]
                yield from zip(tree.feature[splits], tree.threshold[splits], strict=True)


def _misfits(remembered: list[Summary | None], values: Floats) -> Floats:
    """How unlike what the estimator remembers of each input (rows) each of the file's columns is."""
    frame = pd.DataFrame(values)
    means, spreads = frame.mean().fillna(0).to_numpy(), frame.std().fillna(0).to_numpy()
    misfit = np.full((len(remembered), len(remembered)), _MISFIT / 3)
    for place, summary in enumerate(remembered):
        if summary is not None:
            centre, spread = summary
            misfit[place] = np.log1p(np.abs(centre - means) / np.maximum(np.maximum(spread, spreads), 1e-300))
            if spread > 0:
                misfit[place] += np.abs(np.log(spread) - np.log(np.maximum(spreads, 1e-300)))
    misfit[:, spreads == 0] = _MISFIT / 3  # a constant or empty column shows nothing
    return misfit


def _match(misfit: Floats) -> Ints:
    """For each input, the column that fits it: its own, unless some fits another far better."""
    given = np.arange(len(misfit))
    # A column moves only for a clear gain, so like columns keep their places.
    best: Ints = linear_sum_assignment(misfit - np.eye(len(given)) * _MISFIT / 3)[1]
    own, new, moved = misfit[given, given], misfit[given, best], best != given
    return best if (own > _MISFIT).any() and new[moved].sum() < own[moved].sum() / 3 else given


def _climb(score: _Score, cells: np.ndarray, labels: Bools, misfit: Floats) -> Ints:
    """Keeps each swap of two columns that raises the AUC, unless what the estimator remembers rules it out.

    On rows that have drifted, a wrong order can win merely by silencing a feature that now misleads.
    """
    best = given = np.arange(cells.shape[1])
    highest, deadline = _auc(score, cells, labels, best), time.monotonic() + _SEARCH_SECONDS
    own = misfit[given, given]
    plausible = misfit + misfit.T < own[:, None] + own + _MISFIT / 3
    pairs = np.random.default_rng(0).permutation(np.argwhere(np.triu(plausible, 1)))
    untried = len(pairs)
    for pair in np.resize(pairs, (_MOST_SWAPS, 2)):
        if not untried or time.monotonic() > deadline:
            break
        order = best.copy()
        order[pair] = best[pair[::-1]]
        untried -= 1
        if (auc := _auc(score, cells, labels, order)) > highest + _CLEAR_GAIN / 10:
            best, highest, untried = order, auc, len(pairs)
    return best


def _placements(score: _Score, cells: np.ndarray, labels: Bools, order: Ints) -> tuple[Floats, Floats]:
    """Each positive's share of negatives below it, and each negative's of positives above (DeLong 1988)."""
    try:
        scores = score(cells[:, order].tolist())
    except InvalidInput:  # such as a gap in a column that takes none
        return np.zeros(labels.sum()), np.zeros((~labels).sum())
    ranks = rankdata(scores)
    below = [(ranks[side] - rankdata(scores[side])) / (~side).sum() for side in (labels, ~labels)]
    return below[0], 1 - below[1]


def _auc(score: _Score, cells: np.ndarray, labels: Bools, order: Ints) -> float:
    return float(_placements(score, cells, labels, order)[0].mean())


def _is_clearly_better(score: _Score, cells: np.ndarray, labels: Bools, order: Ints, than: Ints) -> bool:
    ours, theirs = (_placements(score, cells, labels, each) for each in (order, than))
    gains = [own - other for own, other in zip(ours, theirs, strict=True)]
    error = np.sqrt(sum(gain.var(ddof=1) / len(gain) for gain in gains))
    return bool(gains[0].mean() > max(_CLEAR_GAIN, _EVIDENCE * error))
