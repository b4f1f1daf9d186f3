import contextlib

import pytest

from calibrant.errors import Unavailable
from calibrant.storage.database import Database
from calibrant.storage.timeouts import FOR_COMMANDS

_IMPATIENT = FOR_COMMANDS._replace(answer=2)


def test_a_command_waits_for_a_slow_postgresql_but_not_for_a_frozen_one(postgres):
    with contextlib.closing(Database(postgres.new_database(), _IMPATIENT)) as database:
        with database.read() as connection:
            connection.exec_driver_sql("SELECT pg_sleep(2.5)")
        with pytest.raises(Unavailable) as failure, database.read() as connection, postgres.frozen():
            connection.exec_driver_sql("SELECT 1")
    assert "gave no answer" in failure.value.value
