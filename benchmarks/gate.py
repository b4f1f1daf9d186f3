"""How often the promotion gate refuses each kind of candidate, as a Markdown table.

python -m benchmarks.gate [--runs 1000] [--seed N]
"""

import argparse

import numpy as np
from scipy.special import expit, logit

from calibrant.settings import Settings
from calibrant.stats.calibrators import fit_calibrator
from calibrant.stats.gate import Forecast, compare_costs, compare_probabilities

ROWS = 20_000  # 400 positives at a base rate of 2%, to fit each calibrator and again to gate
COSTS = (1.0, 10.0)
# The log-odds are a sum of four equal signals. A model sees some of them, which gives three an AUC near 0.84.
CENTRE, SIGNAL = -5.2, 0.87
BASELINE = (0, 1, 2)
CANDIDATES = {
    "The same model, calibrated on other rows": (BASELINE, 1.0),
    "Another model, equally good": ((1, 2, 3), 1.0),
    "Odds x1.5": (BASELINE, 1.5),
    "Odds x0.5": (BASELINE, 0.5),
    "A weaker model": ((0, 1), 1.0),
    "Better AUC, odds x2": ((0, 1, 2, 3), 2.0),
}


def draw(random):
    signals = random.normal(0, SIGNAL, (ROWS, 4))
    return signals, random.random(ROWS) < expit(CENTRE + signals.sum(axis=1))


def fitted_model(random, seen):
    def score(signals):
        return expit(signals[:, seen].sum(axis=1))

    signals, labels = draw(random)
    calibrator = fit_calibrator("beta", score(signals), labels, bounded=True)
    return lambda signals: calibrator(score(signals))


def is_refused(baseline, candidate, labels, limits):
    threshold = COSTS[0] / sum(COSTS)
    checks = compare_probabilities(baseline, candidate, labels, limits)
    checks.append(
        compare_costs(Forecast(baseline, threshold), Forecast(candidate, threshold), labels, COSTS, limits)
    )
    return any(check.status == "failed" for check in checks)


def refusal_rates(runs, seed):
    """Every run fits each model afresh, so that the calibrators' own errors count."""
    random, limits = np.random.default_rng(seed), Settings()
    refusals = dict.fromkeys(CANDIDATES, 0)
    for _ in range(runs):
        signals, labels = draw(random)
        baseline = fitted_model(random, BASELINE)(signals)
        forecasts = {seen: fitted_model(random, seen)(signals) for seen in dict(CANDIDATES.values())}
        for name, (seen, odds) in CANDIDATES.items():
            refusals[name] += is_refused(
                baseline, expit(logit(forecasts[seen]) + np.log(odds)), labels, limits
            )
    return {name: count / runs for name, count in refusals.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"| Candidate | Refused in {arguments.runs:,} runs |\n|---|---|")
    for name, rate in refusal_rates(arguments.runs, arguments.seed).items():
        print(f"| {name} | {rate:.1%} |")
