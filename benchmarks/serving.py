"""Calibrant beside other servers, in turn, on the same models and rows. Needs wrk and PostgreSQL.

python -m benchmarks.serving [--seconds 6] [--rounds 1] [--workload forest] [--only Calibrant]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.contenders import CONTENDERS
from benchmarks.load import post_repeatedly, print_table, resident_mb

BATCH_ROWS = 1000
HEADER = ["Server", "Requests/s at 1", "p50 ms", "p99 ms", "MB", "Requests/s at 32", "p50 ms", "p99 ms", "MB"]


def measure(server, workload, seconds):
    rows = workload.rows()
    if server.scores:
        scores = server.scores(server.post(rows[:20]))
        tolerance = 1e-6 if workload.name == "xgboost" else 1e-9  # XGBoost computes in float32
        np.testing.assert_allclose(scores, workload.expected_scores(20), atol=tolerance, rtol=0)

    def run(size, concurrency, duration):
        requests = [server.request(rows[start : start + size]) for start in range(0, len(rows), size)]
        bodies = [body for _, body in requests]
        load = post_repeatedly(server.port, requests[0][0], bodies, concurrency=concurrency, seconds=duration)
        assert load.failures == 0, load
        server.post(rows[:1])  # waits behind whatever the load left queued
        return load

    figures = []
    for concurrency in (1, 32):
        run(1, concurrency, 2)  # adaptive batching has to learn the load
        load = run(1, concurrency, seconds)
        figures += [load.rate, load.p50_ms, load.p99_ms, resident_mb(server.pid)]
    return [*figures, run(BATCH_ROWS, 1, max(seconds // 2, 1)).rate * BATCH_ROWS if server.scores else np.nan]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=1, help="Take turns this often, and report medians.")
    parser.add_argument("--workload", choices=workloads.NAMES, action="append")
    parser.add_argument("--only", action="append", help="Run the servers whose name contains this.")
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    options = parser.parse_args()
    folder = options.folder.absolute()
    for name in options.workload or workloads.NAMES:
        workload = workloads.prepare(name, folder)
        runs = {title: [] for title in CONTENDERS if any(part in title for part in options.only or [""])}
        for title in [*runs] * options.rounds:
            with CONTENDERS[title](workload, folder) as server:
                runs[title].append(measure(server, workload, options.seconds))
        table = [[title, *np.median(figures, axis=0)] for title, figures in runs.items()]
        print(f"### {name}\n")
        print_table([*HEADER, "Batch rows/s"], table)


if __name__ == "__main__":
    main()
