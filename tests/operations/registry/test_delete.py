import pytest
from sqlalchemy import func, select

from calibrant.errors import NotFound
from calibrant.operations.registry.models import delete_model
from calibrant.storage import registry, tables
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.traffic import draw, label, send


def rows_of(database, model_id):
    owned = [table for table in tables.metadata.sorted_tables if "model_id" in table.c]
    with database.read() as connection:
        return sum(connection.scalar(select(func.count()).where(t.c.model_id == model_id)) for t in owned)


@on_both
def test_everything_of_the_model_goes_in_small_steps_and_nothing_of_another(database, monkeypatch):
    doomed, kept = store_model(database), store_model(database, "other")
    send(database, doomed, draw(5, 500), {"region": "eu"})
    label(database, doomed, draw(1, 7))
    send(database, kept, draw(1, 50))
    before, pauses = rows_of(database, kept.model.id), []
    monkeypatch.setattr(database, "let_others_write", lambda: pauses.append(1))
    assert delete_model(database, "m").cases == 2507
    assert (rows_of(database, doomed.model.id), rows_of(database, kept.model.id), len(pauses)) == (
        0,
        before,
        3,
    )
    with pytest.raises(NotFound):
        delete_model(database, "m")


def test_an_interrupted_deletion_is_finished_by_the_next(database):
    doomed = store_model(database)
    send(database, doomed, draw(1, 50))
    database.write(lambda connection: registry.delete_model(connection, doomed.model.id))
    assert delete_model(database, "m").cases == 50
