"""The busiest tags are monitored, with all their cases, and a name goes with its last case."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import select

from calibrant.operations.maintenance.check import check_database
from calibrant.operations.maintenance.segments import (
    backfill_some,
    choose_changes,
    review_places,
    settle_segments,
)
from calibrant.operations.monitoring.reports import read_segments
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.runtime.alerts import record_statuses
from calibrant.schemas.predictions import PredictItem
from calibrant.schemas.windows import WindowQuery
from calibrant.storage import segments, tables, tagged_cases
from calibrant.storage.ledger import Ledger
from tests.support.databases import on_both, on_postgres
from tests.support.drift import add_labelled_days
from tests.support.models import store_model
from tests.support.network import eventually
from tests.support.traffic import draw, label, score, send


def tag_each(database, served, key, values):
    predict(
        database,
        served,
        [PredictItem(id=f"{key}{n}", score=0.1, segments={key: v}) for n, v in enumerate(values)],
    )


@pytest.fixture
def crowded(database):
    served = store_model(database)
    tag_each(database, served, "junk", range(100))
    return served


def monitored(database, served):
    with database.read() as connection:
        return segments.monitored(connection, served.model.id)


def figures(database, model, tag):
    (found,) = read_segments(database, WindowQuery(model=model, segment=tag, window="5000d")).segments
    return found.counts, found.metrics, found.base_rate


def everything_stored(database):
    with database.read() as connection:
        return str(
            [
                tuple(row)
                for table in tables.metadata.sorted_tables
                for row in connection.execute(select(table))
            ]
        )


@on_both
def test_a_late_segment_gets_the_figures_that_it_would_have_had_from_the_start(database, crowded):
    early, late, calm = draw(10, 250), draw(2, 100, first_day=10), store_model(database, "calm")
    for served in (crowded, calm):
        score(database, served, early, {"region": "eu"})
        label(database, served, early[::2])
    review_places(database, crowded.model.id)
    assert backfill_some(database, crowded.model.id)
    assert "region=eu" not in monitored(database, crowded)  # its sums are not yet whole
    for served in (crowded, calm):  # on both sides of where the backfill has got to
        label(database, served, early[1::2])
        send(database, served, late, {"region": "eu"})
        for case_id in early.ids[[0, -1]]:
            erase_prediction(database, served.model.name, case_id)
    assert check_database(database).clean

    settle_segments(database, crowded.model.id)
    assert figures(database, "m", "region=eu") == figures(database, "calm", "region=eu")
    assert figures(database, "m", "region=eu")[0].labelled == 2698
    assert len(monitored(database, crowded)) == 100
    assert check_database(database).clean


@on_both
def test_a_server_finds_the_drift_of_a_segment_that_came_after_the_junk(api, database, crowded):
    add_labelled_days(database, crowded, positives_in_100=60, segments={"region": "eu"})
    eventually(lambda: api.get("/calibration/segments?segment=region=eu").is_success)
    worst = api.get("/calibration/segments").json()["segments"][0]
    assert (worst["segment"], worst["status"], worst["counts"]["labelled"]) == ("region=eu", "drift", 600)


def test_predicting_a_file_needs_no_server_to_find_its_segments(calibrant, database, crowded):
    Path("cases.csv").write_text("id,score,region\n" + "".join(f"{n},0.1,eu\n" for n in range(50)))
    done = calibrant("predict", "cases.csv", "--model", "m", "--segment-column", "region")
    assert done.returncode == 0, done.stderr
    assert figures(database, "m", "region=eu")[0].predictions == 50


@on_both
def test_sorted_batches_are_sampled_evenly_and_move_no_place(database, monkeypatch):
    monkeypatch.setattr(tagged_cases, "_SAMPLE_CASES", 1500)
    served = store_model(database)
    tag_each(database, served, "shop", [n // 30 for n in range(4500)])
    with database.read() as connection:
        counts = tagged_cases.count_recent_tags(connection, served.model.id)
    assert (len(counts), set(counts.values()) <= set(range(5, 16))) == (150, True)
    settle_segments(database, served.model.id)
    assert list(monitored(database, served)) == [f"shop={n}" for n in range(100)]


def test_the_quietest_holders_give_way_to_clearly_busier_tags_only():
    holders = [f"h={n}" for n in range(99)]
    counts = Counter(dict.fromkeys(holders[3:], 50)) + Counter({"h=1": 1, "h=2": 20})
    counts.update({"new=a": 500, "new=b": 60, "new=c": 49, "new=d": 49, "new=e": 1})
    assert choose_changes(holders, counts) == (["h=0", "h=1"], ["new=a", "new=b", "new=c"])


def test_a_place_that_an_erasure_frees_goes_to_a_tag_with_its_earlier_cases(database, crowded):
    send(database, crowded, draw(1, 3), {"region": "eu"})
    erase_prediction(database, "m", "junk99")
    send(database, crowded, draw(1, 2, first_day=1), {"region": "eu"})
    settle_segments(database, crowded.model.id)
    assert figures(database, "m", "region=eu")[0].labelled == 5


@on_postgres
def test_replicas_that_review_while_others_write_lose_no_case(database, crowded):
    score(database, crowded, draw(5, 400), {"region": "eu"})
    jobs = [lambda: settle_segments(database, crowded.model.id)] * 2
    jobs += [lambda n=n: send(database, crowded, draw(5, 20, seed=n), {"region": "eu"}) for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: job(), jobs))
    assert figures(database, "m", "region=eu")[0].predictions == 3200
    assert check_database(database).clean


@on_postgres
def test_writers_that_race_for_the_last_places_all_count(database):
    served, together = store_model(database), threading.Barrier(4, timeout=60)
    tag_each(database, served, "junk", range(98))

    def write(n):
        together.wait()
        send(database, served, draw(1, 10, seed=n), {"region": "eu", "shop": "a"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert [figures(database, "m", tag)[0].labelled for tag in ("region=eu", "shop=a")] == [40, 40]


@on_both
@pytest.mark.parametrize("name", ["jo@example.com", "Zoë Q. O'Hara"])
def test_a_name_goes_everywhere_with_its_last_case(database, name):
    served = store_model(database)
    # One segment's excess is the other's shortfall, so the whole stays calibrated.
    add_labelled_days(database, served, positives_in_100=0, segments={"who": name})
    add_labelled_days(database, served, positives_in_100=20)
    record_statuses(database, announce=True)
    *others, last = [f"0/{ago}/{n}" for ago in range(2, 8) for n in range(100)]

    def erase_others(connection):
        ledger = Ledger(connection, served.model.id)
        for case in ledger.lock(others[1:]).values():
            ledger.erase(case)

    database.write(erase_others)
    erase_prediction(database, "m", others[0])
    assert list(monitored(database, served)) == [f"who={name}"]
    assert everything_stored(database).count("who=") > 4
    erase_prediction(database, "m", last)
    assert not any(part in everything_stored(database) for part in ("who=", "Hara", "example"))
    assert "In an erased segment" in everything_stored(database)
    assert check_database(database).clean
    if database.is_sqlite:
        assert not any(b"who=" in file.read_bytes() for file in Path(database.url.database).parent.iterdir())


def test_erasing_one_name_leaves_another_that_starts_with_it(database):
    served = store_model(database)
    tag_each(database, served, "shop", ["1"])
    add_labelled_days(database, served, positives_in_100=0, segments={"shop": "1.5"})
    add_labelled_days(database, served, positives_in_100=20)
    record_statuses(database, announce=True)
    erase_prediction(database, "m", "shop0")
    assert "In shop=1.5, " in everything_stored(database)
    assert "erased" not in everything_stored(database)


def test_a_name_that_outlived_its_cases_goes_when_a_server_starts(database, request):
    served = store_model(database)
    tag_each(database, served, "who", ["gone", "here"])

    def erase_only_the_case(connection):
        ledger = Ledger(connection, served.model.id)
        ledger.erase(ledger.lock(["who0"])["who0"])

    database.write(erase_only_the_case)
    request.getfixturevalue("api")
    eventually(lambda: list(monitored(database, served)) == ["who=here"])
