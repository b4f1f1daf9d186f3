"""Runs inside the caller's transaction, which already holds the migration lock."""

from alembic import context

from calibrant.storage.schema import VERSION_TABLE
from calibrant.storage.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
