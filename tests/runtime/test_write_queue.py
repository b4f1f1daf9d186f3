import asyncio
import threading

import pytest

from calibrant.errors import Unavailable
from calibrant.runtime.write_queue import WriteQueue


def test_what_waits_is_handled_as_one_group_and_past_the_limit_is_refused():
    groups, started, go_on = [], threading.Event(), threading.Event()

    def handle(jobs):
        groups.append(jobs)
        started.set()
        go_on.wait()
        return [ValueError() if job == 2 else job * 10 for job in jobs]

    async def scenario():
        queue = WriteQueue("test", handle, limit=4, group_size=10)
        futures = [queue.submit(0)]
        await asyncio.to_thread(started.wait)
        futures += [queue.submit(job) for job in (1, 2, 3)]
        with pytest.raises(Unavailable):
            queue.submit(4)
        go_on.set()
        await queue.drain()
        return [future.exception() or future.result() for future in futures]

    first, second, failed, last = asyncio.run(scenario())
    assert groups == [[0], [1, 2, 3]]
    assert (first, second, type(failed), last) == (0, 10, ValueError, 30)


def test_a_group_waits_for_jobs_that_keep_arriving_but_not_for_ever():
    groups = []

    async def scenario():
        queue = WriteQueue("test", lambda jobs: groups.append(jobs) or jobs, limit=100, group_size=100)
        for job in range(40):
            queue.submit(job)
            await asyncio.sleep(0)
        await queue.drain()

    asyncio.run(scenario())
    assert 10 < len(groups[0]) < 20
    assert [job for group in groups for job in group] == list(range(40))
