"""The rows on which a compiled scorer must agree with scikit-learn before it serves."""

import numpy as np

from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import LARGEST_NUMBER, Row, Value
from calibrant.estimators.compiled.plan import Member, Trees
from calibrant.estimators.probes import odd_values

_ROWS = 512
_SPLITS_A_MEMBER = 256
_ODD_SHARE = 0.1


def check_rows(spec: EstimatorSpec, members: list[Member]) -> list[Row]:
    """The probes, then mixtures of all categories, gaps, and numbers on and beside split points."""
    rng = np.random.default_rng(0)
    split_points = _split_points(members, rng)
    columns = []
    for position, feature in enumerate(spec.schema.features):
        usual: list[Value] = list(feature.categories)
        if feature.kind == "number":
            usual += split_points.get(position, [])
        usual = usual or [row[position] for row in spec.probe_rows]
        column = [usual[i % len(usual)] for i in rng.permutation(max(_ROWS, len(usual)))[:_ROWS]]
        if odd := odd_values(feature):
            for turn, row in enumerate(np.flatnonzero(rng.random(_ROWS) < _ODD_SHARE)):
                column[row] = odd[turn % len(odd)]
        columns.append(column)
    return spec.probe_rows + list(map(list, zip(*columns, strict=True)))


def _split_points(members: list[Member], rng: np.random.Generator) -> dict[int, list[float]]:
    """Returns split points by feature. The roots are among them, because every row meets a root."""
    points: dict[int, list[float]] = {}
    for member in members:
        trees = member.body
        if not isinstance(trees, Trees):
            continue
        nodes = np.append(trees.roots[:_SPLITS_A_MEMBER], rng.choice(len(trees.is_leaf), _SPLITS_A_MEMBER))
        for node in nodes[~trees.is_leaf[nodes]]:
            formula = member.columns[trees.column[node]]
            point = formula.input_for(float(trees.threshold[node]))
            if abs(point) < LARGEST_NUMBER:
                beside = np.nextafter(point, [-np.inf, np.inf]).tolist()
                points.setdefault(formula.feature, []).extend([point, *beside])
    return points
