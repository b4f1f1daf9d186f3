"""One table of values, sent in every way that the product takes one, is stored alike each time."""

import gzip
import json
from datetime import UTC, date
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import UUID

import httpx2
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant import CalibrantError, Client
from calibrant.datafiles.memory import table_of
from calibrant.datafiles.reading import stream_csv_body
from calibrant.domain.times import to_micros
from calibrant.errors import InvalidInput
from calibrant.values.numbers import read_score
from calibrant.values.times import read_time
from tests.support.imports import modules_loaded_by
from tests.support.models import store_model

KEY = UUID("0190a6c4-5f1e-7c3a-9b2d-4e6f8a0b1c2d")
TIMES = [
    "2026-03-01T10:00:00.000Z",  # Spark
    "2026-03-01 10:00:00 UTC",  # BigQuery
    "2026-03-01 11:00:00+01",  # PostgreSQL
    "2026-03-01 02:00:00.000 -0800",  # Snowflake
    "2026-03-01 10:00:00.000 Z",
    "20260301T100000Z",
    "Sun, 01 Mar 2026 10:00:00 GMT",
    "1772359200",
    "1772359200000",  # pandas, in JSON
    "1772359200000.0",
    "1772359200000000",
    "1772359200000000000",
    "1.7723592E9",
]
LABELS = ["t", "f", "Y", "N", "TRUE", "false", "1.0", "0.00", "Churn", " stay ", "VRAI", "FAUX", "yes"]


class Ways:
    """Each method sends an Arrow table of predictions or of outcomes to one model."""

    def __init__(self, api, calibrant):
        self.api, self.calibrant = api, calibrant

    def csv(self, table, route, model):
        table.to_pandas().to_csv("in.csv", index=False)
        self._command(route, "in.csv", model)

    def parquet(self, table, route, model):
        pq.write_table(table, "in.parquet", store_schema=False)
        self._command(route, "in.parquet", model)

    def json_lines(self, table, route, model):
        Path("in.jsonl").write_text(lines_of(table))
        self._command(route, "in.jsonl", model)

    def pandas(self, table, route, model):
        self.arrow(table.to_pandas(), route, model)

    def arrow(self, table, route, model):
        client = Client(model=model, transport=httpx2.MockTransport(self._forward))
        client.outcomes(table) if route == "outcomes" else client.predict_batch(table, score_column="score")

    def json(self, table, route, model):
        path, field = ("/outcomes", "outcomes") if route == "outcomes" else ("/predict/batch", "items")
        self._post(path, json.dumps({field: table.to_pylist()}), "application/json", model)

    def json_lines_body(self, table, route, model):
        if route == "predict":
            return self.json(table, route, model)
        return self._post("/outcomes", gzip.compress(lines_of(table).encode()), "application/x-ndjson", model)

    def csv_body(self, table, route, model):
        if route == "predict":
            return self.csv(table, route, model)
        return self._post("/outcomes", table.to_pandas().to_csv(index=False), "text/csv", model)

    def _command(self, route, name, model):
        done = self.calibrant(route, name, "--model", model)
        if done.returncode:
            raise CalibrantError(done.stderr)

    def _post(self, path, body, kind, model):
        reply = self.api.post(path, params={"model": model}, content=body, headers={"Content-Type": kind})
        assert reply.status_code == 200, reply.text

    def _forward(self, request):
        reply = self.api.post(
            request.url.raw_path.decode(),
            content=request.content,
            headers={name: request.headers[name] for name in ("Content-Type", "Accept")},
        )
        return httpx2.Response(reply.status_code, content=reply.content, headers=reply.headers)


TYPED = ["csv", "parquet", "pandas", "arrow", "csv_body"]
TABLES = [*TYPED, "json_lines"]
EVERY_WAY = [*TABLES, "json", "json_lines_body"]


def lines_of(table):
    return "\n".join(map(json.dumps, table.to_pylist()))


@pytest.fixture
def stored_by(api, calibrant, database):
    """Sends predictions and then outcomes to a new model, and gives what it holds by id."""
    ways, numbers = Ways(api, calibrant), count()

    def send(way, predictions, outcomes):
        model = store_model(database, f"m{next(numbers)}", classes=("churn", "stay")).model.name
        for route, columns in (("predict", predictions), ("outcomes", outcomes)):
            getattr(ways, way)(pa.table(columns), route, model)
        return {each["id"]: each for each in api.get(f"/predictions?model={model}").json()["predictions"]}

    return send


@pytest.mark.parametrize("way", EVERY_WAY)
def test_labels_scores_and_times_are_read_alike(stored_by, way):
    ids = ["007", "7", "7.0", "1e5", "NA", *"abcdefgh"]
    scores = ["84.02%", "84.02 %", "0.8402", "8.402e-1", ".8402"] * 3
    stored = stored_by(
        way,
        {"id": ids, "score": scores[: len(ids)], "predicted_at": TIMES},
        {"id": ids, "label": LABELS, "observed_at": TIMES, "treated": ["t", "0", *["N"] * 11]},
    )
    assert [(stored[each]["label"], stored[each]["treated"]) for each in ids] == [
        (place % 2 == 0, place == 0) for place in range(len(ids))
    ]
    assert {
        (c["score"], c["predicted_at"], c["outcome_history"][0]["observed_at"]) for c in stored.values()
    } == {(0.8402, "2026-03-01T10:00:00Z", "2026-03-01T10:00:00Z")}


