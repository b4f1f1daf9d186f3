import contextlib
import json
import os
import sqlite3
import stat
from pathlib import Path

import pytest
from sqlalchemy import text

from calibrant.domain import times
from calibrant.domain.times import DAY, HOUR, to_datetime
from calibrant.errors import Conflict
from calibrant.operations.maintenance.check import check_database, repair_database
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction, get_prediction
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import recount
from calibrant.storage.schema import REVISION, open_database
from tests.support.databases import on_both, on_postgres
from tests.support.load import Load
from tests.support.models import store_model

START = times.floor_to(times.now(), DAY) - 10 * DAY


def add_cases(database, served, ids, start=START):
    items = [
        PredictItem(
            id=n, score=n % 10 / 10, predicted_at=to_datetime(start + n * HOUR), segments={"a": n % 2}
        )
        for n in ids
    ]
    predict(database, served, items)
    labels = [Observation(str(n), n % 3 == 0, n % 7 == 0, start + (n + 30) * HOUR) for n in ids[::2]]
    record_outcomes(database, served.model, labels)


@pytest.fixture
def served(database):
    """Cases of every kind: labelled or not, treated, pending, corrected, erased, and from before 1970."""
    served = store_model(database)
    add_cases(database, served, range(100))
    add_cases(database, served, range(100, 110), start=-20 * DAY)
    record_outcomes(database, served.model, [Observation("early", True), Observation("2", True)])
    erase_prediction(database, "m", "98")
    return served


def execute(database, sql, **values):
    database.write(lambda connection: connection.execute(text(sql), values))


def select(database, sql):
    with database.read() as connection:
        return sorted(map(tuple, connection.execute(text(sql))))


def stored_sums(database):
    feed = "SELECT day, sum(matched), sum(pending) FROM feed_days GROUP BY day"
    return (
        select(database, "SELECT segment, span, start, version, slots FROM rollups WHERE length(slots) > 0"),
        select(database, f"{feed} HAVING sum(matched + pending) <> 0"),
    )


ONE_HOUR = f"start = {START} AND span = {HOUR}"
FAULTS = {
    "no rollups": ("DELETE FROM rollups", "wrong_rollups"),
    "a rollup in the wrong hour": (f"UPDATE rollups SET start = 7 WHERE {ONE_HOUR}", "wrong_rollups"),
    "a cut rollup": (f"UPDATE rollups SET slots = substr(slots, 1, 3) WHERE {ONE_HOUR}", "wrong_rollups"),
    "no segment": ("DELETE FROM rollups WHERE segment = 2", "wrong_rollups"),
    "no feed": ("DELETE FROM feed_days", "wrong_feed_days"),
    "too many pending": ("UPDATE feed_days SET pending = pending + 1", "wrong_feed_days"),
    "an early newest time": ("UPDATE feed_days SET newest = 0", "wrong_feed_days"),
}


@on_both
def test_check_finds_each_fault_and_repair_restores_the_very_sums(calibrant, database, served, monkeypatch):
    monkeypatch.setattr(recount, "CHUNK_ROWS", 7)  # so that days span chunks
    assert calibrant("db", "check").stdout == "m: 109 predictions; the sums agree.\nThe database is clean.\n"
    sound = stored_sums(database)
    for fault, (sql, count) in FAULTS.items():
        execute(database, sql)
        checked = calibrant("db", "check", "--json")
        assert checked.returncode == 1, fault
        assert json.loads(checked.stdout)["models"][0][count] > 0, fault
        assert calibrant("db", "check", "--repair").returncode == 0, fault
        assert calibrant("db", "check").returncode == 0, fault
        assert stored_sums(database) == sound, fault


def test_check_notices_a_probability_changed_in_the_ninth_place(calibrant, database, served):
    execute(database, "UPDATE cases SET probability = probability + 1e-9 WHERE id = '5'")
    checked = calibrant("db", "check")
    assert checked.returncode == 1
    assert "wrong rollups: 3;" in checked.stdout  # its hour, its day, and its segment's day
    assert "calibrant db check --repair" in checked.stdout


def test_a_model_can_be_shown_after_a_repair(api, database, served):
    execute(database, "DELETE FROM rollups")
    repair_database(database, "user:someone")
    assert '"action":"repair"' in api.get("/models/m").text


@on_both
def test_check_and_repair_are_right_while_a_server_writes(database, serve):
    store_model(database)
    with Load(serve().url) as load:
        load.wait_for_more()
        assert check_database(database).clean
        execute(database, f"DELETE FROM rollups WHERE span = {DAY}")
        execute(database, "DELETE FROM feed_days")
        load.wait_for_more()
        assert repair_database(database, "test").models[0].repaired
    load.assert_all_stored(database)


@on_both
def test_of_two_repairs_at_once_only_the_later_adds(database, served, monkeypatch):
    execute(database, "DELETE FROM rollups")

    def overtake():
        monkeypatch.undo()
        repair_database(database, "second")

    monkeypatch.setattr(database, "let_others_write", overtake)
    with pytest.raises(Conflict, match="taken over"):
        repair_database(database, "first")
    assert check_database(database).clean


def test_a_damaged_file_is_not_called_clean(calibrant, database, served):
    ((page,),) = select(database, "SELECT rootpage FROM sqlite_schema WHERE name = 'cases_by_id'")
    database.close()
    with Path(database.url.database).open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    checked = calibrant("db", "check", "--repair")
    assert checked.returncode == 1
    assert "Restore a backup" in checked.stdout


