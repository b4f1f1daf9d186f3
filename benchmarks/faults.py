"""Kills the server at random moments under mixed load, on each database, and checks what was acknowledged.

python -m benchmarks.faults [--kills 50] [--seed 0]
"""

import argparse
import tempfile

from tests.support.crashes import survive_kills
from tests.support.postgres import Cluster


def report(name, database_url, kills, seed):
    load = survive_kills(database_url, kills, seed=seed)  # raises if anything is lost, doubled or miscounted
    outcomes = sum(map(len, load.reports.values()))
    print(f"| {name} | {kills} | {len(load.cut_off):,} | {len(load.answers):,} | {outcomes:,} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Database | SIGKILLs | Requests cut off | Predictions verified | Outcomes verified |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        report("SQLite", f"sqlite:///{folder}/calibrant.db", options.kills, options.seed)
    with Cluster(durable=True) as cluster:
        report("PostgreSQL", cluster.new_database(), options.kills, options.seed)


if __name__ == "__main__":
    main()
