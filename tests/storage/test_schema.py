import sqlite3
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import event

from calibrant.errors import CalibrantError, Conflict
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.models import delete_model
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import registry, schema, segments
from calibrant.storage.database import Database
from calibrant.storage.tables import metadata
from tests.support.databases import downgrade, on_both, on_postgres
from tests.support.models import store_model


def set_revision(database, revision):
    database.write(
        lambda c: c.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '{revision}'")
    )


@on_both
def test_the_migrations_make_the_declared_tables(database):
    assert ScriptDirectory(schema.MIGRATIONS).get_current_head() == schema.REVISION
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


@on_both
def test_an_upgrade_keeps_the_oldest_model_as_the_default_and_goes_on_numbering_segments(database):
    *_, older, _ = [store_model(database, name) for name in ("deleted", "older", "newer")]
    predict(database, older, [PredictItem(score=0.1, segments={"shop": "a"})])
    delete_model(database, "deleted")
    downgrade(database, "0001")
    schema.upgrade_schema(database)
    predict(database, older, [PredictItem(score=0.1, segments={"shop": "b"})])
    with database.read() as connection:
        assert registry.get_model(connection, None).name == "older"
        assert segments.monitored(connection, older.model.id) == {"shop=a": 1, "shop=b": 2}


@on_both
def test_the_migrations_go_down_and_up_again(database):
    assert downgrade(database, "base") == [schema.VERSION_TABLE]
    schema.ensure_schema(database)
    assert store_model(database).version.number == 1


@on_both
def test_a_database_from_a_newer_release_is_refused(database, database_url):
    set_revision(database, "9999")
    with pytest.raises(Conflict, match="newer release"):
        schema.open_database(database_url)


@on_postgres
def test_an_older_postgresql_is_left_for_db_upgrade(database, database_url):
    set_revision(database, "0000")
    with pytest.raises(Conflict, match="db upgrade"):
        schema.open_database(database_url)


@pytest.mark.parametrize(
    "url", ["mysql://user:hunter2@127.0.0.1/db", "hunter2", "sqlite://", "sqlite:///no/such/x.db"]
)
def test_an_unusable_url_is_explained_without_its_password(url):
    with pytest.raises(CalibrantError) as refusal:
        schema.open_database(url)
    assert "hunter2" not in f"{refusal.value.detail} {refusal.value.value}"


def test_the_largest_requests_fit_a_stock_sqlite(database_url):
    with closing(Database(database_url)) as database:

        @event.listens_for(database._writer, "connect")
        def lower_limit(connection, _):
            connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 32_766)

        schema.ensure_schema(database)
        served = store_model(database)
        predict(database, served, [PredictItem(id=n, score=0.1) for n in range(10_000)])
        recorded = record_outcomes(database, served.model, [Observation(str(n), True) for n in range(10_000)])
    assert recorded.counts.recorded == 10_000


def test_too_old_a_sqlite_is_refused_before_a_file_is_made(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(CalibrantError, match=r"needs SQLite 3\.35"):
        schema.open_database(database_url)
    assert list(tmp_path.iterdir()) == []


def test_sqlite_is_asked_to_flush_commits_through_the_drives_cache(database):
    def flushing(connection):
        return connection.exec_driver_sql("SELECT * FROM pragma_synchronous, pragma_fullfsync").one()

    with database.read() as connection:  # whichever connection closes last makes the final checkpoint
        assert flushing(connection) == database.write(flushing) == (2, 1)


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
        admin.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(CalibrantError, match="LATIN1"):
        schema.open_database(postgres.url("latin"))
