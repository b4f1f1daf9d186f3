"""Teams whose labels depend on the decision."""

import numpy as np

from calibrant.operations.outcomes.record import Observation, record_outcomes
from tests.support.traffic import label, score


def block(database, served, batch, *, holdout=0.0, how="marked", seed=0):
    """Sends the batch, but acts on the flagged cases outside a random hold-out. Returns which those were.

    They are `marked` treated one by one, stay `silent`, or are `reported` negative, as blocking makes them.
    """
    flagged = served.version.calibrator(batch.scores) >= served.version.threshold
    blocked = flagged & (np.random.default_rng(seed).random(len(flagged)) >= holdout)
    score(database, served, batch)
    label(database, served, batch[~blocked])
    if how != "silent":
        said = (None, True) if how == "marked" else (False, None)
        outcomes = [Observation(each, *said, None) for each in batch.ids[blocked].tolist()]
        record_outcomes(database, served.model, outcomes)
    return blocked


def true_cost(batch, flagged, costs=(1, 4)):
    return (costs[0] * (flagged & ~batch.labels) + costs[1] * (~flagged & batch.labels)).mean()
