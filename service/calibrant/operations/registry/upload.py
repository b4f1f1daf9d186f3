"""Storing a version that was fitted elsewhere. Nothing in it is trusted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import StringConstraints, TypeAdapter, ValidationError

from calibrant.domain import times
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.estimator import EstimatorFiles, EstimatorSpec, scoring_of
from calibrant.domain.identity import digest_of
from calibrant.domain.reference import Reference
from calibrant.domain.version import FitRows, Version
from calibrant.errors import Conflict, InvalidInput
from calibrant.operations.outcomes.record import REQUEST_KEY_PREFIX
from calibrant.operations.registry.activation import add_version
from calibrant.operations.registry.describe import fit_report
from calibrant.operations.registry.options import Author
from calibrant.schemas.base import ModelName
from calibrant.schemas.fitting import FitReport, RunMetrics
from calibrant.storage import idempotency, registry
from calibrant.storage.database import Connection, Database
from calibrant.values.labels import MAX_CLASSES, TOP_CLASS, Classes, label_key

_VERSION = TypeAdapter(Version)
_LARGEST = 1e100  # products and sums of such numbers stay finite
_MOST_ROWS = 10**12
_LONGEST_TEXT = 100_000

Rules = dict[str, bool]  # what must hold, in words, and whether it does


def store_version(
    database: Database,
    name: str,
    classes: Classes,
    draft: Version,
    files: EstimatorFiles | None,
    author: Author,
    key: str | None = None,
) -> FitReport:
    """A name that is new makes a model. With a `key` that was used before, nothing more is stored."""
    digest = digest_of([_VERSION.dump_json(draft).decode()]) if key else 0

    def store(connection: Connection) -> FitReport:
        if registry.find_model(connection, name) is None:
            registry.create_model(connection, name, classes, times.now())
        model = registry.get_model(connection, name, lock=True)
        is_many = bool(model.class_names) or not model.latest_version
        known = draft.class_names[: len(model.class_names)] if is_many else draft.class_names
        if (model.classes, model.class_names) != (classes, known):
            raise Conflict(
                "A model of this name but with other classes was made meanwhile; choose another name.",
                code="classes_differ",
            )
        if key and (earlier := idempotency.recall(connection, model.id, key)):
            if earlier[0] != digest:
                raise Conflict("This key was used for another upload.", code="idempotency_conflict")
            return fit_report(model, registry.get_version(connection, model.id, int(earlier[1])))
        data = draft.evaluation["data"]
        what = (
            f"{len(draft.class_names)} classes" if draft.class_names else f"{data['positives']:,} positives"
        )
        summary = f"Fitted on {data['rows']:,} rows with {what}."
        version = add_version(connection, model, draft, author, summary, files=files)
        if key:
            idempotency.remember(connection, model.id, key, digest, str(version.number), times.now())
        return fit_report(model, version)

    return database.write(store)


def store_upload(
    database: Database,
    model: ModelName,
    classes: Classes,
    draft: Version,
    files: EstimatorFiles | None,
    author: Author,
    key: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")],
) -> FitReport:
    try:
        evaluation = RunMetrics.model_validate(draft.evaluation)
    except ValidationError as error:
        raise _invalid(f"an evaluation with a sound {error.errors()[0]['loc'][0]}") from None
    document = _VERSION.dump_python(draft) | {"evaluation": evaluation.model_dump()}
    _require({"numbers below 1e100, and text of bounded length": all(map(_is_tame, _leaves(document)))})
    draft.rule.check()
    _require(_class_rules(classes) | _lineage_rules(draft) | _calibrator_rules(draft.calibrator))
    _require(_decision_rules(draft) | _reference_rules(draft.reference) | _fit_row_rules(draft.fit_rows))
    _require(_evaluation_rules(evaluation))
    _require(_many_class_rules(classes, draft, evaluation))
    for reference in draft.class_references:
        _require(_reference_rules(reference))
    _require({"an estimator and its file, or neither": (draft.estimator is None) == (files is None)})
    scorer = None
    if draft.estimator is not None and files is not None:
        from calibrant.estimators.stored import check_upload  # score-only servers never load the estimators

        files, scorer = check_upload(draft.estimator, files)
        _require(_estimator_rules(draft.estimator, draft.calibrator))
    if evaluation.scoring.path != scoring_of(scorer).path:
        evaluation.scoring = scoring_of(scorer)
    draft = replace(draft, evaluation=evaluation.model_dump(mode="json"))
    return store_version(database, model, classes, draft, files, author, f"{REQUEST_KEY_PREFIX}upload:{key}")


def _invalid(rule: str) -> InvalidInput:
    detail = f"An uploaded version must have {rule}. Nothing was stored; train or register it again."
    return InvalidInput(detail, code="invalid_version")


def _require(rules: Rules) -> None:
    for rule, holds in rules.items():
        if not holds:
            raise _invalid(rule)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = (*value, *value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _is_tame(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    return not isinstance(value, int | float) or abs(value) < _LARGEST


def _are_shares(*values: float | None) -> bool:
    """A weighted mean of shares can pass 1 by a rounding error."""
    return all(each is None or 0 <= each <= 1 + 1e-9 for each in values)


def _class_rules(classes: Classes) -> Rules:
    names = (classes.positive, *(classes.rest or [classes.negative]))
    return {"two classes with different names": _are_names(names) and _are_names([classes.negative])}


def _are_names(names: Sequence[str]) -> bool:
    is_text = all(each.strip() and "\0" not in each and _is_tame(each) for each in names)
    return is_text and len(set(map(label_key, names))) == len(names) <= MAX_CLASSES


def _many_class_rules(classes: Classes, draft: Version, evaluation: RunMetrics) -> Rules:
    names, fitted, method = draft.class_names, draft.calibrator.classes, draft.calibrator.method
    rules = {
        "a reference and a count of rows for each of many classes": len(draft.class_references) == len(names)
        and tuple(evaluation.data.classes) == names,
        "a score for each of many classes": len(draft.estimator.class_order) == len(names)
        if draft.estimator
        else len(evaluation.data.score_columns) == len(names),
        "a method that suits its classes": method in ("temperature", "vector", "none")
        if fitted
        else method != "vector",
    }
    if fitted is None:
        return rules
    return rules | {
        f"3 to {MAX_CLASSES} classes with different names": classes == TOP_CLASS
        and len(names) > 2
        and _are_names(names),
        "a temperature and scales above 0, and a floor from 0 to 1": _are_shares(fitted.floor)
        and min((fitted.temperature, *fitted.scales)) > 1 / _LARGEST,
        "a scale and an offset for each class or for none": {len(fitted.scales), len(fitted.offsets)}
        <= {0, len(names)},
        "no correction from tracking": not fitted.corrections,
    }


def _lineage_rules(draft: Version) -> Rules:
    return {
        "the origin train or register": draft.origin in ("train", "register"),
        "no number, time or lineage, which the server gives it": not any(
            (draft.number, draft.created_at, draft.scores_of, draft.probabilities_of)
        ),
        "no correction from tracking or by segment": draft.calibrator.correction is None
        and draft.calibrator.by_segment is None,
    }


def _calibrator_rules(calibrator: Calibrator) -> Rules:
    scores, probabilities = calibrator.knot_scores, calibrator.knot_probabilities
    return {
        "a calibrator that clips scores inside 0 and 1": 0 < calibrator.clip[0] <= calibrator.clip[1] < 1,
        "a calibrator with an offset from 0 to 1": _are_shares(calibrator.offset),
        "scores from 0 to 1, if it has no calibrator": calibrator.method != "none"
        or calibrator.bounded
        or calibrator.classes is not None,
        "knots, if its calibrator is isotonic": calibrator.method != "isotonic" or bool(scores),
        "rising knots, each with a probability": len(scores) == len(probabilities)
        and all(0 <= each <= 1 for each in probabilities)
        and all(a <= b for a, b in pairwise(scores))
        and bool(np.all(np.diff(probabilities) >= -1e-9)),
    }


def _decision_rules(draft: Version) -> Rules:
    adjustment, amount = draft.adjustment, draft.typical_amount
    return {
        "a threshold from 0 to just above 1": 0 <= draft.threshold <= 1.01,
        "the threshold that its rule fixes": draft.rule.fixed in (None, draft.threshold),
        "an odds factor above 0": adjustment.odds_factor > 1 / _LARGEST,
        "no negative charge or amount": min(adjustment.flag_charge, adjustment.review_charge, amount or 0)
        >= 0,
    }


def _reference_rules(reference: Reference) -> Rules:
    residuals = (reference.calibration_residuals, reference.base_rate_residuals, reference.score_residuals)
    return {
        "a base rate between 0 and 1": 1e-12 < reference.base_rate < 1 - 1e-12,
        "a count of its fit rows": 0 < reference.rows <= _MOST_ROWS,
        "a reference that its fit rows could give": 0 <= reference.weight <= _MOST_ROWS
        and reference.spread >= 0
        and abs(reference.centre) < 1000
        and _are_shares(reference.daily_share)
        and all(len(each) <= 1000 and all(abs(value) < _MOST_ROWS for value in each) for each in residuals),
    }


def _fit_row_rules(rows: FitRows) -> Rules:
    return {
        "fit rows from a file": rows.tie == 0 and rows.tie_until is None and len(rows.fingerprints) <= 1,
        "fit rows with times before the year 9999": abs(rows.until or 0) < 253e15,
        "a sound fingerprint of its fit rows": all(
            _are_shares(each.duplicate_rate) and all(0 <= value < 2**64 for value in each.smallest_hashes)
            for each in rows.fingerprints
        ),
    }


def _evaluation_rules(found: RunMetrics) -> Rules:
    data, sweep = found.data, found.sweep
    bins = (*found.bins, *found.bins_before, *found.cells, *found.cells_before)
    return {
        "an evaluation with counts of its rows": 0 < data.rows <= _MOST_ROWS
        and (0 <= data.positives <= data.rows if data.classes else 0 < data.positives < data.rows)
        and 0 <= found.n_val <= _MOST_ROWS
        and 0 <= (data.effective_rows or 0) <= _MOST_ROWS,
        "an evaluation with rates from 0 to 1": _are_shares(
            data.base_rate, data.true_base_rate, found.positive_rate_val, found.metrics.roc_auc
        ),
        "an evaluation with at most 1,000 bins and thresholds": max(len(bins), len(sweep)) <= 1000,
        "a sweep by rising threshold": all(a.threshold <= b.threshold for a, b in pairwise(sweep))
        and all(
            _are_shares(each.flag_rate)
            and min(each.threshold, each.false_positives, each.false_negatives) >= -1e-6
            for each in sweep
        ),
    }


def _estimator_rules(spec: EstimatorSpec, calibrator: Calibrator) -> Rules:
    profiled = list(zip(spec.schema.features, spec.profiles, strict=False))
    return {
        "a calibrator for the scores that its estimator gives": not calibrator.bounded
        or (spec.response == "predict_proba" and _are_shares(*spec.probe_scores)),
        "profiles with values of each feature's kind": all(
            isinstance(value, str) == (feature.kind == "category")
            for feature, profile in profiled
            for value in profile.draws
        ),
        "profiles with shares from 0 to 1": all(
            0 <= each.usual.rows <= _MOST_ROWS
            and _are_shares(each.nonzero, each.usual.commonest_share, *each.usual.shares.values())
            for _, each in profiled
        ),
        "profiles that have followed no traffic": not any(any(each.usual.growth) for _, each in profiled),
        "profiles with rising quantiles": all(
            feature.kind == "number"
            and found.low <= found.high
            and 0 < found.small <= found.middle <= found.large
            for feature, each in profiled
            if (found := each.quantiles)
        ),
    }
