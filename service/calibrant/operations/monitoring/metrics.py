"""What the database knows that a monitoring system should."""

from typing import NamedTuple

from calibrant.operations.monitoring.results import read_results
from calibrant.operations.monitoring.stored_result import Result
from calibrant.storage import outbox
from calibrant.storage.database import Database


class Readings(NamedTuple):
    results: dict[str, Result | None]  # by model; None until it is first judged
    webhooks: outbox.Backlog


def take_readings(database: Database) -> Readings:
    with database.unguarded().read() as connection:
        webhooks = outbox.read_backlog(connection)
    return Readings(read_results(database), webhooks)
