"""Scoring labelled production rows with two versions: from the stored score, or again from the features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from calibrant.analysis.gate.comparison import Paired, Unchecked
from calibrant.analysis.health.judgement import read_usable_labels
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.estimator import Scorer, Unloadable
from calibrant.domain.features import Row
from calibrant.domain.model import Model
from calibrant.domain.selection import Selection
from calibrant.domain.times import DAY, to_datetime
from calibrant.domain.version import FitRows, Version
from calibrant.errors import InvalidInput
from calibrant.operations.predictions.predict import scores_or_nan
from calibrant.operations.registry.production import (
    batch_start,
    draws_of,
    mature_labels,
    pages,
    recent_traffic,
    sharing_scores,
    strata_of,
)
from calibrant.operations.registry.reweighting import Reweighting, reweight
from calibrant.operations.registry.serving import Loader
from calibrant.settings import Settings
from calibrant.stats.fingerprints import recognises
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled
from calibrant.storage.replay import Page

_WINDOW = 30 * DAY
# The window reaches further back until it holds this many times the fewest positives that give a verdict.
_COMFORT = 4


@dataclass
class _Rescorer:
    model: Model
    version: Version
    stored_by: tuple[int, ...]  # the versions whose stored scores it shares
    load: Loader

    def scores(self, page: Page) -> Floats:
        """NaN where it has none."""
        is_stored = np.isin(page.version, self.stored_by)
        scores = np.where(is_stored, page.score, np.nan)
        rows = {index: self._bind(page.features[index]) for index in np.flatnonzero(~is_stored)}
        bound = {index: row for index, row in rows.items() if row is not None}
        if bound and (scorer := self._scorer()) is not None:
            scores[list(bound)] = scores_or_nan(scorer, list(bound.values()))
        return scores

    def _bind(self, features: str | None) -> Row | None:
        if features is None or self.version.estimator is None:
            return None
        try:
            return self.version.estimator.schema.bind(from_json(features)).row
        except InvalidInput:
            return None

    def _scorer(self) -> Scorer | None:
        """An active version that no longer loads can still be replaced, on the scores that it stored."""
        try:
            return self.load(self.model.name, self.version.number).scorer
        except Unloadable:
            self.version = replace(self.version, estimator=None)
            return None


_ROW = np.dtype(
    [
        ("time", np.int64),
        ("baseline", float),
        ("candidate", float),
        ("label", bool),
        ("refused", bool),
        ("stratum", np.int64),
    ]
)
_Rows = NDArray[np.void]


def pair_production(
    database: Database, model: Model, baseline: Version, candidate: Version, limits: Settings, load: Loader
) -> Paired:
    shares_scores = baseline.scores_of == candidate.scores_of
    if not shares_scores and candidate.estimator is None:
        return Paired.nothing(
            "Production holds no scores of a separately registered score-only version. Give labelled rows "
            "with both scores: `data`, `score_column` and `baseline_score_column`."
        )
    rescorers = [
        _Rescorer(model, each, sharing_scores(database, model, each), load) for each in (baseline, candidate)
    ]
    served_by = rescorers[0].stored_by if shares_scores else None
    usable = read_usable_labels(database, model.name)

    everything = Selection(model.id, served_by)
    mature = mature_labels(database, model, everything, usable)

    def newer_than(unseen: FitRows) -> Labelled:
        return replace(mature, selection=everything.during(unseen.until, mature.selection.until))

    def read(unseen: FitRows) -> _Rows:
        found = pages(database, newer_than(unseen), features=not shares_scores)
        rescored = (_rescore(page, unseen, *rescorers) for page in found)
        return _read(
            rescored, _COMFORT * limits.gate_min_positives, partial(batch_start, database, everything)
        )

    unseen, notes = candidate.fit_rows, []
    rows = read(unseen)
    # A shared estimator is no advantage to either, and a recalibration's own rows are known exactly.
    if not shares_scores and any(
        recognises(each, rows["candidate"], rows["label"]) for each in unseen.fingerprints
    ):
        unseen = FitRows(max(candidate.created_at, unseen.until or 0))
        rows = read(unseen)
        notes.append(
            "The candidate was fitted on some stored production rows, so only predictions made after it "
            "count. Fitting with `time_column` lets the gate use every row newer than the fit rows."
        )
    refused, rows = int(rows["refused"].sum()), rows[~rows["refused"]]
    remedy, description = _remedy(unseen, replays=not shares_scores), describe_rows(rows["time"])
    paired = Paired(rows["baseline"], rows["candidate"], rows["label"], description, remedy, refused, notes)
    source = newer_than(unseen)
    if reweighting := reweight(database, source, rows["time"], rows["stratum"], same_scores=shares_scores):
        return _with_unchecked(database, paired, reweighting, rescorers, replays=not shares_scores)
    # With no label at all, a new threshold is still held to the probabilities, unless labels chose it.
    same_probabilities = baseline.probabilities_of == candidate.probabilities_of
    is_priced = same_probabilities and not len(rows) and not candidate.rule.sweep
    if is_priced and (traffic := recent_traffic(database, model, baseline)):
        return replace(paired, unchecked=Unchecked(traffic.scores, traffic.scores, len(traffic.scores)))
    return paired


def _with_unchecked(
    database: Database, paired: Paired, reweighting: Reweighting, rescorers: list[_Rescorer], *, replays: bool
) -> Paired:
    found = reweighting.unchecked_pages(database, features=replays)
    rows = np.concatenate([np.empty(0, _ROW), *(_rescore(page, FitRows(), *rescorers) for page in found)])
    refused, rows = int(rows["refused"].sum()), rows[~rows["refused"]]
    unchecked = Unchecked(rows["baseline"], rows["candidate"], reweighting.unchecked_cases)
    return replace(paired, refused=paired.refused + refused, weights=reweighting.of_rows, unchecked=unchecked)


def describe_rows(times: Ints) -> str:
    if not len(times):
        return "no rows"
    first, last = (f"{to_datetime(time):%Y-%m-%d}" for time in (times.min(), times.max()))
    return f"{len(times):,} production rows of {first if first == last else f'{first} to {last}'}"


def _read(newest_first: Iterable[_Rows], wanted: int, whole_batches_from: Callable[[int], int]) -> _Rows:
    """The newest 30 days, or as far back as it takes to find `wanted` of each class."""
    chunks: list[_Rows] = [np.empty(0, _ROW)]
    found, since = np.zeros(2, np.int64), None
    for chunk in newest_first:
        chunks.append(chunk)
        found += np.bincount(chunk["label"], minlength=2)
        if since is None and found.min() >= wanted:
            rows = np.concatenate(chunks)
            enough = max(np.flatnonzero(rows["label"] == label)[wanted - 1] for label in (False, True))
            since = whole_batches_from(int(min(rows["time"][enough], rows["time"][0] + 1 - _WINDOW)))
        if since is not None and (not len(chunk) or chunk["time"][-1] < since):
            break
    rows = np.concatenate(chunks)
    return rows if since is None else rows[rows["time"] >= since]


def _rescore(page: Page, unseen: FitRows, baseline: _Rescorer, candidate: _Rescorer) -> _Rows:
    """The rows that both score, and those that the baseline answered and the candidate would refuse."""
    rows = np.empty(len(page.seq), _ROW)
    rows["time"], rows["label"], rows["stratum"] = page.predicted_at, page.label, strata_of(page)
    rows["baseline"], rows["candidate"] = baseline.scores(page), candidate.scores(page)
    has_features = np.array([features is not None for features in page.features])
    rows["refused"] = np.isin(page.version, baseline.stored_by) & has_features & np.isnan(rows["candidate"])
    is_fit_row = (rows["time"] <= (unseen.tie_until or unseen.until or 0)) & (draws_of(page) < unseen.tie)
    is_scored = ~np.isnan(rows["baseline"]) & ~np.isnan(rows["candidate"])
    kept: _Rows = rows[(is_scored | rows["refused"]) & ~is_fit_row]
    return kept


def _remedy(unseen: FitRows, *, replays: bool) -> str:
    conditions = ["untreated", "with a mature label"]
    if replays:
        conditions.append("with their features stored")
    if unseen.until is not None:
        conditions.append(
            f"newer than the candidate's fit rows ({to_datetime(unseen.until):%Y-%m-%d %H:%M} UTC)"
        )
    return (
        f"Stored rows count if they are {', '.join(conditions[:-1])} and {conditions[-1]}. Wait for more, "
        "or give other labelled rows with `data`."
    )
