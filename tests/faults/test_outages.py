"""While the database cannot write, callers get 503s. Afterwards the same process carries on."""

import contextlib
import os
import resource
import sys

import psycopg
import pytest

from calibrant.storage.schema import open_database
from tests.support.databases import on_postgres
from tests.support.disks import filled
from tests.support.load import Load
from tests.support.models import store_model
from tests.support.network import eventually
from tests.support.postgres import Cluster
from tests.support.scraping import scrape
from tests.support.server import Server


def outlast(database_url, outage, **options):
    with contextlib.closing(open_database(database_url)) as database:
        store_model(database)
    with Server(database_url, **options) as server, Load(server.url) as load:
        load.wait_for_more()
        with outage(server):
            load.wait_until(lambda: len(load.refusals) >= 12)
            assert server.http.get("/healthz").status_code == 200
            eventually(lambda: not server.is_ready())
        load.wait_for_more()
        eventually(server.is_ready)
    assert set(load.refusals) == {"database_unavailable"}
    assert not load.cut_off
    with contextlib.closing(open_database(database_url)) as database:
        load.assert_all_stored(database)


@pytest.mark.usefixtures("postgres_installed")
def test_a_postgresql_crash_and_restart():
    @contextlib.contextmanager
    def stopped(server):
        cluster.stop("immediate")
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        assert scrape(server.http)["calibrant_database_up",] == 0
        yield
        cluster.start()
        eventually(lambda: scrape(server.http)["calibrant_database_up",] == 1)

    with Cluster() as cluster:
        outlast(cluster.new_database(), stopped)


@on_postgres
def test_a_read_only_spell_of_postgresql(database_url, postgres):
    name = database_url.rpartition("/")[2]

    @contextlib.contextmanager
    def read_only(_):
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            yield
            admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")

    outlast(database_url, read_only)


def test_a_full_disk_under_sqlite(small_disk):
    outlast(f"sqlite:///{small_disk}/calibrant.db", lambda _: filled(small_disk))


@pytest.mark.usefixtures("postgres_installed")
def test_a_full_disk_under_postgresql(small_disk):
    with Cluster(parent=small_disk) as cluster:
        outlast(cluster.new_database(), lambda _: filled(small_disk))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_sqlite_files_that_may_not_grow(database_url):
    """The nearest thing to a full disk that needs no privilege."""

    @contextlib.contextmanager
    def capped(server):
        soft, hard = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (os.sysconf("SC_PAGESIZE"), hard))
        yield
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (soft, hard))

    outlast(database_url, capped)
