"""Labelled cases that an active and a shadow version both scored."""

from dataclasses import dataclass

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints
from calibrant.domain.rows import Rows
from calibrant.domain.tally import LOG_LOSS_CLIP


@dataclass(frozen=True, kw_only=True)
class ShadowedRows(Rows):
    times: Ints
    probabilities: Floats
    actions: Ints  # the rule's, so a held-out case is flagged
    shadow_labels: Bools  # with many classes, its top class may be another
    shadow_probabilities: Floats
    shadow_actions: Ints
    amounts: Floats  # 0 where there is none
    holdout_weights: Floats  # 1 unless held out
    # With many classes: by case, by active and shadow version, the log loss and the squared error over all.
    class_losses: Floats | None = None


def case_losses(probabilities: Floats, labels: Ints) -> Floats:
    """Returns each case's log loss and squared error. A version gives 0 to a class that it lacks."""
    known = np.nan_to_num(probabilities)
    likelihood = (known * (labels[:, None] == np.arange(known.shape[1]))).sum(axis=1)
    squared_error = (known**2).sum(axis=1) - 2 * likelihood + 1
    return np.column_stack([-np.log(np.maximum(likelihood, LOG_LOSS_CLIP)), squared_error])
