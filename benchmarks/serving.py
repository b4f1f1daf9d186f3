"""Calibrant beside other servers, in turn, on the same models and rows. Needs wrk and PostgreSQL.

python -m benchmarks.serving [--seconds 6] [--rounds 3] [--workload forest] [--only Calibrant] [--brief]

A workload's servers start together. Each is then suspended except during its own turns.
"""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import httpx2
import numpy as np

from benchmarks import workloads
from benchmarks.contenders import CONTENDERS, arrow_request, install
from benchmarks.load import family, post_repeatedly, print_table, resident_mb
from tests.support.network import eventually

BATCH_ROWS = 1000
ONE, MANY, JSON, ARROW = LOADS = ("Requests/s at 1", "Requests/s at 32", "JSON rows/s", "Arrow rows/s")
COLUMNS = (ONE, "p50 ms at 1", MANY, "p99 ms at 32", JSON, ARROW, "MB")

SQLITE, POSTGRES, EMPTY = "Calibrant, SQLite", "Calibrant, PostgreSQL", "Empty FastAPI route"
TWO_CLASSES, TEN_CLASSES = (f"Calibrant, scores of {count} classes" for count in ("two", "ten"))
_FIVE_FOLD = {SQLITE: LOADS[:3], "MLServer, batching": (MANY, JSON), "BentoML, batching": (MANY,)}
_BOOSTER = {SQLITE: LOADS[1:], "MLServer": (JSON,), "MLServer, batching": (MANY,)}
# What --brief runs: all that the comparisons need, with each peer in the set-up that serves it best.
BRIEF = {
    "trained": {
        SQLITE: LOADS,
        POSTGRES: LOADS,
        f"{SQLITE}, two workers": (MANY,),
        f"{POSTGRES}, two workers": (MANY,),
        TWO_CLASSES: (MANY,),
        TEN_CLASSES: (MANY,),
        "MLServer": (ONE, JSON),
        "MLServer, batching": (MANY, JSON),
        EMPTY: (ONE, MANY),
    },
    "forest": _FIVE_FOLD,
    "boosted": _FIVE_FOLD,
    "xgboost": _BOOSTER,
    "lightgbm": _BOOSTER,
}


def loads_for(title, name, *, brief):
    if brief:
        return BRIEF[name].get(title, ())
    if title in (TWO_CLASSES, TEN_CLASSES):  # they have no estimator, so once is enough
        return LOADS[:2] if name == "trained" else ()
    return LOADS[:2] if title == EMPTY else LOADS if title.startswith("Calibrant") else LOADS[:3]


class Entrant:
    def __init__(self, title, server, loads, workload):
        self.title, self.server, self.loads, self.rounds = title, server, loads, []
        self._rows, self._bodies = workload.rows(), cache(self._make_bodies)
        if server.scores:
            tolerance = 1e-6 if workload.name == "xgboost" else 1e-9  # XGBoost computes in float32
            scores = server.scores(server.post(self._rows[:20]))
            np.testing.assert_allclose(scores, workload.expected_scores(20), atol=tolerance, rtol=0)

    def suspend(self):
        for process in family(self.server.pid):
            process.suspend()

    def resume(self):
        for process in family(self.server.pid):
            process.resume()

    @contextmanager
    def awake(self):
        def answers():
            with suppress(httpx2.HTTPError):  # Calibrant first makes sure that its database is still there
                return all(self.server.post(self._rows[:1]) is not None for _ in range(4))

        self.resume()
        eventually(answers, seconds=60)
        time.sleep(0.5)  # every periodic job that fell due during the suspension runs now
        yield
        self.suspend()

    def _make_bodies(self, load):
        size = BATCH_ROWS if load in (JSON, ARROW) else 1
        request = arrow_request if load == ARROW else self.server.request
        requests = [request(self._rows[start : start + size]) for start in range(0, len(self._rows), size)]
        return requests[0][0], [body for _, body in requests]

    def _run(self, load, seconds):
        concurrency = 32 if load == MANY else 1
        done = post_repeatedly(
            self.server.port, *self._bodies(load), concurrency=concurrency, seconds=seconds
        )
        assert done.failures == 0, (self.title, load, done)
        self.server.post(self._rows[:1])  # waits behind whatever the load left queued
        return done

    def take_turn(self, seconds):
        figures = dict.fromkeys(COLUMNS, math.nan)
        with self.awake():
            for load in self.loads:
                if load == MANY and "batching" in self.title:
                    self._run(load, 2)  # adaptive batching has to learn the load
                elif not self.rounds:
                    self._run(load, 1)
                done = self._run(load, seconds)
                figures[load] = done.rate * (BATCH_ROWS if load in (JSON, ARROW) else 1)
                figures |= {ONE: {"p50 ms at 1": done.p50_ms}, MANY: {"p99 ms at 32": done.p99_ms}}.get(
                    load, {}
                )
            figures["MB"] = resident_mb(self.server.pid)
        self.rounds.append(figures)

    def medians(self):
        return {column: np.median([each[column] for each in self.rounds]) for column in COLUMNS}

    def memory_after_heavy_calls(self):
        """After the largest batch, its outcomes, health and a scrape."""
        url = f"http://127.0.0.1:{self.server.port}"
        with self.awake(), httpx2.Client(base_url=url, timeout=120, trust_env=False) as http:
            answers = self.server.post(self._rows)["predictions"]
            draws = np.random.default_rng(0).random(len(answers)).tolist()
            labels = [
                {"id": a["id"], "label": d < a["probability"]} for a, d in zip(answers, draws, strict=True)
            ]
            http.post("/outcomes", json={"outcomes": labels}).raise_for_status()
            for path in ("/calibration/health", "/metrics"):
                http.get(path).raise_for_status()
            return resident_mb(self.server.pid)


