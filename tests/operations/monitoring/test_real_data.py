from datetime import UTC, datetime

import pandas as pd

from calibrant.datafiles.memory import table_of
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.demo import load_flights
from calibrant.operations.monitoring.reports import read_history
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.registry.options import Author, FitOptions
from calibrant.operations.registry.register import register_scores
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.train import train
from calibrant.schemas.history import HistoryQuery
from calibrant.schemas.predictions import PredictItem
from tests.support import bank
from tests.support.databases import on_both
from tests.support.shared_data import data_file
from tests.support.traffic import batch_of, health_of, send


def midnight(year, month, day=1):
    return datetime(year, month, day, tzinfo=UTC)


@on_both
def test_the_bank_drifts_as_the_financial_crisis_sets_in(calibrant, serve, tmp_path):
    fit, replay = bank.load_bank()
    fit.to_csv(tmp_path / "fit.csv", index=False)
    options = ["--target", bank.TARGET, "--time-column", bank.TIME, "--fp-cost", 1, "--fn-cost", 10]
    assert calibrant("train", "fit.csv", "--model", "bank", *options).returncode == 0

    http = serve().http
    for start in range(0, len(replay), 10_000):
        calls = replay[start : start + 10_000]
        features = calls.drop(columns=[bank.TARGET, bank.TIME]).to_dict("records")
        items = [
            {"id": row, "features": values, "predicted_at": time.isoformat()}
            for row, values, time in zip(calls.index, features, calls[bank.TIME], strict=True)
        ]
        http.post("/predict/batch", json={"items": items}).raise_for_status()
        outcomes = [{"id": row, "label": label} for row, label in calls[bank.TARGET].items()]
        http.post("/outcomes", json={"outcomes": outcomes}).raise_for_status()

    dates = ("2008-09-01", "2009-04-01", "2010-12-01")
    answers = [http.get("/calibration/health", params={"as_of": f"{date}T00:00:00Z"}) for date in dates]
    assert [answer.json()["status"] for answer in answers] == ["ok", "drift", "drift"]


def test_nfl_elo_never_drifts(database):
    games = pd.read_csv(data_file("538-nfl-elo-games.csv.gz"), parse_dates=["date"]).query("result1 != 0.5")
    options = FitOptions("nfl", "result1", ThresholdRule(fixed=0.5), calibration="none")
    reference = table_of(games.query("1970 <= season < 1990")[["elo_prob1", "result1"]])
    register_scores(database, reference, "elo_prob1", options, Author("test"))
    later = games.query("season >= 1990")
    times = later["date"].dt.as_unit("us").astype("int64").to_numpy()
    send(database, load_served(database, "nfl"), batch_of(later["elo_prob1"], later["result1"], times))

    # Each answer replays a year, so these cover every day that was played.
    for year in range(1991, 2022):
        history = read_history(database, HistoryQuery(as_of=midnight(year, 6), window="365d", interval="52w"))
        assert sum(period.counts.labelled for period in history.periods) > 200
        assert history.episodes == []


def test_flights_drift_in_the_summer_storms_and_not_before(database):
    flights = load_flights()
    early = flights["departure"] < midnight(2013, 5)
    options = FitOptions("flights", "delayed", ThresholdRule(1, 30), time_column="departure")
    train(database, table_of(flights[early]), options, Author("test"))
    served = load_served(database, "flights")
    for _, month in flights[~early].groupby(flights["departure"].dt.month):
        ids, times = month.index.astype(str), month["departure"].dt.to_pydatetime()
        features = month.drop(columns=["departure", "delayed"]).to_dict("records")
        rows = zip(ids, features, times, strict=True)
        predict(database, served, [PredictItem(id=i, features=f, predicted_at=t) for i, f, t in rows])
        labels = month["delayed"].astype(bool).tolist()
        record_outcomes(database, served.model, list(map(Observation, ids, labels)))

    assert health_of(database, as_of=midnight(2013, 7, 31)).status == "drift"
    episodes = read_history(database, HistoryQuery(window="365d")).episodes
    assert 1 <= len(episodes) <= 3
    assert episodes[0].raised_at >= midnight(2013, 6)
