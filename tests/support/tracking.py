"""The streams that tracking is measured on: two real ones, and simulated years whose truth is known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from calibrant.analysis.tracking.backtest import backtest
from calibrant.analysis.tracking.replay import PastCases, Start
from calibrant.domain.cells import CELLS, cell_of
from calibrant.domain.tally import State
from calibrant.domain.times import DAY
from calibrant.operations.demo import FEATURES, load_flights
from calibrant.stats.tracking import DailyLabels

DAYS, CASES_A_DAY = 365, 500
_DAY = np.arange(DAYS)
_FIRST_DAY = 19_000  # since 1970

# What each simulated year adds to the log-odds of each of its days.
SHIFTS: dict[str, Callable] = {
    "Steady": lambda rng: np.zeros(DAYS),
    "Daily shocks, sd 0.3": lambda rng: rng.normal(0, 0.3, DAYS),
    "Odds x2 from day 60": lambda rng: np.log(2) * (_DAY >= 60),
    "Random walk, sd 0.05 a day": lambda rng: rng.normal(0, 0.05, DAYS).cumsum(),
    "A season of 182 days, 0.5 high": lambda rng: 0.5 * np.sin(2 * np.pi * _DAY / 182),
}


@dataclass(frozen=True)
class Stream:
    day: np.ndarray
    probability: np.ndarray
    label: np.ndarray
    truth: np.ndarray | None = None


def backtest_of(stream, delay_days):
    times = (_FIRST_DAY + stream.day.astype(np.int64)) * DAY
    state = np.where(stream.label, State.POSITIVE, State.NEGATIVE)
    cases = PastCases(times, stream.probability, state, times + delay_days * DAY, np.zeros(len(times), bool))
    return backtest(cases, Start(), None, delay_days * DAY).summary


def daily_labels(day, probability, label):
    place = day * CELLS + cell_of(probability)
    sums = (np.bincount(place, each, (day.max() + 1) * CELLS) for each in (None, label, probability))
    return DailyLabels(np.unique(day), *(each.reshape(-1, CELLS).astype(float) for each in sums))


def first_days(labels, count):
    return DailyLabels(*(each[:count] for each in vars(labels).values()))


def simulated(name, seed, days=DAYS):
    rng = np.random.default_rng(seed)
    day = np.repeat(_DAY[:days], CASES_A_DAY)
    log_odds = rng.normal(-2.7, 1.2, len(day))
    truth = expit(log_odds + SHIFTS[name](rng)[day])
    return Stream(day, expit(log_odds), rng.random(len(day)) < truth, truth)


def bank(path):
    """Fitted on two thirds of the calls of 2008. The other calls are replayed."""
    calls = pd.read_csv(path, sep=";")
    month = pd.to_datetime(calls["month"], format="%b").dt.month
    dates = pd.to_datetime({"year": 2008 + (month.diff() < 0).cumsum(), "month": month, "day": calls["day"]})
    to_fit = (dates.dt.year == 2008) & (calls.index % 3 != 2)
    return _replayed(
        calls.drop(columns=["duration", "month", "day", "y"]), calls["y"] == "yes", dates, to_fit
    )


def flights():
    """Fitted on January to April. The other months are replayed."""
    rows = load_flights()
    dates = rows["departure"].dt.tz_convert("America/New_York").dt.tz_localize(None).dt.normalize()
    return _replayed(rows[FEATURES], rows["delayed"], dates, dates < "2013-05-01")


def _replayed(features, labels, dates, to_fit):
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(encoder, LogisticRegression(max_iter=1000)).fit(features[to_fit], labels[to_fit])
    day = (dates[~to_fit] - dates[~to_fit].min()).dt.days.to_numpy()
    return Stream(day, model.predict_proba(features[~to_fit])[:, 1], labels[~to_fit].to_numpy())
