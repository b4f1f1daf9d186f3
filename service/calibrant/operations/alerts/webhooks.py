"""Delivering the outbox to the operator's receiver, as Standard Webhooks (standardwebhooks.com)."""

import asyncio
import hashlib
import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

import httpx2
from standardwebhooks import Webhook

from calibrant.domain import times
from calibrant.operations.alerts import chat
from calibrant.schemas.retry_after import seconds_to_wait
from calibrant.settings import WebhookFormat
from calibrant.storage import outbox
from calibrant.storage.database import Connection, Database

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 20  # the specification advises 15 to 30, and a shutdown waits for an attempt
_CLAIM = times.MINUTE  # outlasts an attempt; after it, another replica takes over from one that died
_LONGEST_BACKOFF = 5 * times.MINUTE
_GIVE_UP_AFTER = 3 * times.DAY  # a weekend
_OVERLOADED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
_OVERLOAD_PAUSE = 30 * times.SECOND


class Failure(NamedTuple):
    """`cause` never quotes an error, which can hold the URL: a chat tool's URL is a password."""

    cause: str
    pause: int = 0  # which the receiver wants before any event
    gone: bool = False


def _address_for(webhook_format: WebhookFormat, url: str) -> httpx2.URL:
    # Unless it is told to wait, Discord reports success for a message that it did not save.
    return httpx2.URL(url).copy_set_param("wait", "true") if webhook_format == "discord" else httpx2.URL(url)


class Receiver:
    def __init__(self, url: str, secret: str, webhook_format: WebhookFormat | None = None) -> None:
        self.format = webhook_format or chat.format_for(url)
        self.digest = hashlib.sha256(url.encode()).hexdigest()
        self.configured_at = times.now()
        self._url, self._signer = _address_for(self.format, url), Webhook(secret)

    def send(self, event: outbox.Event) -> Failure | None:
        try:
            # httpx2 times each read, so a reply that trickled in could outlast the claim.
            reply = asyncio.run(asyncio.wait_for(self._post(event), _TIMEOUT_SECONDS))
        except (httpx2.HTTPError, TimeoutError) as error:
            return Failure(type(error).__name__)
        if reply.is_success:
            return None
        pause = int(min(seconds_to_wait(reply.headers.get("Retry-After", "")) * times.SECOND, times.DAY))
        if not pause and reply.status_code in _OVERLOADED:
            pause = _OVERLOAD_PAUSE
        return Failure(f"status {reply.status_code}", pause, reply.status_code == HTTPStatus.GONE)

    async def _post(self, event: outbox.Event) -> httpx2.Response:
        body, now = chat.body_for(self.format, event.payload), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": event.event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(event.event_id, now, body),
        }
        async with (
            httpx2.AsyncClient(timeout=None, follow_redirects=False) as client,
            client.stream("POST", self._url, content=body, headers=headers) as reply,
        ):
            return reply  # its body is never read


def deliver_next(database: Database, receiver: Receiver) -> bool:
    """Makes at most one attempt, and says whether an event was delivered."""
    with database.read() as connection:
        event = outbox.next_due(connection, times.now())
        if event is None:
            return False
        hold = outbox.read_hold(connection, receiver.digest)
    # A server that starts after a 410 tries again, so that a mistaken one does not silence alerts for good.
    if hold.gone_at is not None and hold.gone_at >= receiver.configured_at:
        _give_up_if_old(database, event, "the receiver is gone")
        return False
    if hold.paused_until > times.now():
        return False
    if not database.write(lambda connection: outbox.claim(connection, event, times.now() + _CLAIM)):
        return False
    if failure := receiver.send(event):
        _record_failure(database, receiver, event, failure)
        return False
    _log.info("Delivered webhook %s in the %s format.", event.event_id, receiver.format)
    database.write(lambda connection: outbox.remove(connection, event))
    return True


def _record_failure(database: Database, receiver: Receiver, event: outbox.Event, failure: Failure) -> None:
    now = times.now()
    backoff = min(2**event.attempts * times.SECOND, _LONGEST_BACKOFF)

    def store(connection: Connection) -> None:
        outbox.postpone(connection, event, now + backoff)
        if failure.pause or failure.gone:
            hold = outbox.Hold(now + failure.pause, now if failure.gone else None)
            outbox.extend_hold(connection, receiver.digest, hold)

    database.write(store)
    if failure.gone:
        _log.error(
            "The webhook's receiver answered 410 Gone, so nothing more is sent to it. "
            "Put CALIBRANT_WEBHOOK_URL right and restart; events wait for 3 days."
        )
    if not _give_up_if_old(database, event, failure.cause) and not failure.gone:
        seconds = max(backoff, failure.pause) // times.SECOND
        _log.warning("Webhook %s failed: %s. Next attempt in %d s.", event.event_id, failure.cause, seconds)


def _give_up_if_old(database: Database, event: outbox.Event, cause: str) -> bool:
    if is_old := times.now() - event.created_at > _GIVE_UP_AFTER:
        _log.error("Gave up on webhook %s after 3 days: %s.", event.event_id, cause)
        database.write(lambda connection: outbox.remove(connection, event))
    return is_old
