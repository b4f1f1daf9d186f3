"""Labelled cases in which a known slice or segment has other odds than the model gives it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from calibrant.stats.slice_search import Column

REGIONS = [f"region-{number}" for number in range(8)]


@dataclass
class Cases:
    values: dict
    probability: np.ndarray
    days: np.ndarray
    random: np.random.Generator

    @property
    def columns(self):
        return [Column(name, values, is_segment=name == "region") for name, values in self.values.items()]

    @property
    def planted(self):
        """A tenth of the cases."""
        return (self.values["channel"] == "pos") & (self.values["age"] >= 45)

    def truth(self, shift):
        return expit(logit(self.probability) + shift)

    def labels(self, shift=0.0):
        return self.random.random(len(self.days)) < self.truth(shift)


def draw_cases(seed, rows=20_000, days=30):
    """About 10% are positive."""
    random = np.random.default_rng(seed)
    values = {
        "age": random.integers(18, 63, rows).astype(float),
        "channel": random.choice(["pos", "web", "app", "phone"], rows).astype(object),
        "amount": random.lognormal(4, 1, rows).round(2),
        "income": np.where(random.random(rows) < 0.1, np.nan, random.normal(50, 10, rows)),
        "visits": random.poisson(3, rows).astype(float),
        "plan": random.choice(["free", "plus", None], rows),
        "region": random.choice(REGIONS, rows).astype(object),
    }
    log_odds = -2.55 + 0.7 * (np.log(values["amount"]) - 4) + 0.02 * (values["age"] - 40)
    log_odds += 0.3 * (values["visits"] - 3) + 0.2 * (values["channel"] == "web")
    return Cases(values, expit(log_odds), np.sort(random.integers(0, days, rows)), random)
