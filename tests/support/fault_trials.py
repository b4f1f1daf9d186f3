"""One fault during one job under mixed load, and the proof that nothing was lost, doubled or left half done.

Each trial has a small database of its own. The fault strikes at a random SQL statement of the job, and not at
a random time, so a busy machine changes little. Tests run a few trials, and benchmarks/faults.py many.
"""

import contextlib
import itertools
import random
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import make_url, select

from calibrant.domain import times
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY, HOUR, to_datetime
from calibrant.operations.maintenance.check import check_database
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.models import change_policy
from calibrant.schemas.models import PolicyChange
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import registry, tables, windows
from calibrant.storage.database import Database
from calibrant.storage.ledger import history_from
from calibrant.storage.schema import REVISION, current_revision, open_database
from tests.support.databases import downgrade
from tests.support.disks import filled
from tests.support.forked import Command
from tests.support.load import Load
from tests.support.models import store_model
from tests.support.network import free_port
from tests.support.proxy import Proxy

_OLD = "old-"  # starts the ids of the cases that the jobs work on; the load has others
_REQUESTS_A_FAULT = 12
_JOBS = {
    "serve": None,
    "backfill": "outcomes {disk}/labels.csv --model m",
    "prune": "prune m",
    "copy": "db copy {destination}",
    "undo outcomes": "undo m --outcomes {span} --yes --json",
    "undo predictions": "undo m --predictions {span} --yes --json",
    "forget": "segments m --forget email",
    "migrate": "db upgrade",
}


class Kind(NamedTuple):
    database: str
    fault: str
    job: str

    def is_possible(self):
        """A job on SQLite has a connection to lose only while it copies, which is to the other kind."""
        if self.database == "postgresql" or self.job == "copy":
            return True
        return self.fault in ("kill", "full disk") or (self.fault, self.job) == ("cut", "serve")


_FAULTS = ("kill", "restart", "cut", "full disk")
KINDS = [
    k for k in map(Kind._make, itertools.product(("sqlite", "postgresql"), _FAULTS, _JOBS)) if k.is_possible()
]


class Result(NamedTuple):
    job_stopped: bool
    requests_failed: int
    predictions: int
    outcomes: int


