"""Broken inputs on real rows: false days, and injected breaks that are named, beside Evidently and NannyML.

    python -m benchmarks.inputs [--injections 20] [--peer-days 15] [--folder .benchmarks]

Each model is the one that `calibrant train` makes. A break begins at a random case, in a feature whose
redrawing changes at least 1% of the decisions that follow, both as they were and as they are when broken. It
counts as named if it is reported once both a day and 500 cases have passed.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.environments import run_peer
from calibrant.analysis.explain.input_breaks import FEWEST_MOVED, find_breaks
from calibrant.analysis.explain.input_days import ROWS_TO_RESCORE, DaySample, Rescoring, summarise_day
from calibrant.datafiles.memory import table_of
from calibrant.domain.inputs import InputDay
from calibrant.domain.tally import decide
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY
from calibrant.estimators.schema import rows_of
from calibrant.operations.demo import load_flights
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.train import train
from calibrant.stats.inputs.impact import share_moved
from calibrant.storage.schema import open_database
from tests.support import bank
from tests.support.shared_data import data_file

CASES = 500
PEERS = {"Evidently": "evidently", "NannyML": "nannyml"}
PEERS_REFERENCE_ROWS = 20_000
PEERS_INJECTIONS = 5  # of each break and stream
# Each has the kind of feature that it applies to, and gives a value from the true one and the break's first.
BREAKS = {
    "Missing": (None, lambda value, first: None),
    "Times 100": ("number", lambda value, first: value and value * 100),
    "Divided by 100": ("number", lambda value, first: value and value / 100),
    "Unseen categories": ("category", lambda value, first: value and f"code-{value}"),
    "Stuck": (None, lambda value, first: first),
    "Times 2.2": ("number", lambda value, first: value and value * 2.2),
    "Divided by 2.2": ("number", lambda value, first: value and value / 2.2),
}


class Stream:
    """A trained model, and the real rows that follow its fit rows."""

    def __init__(self, name, fit, replay, options):
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(open_database(f"sqlite:///{folder}/db")) as database,
        ):
            train(database, table_of(fit), options, Author("benchmark"))
            self.served = load_served(database, options.model)
        self.name, self.spec = name, self.served.version.estimator
        self.fit_rows, self.rows = (
            rows_of(table_of(e).frame(self.spec.schema), self.spec.schema) for e in (fit, replay)
        )
        self.fit_times, self.times = (
            pd.DatetimeIndex(each["at"]).as_unit("us").asi8 for each in (fit, replay)
        )
        self.edges = np.flatnonzero(np.diff(self.times // DAY, prepend=-1, append=-1))
        self.days, self.summaries = self.watch(self.rows, 0, len(self.rows), None)

    def decide(self, rows):
        version = self.served.version
        return decide(version.calibrator(self.served.scorer.score(rows)), version.threshold)

    def watch(self, rows, first_day, end, before):
        days, summaries = {}, [before]
        for start, stop in pairwise([*self.edges[first_day:][self.edges[first_day:] < end], end]):

            def earlier(since, start=start):
                return rows[max(self.times.searchsorted(since), start - ROWS_TO_RESCORE) : start]

            sample, rescoring = (
                DaySample(self.times[start:stop], rows[start:stop]),
                Rescoring(self.decide, earlier),
            )
            summary, found = summarise_day(self.spec, self.spec.profiles, summaries[-1], sample, rescoring)
            days[self.times[start] // DAY * DAY] = InputDay(stop - start, stop - start, found)
            summaries.append(summary)
        return days, summaries

    def false_days(self):
        """Whether a break was reported at any time of each day."""
        spans = [(each.noticed_at, each.mended_at or 2**62) for each in find_breaks(self.days)]
        return np.array(
            [any(since < day + DAY and day <= until for since, until in spans) for day in self.days]
        )

    def injections(self, name, random):
        """Yields the feature's position, the break's first row, the row at its deadline, and all the rows."""
        kind, broken = BREAKS[name]
        features = self.spec.schema.features
        positions = [at for at, each in enumerate(features) if kind in (None, each.kind)]
        last = min(len(self.rows) - CASES, self.times.searchsorted(self.times[-1] - 2 * DAY))
        while True:
            at, start = int(random.choice(positions)), int(random.integers(last))
            end = max(start + CASES, self.times.searchsorted(self.times[start] + DAY))
            sound, draws = self.rows[start:end], self.spec.profiles[at].draws
            stop = self.edges[min(self.edges.searchsorted(end) + 1, len(self.edges) - 1)]
            changed = [[*r[:at], broken(r[at], sound[0][at]), *r[at + 1 :]] for r in self.rows[start:stop]]
            moved = (
                share_moved(each, at, features[at], symptom, draws, self.decide)
                for each, symptom in (
                    (sound, "stuck"),
                    (changed[: len(sound)], "missing" if name == "Missing" else "stuck"),
                )
            )
            if changed[: len(sound)] != sound and all(each >= FEWEST_MOVED for each in moved):
                yield at, start, end, self.rows[:start] + changed

    def delay(self, at, start, end, rows):
        """The cases from the break's first until it was named, or None. Cases of one time come together."""
        first_day = self.edges.searchsorted(start, "right") - 1
        days, _ = self.watch(rows, first_day, end, self.summaries[first_day])
        named = [
            each for each in find_breaks(days) if each.lasts and each.feature == self.spec.schema.names[at]
        ]
        return min(self.times.searchsorted(named[0].noticed_at, "right"), end) - start if named else None

    def columns(self, rows, positions=None):
        features = self.spec.schema.features
        return {
            features[at].name: [
                np.nan if r[at] is None and features[at].kind == "number" else r[at] for r in rows
            ]
            for at in positions or range(len(features))
        }

    def ask(self, peer, days, folder):
        """The features that a peer names on each of the days. Its reference is the newest fit rows."""
        newest = slice(-PEERS_REFERENCE_ROWS, None)
        numbers = {each.name for each in self.spec.schema.features if each.kind == "number"}
        given = self.columns(self.fit_rows[newest]), (self.fit_times[newest] // DAY).tolist(), days, numbers
        return run_peer(peer, f"{peer}_inputs.py", given, folder)


def streams():
    def options(target, fn_cost):
        return FitOptions("m", target, ThresholdRule(fp_cost=1, fn_cost=fn_cost), time_column="at")

    fit, replay = (each.rename(columns={bank.TIME: "at"}) for each in bank.load_bank())
    yield Stream("Bank", fit, replay, options(bank.TARGET, 15))
    telco = pd.read_csv(data_file("Telco-Customer-Churn.csv"), na_values=[" "]).drop(columns="customerID")
    telco["at"] = pd.date_range("2025-01-01", periods=len(telco), freq="36min", tz="UTC")  # 40 a day
    yield Stream("Telco", telco[:3000], telco[3000:], options("Churn", 3))
    flights = load_flights().rename(columns={"departure": "at"})
    to_fit = flights["at"] < pd.Timestamp("2013-05-01", tz="America/New_York")
    yield Stream("Flights", flights[to_fit], flights[~to_fit], options("delayed", 40))


def measure(stream, injections, peer_days, folder):
    """The cells of the stream's row of false days, and of its row for each break."""
    random, false = np.random.default_rng(2), stream.false_days()
    # Tests of a distribution need some rows, so the peers get an even choice of the days that have them.
    full = np.flatnonzero(np.diff(stream.edges) >= 40)
    chosen = full[np.linspace(0, len(full) - 1, peer_days).astype(int)]
    days = [stream.columns(stream.rows[stream.edges[day] : stream.edges[day + 1]]) for day in chosen]
    delays, missed, injected = defaultdict(list), defaultdict(Counter), []
    for name in BREAKS:
        for number, (at, start, end, rows) in zip(
            range(injections), stream.injections(name, random), strict=False
        ):
            if (delay := stream.delay(at, start, end, rows)) is None:
                missed[name][stream.spec.schema.names[at]] += 1
            else:
                delays[name].append(delay)
            if number < PEERS_INJECTIONS:  # a peer gets all the cases up to the deadline as one broken day
                days.append(stream.columns(rows[start:end], [at]))
                injected.append(name)
    alone, rows = [f"{false.sum()} of {len(false)}"], {}
    for name in BREAKS:
        median = f"{np.median(delays[name]):.0f}" if delays[name] else ""
        features = ", ".join(f"`{feature}` {count}" for feature, count in missed[name].most_common())
        rows[name] = [f"{len(delays[name])} of {injections}", median, features]
    print(stream.name, alone, rows, file=sys.stderr, flush=True)  # the peers take minutes more
    for peer in PEERS.values() if peer_days else ():
        named = np.array(list(map(bool, stream.ask(peer, days, folder))))
        alone.append(f"{named[:peer_days].sum()} of {peer_days}")
        for name in BREAKS:
            own = named[peer_days:][np.array(injected) == name]
            rows[name].append(f"{own.sum()} of {len(own)}")
    return alone, rows


def print_table(headings, rows):
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--injections", type=int, default=20, help="of each break into each stream")
    parser.add_argument("--peer-days", type=int, default=15, help="0 installs no peer")
    parser.add_argument(
        "--folder", type=Path, default=Path(".benchmarks"), help="for the peers' environments"
    )
    arguments = parser.parse_args()
    found = {
        each.name: measure(each, arguments.injections, arguments.peer_days, arguments.folder)
        for each in streams()
    }
    peers = list(PEERS) if arguments.peer_days else []
    print_table(["Left alone", "Calibrant", *peers], [[name, *alone] for name, (alone, _) in found.items()])
    print_table(
        ["Break", "Stream", "Calibrant", "Median cases", "Missed in", *peers],
        [[name, stream, *rows[name]] for name in BREAKS for stream, (_, rows) in found.items()],
    )
