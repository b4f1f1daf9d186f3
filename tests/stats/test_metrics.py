import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from calibrant.domain.tally import Cases, Series, State
from calibrant.domain.times import DAY
from calibrant.stats.bins import quantile_bins, rate_interval, uniform_bins
from calibrant.stats.metrics import quality_of, quality_of_sums
from calibrant.stats.ranking import ranking_of
from tests.support.shared_data import data_file


def sample(rows=3000, seed=0, digits=12):
    random = np.random.default_rng(seed)
    probability = random.beta(1, 4, rows).round(digits).clip(0.01, 0.99)
    return probability, random.random(rows) < probability**0.8


def in_chunks(probability, labels):
    return zip(np.array_split(probability, 7), np.array_split(labels, 7), strict=True)


@pytest.mark.parametrize("digits", [2, 12])
@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_equal_scikit_learn(digits, weighted):
    p, y = sample(digits=digits)
    w = np.where(y, 0.3, 7.0) if weighted else None
    quality, ranking = quality_of(p, y, w), ranking_of(p, y, w)
    for ours, theirs in [
        (quality.brier, metrics.brier_score_loss),
        (quality.log_loss, metrics.log_loss),
        (ranking.roc_auc, metrics.roc_auc_score),
        (ranking.average_precision, metrics.average_precision_score),
    ]:
        assert ours == pytest.approx(theirs(y, p, sample_weight=w), abs=1e-9)
    parts = ranking.miscalibration - ranking.discrimination + ranking.uncertainty
    assert parts == pytest.approx(quality.brier, abs=1e-9)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
@pytest.mark.parametrize("count", [1, 7, 15])
def test_streamed_bins_equal_scikit_learn(strategy, count):
    p, y = sample()
    order = p.argsort()
    if strategy == "uniform":
        bins = uniform_bins(in_chunks(p, y), count).without_empty()
    else:
        bins = quantile_bins(in_chunks(p[order], y[order]), len(p), count)
    observed, predicted = calibration_curve(y, p, n_bins=count, strategy=strategy)
    np.testing.assert_allclose(bins.observed / bins.count, observed, atol=1e-9)
    np.testing.assert_allclose(bins.expected / bins.count, predicted, atol=1e-9)
    assert bins.calibration_error().ece == pytest.approx(bins.count @ abs(observed - predicted) / len(p))


def test_quantile_bins_keep_ties_together_across_chunks():
    p = np.repeat([0.1, 0.3, 0.8, 1.0], [5, 60, 25, 10])
    bins = quantile_bins(in_chunks(p, p > 0.5), len(p), 20)
    assert bins.count.tolist() == [5, 60, 25, 10]
    assert bins.edges.tolist() == [0.1, 0.1, 0.3, 0.8, 1.0]


def test_sums_give_what_arrays_give():
    p, y = sample(digits=2)
    zeros = np.zeros(len(p), np.int64)
    cases = Cases(zeros, p, p >= 0.3, State.NEGATIVE + y.astype(np.int64), zeros)
    summed, direct = quality_of_sums(Series.from_cases(cases, DAY).sums.sum(axis=0)), quality_of(p, y)
    assert (summed.brier, summed.log_loss, summed.error.ece) == pytest.approx(
        (direct.brier, direct.log_loss, direct.error.ece), abs=1e-9
    )
    np.testing.assert_array_equal(summed.bins.count, direct.bins.count)


@pytest.mark.parametrize(("rows", "p"), [(1, 0.3), (10, 0.3), (200, 0.02), (50, 0.0), (50, 1.0), (999, 0.5)])
def test_noise_floor_is_the_binomial_mean_deviation(rows, p):
    floor = quality_of(np.full(rows, p), np.zeros(rows, bool)).error.noise_floor
    outcomes = np.arange(rows + 1)
    assert floor == pytest.approx(stats.binom.pmf(outcomes, rows, p) @ abs(outcomes / rows - p), abs=1e-9)


@pytest.mark.parametrize("negatives_kept", [1.0, 0.1])
def test_a_perfect_model_sits_on_its_floor_and_inside_its_interval(negatives_kept):
    random = np.random.default_rng(1)
    errors = []
    for _ in range(200):
        p = random.beta(1, 9, 5000)
        y = random.random(len(p)) < p
        kept = y | (random.random(len(p)) < negatives_kept)
        errors.append(quality_of(p[kept], y[kept], np.where(y, 1, 1 / negatives_kept)[kept]).error)
    assert np.mean([e.ece for e in errors]) == pytest.approx(
        np.mean([e.noise_floor for e in errors]), rel=0.15
    )
    assert np.mean([e.interval[0] == 0 for e in errors]) > 0.9


@pytest.mark.parametrize(("positives", "count"), [(0, 12), (3, 12), (12, 12), (40, 100_000)])
def test_intervals_equal_scipy(positives, count):
    assert rate_interval(positives, count) == pytest.approx(stats.binomtest(positives, count).proportion_ci())


@pytest.mark.parametrize(
    ("forecast", "published"),
    [
        ("ENS", (0.266168, 0.066072, 0.044115, 0.244211)),
        ("EPC", (0.234282, 0.022350, 0.032279, 0.244211)),
        ("EMOS", (0.232025, 0.018283, 0.030469, 0.244211)),
        ("Logistic", (0.205746, 0.017076, 0.055541, 0.244211)),
    ],
)
def test_niamey_decomposition_matches_its_authors(forecast, published):
    days = pd.read_csv(data_file("precip_Niamey_2016.csv"))
    p, y = days[forecast].to_numpy(), days["obs"].to_numpy() == 1
    ranking = ranking_of(p, y)
    ours = (quality_of(p, y).brier, ranking.miscalibration, ranking.discrimination, ranking.uncertainty)
    assert ours == pytest.approx(published, abs=1e-6)
