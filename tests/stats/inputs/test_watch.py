import numpy as np
import pandas as pd
import pytest

from calibrant.domain.features import Feature, FeatureSchema
from calibrant.domain.times import DAY
from calibrant.stats.inputs.impact import share_moved
from calibrant.stats.inputs.profile import profile_of, profile_of_probes
from calibrant.stats.inputs.watch import watch_day
from tests.support.bank import TARGET, TIME, load_bank

AMOUNT = Feature("amount", "number")
PLAN = Feature("plan", "category", ("basic", "plus", "pro"))


def amounts(rows, seed=0):
    random = np.random.default_rng(seed)
    return np.where(random.random(rows) < 0.03, None, random.lognormal(4, 1, rows).round(2)).tolist()


def plans(rows, seed=0):
    return np.random.default_rng(seed).choice(PLAN.categories, rows, p=[0.6, 0.3, 0.1]).tolist()


def profile(feature, values, make=lambda schema, rows: profile_of(schema, rows, None)):
    return make(FeatureSchema((feature,)), [[each] for each in values])[0]


def watch(feature, fitted, values, a_day):
    """Each day's sightings. A row's time is its number, unless `a_day` gives every row's time."""
    times = np.arange(len(values)) if np.isscalar(a_day) else a_day
    edges = np.flatnonzero(np.diff(times // (a_day if np.isscalar(a_day) else DAY), prepend=-1, append=-1))
    summary, days = None, []
    for rows in map(slice, edges, edges[1:]):
        summary, found = watch_day(feature, fitted, summary, values[rows], (times[rows], times[rows] + 1))
        days.append([sighting for sighting, _ in found])
    return days


BREAKS = {
    "missing": (AMOUNT, amounts, lambda value: None, "missing"),
    "in cents": (AMOUNT, amounts, lambda value: value and value * 100, "larger"),
    "in hundreds": (AMOUNT, amounts, lambda value: value and value / 100, "smaller"),
    "a sentinel": (AMOUNT, amounts, lambda value: -999.0, "outside"),
    "a stuck number": (AMOUNT, amounts, lambda value: 50.0, "stuck"),
    "renamed": (PLAN, plans, lambda value: "premium" if value == "basic" else value, "unseen"),
    "a stuck category": (PLAN, plans, lambda value: "basic", "stuck"),
}


@pytest.mark.parametrize("a_day", [20, 1000])
@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_noticed_within_500_cases_and_lasts_until_it_is_mended(name, a_day):
    feature, draw, broken, symptom = BREAKS[name]
    values = draw(3000, seed=1)
    values[650:2350] = map(broken, values[650:2350])

    days = watch(feature, profile(feature, draw(2000)), values, a_day)

    found = [each for day in days for each in day if each.symptom == symptom]
    assert {each.since for each in found} == {found[0].since}
    assert (found[0].since, found[-1].until) == pytest.approx((650, 2350), abs=15)
    assert found[0].noticed_at < 650 + 500
    assert [each.mended_at for each in found[:-1]] == [None] * (len(found) - 1)
    assert 2350 < found[-1].mended_at < 2350 + 150
    assert not any(days[: 650 // a_day] + days[2500 // a_day + 1 :])


def test_pounds_for_kilograms_are_noticed_with_their_factor():
    weights = np.random.default_rng(0).normal(75, 12, 3000)
    values = [*weights[2000:2500], *weights[2500:] * 2.2]
    (_, found) = watch(AMOUNT, profile(AMOUNT, weights[:2000].tolist()), values, 500)
    assert found[0].factor == pytest.approx(2.2, abs=0.1)


def test_slow_change_is_no_break():
    random, progress = np.random.default_rng(0), np.linspace(0, 1, 20_000)
    inflated = random.lognormal(4, 0.3, 20_000) * 20**progress
    values = np.where(random.random(20_000) < 0.6 * progress, None, inflated).tolist()
    assert not any(watch(AMOUNT, profile(AMOUNT, random.lognormal(4, 0.3, 2000).tolist()), values, 200))


@pytest.mark.parametrize(("feature", "draw"), [(AMOUNT, amounts), (PLAN, plans)])
def test_a_sorted_file_each_day_is_no_break(feature, draw):
    files = [sorted(draw(1000, seed), key=lambda each: (each is None, each)) for seed in range(1, 5)]
    values = [each for file in files for each in file]
    assert not any(watch(feature, profile(feature, draw(2000)), values, 1000))


def test_a_weekday_is_stuck_only_once_it_has_missed_its_turn():
    weekday = Feature("weekday", "category", tuple("1234567"))
    week = [name for name in weekday.categories for _ in range(300)]
    days = watch(weekday, profile(weekday, week * 4), week * 2 + ["3"] * 1500, 300)
    assert [bool(day) for day in days] == [False] * 16 + [True] * 3


def test_without_a_profile_the_first_traffic_says_what_is_usual():
    values = np.where(np.random.default_rng(2).random(3000) < 0.4, None, amounts(3000, 1)).tolist()
    values[2000:] = [None] * 1000
    days = watch(AMOUNT, profile(AMOUNT, amounts(32), profile_of_probes), values, 500)
    assert [[each.symptom for each in day] for day in days] == [[]] * 4 + [["missing"]] * 2


def test_the_bank_calls_left_alone_have_no_break():
    fit, replay = load_bank()
    replay = replay[replay[TIME] < "2009-07-01"]
    fit_times, times = (pd.DatetimeIndex(each[TIME]).as_unit("us").asi8 for each in (fit, replay))
    for name in fit.columns.drop([TARGET, TIME]):
        kind = float if fit[name].dtype.kind == "i" else str
        feature = (
            Feature(name, "number") if kind is float else Feature(name, "category", (*fit[name].unique(),))
        )
        (fitted,) = profile_of(FeatureSchema((feature,)), [[kind(each)] for each in fit[name]], fit_times)
        assert not any(watch(feature, fitted, list(map(kind, replay[name])), times)), name


def test_the_share_moved_counts_only_the_broken_rows():
    def decide(rows):
        return np.array([(row[0] or 0) > 75 for row in rows])

    rows, draws = [[None]] * 100 + [[80.0]] * 100, np.arange(2.5, 100, 5).tolist()
    assert share_moved(rows, 0, AMOUNT, "missing", draws, decide) == pytest.approx(0.25 / 2)
