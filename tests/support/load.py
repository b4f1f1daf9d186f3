"""Mixed load from callers that retry, and the proof that the database holds exactly what they were told."""

import itertools
import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx2
from sqlalchemy import select

from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY, HOUR, now, to_datetime, to_micros
from calibrant.operations.maintenance.check import check_database
from calibrant.storage import cases, registry, tables
from calibrant.storage.ledger import history_from

_PATIENCE_SECONDS = 120


class Load:
    """Single predictions, batches, and outcomes that come early, late or as corrections."""

    def __init__(self, url, *, callers=4, seed=0, rationed=False):
        """If `rationed`, callers rest until requests are waited for or allowed, which saves CPU."""
        self.url, self._allowed = url, 0 if rationed else math.inf
        self.answers = {}  # by id
        self.reports = {}  # by id: (label, observed_at), oldest first
        self.refusals = []  # the code of each 503
        self.cut_off = []  # the path of each request whose connection broke
        self.acknowledged = 0
        self._start = now() - 5 * DAY
        self._stopping = threading.Event()
        self._abandoned = False
        self._pool = ThreadPoolExecutor(callers)
        self._callers = [self._pool.submit(self._call, f"{seed}.{n}") for n in range(callers)]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        """Each caller finishes its request, so that none is left in doubt."""
        self._abandoned = failure is not None
        self._stopping.set()
        self._pool.shutdown()
        if failure is None:
            self._raise_failures()

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            self._raise_failures()
            assert time.monotonic() < deadline, f"stuck; refusals: {Counter(self.refusals)}"
            time.sleep(0.01)

    def allow(self, requests):
        self._allowed = max(self._allowed, self.acknowledged + requests)

    def wait_for_more(self, requests=20):
        target = self.acknowledged + requests
        self.allow(requests)
        self.wait_until(lambda: self.acknowledged >= target)

    def _raise_failures(self):
        for caller in self._callers:
            if caller.done():
                caller.result()

    def _call(self, name):
        rng, numbers, known, early = random.Random(name), itertools.count(), [], []
        with httpx2.Client(base_url=self.url, timeout=60, trust_env=False, verify=False) as http:
            while not self._stopping.is_set():
                if self.acknowledged >= self._allowed:
                    time.sleep(0.005)
                    continue
                size = rng.choice([1, 1, 1, 5, 120])
                ids = early + [f"{name}-{next(numbers)}" for _ in range(size - len(early))]
                self._predict(http, rng, ids)
                known += ids
                early = [f"{name}-{next(numbers)}"] if rng.random() < 0.2 else []
                self._report(http, rng, early + rng.sample(known[-200:], min(size, len(known))))

    def _predict(self, http, rng, ids):
        items = [
            {
                "id": case_id,
                "score": rng.random(),
                "predicted_at": to_datetime(self._start + rng.randrange(2 * DAY)).isoformat(),
                "segments": {"region": rng.choice("abc")},
            }
            for case_id in ids
        ]
        if len(items) == 1:
            answers = [self._post(http, "/predict", items[0])]
        else:
            answers = self._post(http, "/predict/batch", {"items": items})["predictions"]
        assert len({bool(answer["warnings"]) for answer in answers}) == 1, "a batch was stored in part"
        self.answers.update(zip(ids, answers, strict=True))

    def _report(self, http, rng, ids):
        said = {}
        for case_id in ids:
            earlier = self.reports.get(case_id)
            label, at = earlier[-1] if earlier else (rng.random() < 0.5, self._start + 2 * DAY)
            said[case_id] = (not label, at + rng.randrange(1, HOUR))
        outcomes = [
            {"id": case_id, "label": label, "observed_at": to_datetime(at).isoformat()}
            for case_id, (label, at) in said.items()
        ]
        counts = self._post(http, "/outcomes", {"outcomes": outcomes})
        assert counts["unchanged"] in (0, len(outcomes)), "a request's outcomes were stored in part"
        for case_id, report in said.items():
            self.reports.setdefault(case_id, []).append(report)

    def _post(self, http, path, body):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline and not (self._stopping.is_set() and self._abandoned):
            try:
                reply = http.post(path, json=body)
            except httpx2.ConnectError:
                pass
            except httpx2.TransportError:
                self.cut_off.append(path)
            else:
                if reply.status_code == 200:
                    self.acknowledged += 1
                    return reply.json()
                assert (reply.status_code, "Retry-After" in reply.headers) == (503, True), reply.text
                self.refusals.append(reply.json()["code"])
            time.sleep(0.1)
        raise AssertionError(f"{path} was never acknowledged")

    def assert_all_stored(self, database, besides="\0"):
        """Everything acknowledged is there, nothing is there twice, and the sums agree with the cases.

        The cases whose ids start with `besides` are someone else's.
        """
        with database.read() as connection:
            model = registry.get_model(connection, None)
            stored = cases.page_cases(connection, Selection(model.id), limit=10**9)
            waiting = connection.scalars(
                select(tables.cases.c.id).filter_by(model_id=model.id, version=None)
            ).all()
        stored = [case for case in stored if not case.id.startswith(besides)]
        pending = {each for each in waiting if not each.startswith(besides)}
        assert sorted(case.id for case in stored) == sorted(self.answers)
        for case in stored:
            answer, reports = self.answers[case.id], self.reports.get(case.id, [])
            assert case.probability == answer["probability"]
            assert case.predicted_at == to_micros(datetime.fromisoformat(answer["predicted_at"]))
            assert [
                (each.label, each.observed_at) for each in history_from(case.reports) if not each.is_repeat
            ] == reports
            assert case.label == (reports[-1][0] if reports else None)
        assert pending == self.reports.keys() - self.answers.keys()
        found = check_database(database)
        assert found.clean, found
