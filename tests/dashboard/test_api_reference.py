"""Each route's example, sent to the demo as Swagger UI would send it."""

import pytest
from sqlalchemy import update

from calibrant.api.app import create_api
from calibrant.settings import Settings
from calibrant.storage.tables import models
from tests.support.classes import store_class_model
from tests.support.demo import copy_database
from tests.support.models import store_model
from tests.support.network import eventually

DOCUMENT = create_api(Settings(database_url="sqlite://")).openapi()
EXAMPLES = [
    (method.upper(), path, media_type)
    for path, operations in DOCUMENT["paths"].items()
    for method, operation in operations.items()
    for media_type in operation.get("requestBody", {}).get("content", [None])
]


@pytest.fixture
def database_url(demo_database_url, tmp_path):
    """A copy, since examples change things, and each must work without the others."""
    yield copy_database(demo_database_url, tmp_path / "demo.db")
    (tmp_path / "demo.db").unlink()


def body_example(document, content):
    if "example" in content:
        return content["example"]
    reference = content["schema"].get("anyOf", [content["schema"]])[0]["$ref"]
    return document["components"]["schemas"][reference.rpartition("/")[2]]["examples"][0]


def send_example(api, document, method, path, media_type):
    operation = document["paths"][path][method.lower()]
    given = {"path": {}, "query": {}, "header": {}}
    for parameter in operation.get("parameters", []):
        assert "example" in parameter or not parameter["required"], f"{parameter['name']} has no example"
        if "example" in parameter:
            given[parameter["in"]][parameter["name"]] = parameter["example"]
    if path == "/calibration/shadow":  # no model of the demo has a shadow until one is chosen
        api.put("/models/steady/shadow", json={"version": 1}).raise_for_status()
        given["query"]["model"] = "steady"
    body = {}
    if media_type:
        given["header"]["Content-Type"] = media_type
        example = body_example(document, operation["requestBody"]["content"][media_type])
        body = {"json" if media_type == "application/json" else "content": example}
    return api.request(
        method, path.format(**given["path"]), params=given["query"], headers=given["header"], **body
    )


@pytest.mark.parametrize(("method", "path", "media_type"), EXAMPLES)
def test_every_route_has_an_example_that_works(api, method, path, media_type):
    eventually(lambda: api.get("/readyz").is_success)
    reply = send_example(api, api.get("/docs/openapi.json").json(), method, path, media_type)
    assert reply.is_success, reply.text


@pytest.mark.parametrize("name", ["flights", "returns", "tickets"])
def test_the_examples_in_the_reference_suit_the_services_own_model(api, database, name):
    store_class_model(database, "tickets")
    store_model(database, "returns", classes=('sent "back", late', "kept"))
    renaming = update(models).filter_by(name="steady").values(name="other")
    database.write(lambda connection: connection.execute(renaming))
    api.post(f"/models/{name}/default", json={}).raise_for_status()
    document = api.get("/docs/openapi.json").json()
    paths = ("/predict", "/predict/batch", "/outcomes", "/predictions/{id}", "/models/{name}")
    for wanted in (*paths, "/models/{name}/versions"):
        for method, path, media_type in EXAMPLES:
            if path == wanted:
                reply = send_example(api, document, method, path, media_type)
                assert reply.is_success, (path, reply.text)
