import base64
import contextlib
import json
import logging
import socket
import threading
import time
from email.utils import formatdate

import pytest

from calibrant.domain import times
from calibrant.domain.times import DAY, HOUR, MINUTE, SECOND
from calibrant.errors import InvalidInput
from calibrant.operations.alerts import webhooks
from calibrant.operations.alerts.webhooks import Receiver, deliver_next
from calibrant.settings import load_settings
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


@on_both
@pytest.mark.parametrize(
    ("answer", "pause"),
    [
        ((429, "120"), 2 * MINUTE),
        ((503, "3600"), HOUR),
        ((429, "2.5"), 2_500_000),
        ((429, "9" * 400), DAY),
        ((429, "soon"), 30 * SECOND),
        (429, 30 * SECOND),
        (502, 30 * SECOND),
        (504, 30 * SECOND),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_receiver_that_asks_for_a_pause_gets_no_event_from_any_server(database, wait, answer, pause):
    queue(database, "a", "a1")
    with FakeReceiver([answer]) as fake:
        deliver(database, fake, 1)
        queue(database, "b", "b1")
        wait(pause - 1)
        assert deliver(database, fake) == ["a1"]
        wait(1)
        assert sorted(deliver(database, fake)) == ["a1", "a1", "b1"]


@pytest.mark.parametrize(
    "spell", [lambda at: formatdate(at, usegmt=True), lambda at: time.asctime(time.gmtime(at))]
)
def test_retry_after_may_be_a_date(database, wait, spell):
    queue(database, "a", "a1")
    with FakeReceiver([(503, spell(time.time() + 3600))]) as fake:
        deliver(database, fake, 1)
        wait(55 * MINUTE)
        assert deliver(database, fake) == ["a1"]
        wait(5 * MINUTE)
        assert deliver(database, fake) == ["a1", "a1"]


@on_both
def test_a_shorter_pause_does_not_undo_a_longer_one(database):
    for hold in (outbox.Hold(50, 7), outbox.Hold(90), outbox.Hold(10)):
        database.write(lambda connection, hold=hold: outbox.extend_hold(connection, "url", hold))
    with database.read() as connection:
        assert outbox.read_hold(connection, "url") == (90, 7)
        assert outbox.read_hold(connection, "another") == (0, None)


@on_both
@pytest.mark.parametrize("remedy", ["a new URL", "a restart"])
def test_after_a_410_no_server_sends_and_events_wait_for_the_remedy(database, wait, caplog, remedy):
    queue(database, "a", "expired")
    with FakeReceiver([410]) as fake:
        replicas = [Receiver(fake.url, SECRET) for _ in range(2)]
        moved = Receiver(fake.url + "-new", SECRET)
        for day in range(5):
            for replica in replicas:
                deliver_next(database, replica)
            wait(DAY)
            if day == 2:
                queue(database, "b", "b1", "b2")
        assert len(fake.requests) == 1
        assert "410 Gone" in caplog.text
        assert "Gave up on webhook msg_expired" in caplog.text
        receiver = moved if remedy == "a new URL" else Receiver(fake.url, SECRET)
        while deliver_next(database, receiver):
            pass
    assert [event["name"] for event in fake.events()] == ["expired", "b1", "b2"]


def test_a_reply_that_trickles_runs_into_the_timeout(monkeypatch):
    assert 15 <= webhooks._TIMEOUT_SECONDS <= 30  # the specification's range
    monkeypatch.setattr(webhooks, "_TIMEOUT_SECONDS", 1)

    def trickle():
        with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
            for byte in b"HTTP/1.1 200 OK\r\nX-Slow: " + b"a" * 200 + b"\r\n\r\n":
                connection.send(bytes([byte]))
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        receiver = Receiver(f"http://127.0.0.1:{listener.getsockname()[1]}/", SECRET)
        assert receiver.send(outbox.Event("msg_1", "{}", 0)).cause == "TimeoutError"


@pytest.mark.parametrize(("length", "taken"), [(16, False), (23, False), (24, True), (64, True), (65, False)])
def test_a_secret_has_24_to_64_bytes(monkeypatch, length, taken):
    monkeypatch.setenv("CALIBRANT_WEBHOOK_SECRET", "whsec_" + base64.b64encode(bytes(length)).decode())
    with contextlib.nullcontext() if taken else pytest.raises(InvalidInput, match="24 to 64 bytes"):
        assert load_settings().webhook_secret
