"""What one worker counts. With several workers, prometheus-client keeps these in files and adds them up."""

from collections import Counter as Tally
from collections.abc import Iterable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from calibrant.operations.predictions.answers import Answer
from calibrant.schemas.outcomes import OutcomeCounts

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Meters:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        counter = partial(Counter, registry=registry)
        self._requests = counter("calibrant_requests", "HTTP requests.", ["method", "route", "status"])
        self._latency = Histogram(
            "calibrant_request_seconds",
            "Time from a request's headers to its reply.",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.queue_depth = Gauge(
            "calibrant_queue_depth",
            "Requests waiting to be committed.",
            ["lane"],  # the label that the manual shows, and that users' queries name
            multiprocess_mode="livesum",
            registry=registry,
        )
        self._predictions = counter(
            "calibrant_predictions", "Predictions stored, not counting replays.", ["model"]
        )
        self._unseen = counter(
            "calibrant_unseen_categories", "Categories that the model never saw.", ["model", "feature"]
        )
        self._outcomes = counter(
            "calibrant_outcomes", "Outcomes received, by their effect.", ["model", "effect"]
        )
        self._by_route: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        key = (method, route, status)
        if key not in self._by_route:  # labels() takes a lock and checks its arguments each time
            self._by_route[key] = self._requests.labels(*key), self._latency.labels(route)
        requests, latency = self._by_route[key]
        requests.inc()
        latency.observe(seconds)

    def count_predictions(self, model: str, answers: Iterable[Answer]) -> None:
        stored = 0
        unseen: Tally[str] = Tally()
        for answer in answers:
            warnings = answer["warnings"]
            if warnings:
                if warnings[-1]["code"] == "replayed":
                    continue
                unseen.update(each["feature"] for each in warnings if each["code"] == "unseen_category")
            stored += 1
        self._predictions.labels(model).inc(stored)
        for feature, count in unseen.items():
            self._unseen.labels(model, feature).inc(count)

    def count_outcomes(self, model: str, counts: OutcomeCounts) -> None:
        for effect, count in counts:
            if effect != "received":
                self._outcomes.labels(model, effect).inc(count)
