"""Reading labelled production rows for the gate, with both versions' scores: stored, or from the features.

A version that was the shadow stored its scores too.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydantic_core import from_json

from calibrant.analysis.gate.limits import GateLimits
from calibrant.analysis.gate.rows import (
    GateRows,
    newest_rows,
    production_remedy,
    was_fitted_on,
    without_fit_rows,
)
from calibrant.analysis.traffic import WeightedRows, describe_rows
from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.estimator import Scorer, Unloadable
from calibrant.domain.features import Row
from calibrant.domain.model import Model
from calibrant.domain.rows import StoredRows, confidence
from calibrant.domain.selection import Selection, Spans
from calibrant.domain.version import FitRows, Version
from calibrant.errors import InvalidInput
from calibrant.operations.monitoring.snapshot import read_usable_labels
from calibrant.operations.predictions.scores import scores_or_nan
from calibrant.operations.registry import production
from calibrant.operations.registry.serving import Loader
from calibrant.storage import shadowed, version_history
from calibrant.storage.database import Database
from calibrant.storage.labelled import Labelled

_LATEST_CASES = 1000


def production_rows(
    database: Database,
    model: Model,
    active: Version,
    candidate: Version,
    limits: GateLimits,
    load: Loader,
    skipping: Spans = (),
) -> GateRows:
    same_scores = active.scores_of == candidate.scores_of
    before, after = (
        _Rescorer(model, each, production.sharing_scores(database, model, each), load)
        for each in (active, candidate)
    )
    rescore = partial(_rescore, before, after)
    everything = Selection(model.id, before.stored_by if same_scores else None)
    if not same_scores and (candidate.estimator is None or not model.policy.store_features):
        if days := _days_scored(database, model, after.stored_by):
            everything = everything.during(*days)
        elif candidate.estimator is None:
            s = "s" * bool(candidate.class_names)
            return GateRows.none(
                "Production holds no scores of this separately registered score-only version. Make it the "
                "shadow and send its scores, or give labelled rows (`data`) with the candidate's score "
                f"(`score_column{s}`) and the active version's (`baseline_score_column{s}`)."
            )
    mature = production.mature_labels(
        database, model, everything, read_usable_labels(database, model.name).without(skipping)
    )

    def read(fit_rows: FitRows) -> tuple[Labelled, StoredRows]:
        since = max((each for each in (fit_rows.until, everything.since) if each is not None), default=None)
        source = replace(mature, selection=everything.during(since, mature.selection.until))
        pages = production.pages(database, source, features=not same_scores)
        unseen = (rescore(without_fit_rows(page, fit_rows)) for page in pages)
        return source, newest_rows(unseen, limits, partial(production.batch_start, database, everything))

    fit_rows, notes = candidate.fit_rows, []
    if len(candidate.class_names) > len(active.class_names) and candidate.created_at > (fit_rows.until or 0):
        fit_rows = FitRows(candidate.created_at)
        notes.append("Earlier labels could not name the candidate's new classes, so only later ones count.")
    source, found = read(fit_rows)
    # A shared estimator is no advantage to either, and a recalibration's own rows are known exactly.
    if not same_scores and was_fitted_on(candidate, found.candidate_scores, found.outcomes):
        fit_rows = FitRows(max(candidate.created_at, fit_rows.until or 0))
        source, found = read(fit_rows)
        notes.append(
            "The candidate was fitted on some stored production rows, so only predictions made after it "
            "count. Fitting with `time_column` lets the gate use every row newer than the fit rows."
        )
    rows = found.take(~_lacking(found.candidate_scores))
    sample = production.weighted(database, source, rows, same_scores=same_scores, rescore=rescore)
    unscored = _lacking(sample.unchecked.candidate_scores)
    sample = replace(sample, unchecked=sample.unchecked.take(~unscored))
    # With no label at all, a new threshold is still held to the probabilities, unless labels chose it.
    is_priced = candidate.has_probabilities_of(active) and not candidate.rule.sweep
    if is_priced and not len(rows) and (traffic := production.recent_traffic(database, model, active)):
        sample = WeightedRows(rows, None, traffic.rows, len(traffic.rows))
    remedy = production_remedy(fit_rows, needs_features=not same_scores and everything.since is None)
    refused = len(found) - len(rows) + int(unscored.sum())
    has_inputs = not same_scores and _scored_the_latest(database, model, candidate)
    return GateRows(sample, describe_rows(rows), remedy, refused, notes, has_inputs=has_inputs)


def _scored_the_latest(database: Database, model: Model, candidate: Version) -> bool:
    """Returns whether its estimator, as the shadow, has shown that callers now send all that it needs."""
    if candidate.estimator is None:
        return False
    with database.read() as connection:
        scored, _ = shadowed.count_attempts(connection, Selection(model.id), candidate.number, _LATEST_CASES)
    return scored == _LATEST_CASES


def _days_scored(database: Database, model: Model, versions: tuple[int, ...]) -> tuple[int, int] | None:
    """Returns the span of the days on which one of the versions was the shadow, or None if none was.

    It includes the days on which they answered, since those scores are stored too.
    """
    either = Selection(model.id, (*versions, *(-number for number in versions)))
    with database.read() as connection:
        days = version_history.days_served(connection, either)
    if min(days, default=0) >= 0:
        return None
    return min(first for first, _ in days.values()), max(end for _, end in days.values())


@dataclass
class _Rescorer:
    model: Model
    version: Version
    stored_by: tuple[int, ...]  # the versions whose stored scores it shares
    load: Loader

    def scores(self, page: StoredRows) -> Floats:
        """Returns the version's score for each row, or NaN where it can give none."""
        classes = len(self.version.class_names)
        scores = np.full((len(page), classes) if classes else len(page), np.nan)
        for versions, stored in ((page.shadow_versions, page.shadow_scores), (page.versions, page.scores)):
            own = np.isin(versions, self.stored_by)
            if not classes:
                scores[own] = stored[own]
            elif stored.ndim > 1 and stored.shape[1] >= classes:  # other versions' rows may be wider
                scores[own] = stored[own, :classes]
        rows = {index: self._bind(page.features[index]) for index in np.flatnonzero(_lacking(scores))}
        bound = {index: row for index, row in rows.items() if row is not None}
        if bound and (scorer := self._scorer()) is not None:
            scores[list(bound)] = scores_or_nan(scorer, list(bound.values()), classes)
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


def _rescore(active: _Rescorer, candidate: _Rescorer, page: StoredRows) -> StoredRows:
    """Returns the rows that both versions score, and those that only the candidate would refuse."""
    before, after = active.scores(page), candidate.scores(page)
    has_features = np.array([features is not None for features in page.features], np.bool_)
    # A score-only candidate's score was merely not sent.
    is_read = has_features & (candidate.version.estimator is not None)
    is_refused = np.isin(page.versions, active.stored_by) & is_read & _lacking(after)
    # What the scores came from goes, since the rows of many pages are kept.
    used = replace(page, features=np.full(len(page), None), shadow_scores=np.full(len(page), np.nan))
    scored = replace(used, scores=before, candidate_scores=after)
    return scored.take(~_lacking(before) & ~_lacking(after) | is_refused)


def _lacking(scores: Floats) -> Bools:
    return np.isnan(confidence(scores))
