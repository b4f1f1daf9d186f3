import numpy as np
import pytest
from scipy.special import logit

from calibrant.stats.slice_search import Column, Condition
from calibrant.stats.slices import find_slices
from tests.support.planted import REGIONS, draw_cases

TRIPLED = np.log(3)


def slices_of(cases, shift):
    return find_slices(cases.columns, cases.probability, cases.labels(shift), days=cases.days)


@pytest.mark.parametrize("days", [1, 5, 30])
def test_a_planted_slice_comes_first(days):
    cases = draw_cases(days, days=days)
    labels = cases.labels(TRIPLED * cases.planted)

    (found,) = find_slices(cases.columns, cases.probability, labels, days=cases.days)

    age, channel = sorted(found.where, key=lambda each: each.name)
    assert channel == Condition("channel", among=("pos",))
    assert (age.at_least, age.below) == (pytest.approx(45, abs=2), None)
    rows = (cases.values["channel"] == "pos") & (cases.values["age"] >= age.at_least)
    assert (found.labelled, found.observed) == (rows.sum(), labels[rows].sum())
    assert found.expected == pytest.approx(cases.probability[rows].sum())
    assert found.odds_ratio == pytest.approx(3, rel=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_what_recalibrating_would_mend_gives_no_slice(seed):
    cases = draw_cases(seed)
    assert [slices_of(cases, shift) for shift in (0, TRIPLED, -0.5 * logit(cases.probability))] == [[]] * 3


def test_gaps_and_segment_tags_can_be_slices():
    cases = draw_cases(1)
    shift = TRIPLED * np.isnan(cases.values["income"]) - TRIPLED * (cases.values["region"] == REGIONS[2])

    assert [each.where for each in slices_of(cases, shift)] == [
        (Condition("income", missing=True),),
        (Condition("region", is_segment=True, among=(REGIONS[2],)),),
    ]


def test_of_two_sides_the_wrong_one_is_named():
    cases = draw_cases(2)
    (found,) = slices_of(cases, TRIPLED * (cases.values["channel"] != "web"))
    assert found.where == (Condition("channel", among=("app", "phone", "pos")),)


@pytest.mark.parametrize("seed", range(3))
def test_bad_days_are_no_slice(seed):
    cases = draw_cases(seed)
    cases.values["weekday"] = (cases.days % 7).astype(float)
    storm = (cases.days // 2 == 4) & (cases.values["region"] == REGIONS[0])
    assert slices_of(cases, cases.random.normal(0, 0.5, 30)[cases.days] + 3 * storm) == []


@pytest.mark.parametrize("seed", range(3))
def test_customers_who_are_scored_daily_are_no_slice(seed):
    cases = draw_cases(seed, rows=600)
    days, customer = np.divmod(np.arange(600 * 30), 600)
    columns = [Column(name, values[customer]) for name, values in cases.values.items()]
    columns.append(Column("minutes today", cases.random.random(len(days))))
    assert find_slices(columns, cases.probability[customer], cases.labels()[customer], days=days) == []


def test_columns_that_say_nothing_and_too_few_labels_give_no_slice():
    cases = draw_cases(0, rows=1000)
    columns = [
        Column("gaps", np.full(1000, np.nan)),
        Column("none", [None] * 1000),
        Column("constant", np.ones(1000)),
        Column("id", [str(row) for row in range(1000)]),
    ]
    assert find_slices(columns, cases.probability, cases.labels()) == []
    assert find_slices(cases.columns, np.zeros(1000), np.zeros(1000, bool)) == []
