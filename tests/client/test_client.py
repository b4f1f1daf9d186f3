import asyncio
import inspect
import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx2
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from calibrant import AsyncClient, CalibrantError, Client
from calibrant.api.arrow import read_items
from calibrant.api.batches import read_json_batch
from calibrant.client import calls
from calibrant.errors import Conflict, InputWarning, InvalidInput, NotFound, Unavailable
from calibrant.schemas.base import ARROW_STREAM
from calibrant.schemas.reliability import ReliabilityQuery
from calibrant.storage.schema import open_database
from tests.support.classes import NAMES, store_class_model
from tests.support.models import store_model
from tests.support.server import Server

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('client') / 'calibrant.db'}"
    with closing(open_database(url)) as database, Server(url) as server:
        yield database, server


@pytest.fixture
def connect(running, request):
    """Each test has a model of its own."""
    database, server = running
    name = store_model(database, request.node.originalname[:60]).model.name
    return lambda kind=Client, **options: kind(server.url, model=name, **options)


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr("calibrant.client.clients.time", type("Clock", (), {"sleep": waited.append}))
    return waited


class LosesFirstReply(httpx2.HTTPTransport):
    def __init__(self, meanwhile=lambda: None):
        super().__init__()
        self.meanwhile, self.lost = meanwhile, False

    def handle_request(self, request):
        response = super().handle_request(request)
        if self.lost:
            return response
        response.read()
        self.lost = True
        self.meanwhile()
        raise httpx2.ReadTimeout("lost")


def scripted(*responses, **options):
    """A client whose server gives these replies and then repeats the last; and the requests that it got."""
    requests = []

    def reply(request):
        requests.append(request)
        return responses[min(len(requests), len(responses)) - 1]

    return Client(transport=httpx2.MockTransport(reply), **options), requests


def test_from_prediction_to_verdict(connect):
    with connect() as client:
        answer = client.predict(score=0.3, id=7, segments={"region": "eu"})
        assert (answer.id, answer.probability, answer.decision) == ("7", 0.3, True)
        assert client.outcome(7, True).recorded == 1
        assert client.health().status == "insufficient_data"
        since = datetime.now(UTC) - timedelta(days=1)
        reliability = client.reliability(bins=5, since=since, segment="region=eu")
    assert (len(reliability.bins), reliability.metrics.brier) == (5, pytest.approx(0.49))


def test_reliability_takes_every_parameter_of_its_route(connect):
    taken = {field.alias or name for name, field in ReliabilityQuery.model_fields.items()}
    assert {"model", *(name.removesuffix("_") for name in calls.ReliabilityQuery.__annotations__)} == taken
    with connect() as client:
        assert client.reliability(strategy="adaptive", pooled=True).versions == [1]


def test_the_async_client_does_the_same(connect):
    async def use():
        async with connect(AsyncClient) as client:
            one = await client.predict(score=0.3)
            many = await client.predict_batch([{"score": 0.1}, {"score": 0.2}])
            await client.outcome(one.id, 1)
            await client.outcomes({"id": each.id, "label": 0} for each in many)
            return (await client.reliability()).counts, (await client.health()).status

    counts, status = asyncio.run(use())
    assert (counts.labelled, counts.positives, status) == (3, 1, "insufficient_data")
    for name in ("__init__", "predict", "predict_batch", "outcome", "outcomes", "health", "reliability"):
        assert inspect.signature(getattr(AsyncClient, name)) == inspect.signature(getattr(Client, name))


def test_more_rows_than_one_request_holds(connect):
    frame = pd.DataFrame({"id": np.arange(10_001), "p": np.linspace(0, 1, 10_001), "label": True})
    with connect() as client:
        answers = client.predict_batch(frame, score_column="p")
        assert client.outcomes(frame).recorded == 10_001
    assert [(each.id, each.probability) for each in answers] == list(
        zip(map(str, frame.id), frame.p, strict=True)
    )


def test_a_retry_stores_nothing_twice(connect, waits):
    with connect(transport=LosesFirstReply()) as client:
        assert [each.code for each in client.predict(score=0.3).warnings] == ["replayed"]
        assert client.reliability().counts.predictions == 1


