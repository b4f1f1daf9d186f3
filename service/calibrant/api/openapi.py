"""The OpenAPI document, completed with what FastAPI cannot see: self-parsed bodies, problems and keys."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from calibrant.api.access import PROBES, scopes_allowed
from calibrant.api.problems import PROBLEM_JSON
from calibrant.schemas.base import Problem
from calibrant.schemas.outcomes import BareOutcome, OutcomesRequest
from calibrant.schemas.predictions import BatchRequest, PredictRequest

_REFERENCE = "#/components/schemas/{model}"
_UNSEEN_BY_FASTAPI = (PredictRequest, BatchRequest, OutcomesRequest, BareOutcome, Problem)


def reference_to(shape: type[BaseModel]) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=shape.__name__)}


def json_body(shape: type[BaseModel]) -> dict[str, Any]:
    return {
        "requestBody": {"required": True, "content": {"application/json": {"schema": reference_to(shape)}}}
    }


def complete(document: dict[str, Any]) -> dict[str, Any]:
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    shapes = [(shape, "validation") for shape in _UNSEEN_BY_FASTAPI]
    schemas |= models_json_schema(shapes, ref_template=_REFERENCE)[1]["$defs"]  # type: ignore[arg-type]
    for replaced in ("HTTPValidationError", "ValidationError"):
        schemas.pop(replaced, None)
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            _add_problems(operation["responses"])
            for parameter in operation.get("parameters", ()):
                if examples := parameter["schema"].get("examples"):
                    parameter["example"] = examples[0]  # Swagger UI fills in only this one
            if path not in PROBES:
                operation["security"] = [{"key": [scopes_allowed(method.upper(), path)[0].value]}, {}]
    return document


def _add_problems(responses: dict[str, Any]) -> None:
    responses.pop("422", None)
    responses.setdefault("4XX", {"description": "The request is at fault, and nothing was stored."})
    responses.setdefault("503", {"description": "Try again after Retry-After seconds."})
    for status, response in responses.items():
        if not status.startswith("2"):
            response.setdefault("content", {}).setdefault(PROBLEM_JSON, {"schema": reference_to(Problem)})
