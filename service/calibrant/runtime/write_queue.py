"""A bounded queue whose thread takes whatever is waiting, with no timer, and handles it as a group."""

import asyncio
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from calibrant.errors import Unavailable

Job = TypeVar("Job")
Reply = TypeVar("Reply")

# A commit costs as much as a dozen requests, so a group waits while the loop is still reading more of them.
# A request takes three turns of the loop from its socket to the queue.
_QUIET_TURNS, _MOST_TURNS = 3, 16


class WriteQueue(Generic[Job, Reply]):
    """`handle` gives a reply or an exception for each job. Create and use it on the event loop."""

    def __init__(
        self,
        name: str,
        handle: Callable[[list[Job]], Sequence[Reply | Exception]],
        *,
        limit: int,
        group_size: int,
    ) -> None:
        self._handle, self._limit, self._group_size = handle, limit, group_size
        self._loop = asyncio.get_running_loop()
        self._waiting: list[tuple[Job, asyncio.Future[Reply]]] = []
        self._groups: queue.SimpleQueue[list[tuple[Job, asyncio.Future[Reply]]] | None] = queue.SimpleQueue()
        self._idle = asyncio.Event()
        self._idle.set()
        self.depth = 0
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> asyncio.Future[Reply]:
        if self.depth >= self._limit:
            raise Unavailable("Too many requests are waiting; try again shortly.", code="queue_full")
        future: asyncio.Future[Reply] = self._loop.create_future()
        self._waiting.append((job, future))
        self.depth += 1
        if self._idle.is_set():
            self._idle.clear()
            self._loop.call_soon(self._gather)
        return future

    async def drain(self) -> None:
        await self._idle.wait()
        self._groups.put(None)
        self._thread.join()

    def _gather(self, seen: int = 0, quiet: int = 0, turns: int = 0) -> None:
        waiting = len(self._waiting)
        quiet = quiet + 1 if waiting == seen else 0
        if waiting >= self._group_size or quiet > _QUIET_TURNS or turns >= _MOST_TURNS:
            self._hand_over()
        else:
            self._loop.call_soon(self._gather, waiting, quiet, turns + 1)

    def _hand_over(self) -> None:
        if not self._waiting:
            self._idle.set()
            return
        group, self._waiting = self._waiting[: self._group_size], self._waiting[self._group_size :]
        self._groups.put(group)

    def _work(self) -> None:
        while (group := self._groups.get()) is not None:
            replies: Sequence[Reply | Exception]
            try:
                replies = self._handle([job for job, _ in group])
            except Exception as error:
                replies = [error] * len(group)
            self._loop.call_soon_threadsafe(self._finish, [future for _, future in group], replies)
            del group, replies  # or a large request would stay in memory until the next one

    def _finish(self, futures: list[asyncio.Future[Reply]], replies: Sequence[Reply | Exception]) -> None:
        self.depth -= len(futures)
        for future, reply in zip(futures, replies, strict=True):
            if future.cancelled():
                continue
            if isinstance(reply, Exception):
                future.set_exception(reply)
            else:
                future.set_result(reply)
        self._gather()