def test_a_retry_does_not_undo_a_correction(connect, waits):
    with connect() as other, connect(transport=LosesFirstReply(lambda: other.outcome("a", 0))) as client:
        other.predict(score=0.3, id="a")
        assert client.outcome("a", 1).recorded == 1
        counts = client.reliability().counts
    assert (counts.labelled, counts.positives) == (1, 0)


def test_errors_carry_the_code_and_the_place(connect, monkeypatch):
    monkeypatch.setattr(calls, "CHUNK_ITEMS", 2)
    with connect() as client:
        with pytest.raises(NotFound) as missing:
            client.predict(score=0.3, model="absent")
        with pytest.raises(Conflict) as conflict:
            client.predict_batch([{"id": each, "score": n / 10} for n, each in enumerate("abca")])
    assert (missing.value.status, missing.value.code) == (404, "model_not_found")
    assert (conflict.value.code, conflict.value.errors[0].pointer) == ("id_conflict", "/items/3/id")
    assert [each.id for each in conflict.value.extra["completed"]] == ["a", "b"]


def test_a_stored_id_is_a_conflict_for_another_version(connect, running):
    with connect() as client:
        store_model(running[0], client.predict(id="a", score=0.3).model)
        with pytest.raises(Conflict, match="version 1"):
            client.predict(id="a", score=0.3, version=2)
        with pytest.raises(Conflict, match="version 1"):
            client.predict_batch([{"id": "a", "score": 0.3}], version=2)
        assert client.predict(id="a", score=0.3).version == 1


def test_retry_after_is_honoured(waits):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=50), usegmt=True)
    client, requests = scripted(
        httpx2.Response(503, headers={"Retry-After": "7"}),
        httpx2.Response(429, headers={"Retry-After": later}),
        httpx2.Response(200, json={"received": 1}),
        api_key="key\n",
    )
    assert client.outcome("a", 1).received == 1
    assert 7 <= waits[0] < 8
    assert 20 < waits[1] < 51
    assert len({(each.headers["Idempotency-Key"], each.content) for each in requests}) == 1
    assert requests[0].headers["Authorization"] == "Bearer key"


@pytest.mark.parametrize(
    ("response", "attempts", "kind"),
    [
        (httpx2.Response(502, text="Bad gateway"), 3, Unavailable),
        (httpx2.Response(503, headers={"Retry-After": "3600"}), 1, Unavailable),
        (httpx2.Response(422), 1, InvalidInput),
        (httpx2.Response(200, text="<html>"), 1, CalibrantError),
    ],
)
def test_retries_end(waits, response, attempts, kind):
    client, requests = scripted(response, retries=2)
    with pytest.raises(kind) as caught:
        client.health()
    assert (len(requests), caught.value.status) == (attempts, response.status_code)


def test_no_answer_is_an_error_with_a_code(waits):
    def refuse(request):
        raise httpx2.ConnectError("refused")

    with pytest.raises(Unavailable) as caught:
        Client(transport=httpx2.MockTransport(refuse)).health()
    assert (caught.value.code, len(waits)) == ("connection_failed", 5)


def sent_items(rows, **columns):
    client, requests = scripted(httpx2.Response(200, json={"predictions": []}))
    client.predict_batch(rows, **columns)
    return list(map(items_in, requests))


def items_in(request):
    """As the server reads them."""
    is_arrow = request.headers["Content-Type"] == ARROW_STREAM
    items = read_items(request.content) if is_arrow else read_json_batch(request.content).items
    rows = zip(*items.columns.values(), strict=True)
    return [dict(zip(items.columns, row, strict=True)) for row in rows]


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas, pl.from_pandas])
@pytest.mark.parametrize("as_arrow", [True, False])
def test_a_frames_gaps_and_types_reach_the_server_alike_as_arrow_and_as_json(convert, as_arrow, monkeypatch):
    if not as_arrow:
        monkeypatch.setattr(calls, "arrow_writer", lambda *_: None)
    frame = pd.DataFrame(
        {
            "customer": [9007199254740993, 7],
            "month": [3.0, 4.0],
            "at": [NOON, NOON],
            "age": pd.array([30, None], "Int64"),
            "spend": np.array([np.nan, 0.5], np.float32),
            "plan": pd.Categorical(["pro", None]),
        }
    )
    columns = {"id_column": ["customer", "month"], "time_column": "at", "segment_columns": ["plan"]}
    ((first, second),) = sent_items(convert(frame), **columns)
    assert first == {
        "id": "9007199254740993:3",
        "predicted_at": NOON,
        "segments": {"plan": "pro"},
        "features": {"age": 30, "spend": None, "plan": "pro"},
    }
    assert (second["features"], second["segments"]) == ({"age": None, "spend": 0.5, "plan": None}, {})


