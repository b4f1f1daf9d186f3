"""How much worse than the active version a candidate may be."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GateLimits:
    ece_increase: float  # an absolute difference; the other three are shares of the active version's value
    brier_increase: float
    log_loss_increase: float
    cost_increase: float
    min_positives: int  # a verdict needs this many rows of each class
