from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from calibrant.dashboard import formats
from calibrant.dashboard.charts.axes import linear_axis, time_axis
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.domain.cells import EDGES
from calibrant.domain.model import Policy
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.history import DriftEpisode, Period, VersionChange
from calibrant.schemas.predictions import PredictItem
from calibrant.schemas.reliability import BaseRate, Bin
from calibrant.schemas.windows import CaseCounts
from tests.support.classes import NAMES, simulate, store_class_model
from tests.support.dashboard import Parsed

START = datetime(2026, 1, 1, tzinfo=UTC)


def curve_of(probability, label):
    def binned(edges):
        place = np.searchsorted(edges[1:-1], probability)
        return [
            Bin(
                lower=edges[index],
                upper=edges[index + 1],
                count=(place == index).sum(),
                mean_probability=probability[place == index].mean(),
                observed_rate=label[place == index].mean(),
                interval=(0, 1),
            )
            for index in np.unique(place)
        ]

    return Curve(binned(np.linspace(0, 1, 16)), binned(EDGES))


@pytest.mark.parametrize("centre", [-5, 5])
def test_rare_classes_spread_across_the_diagram(centre):
    rng = np.random.default_rng(0)
    probability = expit(rng.normal(centre, 1, 50_000))
    curve = curve_of(probability, rng.random(50_000) < probability)
    chart = reliability_chart(curve)
    bars = [point.y for point in chart.panels[1].series[0].points]
    assert max(each.count for each in curve.bins) > 0.98 * 50_000
    assert max(bars) < 0.25 * 50_000
    assert sum(bars) == 50_000
    for tick, text in chart.x.ticks.items():
        assert chart.x.place(tick) == pytest.approx(logit(float(text[:-1]) / 100))


@pytest.mark.parametrize(("interval", "points"), [((0, 0.3), 1), ((0, 0.1), 2)])
def test_a_small_bin_with_no_positives_is_drawn_if_that_is_a_surprise(interval, points):
    curve = curve_of(np.repeat([0.01, 0.25], [5000, 30]), np.arange(5030) < 50)
    curve.cells[-1].interval = interval
    assert len(reliability_chart(curve).panels[0].series[0].points) == points


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=20))
def test_every_point_is_inside_axes_that_have_ticks(rows):
    chart = reliability_chart(curve_of(*map(np.array, zip(*rows, strict=True))), threshold=0.5)
    diagram, histogram = chart.panels
    assert all(chart.x.share(bar.span[0]) < chart.x.share(bar.span[1]) for bar in histogram.series[0].points)
    for point in diagram.series[0].points:
        assert chart.x.holds(point.x) or point.x in (0, 1)
        assert diagram.y.holds(point.y) or point.y in (0, 1)
    assert chart.x.ticks
    assert diagram.y.ticks


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([0.2], "0 0.05 0.1 0.15 0.2"),
        ([3e-6], "0 0.000001 0.000002 0.000003"),
        ([-900, 2500], "-1,000 0 1,000 2,000 3,000"),
        ([0, 1e-320], "0 0.2 0.4 0.6 0.8 1"),
    ],
)
def test_an_axis_has_plain_round_numbers(values, texts):
    assert " ".join(linear_axis("", values).ticks.values()) == texts


@given(st.integers(1, 100 * 365 * 24) | st.integers(1, 4000), st.integers(0, 9000))
def test_any_span_of_time_has_ticks_and_only_within_it(hours, offset):
    since = START + timedelta(hours=offset)
    axis = time_axis(since, since + timedelta(hours=hours))
    assert all(map(axis.holds, axis.ticks))
    assert 1 <= len(axis.ticks_within(210)) <= min(len(axis.ticks), 5)


WEEKS = [START + timedelta(weeks=week) for week in range(53)]


def year_of(episodes=(), changes=()):
    blank = {"versions": [], "counts": CaseCounts(), "base_rate": BaseRate()}
    blank |= dict.fromkeys(("coverage", "ece", "ece_noise_floor"))
    periods = [Period(since=at, until=at + timedelta(weeks=1), evidence=0, **blank) for at in WEEKS]
    return Timeline(periods, episodes, changes).evidence(20).panels[0]


def test_a_weekly_retrain_draws_every_change_and_labels_only_those_that_fit():
    changes = [VersionChange(at=at, version=number, origin="train") for number, at in enumerate(WEEKS, 1)]
    rules = year_of(changes=changes).rules
    assert len(rules) == 52 + 1
    assert [each.label for each in rules if each.label] == [f"v{n}" for n in range(53, 1, -6)]


def test_an_episode_is_shaded_from_its_beginning_and_its_alarm_is_marked():
    times = {"since": WEEKS[10], "raised_at": WEEKS[13], "ended_at": WEEKS[20]}
    panel = year_of([DriftEpisode(versions=[1], peak_evidence=50, **times)])
    assert [band[1:] for band in panel.bands] == [(WEEKS[10].timestamp(), WEEKS[20].timestamp())]
    assert [point.x for point in panel.series[0].points] == [WEEKS[13].timestamp()]


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (formats.percent, 0.0105, "1.05%"),
        (formats.percent, 0.00002, "0.0020%"),
        (formats.percent, 0.09999, "10.0%"),
        (formats.percent, 0.99996, "99.996%"),
        (formats.percent, 1, "100%"),
        (formats.percent, 0, "0%"),
        (formats.percent, 1e-20, "<0.0000001%"),
        (formats.percent, None, formats.UNDEFINED),
        (formats.number, 12345.6, "12,346"),
        (formats.number, -0.012345, "-0.0123"),
        (formats.number, 1e-17, "1e-17"),
        (formats.number, float("nan"), formats.UNDEFINED),
        (formats.brief, 20.0, "20"),
        (formats.brief, 0.25, "0.25"),
        (formats.brief, 1e-10, "1e-10"),
    ],
)
def test_numbers_keep_what_matters(write, value, text):
    assert write(value) == text


def test_a_span_names_its_last_day_rather_than_the_midnight_after():
    assert formats.span(START, START + timedelta(days=7)) == "1 Jan 2026 to 7 Jan 2026"
    assert formats.span(START, START + timedelta(days=1)) == "1 Jan 2026"
    assert formats.span(START, START + timedelta(hours=1)) == "1 Jan 2026, 00:00 to 1 Jan 2026, 01:00 UTC"


def test_many_classes_get_a_chart_of_accuracy_against_coverage(api, database):
    served = store_class_model(database, threshold=0.8, policy=Policy(label_maturity=0))
    scores, labels = simulate(np.random.default_rng(0), 500)
    items = [
        PredictItem(id=str(n), scores=dict(zip(NAMES, row, strict=True))) for n, row in enumerate(scores)
    ]
    predict(database, served, items)
    record_outcomes(database, served.model, [Observation(str(n), NAMES[k]) for n, k in enumerate(labels)])
    shown = Parsed(api.get("/?model=m").text)
    acted, right = scores.max(axis=1) >= 0.8, scores.argmax(axis=1) == labels
    assert (
        f"80.0% covers {acted.mean():.1%} of cases, and {right[acted].mean():.1%} of those were" in shown.text
    )
    assert shown.figures["accuracy"].keys == ["Realised accuracy", "Expected accuracy", "Threshold, 80.0%"]
    assert shown.tables["accuracy"][0]["Realised accuracy"] == f"{right.mean():.1%}"
