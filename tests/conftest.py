import contextlib
import os
import random
from types import SimpleNamespace
from unittest import mock

import pytest
from fastapi.testclient import TestClient
from hypothesis import settings

from calibrant.settings import Settings
from calibrant.storage.schema import open_database
from tests.support.demo import demo_folder
from tests.support.postgres import Cluster, find_binaries
from tests.support.server import Server
from tests.support.shared_data import skip_or_fail

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A developer's own settings must not point the tests at a real database or receiver.
for name in [name for name in os.environ if name.startswith("CALIBRANT_")]:
    del os.environ[name]


@pytest.fixture(autouse=True)
def seeded_holdouts():
    """A model's secret key decides which cases are held out, so a test would otherwise differ at each run."""
    draws = random.Random(0)
    seeded = SimpleNamespace(token_hex=lambda size: draws.randbytes(size).hex())
    with mock.patch("calibrant.storage.registry.secrets", seeded):
        yield


@pytest.fixture(scope="session")
def postgres():
    if find_binaries() is None:
        skip_or_fail("PostgreSQL's initdb and pg_ctl are not installed")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def demo_database_url(tmp_path_factory):
    """What `calibrant demo` stores. Copy it before changing it."""
    return f"sqlite:///{demo_folder(tmp_path_factory) / 'demo.db'}"


@pytest.fixture
def database_url(request, tmp_path):
    """An empty SQLite database; under `tests.support.databases.on_both`, each kind in turn."""
    if getattr(request, "param", "sqlite") == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path / 'calibrant.db'}"


@pytest.fixture
def database(database_url):
    with contextlib.closing(open_database(database_url)) as opened:
        yield opened


@pytest.fixture
def api(database_url):
    """The whole application in this process, called from loopback."""
    from calibrant.api.app import create_app

    app = create_app(Settings(database_url=database_url))
    with TestClient(app, base_url="http://127.0.0.1:8000", client=("127.0.0.1", 50000)) as client:
        yield client


@pytest.fixture
def serve(database_url):
    """Starts real servers, and stops them after the test."""
    with contextlib.ExitStack() as running:
        yield lambda **options: running.enter_context(Server(database_url, **options))


@pytest.fixture
def calibrant(database_url, monkeypatch, capsys, tmp_path):
    """Runs a command in this process, and returns its returncode, stdout and stderr."""
    from subprocess import CompletedProcess

    from calibrant.cli.main import run

    monkeypatch.setenv("CALIBRANT_DATABASE_URL", database_url)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return CompletedProcess(arguments, status, *capsys.readouterr())

    return command
