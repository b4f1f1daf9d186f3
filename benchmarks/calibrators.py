"""Each calibrator's held-out log loss on a balanced forest, beside scikit-learn's, as a Markdown table.

python -m benchmarks.calibrators [--seeds 10] [--noise 0.01]
"""

import argparse

import numpy as np

from tests.support.forests import REFERENCE, log_losses

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--noise", type=float, default=0.01, help="the share of labels drawn at random")
    arguments = parser.parse_args()
    runs = [log_losses(seed, arguments.rows, arguments.noise) for seed in range(arguments.seeds)]
    print(f"| Calibrator | Mean log loss | Seeds below {REFERENCE} |\n|---|---|---|")
    for name in runs[0]:
        wins = (
            "" if name == REFERENCE else f"{sum(run[name] < run[REFERENCE] for run in runs)} of {len(runs)}"
        )
        print(f"| {name} | {np.mean([run[name] for run in runs]):.4f} | {wins} |")
