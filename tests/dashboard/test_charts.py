import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from calibrant.dashboard import formats
from calibrant.dashboard.charts.reliability import Curve, reliability_chart
from calibrant.dashboard.charts.timeline import Timeline
from calibrant.domain.cells import EDGES
from calibrant.schemas.history import Period, VersionChange
from calibrant.schemas.reliability import BaseRate, Bin
from calibrant.schemas.windows import CaseCounts
from tests.support.dashboard import trace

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
    bars = trace(vars(chart), "Cases")
    assert max(each.count for each in curve.bins) > 0.98 * 50_000
    assert max(bars["y"]) < 0.25 * 50_000
    assert sum(bars["y"]) == 50_000
    axis = chart.layout["xaxis"]
    assert axis["tickvals"] == pytest.approx([logit(float(t[:-1]) / 100) for t in axis["ticktext"]], abs=1e-4)


@pytest.mark.parametrize(("interval", "points"), [((0, 0.3), 1), ((0, 0.1), 2)])
def test_a_small_bin_with_no_positives_is_drawn_if_that_is_a_surprise(interval, points):
    curve = curve_of(np.repeat([0.01, 0.25], [5000, 30]), np.arange(5030) < 50)
    curve.cells[-1].interval = interval
    assert len(trace(vars(reliability_chart(curve)), "Observed")["x"]) == points


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=20))
def test_every_point_is_inside_axes_that_have_ticks(rows):
    chart = reliability_chart(curve_of(*map(np.array, zip(*rows, strict=True))), threshold=0.5)
    json.dumps([chart.data, chart.layout], allow_nan=False)
    points = trace(vars(chart), "Observed")
    assert min(trace(vars(chart), "Cases")["width"]) > 0
    for name in "xy":
        axis = chart.layout[f"{name}axis"]
        assert axis["range"][0] <= min(points[name]) <= max(points[name]) <= axis["range"][1]
        assert axis.get("dtick") or axis["tickvals"]


def test_a_weekly_retrain_draws_every_change_and_labels_only_those_that_fit():
    weeks = [START + timedelta(weeks=week) for week in range(53)]
    blank = {"versions": [], "counts": CaseCounts(), "base_rate": BaseRate()}
    blank |= dict.fromkeys(("coverage", "ece", "ece_noise_floor"))
    periods = [Period(since=at, until=at + timedelta(weeks=1), evidence=0, **blank) for at in weeks]
    changes = [VersionChange(at=at, version=number, origin="train") for number, at in enumerate(weeks, 1)]
    layout = Timeline(periods, [], changes).evidence(20).layout
    assert len(layout["shapes"]) == 52 + 1
    assert [each["text"] for each in layout["annotations"]] == [f"v{n}" for n in range(53, 1, -5)]


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (formats.percent, 0.0105, "1.05%"),
        (formats.percent, 0.00002, "0.0020%"),
        (formats.percent, 0.09999, "10.0%"),
        (formats.percent, 0.99996, "99.996%"),
        (formats.percent, 1, "100%"),
        (formats.percent, 0, "0%"),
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
