"""What tracking and a weekly refit gain over never recalibrating, as Markdown tables.

python -m benchmarks.tracking [--seeds 3] [--quiet-years 0]

The tracker's constants were chosen on the two real streams, and on simulated years with seeds from 100.
"""

import argparse

import numpy as np
from sklearn.metrics import log_loss

from calibrant.analysis.tracking.review import Review
from calibrant.analysis.tracking.step import next_step
from calibrant.domain.times import DAY
from calibrant.stats.tracking import Filters
from tests.support.shared_data import FOLDER
from tests.support.tracking import (
    DAYS,
    SHIFTS,
    backtest_of,
    bank,
    daily_labels,
    first_days,
    flights,
    simulated,
)

DELAYS = (1, 7, 30)
QUIET = ("Steady", "Daily shocks, sd 0.3")


def row(name, streams):
    """Each figure is the mean over the streams."""
    reports = [[backtest_of(stream, delay) for stream in streams] for delay in DELAYS]
    tracking, weekly = (
        100 * np.array([[getattr(each, strategy).log_loss_change for each in years] for years in reports])
        for strategy in ("tracking", "weekly_refit")
    )
    truth = ""
    if streams[0].truth is not None:
        gains = [
            log_loss(each.label, each.truth) / log_loss(each.label, each.probability) for each in streams
        ]
        truth = f"{100 * (np.mean(gains) - 1):+.2f}"
    cells = [", ".join(f"{mean:+.2f}" for mean in each.mean(axis=1)) for each in (tracking, weekly)]
    versions = ", ".join(f"{np.mean([each.tracking.versions for each in years]):.0f}" for years in reports)
    print(f"| {name} | {' | '.join(cells)} | {truth} | {tracking.max():+.2f} | {versions} |", flush=True)


def makes_a_version(stream):
    """Asks the tracker daily. A whole backtest takes ten times as long, and only adds reasons to pause."""
    labels, filters = daily_labels(stream.day, stream.probability, stream.label), Filters()
    reviews = (Review(first_days(labels, today), None, None) for today in range(1, DAYS))
    return any(next_step(each, None, len(each.labels.days) * DAY, filters) for each in reviews)


def quiet_years(years):
    print(f"\n| Stream | Years with a version, of {years}, with labels a day late |\n|---|---|")
    for name in QUIET:
        print(
            f"| {name} | {sum(makes_a_version(simulated(name, seed)) for seed in range(years))} |", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, default=3, help="simulated years for each row; 0 skips the table"
    )
    parser.add_argument("--quiet-years", type=int, default=0, help="steady years in which to count versions")
    arguments = parser.parse_args()
    if arguments.seeds:
        print("| Stream | Tracking | Weekly refit | Knowing the truth | Tracking at worst | Versions |")
        print("|---|---|---|---|---|---|")
        row("Bank marketing", [bank(FOLDER / "bank-full.csv.gz")])
        row("Flights", [flights()])
        for name in SHIFTS:
            row(name, [simulated(name, seed) for seed in range(arguments.seeds)])
    if arguments.quiet_years:
        quiet_years(arguments.quiet_years)