@pytest.mark.parametrize(
    ("ids", "expected", "ways"),
    [
        (pa.array([123.0, 2.0**40]), ["123", "1099511627776"], EVERY_WAY),
        (pa.array([123.0, 124.0], pa.float32()), ["123", "124"], TYPED),
        (pa.array([Decimal(0), Decimal(10**20 + 1)], pa.decimal128(38, 10)), ["0", str(10**20 + 1)], TYPED),
        (pa.array([KEY.bytes, bytes(16)], pa.uuid()), [str(KEY), str(UUID(int=0))], ["parquet", "arrow"]),
        (pa.array([date(2026, 3, 1), date(2026, 3, 2)]), ["2026-03-01", "2026-03-02"], TYPED),
        (["1.0", "2.0"], ["1.0", "2.0"], ["parquet", "pandas", "json_lines", "json"]),
        (["99999", "1e+05", "1.2e+07"], ["99999", "100000", "12000000"], ["csv"]),
        (["1.2345678E7", "1.0E8", "1.230e+02", "5,00"], ["12345678", "100000000", "123", "5"], ["csv"]),
    ],
    ids=["doubles", "floats", "decimals", "uuids", "dates", "text", "R", "Spark, NumPy and Excel"],
)
def test_typed_ids_are_read_alike(stored_by, ids, expected, ways):
    for way in ways:
        stored = stored_by(way, {"id": ids, "score": [0.5] * len(ids)}, {"id": ids, "label": [1] * len(ids)})
        assert {key: each["label"] for key, each in stored.items()} == dict.fromkeys(expected, True), way


@pytest.mark.parametrize("way", ["parquet", "pandas", "arrow"])
@pytest.mark.parametrize(("kind", "number"), [(pa.float32(), 2.0**24), (pa.float64(), 2.0**53)])
def test_an_id_that_a_float_may_have_rounded_is_refused(stored_by, way, kind, number):
    with pytest.raises(CalibrantError, match="lost digits"):
        stored_by(way, {"id": pa.array([1, number], kind), "score": [0.5, 0.5]}, {})


@pytest.mark.parametrize("way", TABLES)
@pytest.mark.parametrize(
    "spell", [str.upper, lambda name: name.replace("_", ".").title()], ids=["Snowflake", "R"]
)
def test_columns_are_found_alike_and_a_bare_time_is_in_utc(stored_by, way, spell):
    predictions = {"id": ["a", "b"], "score": [0.5, 0.5], "predicted_at": ["2026-03-01 10:00"] * 2}
    outcomes = {"id": ["a"], "label": [1], "observed_at": ["14/03/2026"], "treated": [1]}
    stored = stored_by(way, *({spell(name): each[name] for name in each} for each in (predictions, outcomes)))
    case = stored["a"]
    assert (case["predicted_at"], case["outcome_history"][0]["observed_at"], case["treated"]) == (
        "2026-03-01T10:00:00Z",
        "2026-03-14T00:00:00Z",
        True,
    )


@pytest.mark.parametrize("way", ["csv", "pandas"])
def test_a_misspelt_column_is_refused_and_marks_need_no_labels(stored_by, way):
    predictions = {"id": ["a"], "score": [0.5]}
    with pytest.raises(CalibrantError, match="nearly called 'observed_at'"):
        stored_by(way, predictions, {"id": ["a"], "label": [1], "obseved_at": ["2026-03-01"]})
    assert stored_by(way, predictions, {"id": ["a"], "treated": ["Y"]})["a"]["treated"]


def test_a_frames_own_times_keep_their_moment(stored_by):
    times = pa.array(pd.to_datetime(["2026-03-01 19:00:00.000000001"]).tz_localize("Asia/Tokyo"))
    for way in TYPED:
        stored = stored_by(
            way, {"id": ["a"], "score": [0.5], "predicted_at": times}, {"id": ["a"], "label": [1]}
        )
        assert stored["a"]["predicted_at"] == "2026-03-01T10:00:00Z"


def reading_or_none(read):
    try:
        return read()
    except (ValueError, InvalidInput):
        return None


@given(st.text("0123456789.,%-e() ", min_size=1, max_size=7))
def test_a_column_of_scores_and_a_single_score_agree(text):
    def from_a_body():
        return next(stream_csv_body(f'x,y\n"{text}",a'.encode(), ["x"], 1)).scores("x", required=True)[0]

    alone = reading_or_none(lambda: read_score(text))
    assert reading_or_none(from_a_body) == (alone if alone is not None and abs(alone) <= 3.4e38 else None)


@given(st.datetimes(), st.sampled_from("T "), st.sampled_from(["", "Z", "+05:30", "-0800", "+23"]))
def test_a_column_of_times_and_a_single_time_agree(moment, separator, offset):
    text = moment.isoformat(separator) + offset
    column = reading_or_none(lambda: table_of({"x": [text]}).times("x")[0])
    assert column == reading_or_none(lambda: to_micros(read_time(text, UTC)))


def test_the_shared_readers_are_plain_python():
    code = "from calibrant.values import ids, labels, names, numbers, outcomes, times"
    assert not {"numpy", "pandas", "pyarrow", "pydantic"} & set(modules_loaded_by(code))
