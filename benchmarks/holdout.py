"""What a 5% hold-out tells of 10,000 cases a day at 3% positives, and what amounts do, as Markdown tables.

python -m benchmarks.holdout [--runs 100] [--seed N]
"""

import argparse

import numpy as np

from calibrant.domain.model import Policy
from tests.support.holdout_simulation import SHARE, Blocking
from tests.support.money_simulation import intervals_hold, warned_days

FLAG_RATES = (0.01, 0.02, 0.03, 0.05, 0.1, 0.2)
# Each stretch is its days, the factor on the flagged cases' odds, and the hold-out's share.
MONTHS = {
    "Calibrated": [(30, 1, SHARE)],
    "Odds doubled among the flagged": [(30, 2, SHARE)],
    "Odds double as the share falls from 20% to 2%": [(15, 1, 0.2), (15, 2, 0.02)],
    "Odds doubled, hold-out begun on day 16": [(15, 2, 0), (15, 2, SHARE)],
}


def print_intervals(rng, runs):
    print(
        "| Month | Flagged | Base rate held | Recall held | Cost held | Base rate's widest side | Its bias |"
    )
    print("|---" * 7 + "|")
    for name, stretches in MONTHS.items():
        for rate in FLAG_RATES:
            holds, widest, bias = Blocking(rate).coverage(rng, runs, stretches)
            held = " | ".join(f"{each:.1%}" for each in holds)
            print(f"| {name} | {rate:.0%} | {held} | {widest[0]:.1%} | {bias[0]:+.1%} |")


def print_detection(rng, runs):
    print("\n| Flagged | Caught in 60 days | By one test of all cases | Median days | Stated | Quiet years |")
    print("|---" * 6 + "|")
    for rate in FLAG_RATES:
        team = Blocking(rate)
        delays, alone = team.delays(rng, runs, 100), team.delays(rng, runs, policy=Policy())
        print(
            f"| {rate:.0%} | {np.mean(delays <= 60):.1%} | {np.mean(alone <= 60):.1%} | "
            f"{np.median(delays):.0f} | {team.stated_delay(rng)} | {team.quiet_years(rng, runs):.1%} |"
        )


def print_money(rng, runs):
    """These draw each case, so they take 2,000 a day, and 20,000 for an interval."""
    print("\n| Spread of log amounts | Loss held | Cost held | Quiet years | Warned in 30 days | In 120 |")
    print("|---" * 6 + "|")
    for spread in (1.0, 1.5, 2.0):
        loss, cost = np.mean([intervals_hold(rng, 20_000, spread) for _ in range(runs)], axis=0)
        quiet = np.mean([not any(warned_days(rng, 365, 2000, spread)) for _ in range(runs)])
        warned = np.maximum.accumulate([warned_days(rng, 120, 2000, spread, 3) for _ in range(runs)], axis=1)
        shares = (loss, cost, quiet, *warned.mean(axis=0)[[29, -1]])
        print(f"| {spread:g} | {' | '.join(f'{each:.0%}' for each in shares)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="Intervals get four times as many.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for table, times in ((print_intervals, 4), (print_detection, 1), (print_money, 1)):
        table(np.random.default_rng(arguments.seed), times * arguments.runs)