def compete(workload, plan, folder, options):
    """Returns each server's medians, and Calibrant's memory before the rounds and after them."""
    with ExitStack() as servers:

        def start(title):
            server = servers.enter_context(CONTENDERS[title](workload, folder))
            entrant = Entrant(title, server, plan[title], workload)
            servers.callback(entrant.resume)  # or it could not shut down
            entrant.suspend()
            return entrant

        with ThreadPoolExecutor(3) as pool:
            entrants = list(pool.map(start, plan))
        memory = [[e, e.memory_after_heavy_calls()] for e in entrants if e.title in (SQLITE, POSTGRES)]
        for entrant in entrants * options.rounds:
            entrant.take_turn(options.seconds)
        memory = [[each.title, before, each.memory_after_heavy_calls()] for each, before in memory]
        return {each.title: each.medians() for each in entrants}, memory


def comparisons(medians):
    """Yields each ratio for which both servers were measured."""
    peers = [title for title in medians if not title.startswith("Calibrant") and title != EMPTY]
    pairs = [(own, load, peers) for own in (SQLITE, POSTGRES) for load in (MANY, JSON)]
    pairs += [(own, MANY, [EMPTY]) for own in (SQLITE, POSTGRES)]
    pairs += [(f"{own}, two workers", MANY, [own]) for own in (SQLITE, POSTGRES)]
    for own, load, others in [*pairs, (TEN_CLASSES, MANY, [TWO_CLASSES])]:
        rates = {title: medians[title][load] for title in others if medians.get(title, {}).get(load, 0) > 0}
        if rates and own in medians:
            best = max(rates, key=rates.get)
            yield own, load, best, medians[own][load] / rates[best]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3, help="Take turns this often, and report medians.")
    parser.add_argument("--workload", choices=workloads.NAMES, action="append")
    parser.add_argument("--only", action="append", help="Run the servers whose name contains this.")
    parser.add_argument("--brief", action="store_true", help="Leave out the peers' slower set-ups.")
    parser.add_argument("--prepare", action="store_true", help="Only install the peers and fit the models.")
    parser.add_argument("--folder", type=Path, default=Path(".benchmarks"))
    options = parser.parse_args()
    folder = options.folder.absolute()
    for name in options.workload or BRIEF:
        chosen = (title for title in CONTENDERS if any(part in title for part in options.only or [""]))
        plan = {title: loads for title in chosen if (loads := loads_for(title, name, brief=options.brief))}
        workload = workloads.prepare(name, folder)
        workload.stored()
        for peer in {title.partition(",")[0].lower() for title in plan} & {"mlserver", "bentoml"}:
            install(peer, folder)
        if options.prepare:
            continue
        medians, memory = compete(workload, plan, folder, options)
        print(f"### {name}\n")
        print_table(["Server", *COLUMNS], [[title, *each.values()] for title, each in medians.items()])
        print_table(["Server", "Measure", "Against", "Ratio"], list(comparisons(medians)))
        print_table(["Server", "MB after heavy calls in JSON", "MB at the end, after Arrow too"], memory)


if __name__ == "__main__":
    main()
