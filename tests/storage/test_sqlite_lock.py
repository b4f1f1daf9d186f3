"""Two handles on one file stand for two processes: the lock belongs to a handle."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from calibrant.errors import Unavailable
from calibrant.storage.database import Database
from calibrant.storage.schema import open_database
from calibrant.storage.sqlite_lock import WriteLock
from calibrant.storage.timeouts import FOR_SERVERS, Contended


@pytest.fixture
def file(tmp_path):
    return tmp_path / "lock.db"


@pytest.fixture
def writer(file):
    with closing(open_database(f"sqlite:///{file}")) as database:
        yield database


@pytest.fixture
def rival(file):
    with closing(WriteLock(file)) as lock:
        yield lock


def is_free(lock):
    try:
        with lock.hold(deadline=0):
            return True
    except Contended:
        return False


@pytest.mark.parametrize("act", [lambda db: db.write(lambda _: None), lambda db: db.drop_old_pages()])
def test_a_lock_outlasts_the_commit_and_its_checkpoint(writer, rival, act, monkeypatch):
    free_afterwards = []

    def commit(connection):
        connection.commit()
        free_afterwards.append(is_free(rival))

    monkeypatch.setattr(writer._writer.dialect, "do_commit", commit)
    act(writer)
    assert free_afterwards == [False]
    assert is_free(rival)


def test_a_writer_waits_for_its_lock(writer, rival):
    with ThreadPoolExecutor(1) as pool, rival.hold(deadline=0):
        writing = pool.submit(writer.write, lambda _: time.monotonic())
        time.sleep(0.05)
        released_at = time.monotonic()
    assert writing.result() > released_at


def test_a_lock_that_never_comes_is_a_busy_database(file, rival):
    writer = Database(f"sqlite:///{file}", FOR_SERVERS._replace(answer=0.01))
    with closing(writer), rival.hold(deadline=0), pytest.raises(Unavailable) as refusal:
        writer.write(lambda _: None)
    assert refusal.value.code == "database_busy"


def test_a_link_to_the_file_shares_its_lock(file, writer, rival):
    link = file.with_name("link.db")
    link.symlink_to(file)
    with rival.hold(deadline=0), closing(WriteLock(link)) as linked:
        assert not is_free(linked)
