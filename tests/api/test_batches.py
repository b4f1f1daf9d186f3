"""Batches as Arrow streams get what the same items get as JSON."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from calibrant.schemas.base import ARROW_STREAM
from tests.support.classes import store_class_model
from tests.support.models import store_model

NOON = datetime(2026, 3, 2, 12, 0, 0, 250_000, tzinfo=UTC)


def stream_of(table, rows=None, **options):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as stream:
        stream.write_table(table, rows)
    return sink.getvalue()


def post(api, body, **params):
    return api.post("/predict/batch", content=body, headers={"Content-Type": ARROW_STREAM}, params=params)


def features(**columns):
    arrays = [pa.array(each) for each in columns.values()]
    return pa.table({"features": pa.StructArray.from_arrays(arrays, list(columns))})


def stored(api):
    return api.get("/predictions").json()["predictions"]


@pytest.mark.parametrize("writer", ["pyarrow", "in two batches", "polars"])
def test_a_stream_is_stored_as_its_items_are_in_json(api, database, writer):
    store_model(database)
    table = features(
        spend=[float("nan"), 0.5],
        plan=pa.array(["pro", None]).dictionary_encode(),
        note=["longer than the twelve bytes of a view", None],
        since=[date(2026, 1, 2), None],
        price=[Decimal("1.50"), Decimal("2.00")],
    )
    others = {
        "id": [7, 8],
        "score": [0.25, 0.75],
        "segments": [{"region": "eu", "big": True}, None],
        "predicted_at": pa.array([NOON, NOON], pa.timestamp("ns", "Europe/Paris")),
        "amount": [None, 10],
    }
    table = pa.table({"features": table["features"], **others})
    body = stream_of(table, 1 if writer == "in two batches" else None)
    if writer == "polars":
        body = pl.from_arrow(table).write_ipc_stream(None).getvalue()
    answers = post(api, body).json()["predictions"]
    first, second = stored(api)
    assert first["features"] == {
        "spend": None,
        "plan": "pro",
        "note": "longer than the twelve bytes of a view",
        "since": "2026-01-02",
        "price": 1.5,
    }
    assert (first["segments"], second["amount"]) == ({"region": "eu", "big": "true"}, 10)
    assert datetime.fromisoformat(first["predicted_at"]) == NOON
    items = [{"id": 7, "score": 0.25}, {"id": 8, "score": 0.75, "amount": 10}]
    again = api.post("/predict/batch", json={"items": items}).json()["predictions"]
    assert [each.pop("warnings")[0]["code"] for each in again] == ["replayed"] * 2
    assert [each | {"warnings": []} for each in again] == answers


def test_the_reply_is_a_stream_when_asked_for(api, database):
    store_model(database)
    batch = {"items": [{"id": "é", "score": 0.9}, {"id": "b", "score": 0.1, "amount": 5}]}
    api.post("/predict/batch", json=batch)
    expected = api.post("/predict/batch", json=batch).json()["predictions"]
    for items, rows in ((batch, expected), ({"items": []}, [])):
        reply = api.post("/predict/batch", json=items, headers={"Accept": ARROW_STREAM})
        assert reply.headers["content-type"] == ARROW_STREAM
        table = pa.ipc.open_stream(reply.content).read_all()
        table.validate(full=True)
        assert table.to_pylist() == [
            {"expected_loss": None} | row | {"predicted_at": datetime.fromisoformat(row["predicted_at"])}
            for row in rows
        ]


@pytest.mark.parametrize("column", [{"score": [0.5, 7]}, {"score": ["0.5", "x"]}, {"id": ["a", ""]}])
def test_a_bad_row_is_named_as_in_json(api, database, column):
    store_model(database)
    table = pa.table(column)
    as_json = api.post("/predict/batch", content=json.dumps({"items": table.to_pylist()}))
    assert as_json.json()["errors"][0]["pointer"].startswith("/items/1/")
    assert post(api, stream_of(table)).json() == as_json.json()


SCORES = pa.table({"score": [0.5] * 100})
REPEATED = pa.DictionaryArray.from_arrays([0] * 100, ["x" * 1_000_000])
REFUSED = {
    "whole Arrow IPC stream": stream_of(SCORES)[:-100],
    "not as a file": pl.from_arrow(SCORES).write_ipc(None).getvalue(),
    "one stream": stream_of(SCORES) * 2,
    "too large a scale": stream_of(features(x=pa.nulls(1, pa.decimal128(5, -100_000)))),
    "own compression": stream_of(SCORES, compression="zstd"),
    "gzip the whole body": stream_of(features(x=REPEATED), compression="lz4"),
    "Put the features in one column": stream_of(pa.table({"tenure": [1]})),
    "must hold numbers": stream_of(features(x=[[1]])),
    "may have lost digits": stream_of(pa.table({"id": pa.array([1], pa.float32())})),
    "same name": stream_of(pa.table([[1], [1]], names=["score", "score"])),
    "check its unit": stream_of(pa.table({"predicted_at": pa.array([2**60], pa.timestamp("s"))})),
    "10,000 items": stream_of(pa.table({"score": pa.nulls(10_001)})),
    "2,000,000 values": stream_of(features(**{f"x{n}": pa.nulls(10_000) for n in range(201)})),
    "32 MB of text": stream_of(features(x=REPEATED)),
}


def test_a_stream_that_cannot_be_taken_is_refused_with_the_cause(api, database):
    store_model(database)
    for cause, body in REFUSED.items():
        reply = post(api, body)
        assert (reply.status_code in (413, 422), cause in reply.json()["detail"]) == (True, True), reply.text
    assert stored(api) == []


def test_the_query_may_name_the_version(api, database):
    store_model(database)
    store_model(database)
    body = stream_of(pa.table({"id": ["a"], "score": [0.5]}))
    assert post(api, body, version=1).json()["predictions"][0]["version"] == 1
    assert post(api, body, version=2).json()["code"] == "id_conflict"
    twice = api.post("/predict/batch?version=1", json={"version": 2, "items": []})
    assert twice.json()["errors"][0]["pointer"] == "/version"


def test_many_classes_go_in_and_come_out_as_structs(api, database):
    store_class_model(database)
    frame = pl.DataFrame({"id": ["a"], "spam": [0.5], "bug": [0.25], "billing": [0.25]})
    body = frame.select("id", scores=pl.struct(pl.exclude("id"))).write_ipc_stream(None).getvalue()
    headers = {"Content-Type": ARROW_STREAM, "Accept": ARROW_STREAM}
    (answer,) = pl.read_ipc_stream(
        api.post("/predict/batch", content=body, headers=headers).content
    ).to_dicts()
    assert answer["class"] == "spam"
    assert answer["probabilities"] == pytest.approx({"billing": 0.25, "bug": 0.25, "spam": 0.5})
