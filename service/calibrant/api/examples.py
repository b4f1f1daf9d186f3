"""The OpenAPI document that /docs shows, whose examples are about a model that this service has."""

import json
from copy import deepcopy
from itertools import pairwise
from typing import Any

from calibrant.operations.registry.describe import describe_version, list_models
from calibrant.schemas.models import ModelBrief, VersionDetail
from calibrant.storage.database import Database

_DEMO_MODEL = "steady"  # the one that the routes' own examples name


def with_own_examples(document: dict[str, Any], database: Database) -> dict[str, Any]:
    # The address is relative to the document's own, so that it keeps a proxy's prefix.
    document = deepcopy(document) | {"servers": [{"url": "..", "description": "This service"}]}
    models = list_models(database).models
    if not models:
        document["info"]["description"] = "There is no model yet, so most examples will answer 404."
        return document
    model = max(models, key=lambda each: (each.name == _DEMO_MODEL, each.default))
    document["info"]["description"] = (
        f"The examples use the model `{model.name}`. **Execute** sends a real request, so an example that "
        "writes does change it. Signing in opens only pages: to send a key, use **Authorize**."
    )
    version = describe_version(database, model.name, model.active_version)
    case, label = _case(model, version), (model.classes or [model.positive_class])[0]
    outcomes: dict[str, Any] = {"model": model.name, "outcomes": [{"id": "order-1042", "label": label}]}
    bodies: dict[str, Any] = {
        "PredictRequest": {"model": model.name, "id": "order-1042", **case},
        "BatchRequest": {"model": model.name, "items": [case, case]},
        "OutcomesRequest": outcomes,
        "RegisterRequest": {"rows": _rows(model), "fp_cost": 1, "fn_cost": 5},
        "PromoteRequest": {"version": model.latest_version, "reason": "Say why"},
        "PolicyChange": {"label_maturity": model.policy.label_maturity, "reason": "Say why"},
    }
    for shape, body in bodies.items():
        document["components"]["schemas"][shape]["examples"] = [body]
    formats = document["paths"]["/outcomes"]["post"]["requestBody"]["content"]
    formats["application/json"]["example"] = outcomes
    formats["application/x-ndjson"]["example"] = json.dumps(outcomes["outcomes"][0]) + "\n"
    formats["text/csv"]["example"] = 'id,label\norder-1042,"{}"\n'.format(label.replace('"', '""'))
    for operations in document["paths"].values():
        for parameter in (each for one in operations.values() for each in one.get("parameters", ())):
            if parameter.get("example") == _DEMO_MODEL:
                parameter["example"], parameter["schema"]["examples"] = model.name, [model.name]
    return document


def _case(model: ModelBrief, version: VersionDetail) -> dict[str, Any]:
    amount = {} if version.typical_amount is None else {"amount": version.typical_amount}
    if version.features:
        return {"features": {each.name: [*each.categories, 1][0] for each in version.features}, **amount}
    if model.classes:
        return {"scores": _scores(version.calibrator["classes"]["names"], model.classes[0]), **amount}
    return {"score": 0.31, **amount}


def _scores(classes: list[str], top: str) -> dict[str, float]:
    return {name: 0.7 if name == top else round(0.3 / (len(classes) - 1), 4) for name in classes}


def _rows(model: ModelBrief) -> list[dict[str, Any]]:
    if classes := model.classes:
        pairs = [(name, name) for name in classes] * 2 + list(pairwise(classes))
        return [{"scores": _scores(classes, top), "label": label} for top, label in pairs]
    no, yes = model.negative_class, model.positive_class
    labelled = ((0.1, no), (0.2, no), (0.3, yes), (0.6, no), (0.8, yes))
    return [{"score": score, "label": label} for score, label in labelled]