def test_a_file_cut_short_is_called_damaged(calibrant, database, served):
    database.close()
    os.truncate(database.url.database, 8 * 4096)
    checked = calibrant("db", "check")
    assert checked.returncode == 1
    assert "Restore a backup" in checked.stdout


@on_both
@pytest.mark.parametrize(
    "command", ["db check", "db check --repair", "db backup b.db", "prune m --older-than 1d"]
)
def test_a_mistyped_database_is_refused_and_not_created(calibrant, command, tmp_path):
    for _ in range(2):
        done = calibrant(*command.split())
        assert done.returncode == 2
        assert "no Calibrant database" in done.stderr
    assert list(tmp_path.iterdir()) == []


@on_both
def test_upgrade_says_whether_it_found_a_schema(calibrant):
    assert "a new, empty schema was created" in calibrant("db", "upgrade").stdout
    assert json.loads(calibrant("db", "upgrade", "--json").stdout)["previous"] == REVISION


def test_a_backup_under_load_is_private_and_holds_all_that_was_acknowledged(calibrant, database, serve):
    store_model(database)
    with Load(serve().url) as load:
        load.wait_for_more()
        acknowledged = set(load.answers)
        assert calibrant("db", "backup", "it's a copy?.db").returncode == 0
    assert load.refusals == []
    copy = Path("it's a copy?.db").rename("restored.db")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    with contextlib.closing(open_database(f"sqlite:///{copy}")) as restored:
        assert check_database(restored).clean
        assert {case_id for (case_id,) in select(restored, "SELECT id FROM cases")} >= acknowledged


def test_a_backup_replaces_nothing_and_leaves_nothing_when_it_fails(calibrant, database, tmp_path):
    Path("old.db").write_text("precious")
    before = set(tmp_path.iterdir())
    for taken in ("old.db", "calibrant.db"):
        assert "never replaces" in calibrant("db", "backup", taken).stderr
    assert "No such file or directory" in calibrant("db", "backup", "absent/copy.db").stderr
    assert Path("old.db").read_text() == "precious"
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("folder", ["new/", "new/nested/", "existing", "existing/."])
def test_a_backup_to_a_folder_is_a_dated_file_in_it(calibrant, database, folder):
    store_model(database)
    Path("existing").mkdir()
    written = json.loads(calibrant("db", "backup", folder, "--json").stdout)["path"]
    (copy,) = Path(folder).glob("*")
    assert (str(copy), copy.match("calibrant-2*T*Z.db")) == (written, True)
    with contextlib.closing(open_database(f"sqlite:///{copy}")) as restored:
        assert [model.model for model in check_database(restored).models] == ["m"]


def test_a_file_is_not_taken_for_a_backups_folder(calibrant, database):
    Path("taken").write_text("precious")
    assert "Cannot write in" in calibrant("db", "backup", "taken/").stderr
    assert Path("taken").read_text() == "precious"


def test_a_backup_leaves_the_schema_as_it_is(calibrant, database):
    execute(database, "UPDATE calibrant_revision SET version_num = '0000'")
    calibrant("db", "backup", "copy.db")
    with contextlib.closing(sqlite3.connect("copy.db")) as copy:
        assert copy.execute("SELECT * FROM calibrant_revision").fetchall() == [("0000",)]


@on_postgres
def test_a_backup_of_postgresql_names_the_tool_for_it(calibrant, database):
    done = calibrant("db", "backup", "copy.db")
    assert (done.returncode, "pg_dump" in done.stderr) == (2, True)


@on_both
def test_prune_drops_only_the_old_features_of_its_model(calibrant, database):
    old, young = (to_datetime(times.now() - days * DAY) for days in (91, 89))
    items = [PredictItem(id=n, score=0.3, predicted_at=old if n else young) for n in range(2500)]
    pruned, other = store_model(database), store_model(database, "other")
    for served in (pruned, other):
        predict(database, served, items)
    execute(database, "UPDATE cases SET features = :features", features='{"age": 30}')
    sums = stored_sums(database)

    for dropped in (2499, 0):
        done = calibrant("prune", "m", "--older-than", "90d", "--json")
        assert json.loads(done.stdout)["features_dropped"] == dropped
    assert get_prediction(database, "m", "0").features == {"age": 30}
    assert get_prediction(database, "m", "1").features is None
    assert get_prediction(database, "other", "1").features == {"age": 30}
    assert stored_sums(database) == sums
    assert predict(database, pruned, items[1:2])[0]["warnings"][0]["code"] == "replayed"


def test_pruned_features_leave_no_bytes_in_the_sqlite_files(calibrant, database, served, tmp_path):
    execute(
        database,
        "UPDATE cases SET features = :features WHERE version = 1",
        features='{"name": "very private"}',
    )
    calibrant("prune", "m", "--older-than", "1d")
    assert not any(b"very private" in file.read_bytes() for file in tmp_path.iterdir())


@on_both
def test_prune_expires_old_keys_of_requests_but_not_of_files(api, calibrant, database):
    store_model(database)
    Path("labels.csv").write_text("id,label\nb,1\n")
    calibrant("outcomes", "labels.csv", "--model", "m")
    api.post("/outcomes", json={"id": "a", "label": 1}, headers={"Idempotency-Key": "old"})
    execute(database, "UPDATE idempotency_keys SET created_at = created_at - :age", age=2 * DAY)
    api.post("/outcomes", json={"id": "a", "label": 0}, headers={"Idempotency-Key": "new"})
    calibrant("prune", "m", "--older-than", "0d")
    from_file, from_request = (key for (key,) in select(database, "SELECT key FROM idempotency_keys"))
    assert (from_file[:5], from_request) == ("file:", "http:new")
