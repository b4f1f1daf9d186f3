from pathlib import Path

import pytest

from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.network import eventually


def contents(database):
    path = Path(database.url.database)
    files = path.parent.glob(f"{path.name}*")
    return b"".join(file.read_bytes() for file in files if "shm" not in file.name)


@on_both
def test_paging_gives_each_unlabelled_case_once_while_labels_arrive(api, database):
    store_model(database)
    api.post("/predict/batch", json={"items": [{"id": n, "score": 0.1} for n in range(25)]})
    api.post("/outcomes", json={"id": 3, "label": 0})
    seen, query = [], {"labelled": False, "limit": 10}
    while True:
        page = api.get("/predictions", params=query).json()
        seen += [int(each["id"]) for each in page["predictions"]]
        api.post("/outcomes", json={"id": seen[-1], "label": 1})
        if page["next_cursor"] is None:
            break
        query["cursor"] = page["next_cursor"]
    assert sorted(seen) == [n for n in range(25) if n != 3]
    assert api.get("/predictions?cursor=nonsense").status_code == 422


@on_both
def test_erasing_takes_exactly_the_named_case(api, database):
    store_model(database)
    api.post("/predict/batch", json={"items": [{"id": "a", "score": 0.1}, {"id": "a/", "score": 0.2}]})
    assert api.delete("/predictions/a/").status_code == 204
    assert api.delete("/predictions/a/").status_code == 404
    assert api.get("/predictions/a").json()["score"] == 0.1


def test_an_erased_case_leaves_no_bytes_in_the_files(api, database):
    store_model(database)
    api.post("/predict", json={"id": "person-4711", "score": 0.1, "features": {"name": "Secret Name"}})
    api.post("/outcomes", json={"id": "person-4711", "label": 1})
    assert b"Secret Name" in contents(database)
    api.delete("/predictions/person-4711")
    assert b"Secret Name" not in contents(database)
    assert b"person-4711" not in contents(database)


def test_bytes_that_a_long_read_kept_go_when_it_ends(database, serve):
    store_model(database)
    http = serve().http
    http.post("/predict", json={"id": "a", "score": 0.1, "features": {"name": "Secret Name"}})
    with database.read() as reading:
        reading.exec_driver_sql("SELECT count(*) FROM cases").all()
        assert http.delete("/predictions/a").status_code == 204
    eventually(lambda: b"Secret Name" not in contents(database))


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("DELETE", "/predictions/a?Model=other", None),
        ("GET", "/predictions?labeled=false", None),
        ("POST", "/outcomes?modle=other", {"id": "a", "label": 1}),
        ("POST", "/predict?version=1", {"score": 0.1}),
        ("POST", "/models/m/rollback?from_version=3", None),
    ],
)
def test_an_unknown_query_parameter_changes_nothing(api, database, method, path, body):
    store_model(database)
    store_model(database)
    api.post("/predict", json={"id": "a", "score": 0.1})
    before = api.get("/predictions").json(), api.get("/models").json()
    reply = api.request(method, path, json=body)
    assert reply.status_code == 422
    assert reply.json()["detail"].startswith(path.partition("?")[2].partition("=")[0])
    assert (api.get("/predictions").json(), api.get("/models").json()) == before
