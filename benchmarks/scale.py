"""Monitoring, ingestion and serving as one model's history grows. Needs wrk and PostgreSQL.

python -m benchmarks.scale [--rows 100000 1000000 10000000] [--database SQLite]

Every size spreads its labelled rows, with their 18 features, over the same 365 days. Ten million rows take
about 6 GB and a quarter of an hour on each database.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

from benchmarks import workloads
from benchmarks.contenders import empty_database
from benchmarks.load import post_repeatedly, print_table, resident_mb
from calibrant.domain import times
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.serving import load_served
from calibrant.runtime.garbage import collect_garbage_rarely
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.predictions import PredictItem
from calibrant.storage.schema import open_database
from tests.support.server import Server

SPAN = 365 * times.DAY
BACKFILL_ROWS = 200_000
# All but the last lie scattered over the year, among the rows that have their labels already.
BACKFILLS = {
    "In order": {},
    "Shuffled": {},
    "Segmented": {"segmented": True},
    "Last day": {"span": times.DAY},
}
LOAD_SECONDS = 10


def add_history(database, rows, count, prefix, *, labelled, segmented=False, span=SPAN):
    """Evenly over the span up to now. Returns the ids and labels when it does not record them itself."""
    served, rng, start = load_served(database, None), np.random.default_rng(count), times.now() - span
    withheld = []
    for first in range(0, count, MAX_ITEMS):
        numbers = range(first, min(first + MAX_ITEMS, count))
        moments = [start + span * n // count for n in numbers]
        items = [
            PredictItem(
                id=f"{prefix}-{n:09}",
                features=rows[n % len(rows)],
                predicted_at=times.to_datetime(moment),
                segments={"region": n % 10, "channel": n % 3} if segmented else None,
            )
            for n, moment in zip(numbers, moments, strict=True)
        ]
        answers = predict(database, served, items)
        labels = (rng.random(len(items)) < [answer["probability"] for answer in answers]).tolist()
        outcomes = [Observation(i.id, y, None, t) for i, y, t in zip(items, labels, moments, strict=True)]
        if labelled:
            record_outcomes(database, served.model, outcomes)
        else:
            withheld += [{"id": each.id, "label": each.label} for each in outcomes]
    return withheld


def seconds_of(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def health_ms(server, count):
    def after_an_outcome(n):
        flipped = {"id": f"past-{count - 1:09}", "label": n % 2}
        server.http.post("/outcomes", json=flipped).raise_for_status()
        return seconds_of(lambda: server.http.get("/calibration/health").raise_for_status())

    return 1000 * statistics.median(after_an_outcome(n) for n in range(31))


def reliability_ms(server, count):
    def ask():
        reply = server.http.get("/calibration/reliability?window=400d").raise_for_status()
        assert reply.json()["counts"]["labelled"] == count

    return 1000 * statistics.median(seconds_of(ask) for _ in range(5))


def explain_ms(server, bodies):
    """The slowest of three answers about the whole history, and the p99 of single predictions meanwhile."""

    def ask():
        reply = server.http.get("/calibration/explain?window=400d").raise_for_status()
        assert reply.json()["labelled"] > 0

    seconds, p99_ms = zip(*(beside_predictions(server, ask, bodies) for _ in range(3)), strict=True)
    return [1000 * max(seconds), max(p99_ms)]


def from_rows_with_scikit_learn(database):
    with database.read() as connection:
        cursor = connection.connection.cursor()
        cursor.execute("SELECT probability, label FROM cases WHERE label IS NOT NULL")
        probability, label = np.array(cursor.fetchall()).T
    calibration_curve(label, probability, n_bins=15)
    for metric in (brier_score_loss, log_loss, roc_auc_score, average_precision_score):
        metric(label, probability)


def backfill(server, outcomes, bodies):
    """Outcomes a second in requests of the largest size, and the p99 of single predictions meanwhile."""
    requests = [
        json.dumps({"outcomes": outcomes[n : n + MAX_ITEMS]}) for n in range(0, len(outcomes), MAX_ITEMS)
    ]

    def post_all():
        for request in requests:
            assert server.http.post("/outcomes", content=request).json()["recorded"] == MAX_ITEMS

    seconds, p99_ms = beside_predictions(server, post_all, bodies)
    return [len(outcomes) / seconds, p99_ms]


def beside_predictions(server, work, bodies):
    """The seconds that `work` takes, and the p99 in milliseconds of single predictions sent meanwhile."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(seconds_of, work)
        while not working.done():
            body = bodies[len(waits) % len(bodies)]
            waits.append(seconds_of(lambda b=body: server.http.post("/predict", json=b).raise_for_status()))
            time.sleep(0.02)  # without a pause, the quick replies between commits would outvote the slow ones
    return working.result(), 1000 * np.percentile(waits, 99)


def serving_rate(server, bodies):
    load = post_repeatedly(server.port, "/predict", bodies, concurrency=32, seconds=LOAD_SECONDS)
    assert load.failures == 0, load
    return load.rate


def measure(kind, count, workload, folder):
    rows = workload.rows()
    bodies = [{"features": row} for row in rows]
    with empty_database(kind, folder) as url, closing(open_database(url)) as database:
        workload.store_in(url)
        add_history(database, rows, count, "past", labelled=True)
        with Server(url) as server:
            monitoring = [health_ms(server, count), reliability_ms(server, count)]
            monitoring += [1000 * seconds_of(lambda: from_rows_with_scikit_learn(database))]
            megabytes = resident_mb(server.process.pid)
            monitoring += [*explain_ms(server, bodies), megabytes, serving_rate(server, bodies)]
            ingestion = []
            for name, options in BACKFILLS.items():
                late = add_history(database, rows, BACKFILL_ROWS, name, labelled=False, **options)
                if name == "Shuffled":
                    np.random.default_rng(0).shuffle(late)
                ingestion += backfill(server, late, bodies)
    return monitoring, ingestion


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--database", choices=["SQLite", "PostgreSQL"], action="append")
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    options = parser.parse_args()
    collect_garbage_rarely()  # or most of the time goes into making the history
    folder = options.folder.absolute()
    workload = workloads.prepare("trained", folder)
    results = {
        (kind, count): measure(kind, count, workload, folder)
        for kind in options.database or ["SQLite", "PostgreSQL"]
        for count in options.rows
    }
    header = ["Health ms", "Reliability ms", "Rows and scikit-learn ms", "Explain ms", "p99 ms meanwhile"]
    header += ["Server MB", "Predictions/s at 32"]
    print_table(["Database", "Rows", *header], [[*key, *result[0]] for key, result in results.items()])
    header = [heading for name in BACKFILLS for heading in (f"{name}/s", "p99 ms")]
    print_table(["Database", "Rows", *header], [[*key, *result[1]] for key, result in results.items()])


if __name__ == "__main__":
    main()
