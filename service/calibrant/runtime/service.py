"""Everything that one worker keeps alive, started and stopped together."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Literal, TypeVar, get_args

from calibrant.errors import CalibrantError, Unavailable, database_unavailable
from calibrant.operations.predictions.answers import Answer
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.predict import predict_together
from calibrant.operations.predictions.retries import Result
from calibrant.operations.registry.serving import Served
from calibrant.runtime import case_keeper
from calibrant.runtime.alerts import alert_loops
from calibrant.runtime.catalog import Catalog
from calibrant.runtime.input_keeper import InputKeeper
from calibrant.runtime.keyring import Keyring
from calibrant.runtime.meters import Meters
from calibrant.runtime.repeater import Repeater
from calibrant.runtime.segment_keeper import SegmentKeeper
from calibrant.runtime.write_monitor import WriteMonitor
from calibrant.runtime.write_queue import WriteQueue
from calibrant.settings import Settings
from calibrant.storage import timeouts
from calibrant.storage.database import Database
from calibrant.storage.schema import ensure_schema

T = TypeVar("T")

REFRESH_SECONDS = 0.25  # well inside the 2 seconds promised for a promotion or a revocation
_PROBE_SECONDS = 1
_SEGMENTS_SECONDS = 0.5
_INPUTS_SECONDS = 1
_GROUP_SIZE = 256

PredictJob = tuple[Served, Items]
Lane = Literal["bulk", "outcomes"]


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url, timeouts.FOR_SERVERS)
        self.serving = self.database.unguarded()  # so that predictions never wait for a backfill
        self.catalog = Catalog(self.serving)
        self.keyring = Keyring(self.serving, settings)
        self.meters = Meters()
        self.opened = False  # the schema is checked and the keys are known
        self._answered_at: float | None = None
        self._last_refresh_failed = False
        self._writes = WriteMonitor(self.database)
        self.predictions: WriteQueue[PredictJob, list[Answer]] = WriteQueue(
            "predictions", self.predict_group, limit=settings.queue_limit, group_size=_GROUP_SIZE
        )
        # Large writes go one at a time. Outcomes have their own queue, so no batch waits for a backfill.
        self._bulk: dict[Lane, WriteQueue[Callable[[], Any], Any]] = {
            lane: WriteQueue(lane, self._run_bulk, limit=settings.queue_limit, group_size=1)
            for lane in get_args(Lane)
        }

    @classmethod
    @asynccontextmanager
    async def running(cls, settings: Settings) -> AsyncIterator["Service"]:
        service = cls(settings)
        refresher = Repeater("database", service._refresh, REFRESH_SECONDS)
        prober = service._once_opened("writes", service._writes.check, _PROBE_SECONDS)
        for repeater in (refresher, prober):
            await asyncio.to_thread(repeater.run_once)
        alerts = alert_loops(service.database, settings)
        keeper = service._once_opened("segments", SegmentKeeper(service.database).run_once, _SEGMENTS_SECONDS)
        inputs = service._once_opened("inputs", InputKeeper(service.database).take_turn, _INPUTS_SECONDS)
        remove = case_keeper.CaseKeeper(service.database).take_turn
        remover = service._once_opened("old cases", remove, case_keeper.PAUSE_SECONDS)
        repeaters = [refresher, prober, keeper, inputs, remover, *alerts]
        for repeater in repeaters:
            repeater.start()
        try:
            yield service
        finally:
            await service.predictions.drain()
            for queue in service._bulk.values():
                await queue.drain()
            # All are told first, so that those which wait for a hung database time out together.
            for repeater in repeaters:
                repeater.stopping.set()
            for repeater in repeaters:
                repeater.join()
            service.catalog.close()
            service.database.close()

    @property
    def database_answers(self) -> bool:
        return self._answered_at is not None and not (self._last_refresh_failed or self.database_hangs)

    @property
    def database_takes_writes(self) -> bool:
        return self.database_answers and self._writes.writable

    @property
    def database_hangs(self) -> bool:
        """It has been away for so long that a request need not wait to find that out again."""
        answered_at = self._answered_at
        return answered_at is not None and time.monotonic() - answered_at > timeouts.FOR_SERVERS.answer

    def require_ready(self) -> None:
        if not self.database_answers:
            raise database_unavailable()
        if not self.database_takes_writes:
            detail = "The database takes no writes: it is read-only, full or locked. The log says which."
            raise Unavailable(detail, code="database_unavailable")
        if not self.catalog.warm:
            raise Unavailable("Models are still loading.", code="loading")

    async def in_bulk_queue(self, job: Callable[[], T], lane: Lane = "bulk") -> T:
        reply: T = await self._bulk[lane].submit(job)
        return reply

    def predict_group(self, jobs: list[PredictJob]) -> list[Result]:
        """One transaction for each version among the jobs; usually there is one."""
        by_version: dict[Served, list[int]] = {}
        for index, (served, _) in enumerate(jobs):
            by_version.setdefault(served, []).append(index)
        results: dict[int, Result] = {}
        for served, indices in by_version.items():
            try:
                replies = predict_together(self.serving, served, [jobs[index][1] for index in indices])
            except CalibrantError as error:
                replies = [error] * len(indices)
            answers = (answer for reply in replies if isinstance(reply, list) for answer in reply)
            self.meters.count_predictions(served.model.name, answers)
            results.update(zip(indices, replies, strict=True))
        return [results[index] for index in range(len(jobs))]

    def _run_bulk(self, jobs: list[Callable[[], Any]]) -> list[Any]:
        self.database.breaker.check()  # before a large body is parsed and scored for nothing
        return [job() for job in jobs]

    def _once_opened(self, name: str, task: Callable[[], None], pause_seconds: float) -> Repeater:
        return Repeater(name, lambda: task() if self.opened else None, pause_seconds)

    def _refresh(self) -> None:
        self.meters.queue_depth.labels("predictions").set(self.predictions.depth)
        for lane, queue in self._bulk.items():
            self.meters.queue_depth.labels(lane).set(queue.depth)
        try:
            if not self.opened:
                ensure_schema(self.database)
            self.keyring.refresh()
            self.opened = True
            self.catalog.refresh()
        except Unavailable:
            self._last_refresh_failed = True
            raise
        self._answered_at, self._last_refresh_failed = time.monotonic(), False
        if self.database.keeps_old_pages:
            self.database.drop_old_pages(patient=False)
