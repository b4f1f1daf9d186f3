"""Simulated candidates of known quality, and how often the gate passes each."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from calibrant.analysis.gate.checks import Outcomes, compare_costs, compare_probabilities
from calibrant.analysis.gate.comparison import compare
from calibrant.analysis.gate.rows import GateRows
from calibrant.analysis.traffic import WeightedRows
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.reference import Reference
from calibrant.domain.rows import ScoredRows
from calibrant.domain.threshold import Prices, ThresholdRule
from calibrant.domain.version import Version
from calibrant.operations.registry.options import gate_limits
from calibrant.settings import Settings
from calibrant.stats.calibrators import fit_calibrator
from calibrant.stats.weights import count_strata, stratum_of, weigh

ROWS = 20_000  # 400 positives at a base rate of 2%, to fit each calibrator and again to gate
COSTS = (1.0, 10.0)
# The log-odds are a sum of four equal signals. A model sees some of them, which gives three an AUC near 0.84.
CENTRE, SIGNAL = -5.2, 0.87
BASELINE = (0, 1, 2)
CANDIDATES = {
    "The same model, calibrated on other rows": (BASELINE, 1.0),
    "Another model, equally good": ((1, 2, 3), 1.0),
    "Odds x1.5": (BASELINE, 1.5),
    "Odds x0.5": (BASELINE, 0.5),
    "A weaker model": ((0, 1), 1.0),
    "Better AUC, odds x2": ((0, 1, 2, 3), 2.0),
}
# With these costs a tenth of the cases are flagged, and flagging none costs over 25% more.
BLOCKING_COSTS = (1.0, 20.0)
BLOCKING = {
    "No hold-out, 100,000 cases": (100_000, 0.0),
    "5% hold-out, 100,000 cases": (100_000, 0.05),
    "5% hold-out, 20,000 cases": (20_000, 0.05),
}


def draw(random, rows=ROWS):
    signals = random.normal(0, SIGNAL, (rows, 4))
    return signals, random.random(rows) < expit(CENTRE + signals.sum(axis=1))


def fitted_model(random, seen):
    def score(signals):
        return expit(signals[:, seen].sum(axis=1))

    signals, labels = draw(random)
    calibrator = fit_calibrator("beta", score(signals), labels, bounded=True)
    return lambda signals: calibrator(score(signals))


def is_refused(baseline, candidate, labels, limits):
    threshold = COSTS[0] / sum(COSTS)
    checks = compare_probabilities(baseline, candidate, labels, limits)
    flagged = baseline >= threshold, candidate >= threshold
    checks.append(compare_costs(*flagged, Outcomes.of(labels), Prices(*COSTS), limits))
    return any(check.status == "failed" for check in checks)


def refusal_rates(runs, seed):
    """Every run fits each model afresh, so that the calibrators' own errors count."""
    random, limits = np.random.default_rng(seed), gate_limits(Settings())
    refusals = dict.fromkeys(CANDIDATES, 0)
    for _ in range(runs):
        signals, labels = draw(random)
        baseline = fitted_model(random, BASELINE)(signals)
        forecasts = {seen: fitted_model(random, seen)(signals) for seen in dict(CANDIDATES.values())}
        for name, (seen, odds) in CANDIDATES.items():
            refusals[name] += is_refused(
                baseline, expit(logit(forecasts[seen]) + np.log(odds)), labels, limits
            )
    return {name: count / runs for name, count in refusals.items()}


def true_risk(signals, seen):
    """The probability given those signals alone, by Gauss-Hermite quadrature over the others."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    grid = np.linspace(-12, 12, 2001)
    risk = expit(CENTRE + grid[:, None] + SIGNAL * np.sqrt(4 - len(seen)) * nodes) @ weights / weights.sum()
    return np.interp(signals[:, seen].sum(axis=1), grid, risk)


def version(number, threshold, costs, *, scores_of):
    """Its scores are its probabilities."""
    reference = Reference(base_rate=0.02, rows=ROWS, weight=1.0, centre=0.0, spread=1.0)
    rule = ThresholdRule(*costs, fixed=threshold)
    return Version(
        number,
        "register",
        0,
        scores_of,
        scores_of,
        None,
        Calibrator("none"),
        threshold,
        rule,
        reference,
        {},
        "",
        {},
    )


def blocking_candidates(costs, rows=1_000_000):
    """By name: the signals that it sees, its threshold, and its true cost over the active version's."""
    signals = np.random.default_rng(0).normal(0, SIGNAL, (rows, 4))
    truth, best = expit(CENTRE + signals.sum(axis=1)), costs[0] / sum(costs)
    other, weaker = (1, 2, 3), (0, 1)
    risks = {seen: true_risk(signals, seen) for seen in (BASELINE, other, weaker)}

    def cost(seen, threshold):
        return np.where(risks[seen] >= threshold, costs[0] * (1 - truth), costs[1] * truth).mean()

    def costing_a_quarter_more(seen, low, high):
        return brentq(
            lambda threshold: cost(seen, threshold) - 1.25 * cost(BASELINE, best), low, high, xtol=1e-6
        )

    candidates = {
        "A higher threshold": (BASELINE, costing_a_quarter_more(BASELINE, best, 1)),
        "A lower threshold": (BASELINE, costing_a_quarter_more(BASELINE, 0, best)),
        "Another model, with a higher threshold": (other, costing_a_quarter_more(other, best, 1)),
        "Another model, with a lower threshold": (other, costing_a_quarter_more(other, 0, best)),
        "A weaker model": (weaker, best),
        "A slightly higher threshold": (BASELINE, 1.2 * best),
        "Another model, equally good": (other, best),
    }
    return {name: (*each, cost(*each) / cost(BASELINE, best)) for name, each in candidates.items()}


def pair_blocked(active, scores, labels, flagged, known, *, same_scores):
    """Weights the labelled rows and sets the others aside, as the gate does with production rows."""
    strata = stratum_of(active, flagged)
    cases = count_strata(strata)
    weights = weigh(cases, count_strata(strata[known]), joining=not same_scores)
    lacking = weights.unchecked.ravel()[strata]
    rows = ScoredRows(labels, active, scores)
    per_label, unchecked_cases = weights.per_label.ravel()[strata[known]], cases[weights.unchecked].sum()
    sample = WeightedRows(rows.take(known), per_label, rows.take(lacking), unchecked_cases)
    return GateRows(sample, "simulated rows", "")


def pass_rates(runs, seed, candidates, *, rows, holdout, costs):
    """Flagged cases are blocked, and get no label unless they fall in the hold-out."""
    random, limits, best = np.random.default_rng(seed), gate_limits(Settings()), costs[0] / sum(costs)
    baseline, passes = version(1, best, costs, scores_of=1), dict.fromkeys(candidates, 0)
    for _ in range(runs):
        signals, labels = draw(random, rows)
        risks = {
            seen: true_risk(signals, seen) for seen in {BASELINE, *(each[0] for each in candidates.values())}
        }
        flagged = risks[BASELINE] >= best
        known = ~flagged | (random.random(rows) < holdout)
        for name, (seen, threshold, _) in candidates.items():
            candidate = version(2, threshold, costs, scores_of=1 if seen == BASELINE else 2)
            paired = pair_blocked(
                risks[BASELINE], risks[seen], labels, flagged, known, same_scores=seen == BASELINE
            )
            passes[name] += compare(baseline, candidate, paired, limits).verdict == "passed"
    return {name: count / runs for name, count in passes.items()}