@pytest.mark.parametrize(
    ("frame", "as_arrow"),
    [
        (pd.DataFrame({"x": [1.5], "y": pd.Series(["a"], dtype=object)}), True),
        (pl.DataFrame({"x": [1.5], "y": [None]}), True),
        (pa.table({"x": pa.chunked_array([["a"], ["b"]])}), True),
        (pd.DataFrame({"x": pd.Series([1, 1.5], dtype=object)}), False),
        (pd.DataFrame({"x": ["a", 1]}), False),
        (pl.DataFrame({"x": [NOON]}), False),
        (pd.DataFrame({"id": ["a"]}), False),
    ],
)
def test_a_frame_goes_as_arrow_if_its_columns_are_plain(frame, as_arrow):
    client, requests = scripted(httpx2.Response(200, json={"predictions": []}))
    client.predict_batch(frame)
    assert (requests[0].headers["Content-Type"] == ARROW_STREAM) == as_arrow
    assert len(items_in(requests[0])) == len(frame)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_long_frame_keeps_its_order_and_gets_one_time(connect, monkeypatch, make):
    monkeypatch.setattr(calls, "CHUNK_ITEMS", 2)
    scores = [0.1, 0.2, 0.3, 0.4, 0.5]
    answers = connect().predict_batch(make({"p": scores}), score_column="p", version=1)
    assert [each.probability for each in answers] == pytest.approx(scores)
    assert len({each.predicted_at for each in answers}) == 1
    with pytest.raises(InvalidInput) as caught:
        connect().predict_batch(make({"p": [*scores, 7.0]}), score_column="p")
    assert caught.value.errors[0].pointer == "/items/5/score"


def test_a_number_may_name_a_column():
    ((item,),) = sent_items(
        pd.DataFrame([["a", 0.5, "eu"]]), id_column=0, score_column=1, segment_columns=[2]
    )
    assert item == {"id": "a", "score": 0.5, "segments": {"2": "eu"}}


def test_a_frames_column_settles_the_order_of_its_dates_and_a_keyword_their_zone():
    frame = pd.DataFrame({"Predicted At": ["03/04/2026 12:00", "13/04/2026 12:00"], "x": 1})
    ((first, _),) = sent_items(frame, timezone="Europe/Paris")
    assert (first["predicted_at"], first["features"]) == (datetime(2026, 4, 3, 10, tzinfo=UTC), {"x": 1})
    with pytest.raises(InvalidInput, match=r"Row 0, column 'Predicted At'.*ambiguous"):
        sent_items(frame[:1])


def test_a_frame_of_outcomes_in_which_nothing_matches_says_so(connect):
    with connect() as client, pytest.warns(InputWarning, match="No id matches"):
        assert client.outcomes(pd.DataFrame({"id": ["a"], "label": [1]})).pending == 1


def test_numpy_values_become_json():
    features = pd.Series(
        {"n": np.int64(1), "on": np.True_, "at": np.datetime64(0, "ns"), "gap": pd.NaT}, dtype=object
    )
    ((item,),) = sent_items([{"id": np.int64(5), "features": features}])
    assert item == {"id": "5", "features": {"n": 1, "on": True, "at": "1970-01-01T00:00:00", "gap": None}}


def test_chunks_are_bounded_in_bytes():
    assert list(map(len, sent_items([{"features": {"text": "x" * 1_500_000}}] * 5))) == [2, 2, 1]
    for make in (pd.DataFrame, pl.DataFrame):
        assert list(map(len, sent_items(make({"text": ["x" * 1_500_000] * 5})))) == [2, 2, 1]


