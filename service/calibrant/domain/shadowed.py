"""Labelled cases that an active and a shadow version both scored."""

from dataclasses import dataclass

from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.rows import Rows


@dataclass(frozen=True, kw_only=True)
class ShadowedRows(Rows):
    times: Ints
    probabilities: Floats
    actions: Ints  # the rule's, so a held-out case is flagged
    shadow_probabilities: Floats
    shadow_actions: Ints
    amounts: Floats  # 0 where there is none
    holdout_weights: Floats  # 1 unless held out