class Trials:
    """`disk` holds the SQLite files and the cluster. To be filled, it must be one from `mounted_tmpfs`."""

    def __init__(self, disk, cluster):
        self._disk, self._cluster = disk, cluster
        self._templates, self._rehearsals = {}, {}
        self._start = times.floor_to(times.now(), DAY) - 40 * DAY
        observed_at = to_datetime(self._start + 9 * DAY).isoformat()  # after every other label's
        rows = (f"{_OLD}{n},{n % 2},{observed_at}\n" for n in range(200))
        (disk / "labels.csv").write_text("id,label,observed_at\n" + "".join(rows))

    def run(self, kind, seed):
        rng = random.Random(seed)
        statements, expected = self._rehearse(kind.database, kind.job)
        _, untouched = self._rehearse(kind.database, "serve")
        with contextlib.ExitStack() as cleanup:
            url, destination, span = self._prepare(cleanup, kind.database, kind.job)
            port, proxies = free_port(), {}
            if kind.fault == "cut":
                proxies = {each: cleanup.enter_context(Proxy(each)) for each in (port, self._cluster.port)}

            def routed(text):
                for target, proxy in proxies.items():
                    text = text.replace(f":{target}/", f":{proxy.port}/")
                return text

            def start(line, **options):
                return cleanup.enter_context(Command(routed(line), routed(url), **options))

            line, serve = _JOBS[kind.job], f"serve --port {port}"
            line = line and line.format(destination=destination, span=span, disk=self._disk)
            # An old schema has no server of this release: callers wait for one.
            server = None if kind.job == "migrate" else start(serve)
            with Load(routed(f"http://127.0.0.1:{port}/"), callers=2, seed=seed, rationed=True) as load:
                load.wait_for_more(4 if server else 0)
                earlier = set(load.answers.copy())
                job = line and start(line, pause_at=rng.randint(1, statements))
                if job:
                    job.statements()
                load.allow(_REQUESTS_A_FAULT)
                time.sleep(rng.uniform(0, 0.03))
                if kind.fault == "kill":
                    server = self._kill(rng, job, server)
                else:
                    self._strike(rng, kind.fault, job, load, proxies.values(), has_server=bool(server))
                stopped = bool(job) and job.status() != 0
                if stopped:
                    assert job.status() in (2, -9), job.log()  # an error that it explains, or the kill
                self._assert_sound(url)
                if kind.job == "backfill":
                    with contextlib.closing(open_database(url)) as database:
                        assert self._old_state(database) in (untouched, expected), "it was stored in part"
                if server is None and (kind.job, kind.database) != ("migrate", "postgresql"):
                    server = start(serve)
                # A copy can be committed just before the fault, and must then be whole.
                if stopped and not (destination and self._revision(destination)):
                    load.allow(6)
                    self._finish(lambda: start(line))
                server = server or start(serve)
                load.wait_for_more(4)
            server.kill()
            assert '"internal_error"' not in server.log(), server.log()
            with contextlib.closing(open_database(url)) as database:
                load.assert_all_stored(database, besides=_OLD)
                assert self._old_state(database) == expected
            if destination:
                self._assert_whole_copy(destination, earlier, expected)
        outcomes = sum(map(len, load.reports.values()))
        return Result(stopped, len(load.cut_off) + len(load.refusals), len(load.answers), outcomes)

    def _kill(self, rng, job, server):
        """Returns the server if it was spared."""
        if job:
            job.go_on()
        time.sleep(rng.uniform(0, 0.003))
        if job:
            job.kill()
        if server and (not job or rng.random() < 0.5):
            return server.kill()
        return server

    def _strike(self, rng, fault, job, load, proxies, *, has_server):
        with contextlib.ExitStack() as outage:
            failures, acknowledged = len(load.refusals) + len(load.cut_off), load.acknowledged
            if fault == "restart":
                self._cluster.stop("immediate")
            elif fault == "full disk":
                outage.enter_context(filled(self._disk))
            load.allow(_REQUESTS_A_FAULT)
            for proxy in proxies:
                proxy.cut(after_replies=rng.randrange(4))
            if job:
                job.go_on()
                job.status()
            if has_server:  # a database can go on for a while in the space that it has
                load.wait_until(
                    lambda: (
                        len(load.refusals) + len(load.cut_off) > failures
                        or load.acknowledged >= acknowledged + _REQUESTS_A_FAULT
                    )
                )
        self._cluster.revive()

    def _finish(self, start):
        """A cut connection or a crash can still be felt once or twice."""
        for _ in range(3):
            if (again := start()).status() == 0:
                return
            assert "database is unavailable" in again.log(), again.log()
            self._cluster.revive()
        raise AssertionError(again.log())

    def _revision(self, url):
        with contextlib.closing(Database(url)) as database, database.read() as connection:
            return current_revision(connection)

    def _assert_sound(self, url):
        """Runs `db check`, unless a migration was cut off, which must leave the old schema."""
        revision = self._revision(url)
        assert revision in ("0001", REVISION)
        if revision == REVISION:
            with contextlib.closing(open_database(url)) as database:
                assert (found := check_database(database)).clean, found

    def _assert_whole_copy(self, url, acknowledged, expected):
        with contextlib.closing(open_database(url)) as copy:
            assert (found := check_database(copy)).clean, found
            assert self._old_state(copy) == expected
            with copy.read() as connection:
                assert acknowledged <= set(connection.scalars(select(tables.cases.c.id)))

    def _old_state(self, database):
        """The cases that the jobs work on, their statistics, and the audit trail's count of changes."""
        columns = tables.cases.c["id", "score", "label", "segments", "reports"]
        with database.read() as connection:
            model = registry.get_model(connection, "m")
            rows = connection.execute(select(*columns).where(columns.id.startswith(_OLD))).all()
            tally = windows.read_tally(connection, Selection(model.id, until=self._start + 10 * DAY))
            counted = sum(
                each.details.get("cases", 0) for each in registry.read_audit_trail(connection, model.id)
            )
        # A report's time of receipt differs from run to run.
        rows = [(*row[:-1], [each[:3] for each in history_from(row.reports)]) for row in rows]
        return sorted(rows), tally.sums.tobytes(), counted

    def _rehearse(self, database, job):
        """Returns how many statements the job takes with no fault and no load, and what it leaves."""
        if (database, job) not in self._rehearsals:
            with contextlib.ExitStack() as cleanup:
                url, destination, span = self._prepare(cleanup, database, job)
                statements = 0
                if line := _JOBS[job]:
                    command = cleanup.enter_context(
                        Command(line.format(destination=destination, span=span, disk=self._disk), url)
                    )
                    statements = command.statements()
                    assert command.status() == 0, command.log()
                with contextlib.closing(open_database(url)) as opened:
                    state = self._old_state(opened)
            self._rehearsals[database, job] = statements, state
            if job not in ("serve", "copy", "migrate"):
                assert state != self._rehearse(database, "serve")[1], "the job did nothing"
        return self._rehearsals[database, job]

    def _prepare(self, cleanup, database, job):
        """Returns the URLs of a fresh database and of any destination, and the span of the wrong import."""
        if database not in self._templates:
            url = self._new_database(None, database)
            self._templates[database] = url, self._fill(url)
        template, span = self._templates[database]
        url, destination = self._new_database(cleanup, database, template), None
        if job == "copy":
            destination = self._new_database(cleanup, "sqlite" if database == "postgresql" else "postgresql")
        elif job in ("prune", "migrate"):
            with contextlib.closing(open_database(url)) as opened:
                if job == "prune":
                    change_policy(opened, "m", PolicyChange(keep_cases="20d", label_maturity="1d"), "test")
                else:
                    downgrade(opened, "0001")
        return url, destination, span

    def _new_database(self, cleanup, kind, template=None):
        if kind == "postgresql":
            url = self._cluster.new_database(template and make_url(template).database)
            if cleanup is not None:
                cleanup.callback(self._cluster.drop_database, make_url(url).database)
            return url
        folder = Path(tempfile.mkdtemp(dir=self._disk))
        if cleanup is not None:
            cleanup.callback(shutil.rmtree, folder)
        if template:
            shutil.copy(make_url(template).database, folder)
        return f"sqlite:///{folder}/calibrant.db"

    def _fill(self, url):
        """Stores good cases, then a wrong import of predictions and outcomes. Returns the span of that."""

        def send(numbers, labelled, label):
            items = [
                PredictItem(
                    id=f"{_OLD}{n}",
                    score=n / 200,
                    predicted_at=to_datetime(self._start + n % 3 * DAY + n % 2 * HOUR),
                    segments={"region": "abc"[n % 3], "email": n % 4},
                )
                for n in numbers
            ]
            predict(database, served, items)
            record_outcomes(
                database,
                served.model,
                [Observation(f"{_OLD}{n}", label, None, self._start + (4 + label) * DAY) for n in labelled],
                f"k{label}",
            )

        with contextlib.closing(open_database(url)) as database:
            served = store_model(database)
            send(range(60), range(30), label=False)
            since = to_datetime(times.now()).isoformat()
            send(range(60, 160), range(120), label=True)
        return f"--received-since {since} --received-until {to_datetime(times.now()).isoformat()}"
