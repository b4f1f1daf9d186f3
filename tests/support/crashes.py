"""Killing a server again and again under load. Tests do it a few times, benchmarks/faults.py often."""

import contextlib
import random
import time

from calibrant.storage.schema import open_database
from tests.support.load import Load
from tests.support.models import store_model
from tests.support.network import free_port
from tests.support.server import Server


def survive_kills(database_url, kills, *, seed=0):
    """Returns the load, once it has checked that nothing was lost or doubled."""
    # Closed meanwhile, so that each new server has to recover SQLite's log by itself.
    with contextlib.closing(open_database(database_url)) as database:
        store_model(database)
    rng, port = random.Random(seed), free_port()
    with contextlib.ExitStack() as last_server, Load(f"http://127.0.0.1:{port}", seed=seed) as load:
        for _ in range(kills):
            with Server(database_url, port=port) as server:
                load.wait_for_more(5)
                time.sleep(rng.uniform(0, 0.5))
                server.kill()
        last_server.enter_context(Server(database_url, port=port))
        load.wait_for_more()
    with contextlib.closing(open_database(database_url)) as database:
        load.assert_all_stored(database)
    return load
