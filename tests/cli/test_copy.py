import contextlib
import json

import pytest
from sqlalchemy import select, text

from calibrant.domain import times
from calibrant.domain.times import DAY, HOUR, to_datetime
from calibrant.errors import Conflict
from calibrant.operations.maintenance.check import check_database
from calibrant.operations.maintenance.copy import copy_database
from calibrant.operations.maintenance.keys import create_key
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.progress import silently
from calibrant.operations.registry.models import delete_model
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.keys import Scope
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import copying, tables
from calibrant.storage.schema import open_database
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.network import free_port

START = times.now() - 10 * DAY


def add_cases(database, served, ids):
    items = [
        PredictItem(
            id=f"é \\{n}",
            score=n / 997 % 1,
            predicted_at=to_datetime(START + n % 50 * HOUR),
            segments={"a": n % 2},
        )
        for n in ids
    ]
    predict(database, served, items)
    record_outcomes(database, served.model, [Observation(item.id, True) for item in items[::2]], f"key{ids}")


@pytest.fixture
def served(database):
    served = store_model(database)
    add_cases(database, served, range(400))
    create_key(database, "reader", [Scope.READ])
    file = {"model_id": served.model.id, "digest": "d", "skops": bytes(range(256))}
    database.write(lambda connection: connection.execute(tables.estimators.insert(), file))
    store_model(database, "deleted")
    delete_model(database, "deleted")
    return served


def everything(database):
    with database.read() as connection:
        return {
            name: connection.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in tables.metadata.tables.items()
        }


@on_both
def test_a_copy_to_postgresql_and_back_is_whole_and_takes_new_rows(served, database, postgres, tmp_path):
    database.write(lambda connection: connection.execute(text("UPDATE rollups SET shard = 7")))
    with contextlib.ExitStack() as opened:
        source, copies = database, []
        for url in (postgres.new_database(), f"sqlite:///{tmp_path / 'back.db'}"):
            copied = copy_database(source, url, silently)
            assert (copied.rows["cases"], copied.source_changed) == (400, False)
            source = opened.enter_context(contextlib.closing(open_database(url)))
            assert everything(source) == everything(database)
            copies.append(source)
        for copy in copies:
            add_cases(copy, load_served(copy, "m"), range(400, 410))
            assert store_model(copy, "new").model.id == 3  # and not the deleted model's
            assert check_database(copy).clean


def test_writes_during_a_copy_are_left_out_and_reported(served, database, tmp_path):
    before, url, ids = everything(database), f"sqlite:///{tmp_path / 'copy.db'}", iter(range(400, 999))
    copied = copy_database(database, url, lambda *_: add_cases(database, served, [next(ids)]))
    assert copied.source_changed
    with contextlib.closing(open_database(url)) as copy:
        assert everything(copy) == before


def test_a_copy_that_differs_is_not_kept_and_can_be_repeated(
    served, database, tmp_path, monkeypatch, calibrant
):
    url, write = f"sqlite:///{tmp_path / 'copy.db'}", copying.write_page

    def miswrite(connection, table, page):
        write(connection, table, page)
        connection.execute(text("UPDATE cases SET score = 0.5 WHERE seq = 9"))

    with monkeypatch.context() as patch:
        patch.setattr(copying, "write_page", miswrite)
        with pytest.raises(Conflict, match="table cases differed"):
            copy_database(database, url, silently)
        patch.setenv("CALIBRANT_DATABASE_URL", url)
        assert "There is no Calibrant database" in calibrant("db", "check").stderr
    assert json.loads(calibrant("db", "copy", url, "--json").stdout)["rows"]["cases"] == 400


def test_only_an_empty_database_takes_a_copy(served, database, database_url, calibrant, tmp_path):
    before, unused = everything(database), f"sqlite:///{tmp_path / 'unused.db'}"
    open_database(unused).close()
    assert "Models: 1. Cases: 400." in calibrant("db", "copy", unused).stdout
    for url in (unused, database_url):
        done = calibrant("db", "copy", url)
        assert (done.returncode, "It is not empty" in done.stderr) == (2, True)
    assert everything(database) == before


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@127.0.0.1:{}/db?password=hunter2", "mysql://me:hunter2@x"]
)
def test_a_failure_names_the_destination_but_not_its_password(database, calibrant, url):
    done = calibrant("db", "copy", url.format(free_port()))
    assert done.returncode == 2
    assert "Cannot copy to postgresql://me:***@" in done.stderr or "The destination must look" in done.stderr
    assert "hunter2" not in done.stderr
