"""How many decisions a broken input changes."""

from collections.abc import Callable, Sequence

import numpy as np

from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.features import Feature, Row, Value
from calibrant.domain.inputs import Symptom
from calibrant.stats.inputs.symptoms import Values

_TRIALS = 3000  # which pins a share of 1% to within a fifth of itself


def share_moved(
    rows: Sequence[Row],
    position: int,
    feature: Feature,
    symptom: Symptom,
    draws: Sequence[Value],
    decide: Callable[[list[Row]], Bools | Ints],
) -> float:
    """The share of `rows` whose decision changes when the broken values are drawn from the fit rows."""
    values = Values(feature, [row[position] for row in rows])
    # Where the unit has changed or the value is stuck, any value may be wrong.
    broken = (
        values.missing if symptom == "missing" else values.unseen if symptom == "unseen" else ~values.missing
    )
    chosen = [rows[at] for at in np.flatnonzero(broken).tolist()]
    if not chosen or not draws:
        return 0.0
    repeats = min(-(-_TRIALS // len(chosen)), len(draws))
    turns = np.random.default_rng(0).permutation(len(chosen))
    mended = [
        [*row[:position], draws[(turn + again * len(draws) // repeats) % len(draws)], *row[position + 1 :]]
        for again in range(repeats)
        for turn, row in zip(turns.tolist(), chosen, strict=True)
    ]
    changed = decide(mended).reshape(repeats, -1) != decide(chosen)
    return float(changed.mean() * len(chosen) / len(rows))
