"""Predictions during a backfill, and a scrape and the overview with many models.

python -m benchmarks.operation backfill URL [--build] [--rows 10000000]
python -m benchmarks.operation models URL [--build] [--models 200]

`--build` fills an empty database. One day's cases go through the product, and SQL copies them and their sums
to the rest of a year. Ten million rows take about 6 GB, and hold the unlabelled cases for five runs.
"""

import argparse
import statistics
from contextlib import closing
from pathlib import Path

import numpy as np
from sqlalchemy import Text, delete, func, insert, literal, select, text

from benchmarks import workloads
from benchmarks.load import print_table
from benchmarks.scale import backfill, seconds_of
from calibrant.domain import times
from calibrant.domain.times import DAY, HOUR
from calibrant.operations.monitoring.inputs import summarise_all_inputs
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.base import MAX_ITEMS
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import cases, registry, tables
from calibrant.storage.database import Database
from calibrant.storage.schema import open_database, upgrade_schema
from tests.support.models import store_model
from tests.support.server import Server

DAYS, RUNS = 365, 5
ONE_IN = 20  # of a day's cases await each kind of backfill
CASES_A_DAY = 24  # of each of the many models


def add_first_day(database, served, inputs, *, withheld=(), span=DAY):
    start, rng = times.floor_to(times.now(), DAY) - DAYS * DAY, np.random.default_rng(served.model.id)
    for first in range(0, len(inputs), MAX_ITEMS):
        numbers = range(first, min(first + MAX_ITEMS, len(inputs)))
        moments = [start + span * n // len(inputs) for n in numbers]
        items = [
            PredictItem(id=case_id(0, n), predicted_at=times.to_datetime(moment), **inputs[n])
            for n, moment in zip(numbers, moments, strict=True)
        ]
        labels = rng.random(len(items)) < [each["probability"] for each in predict(database, served, items)]
        outcomes = [
            Observation(case_id(0, n), label, None, moment)
            for n, label, moment in zip(numbers, labels.tolist(), moments, strict=True)
            if n not in withheld
        ]
        record_outcomes(database, served.model, outcomes)


def case_id(day, number):
    return f"{day:03}-{number:06}"


def copy_first_day(database):
    with database.read() as connection:
        last = connection.scalar(select(func.max(tables.cases.c.seq)))

    def copy(connection, table, where, day, moved, **changed):
        changed |= {name: table.c[name] + day * DAY for name in moved}
        columns = [column for column in table.c if column.name != "seq"]
        rows = select(*(changed.get(column.name, column) for column in columns)).where(where)
        connection.execute(insert(table).from_select(columns, rows.order_by(*table.primary_key)))

    def copy_sums(connection, table, moved):
        first = table.c[moved[0]] < connection.scalar(select(func.min(table.c[moved[0]]))) + DAY
        for day in range(1, DAYS):
            copy(connection, table, first, day, moved)

    row = tables.cases.c
    for day in range(1, DAYS):
        changed = {
            "id": literal(f"{day:03}") + func.substr(row.id, 4, type_=Text),
            "reports": func.replace(
                row.reports, row.observed_at.cast(Text), (row.observed_at + day * DAY).cast(Text)
            ),
        }
        moved = ("predicted_at", "observed_at", "first_labelled_at")
        database.write(lambda c, d=day, m=moved, x=changed: copy(c, tables.cases, row.seq <= last, d, m, **x))
    database.write(lambda connection: copy_sums(connection, tables.rollups, ("start",)))
    database.write(lambda connection: copy_sums(connection, tables.feed_days, ("day", "newest")))
    if not database.is_sqlite:
        database.write(lambda connection: connection.execute(text("ANALYZE")))


def awaiting(per_day):
    """The numbers of a day's unlabelled cases: a run at its end, and single ones all through it."""
    count = per_day // ONE_IN
    return range(per_day - count, per_day), range(0, count * (ONE_IN - 1), ONE_IN - 1)


def build_backfill(database, options):
    workload, per_day = workloads.prepare("trained", options.folder.absolute()), -(-options.rows // DAYS)
    workload.store_in(options.url)
    served, rows = load_served(database, None), workload.rows()
    inputs = [{"features": rows[n % len(rows)]} for n in range(per_day)]
    add_first_day(database, served, inputs, withheld={n for each in awaiting(per_day) for n in each})
    copy_first_day(database)
    summarise_all_inputs(database, served.model)


def build_models(database, options):
    for number in range(options.models):
        scores = np.random.default_rng(number).beta(1, 6, CASES_A_DAY).tolist()
        served = store_model(database, f"model-{number}")
        add_first_day(database, served, [{"score": score} for score in scores], span=4 * HOUR)
    copy_first_day(database)


def measure_backfill(database, options):
    together, apart = awaiting(-(-options.rows // DAYS))
    with database.read() as connection:
        model, days = registry.get_model(connection, None), DAYS // RUNS
        firsts = [cases.find_case(connection, model.id, case_id(n * days, together[0])) for n in range(RUNS)]
        run = [each.label for each in firsts].index(None)
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        size = connection.scalar(
            text(pages if database.is_sqlite else "SELECT pg_database_size(current_database())")
        )
    print(f"{size / options.rows:.0f} bytes a case, with indexes and rollups. Run {run + 1} of {RUNS}.")
    rng = np.random.default_rng(run)
    ids = {
        "In order": [case_id(day, n) for day in range(run * days, (run + 1) * days) for n in together],
        "Shuffled": rng.permutation(
            [case_id(day, n) for day in range(DAYS) for n in apart[run::RUNS]]
        ).tolist(),
    }
    bodies = [{"features": row} for row in workloads.prepare("trained", options.folder.absolute()).rows()]
    with Server(options.url) as server:
        server.http.post("/predict", json=bodies[0]).raise_for_status()
        rows = []
        for name, chosen in ids.items():
            outcomes = [{"id": each, "label": rng.random() < 0.25} for each in chosen]
            whole_requests = len(outcomes) // MAX_ITEMS * MAX_ITEMS
            rows.append([name, whole_requests, *backfill(server, outcomes[:whole_requests], bodies)])
    print_table(["Backfill", "Outcomes", "Outcomes/s", "p99 ms of /predict"], rows)


def measure_models(database, options):
    def ms(server, path):
        return 1000 * seconds_of(lambda: server.http.get(path).raise_for_status())

    def after_traffic(server, path):
        for number in range(options.models):
            body = {"model": f"model-{number}", "score": 0.1}
            server.http.post("/predict", json=body).raise_for_status()
        return ms(server, path)

    database.write(lambda connection: connection.execute(delete(tables.results)))
    with Server(options.url) as server:
        print(f"The first scrape, with no stored result, took {ms(server, '/metrics'):,.0f} ms.")
        while "calibrant_unjudged_models 0.0" not in server.http.get("/metrics").raise_for_status().text:
            pass  # each scrape judges a few more, and the rest of the table is of all the models
        paths = {path: [statistics.median(ms(server, path) for _ in range(3))] for path in ("/metrics", "/")}
        for path, row in paths.items():
            row.append(statistics.median(after_traffic(server, path) for _ in range(3)))
    for path, row in paths.items():
        with Server(options.url) as server:
            row.append(ms(server, path))
    header = ["Path", "Nothing changed, ms", "All changed, ms", "First after a restart, ms"]
    print_table(header, [[path, *row] for path, row in paths.items()])


def main():
    jobs = {"backfill": (build_backfill, measure_backfill), "models": (build_models, measure_models)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("url")
    parser.add_argument("--build", action="store_true")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    options = parser.parse_args()
    with closing(Database(options.url)) as database:
        upgrade_schema(database)  # a later release can then use the same database
    with closing(open_database(options.url)) as database:
        build, measure = jobs[options.job]
        (build if options.build else measure)(database, options)


if __name__ == "__main__":
    main()