@pytest.mark.parametrize(
    ("rows", "columns", "kind"),
    [
        ([{"score": np.inf}], {}, InvalidInput),
        ([{"score": object()}], {}, InvalidInput),
        ({"score": 0.5}, {}, InvalidInput),
        (pd.DataFrame({"id": [1, None]}), {}, InvalidInput),
        (pd.DataFrame({"id": [2.0**53]}), {}, InvalidInput),
        ([{"id": np.float32(2**24), "score": 0.5}], {}, InvalidInput),
        (pd.DataFrame({"p": [0.5]}), {"score_column": "score"}, InvalidInput),
        (pd.DataFrame({"p": [0.5]}), {"id_colum": "p"}, TypeError),
    ],
)
def test_what_cannot_be_sent_faithfully_is_refused(rows, columns, kind):
    with pytest.raises(kind):
        sent_items(rows, **columns)


def test_a_frames_open_cases_are_left_out():
    client, requests = scripted(httpx2.Response(200, json={}))
    client.outcomes(pd.DataFrame({"id": ["a", "b", "c"], "label": [1, None, None], "treated": [0, 0, 1]}))
    sent = json.loads(requests[0].content)["outcomes"]
    assert [(each["id"], each["label"], each["treated"]) for each in sent] == [
        ("a", 1, False),
        ("c", None, True),
    ]


def test_a_batch_gets_one_time_however_many_requests_it_takes(connect, monkeypatch):
    monkeypatch.setattr(calls, "CHUNK_ITEMS", 2)
    client = connect()
    client.predict(id="earlier", score=0.5)
    fresh = [{"score": 0.5}] * 5
    earlier, dated, *others, last = client.predict_batch(
        [
            {"id": "earlier", "score": 0.5},
            {"score": 0.5, "predicted_at": NOON},
            *fresh,
            {"score": 0.5, "predicted_at": NOON},
        ]
    )
    (moment,) = {each.predicted_at for each in others}
    assert NOON == dated.predicted_at == last.predicted_at < earlier.predicted_at < moment


def test_common_slips_name_their_remedy(connect):
    with pytest.raises(InvalidInput, match="http://"):
        Client("localhost:8000")
    with pytest.raises(InvalidInput, match="pass a data frame"):
        connect().predict_batch([{"tenure": 3}])


def test_classes_may_share_a_prefix_of_their_own(running):
    database, server = running
    names = ["Iris-setosa", "Iris-versicolor", "Iris-virginica"]
    store_class_model(database, "iris", names)
    frame = pd.DataFrame([[0.1, 0.7, 0.2]], columns=names)
    with Client(server.url, model="iris") as client:
        for each in (frame, frame.add_prefix("p_")):
            assert client.predict_batch(each, score_columns=each.columns)[0].class_ == "Iris-versicolor"
        with pytest.raises(InvalidInput, match="no class 'a'"):
            client.predict_batch(frame.set_axis(["p_a", "p_b", "p_c"], axis=1), score_columns=["p_a", "p_b"])


def test_many_classes_go_through_the_client(running):
    database, server = running
    store_class_model(database, "tickets")
    frame = pd.DataFrame({"id": ["a", "b"], "p_billing": [0.9, 0.2], "p_bug": [0.1, 0.3], "p_spam": [0, 0.5]})
    with Client(server.url, model="tickets") as client:
        one = client.predict(scores={"billing": 0.1, "BUG": 0.7, "spam": 0.2})
        answers = client.predict_batch(frame, score_columns=[f"p_{name}" for name in NAMES])
        counts = client.outcomes([{"id": "a", "label": "Billing"}, {"id": "b", "label": "phishing"}])
        with pytest.raises(InvalidInput, match="Missing: 'spam'"):
            client.predict_batch(
                frame.drop(columns="id"), score_columns={"billing": "p_billing", "bug": "p_bug"}
            )
    assert (one.class_, one.probabilities) == (
        "bug",
        pytest.approx({"billing": 0.1, "bug": 0.7, "spam": 0.2}),
    )
    assert [(each.class_, each.decision) for each in answers] == [("billing", True), ("spam", False)]
    assert (counts.recorded, counts.unknown_class) == (2, 1)
