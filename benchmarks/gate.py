"""How often the promotion gate refuses each kind of candidate, as Markdown tables.

python -m benchmarks.gate [--runs 1000] [--blocking-runs 200] [--seed N]
"""

import argparse

from tests.support.gate_simulation import (
    BLOCKING,
    BLOCKING_COSTS,
    blocking_candidates,
    pass_rates,
    refusal_rates,
)


def print_blocking(runs, seed):
    candidates = blocking_candidates(BLOCKING_COSTS)
    columns = [
        pass_rates(runs, seed, candidates, rows=rows, holdout=holdout, costs=BLOCKING_COSTS)
        for rows, holdout in BLOCKING.values()
    ]
    print(f"\n| Candidate, passed in {runs:,} runs | True cost | {' | '.join(BLOCKING)} |")
    print("|---" * (2 + len(columns)) + "|")
    for name, (*_, cost) in candidates.items():
        print(f"| {name} | {cost - 1:+.0%} | {' | '.join(f'{column[name]:.1%}' for column in columns)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--blocking-runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"| Candidate | Refused in {arguments.runs:,} runs |\n|---|---|")
    for name, rate in refusal_rates(arguments.runs, arguments.seed).items():
        print(f"| {name} | {rate:.1%} |")
    print_blocking(arguments.blocking_runs, arguments.seed)
