"""What a fitted rule costs on log-normal amounts, beside the best rule and the best single threshold.

python -m benchmarks.amounts [--seeds 20] [--rows 50000]
"""

import argparse
from dataclasses import replace

import numpy as np

from tests.support.amounts import BY_AMOUNT, realised_costs

RULES = {
    "Costs per amount": BY_AMOUNT,
    "With a sweep": replace(BY_AMOUNT, sweep=True),
    "With review": replace(BY_AMOUNT, review_cost=3),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rows", type=int, default=50_000, help="how many the rule is fitted on")
    arguments = parser.parse_args()
    print(
        "| Rule | Cost per case | Over the best rule: mean, worst | Against the best threshold: mean, worst |"
    )
    print("|---|---|---|---|")
    for name, rule in RULES.items():
        runs = [realised_costs(rule, seed, arguments.rows) for seed in range(arguments.seeds)]
        own, *others = np.transpose(runs)
        ratios = (f"{(own / each - 1).mean():+.2%}, {(own / each - 1).max():+.2%}" for each in others)
        print(f"| {name} | {own.mean():.3f} | {' | '.join(ratios)} |")
