"""Requests of outcomes that take several steps."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import select

from calibrant.domain import times
from calibrant.errors import Conflict, Unavailable, database_unavailable
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import outcome_steps, recount, staged_outcomes, tables
from calibrant.storage.ledger import Ledger
from calibrant.storage.schema import open_database
from tests.support.databases import on_both
from tests.support.models import store_model

CASES = 60
LABELS = {str(n): int(n % 3 == 0) for n in range(CASES + 10)}


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(outcome_steps, "_WORK_OF_A_STEP", 30)
    monkeypatch.setattr(staged_outcomes, "_STALLED_SECONDS", 0.05)


@pytest.fixture
def served(database):
    served, now = store_model(database), times.now()
    moments = [times.to_datetime(now - n * 7 * times.HOUR) for n in range(CASES)]
    predict(
        database, served, [PredictItem(id=str(n), score=0.3, predicted_at=at) for n, at in enumerate(moments)]
    )
    return served


def backfill(database, served, key=None):
    """Shuffled, with ten outcomes that come early, and the first label of 20 cases corrected later on."""
    right = [Observation(case_id, bool(label)) for case_id, label in LABELS.items()]
    wrong = [each._replace(label=not each.label) for each in right[:20]]
    random.Random(0).shuffle(right)
    return record_outcomes(database, served.model, wrong + right, key)


def labels(database):
    with database.read() as connection:
        assert not any([*recount.rollup_gaps(connection, 1), *recount.feed_gaps(connection, 1)])
        row = tables.cases.c
        return dict(connection.execute(select(row.id, row.label).where(row.label.is_not(None))).all())


def fail_from_third_step(monkeypatch, error):
    real, count = Ledger.set_outcomes, itertools.count(1)

    def failing(*arguments):
        real(*arguments)
        if next(count) >= 3:
            raise error

    monkeypatch.setattr(Ledger, "set_outcomes", failing)
    return lambda: monkeypatch.setattr(Ledger, "set_outcomes", real)


def assert_counts(counts):
    assert (counts.received, counts.recorded, counts.corrected, counts.pending) == (90, 60, 20, 10)


@on_both
def test_steps_add_up_to_the_request_and_its_key_replays_them(database, served):
    first, again = (backfill(database, served, "k") for _ in range(2))
    assert_counts(first.counts)
    assert (first.replayed, again.replayed, again.counts) == (False, True, first.counts)
    assert labels(database) == LABELS
    with pytest.raises(Conflict):
        record_outcomes(database, served.model, [Observation(case_id, True) for case_id in LABELS], "k")


def test_predictions_commit_between_steps_while_readers_and_erasures_wait(database, served, monkeypatch):
    monkeypatch.setattr(staged_outcomes, "_STALLED_SECONDS", 60)
    real, waiting = staged_outcomes.StagedOutcomes._take, []
    with closing(open_database(str(database.url))) as other, ThreadPoolExecutor(2) as pool:

        def take(staged, model, step, held):
            if step.step == 1:
                waiting.extend([pool.submit(labels, other), pool.submit(erase_prediction, other, "m", "0")])
            predict(database.unguarded(), served, [PredictItem(id=str(CASES + step.step), score=0.5)])
            assert not any(each.done() for each in waiting)
            real(staged, model, step, held)

        monkeypatch.setattr(staged_outcomes.StagedOutcomes, "_take", take)
        assert backfill(database, served).counts.received == 90
    assert waiting[0].result() | {"0": 1} == LABELS
    assert labels(database) == {case_id: label for case_id, label in LABELS.items() if case_id != "0"}


def test_the_next_reader_finishes_what_a_kill_cut_off(database, served, monkeypatch):
    mend = fail_from_third_step(monkeypatch, Killed())
    with pytest.raises(Killed):
        backfill(database, served, "k")
    mend()
    assert 0 < len(labels(database.unguarded())) < len(LABELS)
    with closing(open_database(str(database.url))) as restarted:
        assert labels(restarted) == LABELS
        assert_counts(backfill(restarted, served, "k").counts)


def test_readers_are_refused_while_a_full_disk_stops_the_steps(database, served, monkeypatch):
    mend = fail_from_third_step(monkeypatch, database_unavailable("disk full"))
    for attempt in (lambda: backfill(database, served), lambda: labels(database)):
        with pytest.raises(Unavailable):
            attempt()
    mend()
    assert labels(database) == LABELS


@on_both
def test_without_staging_a_failure_stores_nothing(database, served, monkeypatch):
    monkeypatch.setattr(staged_outcomes, "_ROOM_BYTES", 1 << 62)
    fail_from_third_step(monkeypatch, database_unavailable("disk full"))
    with pytest.raises(Unavailable):
        backfill(database, served)
    assert labels(database) == {}


def test_damage_that_stops_the_steps_shuts_out_no_reader(database, served, monkeypatch, caplog):
    mend = fail_from_third_step(monkeypatch, ValueError())
    with pytest.raises(ValueError, match=r"^$"):
        backfill(database, served)
    assert labels(database) == labels(database) != LABELS
    assert caplog.text.count("Run: calibrant db check") == 1
    mend()
    assert labels(database) == LABELS
