import gzip
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.api.bodies import MAX_ITEM_VALUES, MAX_NESTING, MAX_STRING_BYTES, JsonGauge
from calibrant.api.previews import preview_of
from calibrant.errors import InvalidInput, TooLarge
from calibrant.schemas.base import MAX_BODY_BYTES, MAX_ITEMS
from tests.support.models import store_model


def refuses(text, chunk_size):
    gauge, body = JsonGauge(), text.encode()
    try:
        for start in range(0, len(body), chunk_size):
            gauge.feed(body[start : start + chunk_size])
    except InvalidInput:
        return True
    return False


@given(
    st.lists(st.text('[]{},"\\a'), max_size=4),
    st.integers(MAX_NESTING - 1, MAX_NESTING + 1),
    st.integers(1, 9),
)
def test_nesting_is_measured_outside_strings_however_the_body_is_cut(texts, depth, chunk_size):
    value = texts
    for level in range(depth - 1):
        value = [*texts, value] if level % 2 else {**dict.fromkeys(texts, ""), "next": value}
    assert refuses(json.dumps(value), chunk_size) == (depth > MAX_NESTING)


@pytest.mark.parametrize(("count", "status"), [(MAX_ITEMS, 200), (MAX_ITEMS + 1, 413)])
def test_the_limit_on_items_holds_in_each_format(api, database, count, status):
    store_model(database)
    outcomes = [{"id": n, "label": 1, "treated": False, "observed_at": None} for n in range(count)]
    bodies = {
        "application/json": json.dumps({"model": "m", "outcomes": outcomes}),
        "application/x-ndjson": "\n".join(map(json.dumps, outcomes)),
        "text/csv": "id,label\n" + "".join(f"{n},1\n" for n in range(count)),
    }
    for kind, body in bodies.items():
        assert api.post("/outcomes", content=body, headers={"content-type": kind}).status_code == status, kind


@pytest.mark.parametrize(
    ("pack", "headers"),
    [
        (gzip.compress, {"Content-Encoding": "gzip"}),
        (gzip.compress, {}),
        (lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:]), {}),
        (zlib.compress, {"Content-Encoding": "deflate"}),
    ],
    ids=["gzip", "unannounced", "joined", "deflate"],
)
def test_a_compressed_body_is_read(api, database, pack, headers):
    store_model(database)
    items = json.dumps({"items": [{"id": n, "score": n / 3000} for n in range(3000)]}).encode()
    assert len(api.post("/predict/batch", content=pack(items), headers=headers).json()["predictions"]) == 3000
    reply = api.post(
        "/outcomes", content=pack(b"id,label\n7,1\n"), headers=headers | {"Content-Type": "text/csv"}
    )
    assert reply.json()["recorded"] == 1


@pytest.mark.parametrize(
    ("body", "coding", "status", "cause"),
    [
        (gzip.compress(b" " * (MAX_BODY_BYTES + 1), 1), "gzip", 413, "32 MB"),
        (gzip.compress(b"[" * 100), "gzip", 422, "nest"),
        (gzip.compress(b"") * (MAX_ITEMS + 1), "gzip", 413, "gzip files"),
        (gzip.compress(b'{"score": 0.5}')[:-4], "gzip", 422, "not whole gzip"),
        (b'{"score": 0.5}', "gzip", 422, "not whole gzip"),
        (b"x", "br", 422, "only gzip"),
    ],
    ids=["bomb", "deep", "many members", "cut short", "plain", "brotli"],
)
def test_a_bad_compressed_body_is_refused(api, database, body, coding, status, cause):
    store_model(database)
    reply = api.post("/predict", content=body, headers={"Content-Encoding": coding})
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)


@pytest.mark.parametrize(
    ("within", "beyond", "cause"),
    [
        ([0] * (MAX_ITEM_VALUES - 9), [0] * MAX_ITEM_VALUES, "An item may hold"),
        ("a" * MAX_STRING_BYTES, "a" * (MAX_STRING_BYTES + 200_000), "A JSON string may hold"),
    ],
    ids=["values", "string"],
)
def test_each_item_has_limits_of_its_own(within, beyond, cause):
    def feed(*values):
        gauge, body = JsonGauge(), json.dumps({"items": [{"features": {"x": x}} for x in values]}).encode()
        for start in range(0, len(body), 65_536):
            gauge.feed(body[start : start + 65_536])

    feed(within, within, within)
    with pytest.raises(TooLarge, match=cause):
        feed(within, beyond, within)


def large_batch(first, **fields):
    item = {"score": 0.5, "features": {"note": "]" * 1000}}
    return json.dumps({"items": [first, *[item] * 600], **fields}, indent=1).encode()


@pytest.mark.parametrize("note", ["", "a" * 100_000])
def test_a_preview_has_the_first_item_and_the_fields_after_the_last(note):
    preview = preview_of(large_batch({"id": "a", "features": {"note": note}}, model="m", version=2))
    assert ([item.id for item in preview.items], preview.model, preview.version) == (["a"], "m", 2)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (large_batch({"score": 7}), "items[0]: The score must lie"),
        (large_batch({"scores": 0.5}), "items.0.scores"),
        (large_batch({"score": 0.5}).replace(b"items", b"rows"), "items: Field required"),
        (large_batch({"score": 0.5})[:-5], "not JSON"),
    ],
    ids=["input", "field", "list", "cut short"],
)
def test_a_large_batch_that_starts_badly_is_refused_unparsed(api, database, monkeypatch, body, cause):
    store_model(database)
    monkeypatch.delattr("calibrant.api.routes.scoring.read_json_batch")
    reply = api.post("/predict/batch", content=body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)


def test_a_previewed_batch_is_stored_once_for_the_model_that_it_names_last(api, database):
    store_model(database)
    store_model(database, "other")
    reply = api.post("/predict/batch", content=large_batch({"id": "a", "score": 0.5}, model="other")).json()
    assert (len(reply["predictions"]), reply["predictions"][0]["warnings"]) == (601, [])
    assert api.get("/predictions/a?model=other").status_code == 200


def test_an_unknown_route_and_a_wrong_method_are_problems(api):
    assert api.get("/nowhere").json()["code"] == "not_found"
    assert api.get("/predict").json()["code"] == "method_not_allowed"


def test_calling_json_csv_does_not_lift_the_limits(api):
    reply = api.post("/predict", content="[" * 100, headers={"content-type": "text/csv"})
    assert reply.json()["code"] == "too_deep"
