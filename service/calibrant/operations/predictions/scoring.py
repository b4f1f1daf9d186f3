"""From items to the columns that their predictions are stored as. Nothing here touches the database."""

from typing import NamedTuple

import numpy as np
import orjson

from calibrant.domain import times
from calibrant.domain.arrays import Floats
from calibrant.domain.decision import is_held_out
from calibrant.domain.identity import digests_of, new_ids
from calibrant.operations.predictions.answers import Answer, answers_for
from calibrant.operations.predictions.inputs import Inputs, read_inputs
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.scores import calibrated, scores_or_refusal
from calibrant.operations.predictions.shadow import shadow_columns
from calibrant.operations.registry.serving import Served
from calibrant.storage.changes import CaseColumns


class Scored(NamedTuple):
    cases: CaseColumns
    answers: list[Answer]  # to give once the cases are stored


def score_items(served: Served, items: Items) -> Scored:
    """Raises InvalidInput for the first item at fault, whose index is `extra["item"]`."""
    if not items.count:
        return Scored({}, [])
    model, version = served.model, served.version
    inputs = read_inputs(version, items)
    scores = (
        scores_or_refusal(served.scorer, inputs.values) if served.scorer else np.array(inputs.values, float)
    )
    probabilities, cases = calibrated(version, scores, items["segments"])
    cases |= _as_given(served, items, inputs)
    cases |= _decided(served, items, probabilities, cases["id"])
    if served.shadow_number is not None:
        cases |= shadow_columns(served, items, inputs, scores)
    return Scored(cases, answers_for(model, {version.number: version.threshold}, cases, inputs.warnings))


def _as_given(served: Served, items: Items, inputs: Inputs) -> CaseColumns:
    now, given, count = times.now(), items.columns, items.count
    cases: CaseColumns = {"version": [served.version.number] * count, "digest": digests_of(inputs.values)}
    if "id" in given:
        generated = iter(new_ids(now, given["id"].count(None)))
        cases["id"] = [case_id or next(generated) for case_id in given["id"]]
    else:
        cases["id"] = new_ids(now, count)
    if moments := given.get("predicted_at"):
        cases["predicted_at"] = [now if each is None else times.to_micros(each) for each in moments]
        cases["received_at"] = [None if each is None else now for each in moments]
    else:
        cases["predicted_at"] = [now] * count
    if any(given.get("segments", ())):
        cases["segments"] = [orjson.dumps(tags).decode() if tags else None for tags in given["segments"]]
    if "features" in given and served.model.policy.store_features:
        cases["features"] = inputs.features
    if "amount" in given:
        cases["amount"] = given["amount"]
    return cases


def _decided(served: Served, items: Items, probabilities: Floats, ids: list[str]) -> CaseColumns:
    model, version = served.model, served.version
    thresholds = version.thresholds(np.array(items["amount"], float) if version.rule.needs_amount else None)
    cases: CaseColumns = {"decision": (probabilities >= thresholds.flag).view(np.uint8).tolist()}
    if version.decides_by_case:
        cases["threshold"] = thresholds.flag.tolist()
    if thresholds.review is not None:
        cases["review_threshold"] = np.broadcast_to(thresholds.review, items.count).tolist()
    if (share := model.policy.holdout) and any(cases["decision"]):
        # Each case keeps its own weight, so that a later change of the share cannot bias its day.
        cases["holdout_weight"] = [
            is_held_out(model.holdout_key, case_id, share) / share if flagged else None
            for case_id, flagged in zip(ids, cases["decision"], strict=True)
        ]
    return cases
