"""Delivering the outbox to the operator's receiver, as Standard Webhooks (standardwebhooks.com)."""

import logging
from datetime import UTC, datetime

import httpx2
from standardwebhooks import Webhook

from calibrant.domain import times
from calibrant.storage import outbox
from calibrant.storage.database import Database

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_CLAIM = times.MINUTE  # outlasts an attempt; after it, another replica takes over from one that died
_LONGEST_PAUSE = 5 * times.MINUTE
_GIVE_UP_AFTER = 3 * times.DAY  # a weekend


class Receiver:
    def __init__(self, url: str, secret: str) -> None:
        self._url, self._signer = url, Webhook(secret)

    def send(self, event: outbox.Event) -> str | None:
        """Says what went wrong, if anything. A chat tool's URL is a password, and errors can quote it."""
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": event.event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(event.event_id, now, event.payload),
        }
        try:
            with httpx2.stream(  # the reply's body is never read
                "POST",
                self._url,
                content=event.payload,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                follow_redirects=False,
            ) as reply:
                return None if reply.is_success else f"status {reply.status_code}"
        except httpx2.HTTPError as error:
            return type(error).__name__


def deliver_next(database: Database, receiver: Receiver) -> bool:
    """Makes at most one attempt, and says whether an event was delivered."""
    with database.read() as connection:
        event = outbox.next_due(connection, times.now())
    if event is None or not database.write(lambda c: outbox.claim(c, event, times.now() + _CLAIM)):
        return False
    trouble = receiver.send(event)
    if trouble is None:
        _log.info("Delivered webhook %s.", event.event_id)
    elif times.now() - event.created_at > _GIVE_UP_AFTER:
        _log.error(
            "Gave up on webhook %s after %d attempts: %s.", event.event_id, event.attempts + 1, trouble
        )
    else:
        pause = min(2**event.attempts * times.SECOND, _LONGEST_PAUSE)
        _log.warning(
            "Webhook %s failed: %s. Next attempt in %d s.", event.event_id, trouble, pause // times.SECOND
        )
        database.write(lambda connection: outbox.postpone(connection, event, times.now() + pause))
        return False
    database.write(lambda connection: outbox.remove(connection, event))
    return trouble is None
