import contextlib
import threading
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, update

from calibrant.domain.estimator import Unloadable
from calibrant.errors import NotFound, Unavailable, database_unavailable
from calibrant.runtime import catalog
from calibrant.storage import registry, tables
from tests.support.fits import subscribers, train_subscribers
from tests.support.models import store_model
from tests.support.network import eventually

FEATURES = {"age": 30, "plan": "basic", "visits": 5}
FIRST = (tables.versions.c.model_id == 1, tables.versions.c.number == 1)
DAMAGE = {
    "cut document": update(tables.versions).where(*FIRST).values(document='{"number": 1, "ori'),
    "foreign document": update(tables.versions).where(*FIRST).values(document='{"number": 1}'),
    "altered estimator": update(tables.estimators).values(skops=b"PK"),
    "lost estimator": delete(tables.estimators),
}


@pytest.fixture(params=DAMAGE)
def damaged(request, database):
    train_subscribers(database, subscribers(60))
    store_model(database, "other")
    database.write(lambda connection: connection.execute(delete(tables.estimator_arrays)))
    database.write(lambda connection: connection.execute(DAMAGE[request.param]))


def test_a_version_that_cannot_be_read_fails_alone(damaged, database, api):
    eventually(lambda: api.get("/readyz").status_code == 200)
    refused = api.post("/predict", json={"model": "m", "features": FEATURES})
    assert (refused.status_code, refused.json()["code"]) == (503, "version_unloadable")
    assert api.post("/predict", json={"model": "other", "score": 0.5}).status_code == 200
    assert api.post("/predict", json={"model": "other", "score": 0.5, "version": 2}).status_code == 404
    metrics = api.get("/metrics")
    assert metrics.status_code == 200
    assert 'model="other"' in metrics.text

    store_model(database, "m")
    eventually(lambda: api.post("/predict", json={"model": "m", "score": 0.5}).status_code == 200)
    assert api.post("/predict", json={"model": "m", "features": FEATURES, "version": 1}).status_code == 503


def test_the_command_names_the_unreadable_model_beside_the_others(database, calibrant):
    store_model(database)
    store_model(database, "other")
    database.write(lambda connection: connection.execute(DAMAGE["cut document"]))
    printed = calibrant("health").stdout
    assert "m: its active version cannot be read" in printed
    assert "other version 1" in printed


def test_a_pinned_version_stays_loaded_for_as_long_as_it_is_used(database, monkeypatch):
    for _ in range(4):
        store_model(database)
    clock, read, get_version = SimpleNamespace(now=0.0), [], registry.get_version
    monkeypatch.setattr(catalog, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(registry, "get_version", lambda *asked: read.append(asked[2]) or get_version(*asked))
    with contextlib.closing(catalog.Catalog(database)) as versions:
        versions.load(("m", 1))
        for _ in range(20):
            clock.now += 100
            versions.refresh()
            assert versions.find(("m", 1)).version.number == 1
        assert read.count(1) == 1
        clock.now += 601
        versions.refresh()
        assert versions.find(("m", 1)) is None


@pytest.fixture
def versions(database):
    with contextlib.closing(catalog.Catalog(database)) as opened:
        yield opened


@pytest.fixture
def loader(monkeypatch, versions):
    """Counts the loads of estimators, holds them while `free` is clear, and raises `failure` if it is set."""
    state = SimpleNamespace(loads=0, free=threading.Event(), failure=None)
    state.free.set()
    real = catalog.load_stored_scorer

    def load(*arguments):
        state.loads += 1
        assert state.free.wait(60)
        if state.failure:
            raise state.failure
        return real(*arguments)

    monkeypatch.setattr(catalog, "load_stored_scorer", load)
    yield state
    state.free.set()


def activate(database, *numbers):
    database.write(lambda connection: registry.set_activations(connection, 1, numbers))


def number_served(versions, choice=("m", None)):
    versions.refresh()
    served = versions.find(choice)
    return served and served.version.number


def test_the_old_version_answers_until_the_new_one_is_loaded(database, versions, loader):
    train_subscribers(database, subscribers(60))
    assert versions.load(("m", None)).version.number == 1
    loader.free.clear()
    train_subscribers(database, subscribers(80))
    activate(database, 1, 2)
    assert number_served(versions) == 1
    loader.free.set()
    eventually(lambda: number_served(versions) == 2)
    activate(database, 1)
    assert (number_served(versions), loader.loads) == (1, 2)


def test_it_is_warm_once_each_active_version_is_loaded_or_refused(database, versions, loader):
    train_subscribers(database, subscribers(60))
    loader.free.clear()
    assert (number_served(versions), versions.warm) == (None, False)
    loader.failure = KeyError("broken")
    loader.free.set()
    with pytest.raises(Unloadable, match="Version 1 cannot be read"):
        versions.load(("m", None))
    assert (number_served(versions), versions.warm, list(versions.refused())) == (None, True, ["m"])
    assert loader.loads == 1


def test_a_load_that_failed_while_the_database_was_away_is_tried_again(database, versions, loader):
    train_subscribers(database, subscribers(60))
    loader.failure = database_unavailable()
    with pytest.raises(Unavailable, match="database is unavailable"):
        versions.load(("m", None))
    loader.failure = None
    assert versions.load(("m", None)).scorer is not None
    assert versions.refused() == {}


def test_the_active_previous_and_newest_versions_stand_by(database, versions):
    for _ in range(5):
        store_model(database)
    activate(database, 1, 2, 3)
    assert [number_served(versions, ("m", number)) for number in range(1, 6)] == [None, 2, 3, None, 5]


def test_it_follows_a_change_of_default_and_a_deletion(database, versions):
    store_model(database)
    store_model(database, "other")
    assert versions.load((None, None)).model.name == "m"
    database.write(lambda connection: registry.set_default_model(connection, 2))
    database.write(lambda connection: registry.delete_model(connection, 1))
    assert number_served(versions) is None
    assert versions.find((None, None)).model.name == "other"
    with pytest.raises(NotFound):
        versions.load(("m", None))
