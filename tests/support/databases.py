"""Running a test on each database, or on an older schema."""

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import inspect

from calibrant.storage import schema

on_both = pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
on_postgres = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


def downgrade(database, revision):
    def go_down(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(schema.MIGRATIONS))
        command.downgrade(config, revision)
        return inspect(connection).get_table_names()

    return database.write(go_down)
