"""Running the application under uvicorn."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from multiprocessing.process import BaseProcess

import uvicorn
from starlette.types import ASGIApp

from calibrant.api.connections import IDLE_SECONDS, Connection
from calibrant.errors import InvalidInput, Unavailable
from calibrant.runtime.garbage import collect_garbage_rarely
from calibrant.runtime.logs import start_logging
from calibrant.settings import load_settings
from calibrant.storage.database import Database
from calibrant.storage.schema import ensure_schema

_log = logging.getLogger(__name__)

_DRAIN_SECONDS = 25  # inside the 30 that Kubernetes allows
# A thread that wants the interpreter back waits this long at each database call; the default is 5 ms.
_SWITCH_SECONDS = 0.0005


def worker_app() -> ASGIApp:
    # Imported late: prometheus-client reads PROMETHEUS_MULTIPROC_DIR when it loads.
    from calibrant.api.app import create_app

    start_logging()
    app = create_app(load_settings())
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=[supervisor], name="supervisor", daemon=True).start()
    sys.setswitchinterval(_SWITCH_SECONDS)
    collect_garbage_rarely()
    gc.freeze()
    return app


def _stop_after(supervisor: BaseProcess) -> None:
    """A worker that outlived a killed supervisor would keep the port from the next one."""
    supervisor.join()
    signal.raise_signal(signal.SIGTERM)


def run_server(host: str, port: int, workers: int) -> None:
    _check_database()
    check_address(host, port)
    start_logging()
    _log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    # uvicorn raises the signal again once it has drained. Exiting, instead of dying of it, writes the log.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as cleanup:
        if workers > 1:
            # The counters are memory-mapped files, and touching one on a full disk would kill the worker.
            folder = tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = cleanup.enter_context(folder)
        uvicorn.run(
            f"{__name__}:{worker_app.__name__}",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http=Connection,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # the caller's address decides access, so no header may change it
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            timeout_worker_healthcheck=60,  # loading a large forest holds the interpreter for seconds
        )


def _check_database() -> None:
    """A wrong setting stops the command. A PostgreSQL that is merely away may come back."""
    database = Database(load_settings().database_url)
    with suppress(*([] if database.is_sqlite else [Unavailable])):
        ensure_schema(database)
    database.close()


def check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen there; choose another `port` or `host`. {error.strerror}."
        ) from None
