"""One worker's memory over a million requests, and single predictions beside heavy neighbours. Needs wrk.

python -m benchmarks.soak [--requests 1000000]
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import workloads
from benchmarks.contenders import calibrant_request, empty_database
from benchmarks.load import post_repeatedly, print_table, resident_mb
from benchmarks.scale import beside_predictions
from tests.support.server import Server

ROUND_SECONDS = 10


def memory_by_requests(server, bodies, requests):
    readings, served = [], 0
    while served < requests:
        load = post_repeatedly(server.port, "/predict", bodies, concurrency=32, seconds=ROUND_SECONDS)
        assert load.failures == 0, load
        served += load.requests
        readings.append([served, resident_mb(server.process.pid)])
    return [*readings[: -1 : max(len(readings) // 4, 1)], readings[-1]]


def waits_beside_neighbours(server, rows, bodies):
    path, batch = calibrant_request(rows)
    largest = server.http.build_request("POST", path, json=batch)

    def send_batches():
        for _ in range(10):
            ids = [each["id"] for each in server.http.send(largest).raise_for_status().json()["predictions"]]
        server.http.post("/outcomes", json={"outcomes": [{"id": each, "label": 0} for each in ids]})

    def ask(_):
        server.http.get("/calibration/reliability?strategy=quantile").raise_for_status()

    def ask_for_reports():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, range(40)))

    neighbours = {
        "Batches of 10,000, back to back": send_batches,
        "Eight callers of reliability": ask_for_reports,
    }
    return [[name, beside_predictions(server, work, bodies)[1]] for name, work in neighbours.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    options = parser.parse_args()
    workload = workloads.prepare("boosted", options.folder.absolute())
    rows = workload.rows()
    bodies = [{"features": row} for row in rows]
    with empty_database("SQLite", options.folder.absolute()) as url:
        workload.store_in(url)
        with Server(url) as server:
            print_table(
                ["Beside", "Single predictions' p99 ms"], waits_beside_neighbours(server, rows, bodies)
            )
        with Server(url) as server:
            print_table(["Requests", "Worker MB"], memory_by_requests(server, bodies, options.requests))


if __name__ == "__main__":
    main()
