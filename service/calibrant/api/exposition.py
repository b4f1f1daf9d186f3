"""The workers' meters and the database's readings, in Prometheus's text format."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil
from prometheus_client import Metric, disable_created_metrics, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from pydantic import BaseModel

from calibrant.domain import times
from calibrant.operations.monitoring.metrics import Readings
from calibrant.operations.monitoring.shadow import ShadowReadings
from calibrant.runtime.meters import Meters
from calibrant.schemas.health import STATUS_OF_REASON, STATUSES, ModelHealth
from calibrant.schemas.outcomes import OutcomeCounts

# Several workers cannot report these, and one worker should give the same series as several.
disable_created_metrics()  # type: ignore[no-untyped-call]


def _age(moment: datetime | None) -> float | None:
    return None if moment is None else max(0, times.now() - times.to_micros(moment)) / times.SECOND


def _of_classes(name: str) -> Callable[[ModelHealth], float | None]:
    return lambda health: getattr(health.class_metrics, name, None)


_OF_A_MODEL: dict[str, tuple[str, Callable[[ModelHealth], float | None]]] = {
    "active_version": ("The version that answers.", lambda h: h.version),
    "drift_evidence": ("The evidence against the probabilities.", lambda h: h.drift.evidence),
    "drift_alarm_at": ("The evidence at which drift is declared.", lambda h: h.drift.alarm_at),
    "drift_band": ("The odds ratio that is tolerated for a typical case.", lambda h: h.drift.band),
    "ece": ("Expected calibration error, over 30 days.", lambda h: h.metrics.ece),
    "ece_noise_floor": ("The ECE that a perfect model would average.", lambda h: h.metrics.ece_noise_floor),
    "classwise_ece": ("The mean ECE of many classes, over 30 days.", _of_classes("classwise_ece")),
    "accuracy": ("How often the top class was right, over 30 days.", _of_classes("accuracy")),
    "class_log_loss": ("Over all of many classes, over 30 days.", _of_classes("log_loss")),
    "class_brier": ("Summed over many classes, over 30 days.", _of_classes("brier")),
    "unknown_class_labels": (
        "Labels of a class that the version lacks, over 30 days.",
        _of_classes("unknown"),
    ),
    "tracking_odds_ratio": (
        "A typical case's served odds over its fitted odds.",
        lambda h: h.tracking.odds_ratio if h.tracking else None,
    ),
    "recall": ("Of the answers given, over 30 days.", lambda h: h.as_served.recall if h.as_served else None),
    "cost_per_case": (
        "Of the answers given, over 30 days.",
        lambda h: h.as_served.cost_per_case if h.as_served else None,
    ),
    "holdout_days_to_detect": (
        "How long the hold-out needs to catch doubled odds among the flagged.",
        lambda h: h.holdout.days_to_detect if h.holdout else None,
    ),
    "inputs_watched": ("Whether broken inputs would be noticed.", lambda h: h.inputs.watched),
    "pending_outcomes": ("Outcomes that await their prediction.", lambda h: h.labels.pending),
    "newest_label_age_seconds": (
        "Since a label was last observed.",
        lambda h: _age(h.labels.last_outcome_at),
    ),
}

Figures = Mapping[str, float | None]


def _ends(interval: tuple[float, float] | None) -> Figures:
    return dict(zip(("lower", "upper"), interval or (), strict=False))


def _kinds(reply: BaseModel | None, suffix: str = "") -> Figures:
    return {kind: getattr(reply, kind + suffix, None) for kind in ("expected", "realised")}


def _by_class(name: str) -> Callable[[ModelHealth], Figures]:
    return lambda h: (
        {row.name: getattr(row, name) for row in h.class_metrics.by_class} if h.class_metrics else {}
    )


# The meaning, the name of the second label, and the value for each of that label's own.
_BY_LABEL: dict[str, tuple[str, str, Callable[[ModelHealth], Figures]]] = {
    "base_rate_interval": ("95%, of the observed base rate.", "end", lambda h: _ends(h.base_rate.interval)),
    "class_drift": (
        "Whether the class, against the rest, is in drift.",
        "class",
        lambda h: {each.name: each.status == "drift" for each in h.classes},
    ),
    "class_ece": ("Of the class against the rest, over 30 days.", "class", _by_class("ece")),
    "class_predicted_rate": (
        "The class's mean probability, over 30 days.",
        "class",
        _by_class("predicted_rate"),
    ),
    "class_observed_rate": (
        "The class's share of the labels, over 30 days.",
        "class",
        _by_class("observed_rate"),
    ),
    "actions": ("Cases by what was answered, over 30 days.", "action", lambda h: dict(h.actions or {})),
    "loss": (
        "The amount of the positives among mature cases, over 30 days.",
        "kind",
        lambda h: _kinds(h.money and h.money.labelled),
    ),
    "holdout_monthly_cost": (
        "What the hold-out costs.",
        "kind",
        lambda h: _kinds(h.holdout, "_cost_per_month"),
    ),
}


@dataclass
class _Families:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def render(meters: Meters, readings: Readings | None, refused: Collection[str], *, writable: bool) -> bytes:
    """No readings means that the database is away."""
    families = _of_database(up=readings is not None, writable=writable)
    if readings is not None:
        results = {name: each for name, each in readings.results.items() if each}
        families += _of_models({name: each.health for name, each in results.items()}, refused)
        families += _of_shadows({name: each.shadow for name, each in results.items() if each.shadow})
        ages = {(name,): _age(times.to_datetime(each.judged_at)) for name, each in results.items()}
        families.append(
            _gauge("result_age_seconds", "How old the model's figures are.", ("model",), dict(ages.items()))
        )
        unjudged = len(readings.results) - len(results)
        families.append(_gauge("unjudged_models", "Models that have no figures yet.", (), {(): unjudged}))
        families += _of_webhooks(*readings.webhooks)
        for model in readings.results:  # rate() misses the first rise of a counter that was absent
            meters.count_predictions(model, [])
            meters.count_outcomes(model, OutcomeCounts())
    return generate_latest(_Families([*families, *_of_workers(meters)]))


def render_outage(meters: Meters) -> bytes:
    """For a caller who may be anyone: that the database is away, as /readyz tells, and the 503s it caused."""
    requests = [family for family in _of_workers(meters) if family.name == "calibrant_requests"]
    for family in requests:
        family.samples = [sample for sample in family.samples if sample.labels["status"] == "503"]
    return generate_latest(_Families([*_of_database(up=False, writable=False), *requests]))


def _of_database(*, up: bool, writable: bool) -> list[Metric]:
    return [
        _gauge("database_up", "Whether the database answers.", (), {(): up}),
        _gauge("database_writable", "Whether it also takes writes.", (), {(): up and writable}),
    ]


def _gauge(
    name: str, meaning: str, labels: tuple[str, ...], values: Mapping[tuple[str, ...], float | None]
) -> Metric:
    """An undefined value is left out, since 0 would be a claim."""
    family = GaugeMetricFamily(f"calibrant_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, value)
    return family


def _of_models(health: dict[str, ModelHealth | None], refused: Collection[str]) -> Iterator[Metric]:
    judged = [each for each in health.values() if each is not None]
    yield _gauge(
        "status",
        "1 for the model's status, 0 for the others.",
        ("model", "status"),
        {(each.model, status): each.status == status for each in judged for status in STATUSES},
    )
    yield _gauge(
        "reason",
        "1 for each reason that the model's verdict gives, 0 for the others.",
        ("model", "reason"),
        {
            (each.model, code): any(reason.code == code for reason in each.reasons)
            for each in judged
            for code in STATUS_OF_REASON
        },
    )
    yield _gauge(
        "input_broken",
        "For each input that is broken, the share of decisions that it changes.",
        ("model", "feature", "kind"),
        {
            (h.model, each.feature, each.kind): each.decisions_moved
            for h in judged
            for each in h.inputs.broken
        },
    )
    for name, (meaning, read) in _OF_A_MODEL.items():
        yield _gauge(name, meaning, ("model",), {(each.model,): read(each) for each in judged})
    kinds = ("fitted", "predicted", "observed")
    yield _gauge(
        "base_rate",
        "The share of positives: at the fit, and predicted and observed over 30 days.",
        ("model", "kind"),
        {(each.model, kind): getattr(each.base_rate, kind) for each in judged for kind in kinds},
    )
    for name, (meaning, label, figures) in _BY_LABEL.items():
        values = [(each.model, key, value) for each in judged for key, value in figures(each).items()]
        yield _gauge(name, meaning, ("model", label), {(model, key): value for model, key, value in values})
    yield _gauge(
        "version_refused",
        "Whether the active version failed to load.",
        ("model",),
        {(model,): model in refused for model in health},
    )
    yield _gauge(
        "verdict_failed",
        "Whether the model's health could not be computed.",
        ("model",),
        {(model,): each is None for model, each in health.items()},
    )


def _of_shadows(shadows: dict[str, ShadowReadings]) -> Iterator[Metric]:
    meanings = {
        "version": "The version that scores the live cases too.",
        "unscored_ratio": "The share of the newest 1,000 cases that the shadow could not score.",
        "disagreement_ratio": "The share of the last day's cases that only one of the two versions flags.",
    }
    for name, meaning in meanings.items():
        values = {(model,): getattr(each, name) for model, each in shadows.items()}
        yield _gauge(f"shadow_{name}", meaning, ("model",), dict(values.items()))


def _of_webhooks(events: int, oldest_at: int | None) -> Iterator[Metric]:
    age = 0 if oldest_at is None else _age(times.to_datetime(oldest_at))
    yield _gauge("undelivered_webhooks", "Events in the outbox.", (), {(): events})
    yield _gauge("oldest_webhook_age_seconds", "How long the oldest of them has waited.", (), {(): age})


def _of_workers(meters: Meters) -> Iterable[Metric]:
    folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    if not folder:
        return meters.registry.collect()
    # A killed worker's counts stay in the totals, but its queue is gone.
    for file in Path(folder).glob("gauge_live*.db"):
        if not psutil.pid_exists(int(file.stem.rpartition("_")[2])):
            file.unlink(missing_ok=True)
    merged: Iterable[Metric] = multiprocess.MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
    return merged
