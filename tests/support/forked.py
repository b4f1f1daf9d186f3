"""Real `calibrant` commands, forked from a process that has imported them, which saves seconds each."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from sqlalchemy import Engine, event

from calibrant.cli.main import main
from calibrant.storage import outcome_steps, removal, staged_outcomes, sweep

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "alembic.command",
        "alembic.config",
        "calibrant.api.app",
        "calibrant.api.server",
        "calibrant.operations.maintenance.copy",
        "calibrant.operations.maintenance.prune",
        "calibrant.operations.maintenance.undo",
        "calibrant.operations.outcomes.import_file",
        "calibrant.storage.postgres",
        "rich.progress",
        "sqlalchemy.dialects.sqlite",
        "tests.support.fault_trials",
    ]
)
_PATIENCE_SECONDS = 300


def _run(arguments, database_url, log, pipe, pause_at):
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    os.environ["CALIBRANT_DATABASE_URL"], sys.argv = database_url, ["calibrant", *arguments]
    # So that a small database takes several steps.
    sweep._FOUND_ROWS = removal._STEP_CASES = 40
    outcome_steps._WORK_OF_A_STEP, staged_outcomes._ROOM_BYTES = 100, 2**20
    statements = 0

    def count(*_):
        nonlocal statements
        statements += 1
        if statements == pause_at:
            pipe.send(statements)
            pipe.recv()

    for name in ("before_cursor_execute", "commit"):
        event.listen(Engine, name, count)
    try:
        main()
    finally:
        pipe.send(statements)


class Command:
    """With `pause_at`, it waits before that SQL statement or commit until it is told to `go_on`."""

    def __init__(self, line, database_url, *, pause_at=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed with the command
        self._pipe, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(
            target=_run, args=(line.split(), database_url, self._log.name, theirs, pause_at)
        )
        self._process.start()
        theirs.close()

    def statements(self):
        """Waits for it to pause or to end, and returns how far it got."""
        assert self._pipe.poll(_PATIENCE_SECONDS), self.log()
        return self._pipe.recv()

    def go_on(self):
        if self.is_running():
            self._pipe.send(None)

    def is_running(self):
        return self._process.is_alive()

    def status(self):
        self._process.join(_PATIENCE_SECONDS)
        assert not self.is_running(), f"it never ended: {self.log()}"
        return self._process.exitcode

    def kill(self):
        self._process.kill()
        self._process.join()

    def log(self):
        return Path(self._log.name).read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._pipe.close()
        self._log.close()
