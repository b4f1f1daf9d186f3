import json
import logging

import pytest

from calibrant.domain import times
from calibrant.domain.times import DAY, MINUTE, SECOND
from calibrant.operations.webhooks import Receiver, deliver_next
from calibrant.storage import outbox
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.receiver import SECRET, FakeReceiver


@pytest.fixture(autouse=True)
def wait(monkeypatch):
    """Stops the outbox's clock, and gives a function that moves it."""
    clock = [times.now()]
    monkeypatch.setattr(times, "now", lambda: clock[0])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda micros: clock.insert(0, clock[0] + micros)


def queue(database, model, *names):
    model_id = store_model(database, model).model.id
    for name in names:
        event = outbox.Event(f"msg_{name}", json.dumps({"name": name}), times.now())
        database.write(lambda connection, event=event: outbox.add_event(connection, model_id, event))


def deliver(database, fake, turns=5):
    for _ in range(turns):
        deliver_next(database, Receiver(fake.url, SECRET))
    return [event["name"] for event in fake.events()]


@on_both
def test_a_refused_event_holds_back_only_its_own_models_later_ones(database, wait):
    queue(database, "a", "a1", "a2")
    wait(1)
    queue(database, "b", "b1")
    with FakeReceiver([500]) as fake:
        assert deliver(database, fake) == ["a1", "b1"]
        wait(SECOND)
        assert deliver(database, fake) == ["a1", "b1", "a1", "a2"]
    assert [headers["webhook-id"] for headers, _ in fake.requests[::2]] == ["msg_a1", "msg_a1"]


def test_pauses_double_up_to_five_minutes_and_end_after_three_days(database, wait):
    queue(database, "a", "a1")
    with FakeReceiver([500] * 20) as fake:
        for attempts, seconds in enumerate([1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300], 1):
            deliver(database, fake, 1)
            wait(seconds * SECOND - 1)
            assert len(deliver(database, fake, 1)) == attempts
            wait(1)
        wait(3 * DAY)
        assert len(deliver(database, fake)) == 12
    with database.read() as connection:
        assert outbox.read_backlog(connection).events == 0


def test_a_redirect_is_a_failure_and_no_failure_logs_the_url(database, wait, caplog):
    caplog.set_level(logging.INFO, "calibrant")
    queue(database, "a", "a1")
    fake = FakeReceiver([307])
    deliver(database, fake)
    wait(SECOND)
    with fake:
        assert deliver(database, fake) == ["a1"]
    assert "ConnectError" in caplog.text
    assert "status 307" in caplog.text
    assert "private-token" not in caplog.text


@on_both
def test_an_attempt_has_one_owner_until_its_claim_runs_out(database, wait):
    queue(database, "a", "a1")
    with database.read() as connection:
        event = outbox.next_due(connection, times.now())
    claims = [database.write(lambda c: outbox.claim(c, event, times.now() + MINUTE)) for _ in range(2)]
    assert claims == [True, False]
    with FakeReceiver() as fake:
        assert deliver(database, fake) == []
        wait(MINUTE)
        assert deliver(database, fake) == ["a1"]
