"""Summarising a day's inputs from a bounded sample of its stored cases."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from calibrant.analysis.explain.input_days import (
    ROWS_TO_RESCORE,
    DaySample,
    Rescoring,
    Summaries,
    profiles_of,
    summarise_day,
)
from calibrant.domain.arrays import Bools, Ints
from calibrant.domain.estimator import EstimatorSpec, Scorer
from calibrant.domain.features import Row
from calibrant.domain.inputs import FeatureProfile, InputDay
from calibrant.domain.selection import Selection
from calibrant.domain.tally import decide
from calibrant.domain.times import DAY
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.scores import scores_or_nan
from calibrant.storage import registry, sampling
from calibrant.storage.database import Connection
from calibrant.storage.sampling import SampledCase

_SAMPLE_CASES = 1200
# Of a busy day's newest cases every fourth is read, so that a break is named within 500 of them.
_NEWEST_CASES, _NEWEST_STEP = 480, 4


class SummarisedDay(NamedTuple):
    found: InputDay
    summaries: Summaries | None  # None while no day has had features


class DayReader:
    """Reads the cases of the versions that share one estimator."""

    def __init__(self, connection: Connection, traffic: Selection, spec: EstimatorSpec) -> None:
        self._connection, self._traffic, self._spec = connection, traffic, spec

    @cached_property
    def _profiles(self) -> tuple[FeatureProfile, ...]:
        return profiles_of(self._spec)

    @cached_property
    def _scorer(self) -> Scorer:
        from calibrant.estimators import stored  # needed only for a break

        connection, model_id, spec = self._connection, self._traffic.model_id, self._spec
        read_file = partial(registry.read_estimator, connection, model_id, spec.digest)
        return stored.scorer_in_use(spec) or stored.load_scorer(
            spec, registry.read_arrays(connection, model_id, spec), read_file
        )

    def summarise(
        self, day: int, count: int, before: Summaries | None, old: InputDay | None
    ) -> SummarisedDay | None:
        """None if no case of the sample has its features. What was seen in pruned cases is kept."""
        sampled = self._sample(self._traffic.during(day, day + DAY), count)
        cases, rows = self._bind(sampled)
        if not rows:
            return None
        sample = DaySample(np.array([each.predicted_at for each in cases]), rows, len(sampled) >= count)
        rescoring = Rescoring(
            partial(self._decide, cases[-1].version),
            partial(self._earlier_rows, day),
            old.sightings if old else (),
        )
        summaries, sightings = summarise_day(self._spec, self._profiles, before, sample, rescoring)
        if old and sampled[0].features is None:
            first = cases[0].predicted_at
            seen = {(each.feature, each.symptom, each.since) for each in sightings}
            pruned = [
                e for e in old.sightings if e.since < first and (e.feature, e.symptom, e.since) not in seen
            ]
            sightings += tuple(replace(each, mended_at=each.mended_at or first) for each in pruned)
        return SummarisedDay(InputDay(count, len(rows), sightings), summaries)

    def _sample(self, day: Selection, count: int) -> list[SampledCase]:
        sampled = sampling.sample_cases(self._connection, day, _SAMPLE_CASES / count)
        if count <= _SAMPLE_CASES * _NEWEST_STEP:
            return sampled
        newest = sampling.newest_cases(self._connection, day, _NEWEST_CASES)[::-_NEWEST_STEP][::-1]
        # The last rows of a large file are no newer than its first, and it may be sorted.
        if (
            not newest
            or sum(each.predicted_at == newest[0].predicted_at for each in sampled) > len(sampled) / 3
        ):
            return sampled
        return [each for each in sampled if each[:2] < newest[0][:2]] + newest

    def _bind(self, sampled: Sequence[SampledCase]) -> tuple[list[SampledCase], list[Row]]:
        cases, rows = [], []
        for case in sampled:
            if case.features is not None:
                with suppress(InvalidInput, ValueError):  # a damaged case must not cost the model its verdict
                    rows.append(self._spec.schema.bind(from_json(case.features)).row)
                    cases.append(case)
        return cases, rows

    def _earlier_rows(self, day: int, since: int) -> list[Row]:
        earlier = self._traffic.during(since, day)
        return self._bind(sampling.newest_cases(self._connection, earlier, ROWS_TO_RESCORE))[1]

    def _decide(self, number: int, rows: list[Row]) -> Bools | Ints:
        """Where each amount has a threshold of its own, this takes that of a typical amount.

        With many classes, acting on another class is another decision.
        """
        version = registry.get_version(self._connection, self._traffic.model_id, number)
        probabilities = version.calibrator(scores_or_nan(self._scorer, rows, len(version.class_names)))
        if not version.class_names:
            return decide(probabilities, version.threshold)
        top, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
        return np.where(decide(confidence, version.threshold), top, -1)
