"""What a caller is told about its predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

from calibrant.domain.model import Model
from calibrant.domain.times import to_datetime
from calibrant.storage import vectors
from calibrant.storage.changes import CaseColumns, columns_of

# The fields of schemas.predictions.Prediction. Building that model would cost more than scoring does.
Answer = dict[str, Any]

_PLAIN = ("id", "version", "probability", "decision", "predicted_at")
_OPTIONAL = ("threshold", "top_class", "probabilities", "holdout_weight", "amount", "review_threshold")


def stored_answers(model: Model, thresholds: Mapping[int, float], stored: Sequence[object]) -> list[Answer]:
    """Takes rows of the table of cases."""
    return answers_for(model, thresholds, columns_of(stored, _PLAIN + _OPTIONAL), [[]] * len(stored))


def answers_for(
    model: Model, thresholds: Mapping[int, float], cases: CaseColumns, warnings: Sequence[list[Any]]
) -> list[Answer]:
    """`thresholds` has that of each case's version. A field is there only if its feature is in use."""
    if not warnings:
        return []
    name, moments = model.name, {micros: to_datetime(micros) for micros in set(cases["predicted_at"])}
    answers: list[Answer] = [
        {
            "id": case_id,
            "model": name,
            "version": version,
            "probability": probability,
            "threshold": thresholds[version],
            "decision": decision == 1,
            "predicted_at": moments[at],
            "warnings": warned,
        }
        for case_id, version, probability, decision, at, warned in zip(
            *map(cases.__getitem__, _PLAIN), warnings, strict=True
        )
    ]
    if model.policy.holdout or not cases.keys().isdisjoint(_OPTIONAL):
        optional = (cases.get(column) or [None] * len(answers) for column in _OPTIONAL)
        for answer, threshold, top, vector, weight, amount, review in zip(answers, *optional, strict=True):
            probability, flagged = answer["probability"], answer["decision"]
            if threshold is not None:
                answer["threshold"] = threshold
            if top is not None and vector:
                answer["class"] = model.class_names[top]
                answer["probabilities"] = vectors.by_name(model.class_names, vector)
            if model.policy.holdout or weight is not None:
                answer["decision"], answer["holdout"] = flagged and not weight, bool(weight)
            if amount is not None:
                answer["expected_loss"] = probability * amount
            if review is not None:
                answer["review"], answer["review_threshold"] = not flagged and probability >= review, review
    return answers
