import contextlib
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

from calibrant.operations.predictions.stored import list_predictions
from tests.support.crashes import survive_kills
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.network import eventually
from tests.support.scraping import scrape


@on_both
def test_sigkill_under_load_loses_and_doubles_nothing(database_url):
    assert survive_kills(database_url, kills=2).cut_off


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_sigterm_answers_and_stores_the_requests_that_were_accepted(database, serve):
    store_model(database)
    server = serve()
    with (
        ThreadPoolExecutor(20) as pool,
        contextlib.closing(sqlite3.connect(database.url.database)) as blocker,
    ):
        blocker.execute("BEGIN IMMEDIATE")  # keeps the requests waiting in the queue
        replies = [pool.submit(server.http.post, "/predict", json={"score": 0.3}) for _ in range(20)]
        eventually(lambda: scrape(server.http)["calibrant_queue_depth", "predictions"] == 20)
        server.process.terminate()
        eventually(lambda: not is_listening(server.port))
    assert server.process.wait(60) == 0
    stored = list_predictions(database, None, labelled=None, limit=100, cursor=None).predictions
    assert sorted(reply.result().json()["id"] for reply in replies) == sorted(case.id for case in stored)


def test_workers_free_the_port_when_their_supervisor_is_killed(serve):
    server = serve(workers=2)
    server.process.kill()
    eventually(lambda: not is_listening(server.port))
