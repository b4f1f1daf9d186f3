"""False alarms and delays of the drift detector beside NannyML, simpler rules and an oracle, as Markdown.

python -m benchmarks.detection [--seed N] [--effort 0.1] [--table NAME]...
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks import detection_rivals as rivals
from benchmarks.detection_nannyml import VARIANTS, nannyml_alarms
from calibrant.domain.model import Policy
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.reference import cell_band, fit_reference
from tests.support.class_scenarios import EVEN, PAIRED, SKEWED
from tests.support.labelling import EARLY_POSITIVES, LATE_LABELS, SLOW_POSITIVES
from tests.support.polling import daily_alarms, hourly_alarms, states_in_dips
from tests.support.scenarios import (
    DOUBLED,
    DRIFTING,
    PERFECT,
    STEADY,
    Customers,
    Draw,
    Scenario,
    odds_times,
    population,
    to_draw,
)

BASE_RATES = (0.003, 0.02, 0.1, 0.4)
YEAR = 365
STEADY_DAYS = 60  # before a drift begins, and in NannyML's reference period
DAILY_POLLS = 70  # of a year with late labels; weekly after that
FITS = 10  # for each base rate; the runs take them in turn
POLICY = Policy()
RULES = ("Calibrant", "ECE > 0.05", "ECE > fitted + 0.02", "Spiegelhalter")
CLASS_DAYS = 120  # that a model of many classes is given to name the one that moved
NANNYML_ROWS = 10_000  # a day at most, since it needs a row for each case
NANNYML_DAYS = 60  # that it is given to find a drift


class Benchmark:
    def __init__(self, seed, effort):
        self.seed, self.effort = seed, effort

    def runs(self, count, base_rate):
        """A generator and a fit for each run. Every cell of a table starts from the same seed."""
        rng = np.random.default_rng([self.seed, 1])
        fits = _fits(self.seed, base_rate)
        return [(rng, *fits[run % FITS]) for run in range(max(round(count * self.effort), 2))]

    def oracle(self, scenario, base_rate, polls_a_day=1):
        band = np.mean([cell_band(fit, POLICY.tolerance) for fit, _ in _fits(self.seed, base_rate)], axis=0)
        return rivals.Oracle(np.random.default_rng([self.seed, 2]), scenario, base_rate, band, polls_a_day)

    def steady_years(self, scenario, base_rate, count):
        """Yields a year, a reference period like its start, a fit, and that fit's ECE."""
        shifts = getattr(scenario, "mix_factor", 1) != 1
        for rng, fit, ece in self.runs(count, base_rate):
            year = scenario.draw(rng, base_rate, YEAR, onset=YEAR / 2 if shifts else 0)
            before = replace(scenario, mix_factor=1) if shifts else scenario
            yield year, before.draw(rng, base_rate, max(STEADY_DAYS, 12 * scenario.days_apart), 0), fit, ece

    def drifting_years(self, scenario, base_rate, count):
        """The same, after the onset."""
        for rng, fit, ece in self.runs(count, base_rate):
            onset = STEADY_DAYS + rng.random()
            year = scenario.draw(rng, base_rate, YEAR, onset)
            yield onset, year, PERFECT.draw(rng, base_rate, STEADY_DAYS, 0), fit, ece

    def false_alarms(self):
        """Share of years with an alarm, polled daily from the first day"""
        yield _FALSE_ALARMS
        for scenario in STEADY:
            yield _shares(
                scenario.name,
                [
                    [
                        np.any([daily_alarms(year, fit), *rivals.simple_alarms(year, ece)], axis=1)
                        for year, _, fit, ece in self.steady_years(scenario, base_rate, 200)
                    ]
                    for base_rate in BASE_RATES
                ],
            )

    def late_years(self):
        """The same, with late labels and the default policy"""
        yield _FALSE_ALARMS
        for labelling in (EARLY_POSITIVES, SLOW_POSITIVES):
            years = [
                [_late_year(labelling, rate, *run) for run in self.runs(25, rate)] for rate in BASE_RATES
            ]
            yield _shares(labelling.name, years)

    def delays(self):
        """Median labels from the onset to the alarm, polled daily"""
        yield ["Drift", "Base rate", *RULES, "Oracle", "Calibrant / oracle"]
        for scenario in DRIFTING:
            for base_rate in BASE_RATES:
                oracle, delays = self.oracle(scenario, base_rate), []
                count = 400 if scenario is DOUBLED else 100
                for onset, year, _, fit, ece in self.drifting_years(scenario, base_rate, count):
                    alarms = [daily_alarms(year, fit), *rivals.simple_alarms(year, ece)]
                    alarms.append(oracle.statistic(year) > oracle.limit)
                    delays.append([_delay(polls, onset, 1) * scenario.per_day for polls in alarms])
                *medians, best = np.median(delays, axis=0)
                cells = [*_mark_faster(medians), _labels(best), _ratio(medians[0], best)]
                yield [scenario.name, _percent(base_rate), *cells]

    def power(self):
        """Errors that must not be missed, at a 10% base rate, polled daily"""
        yield ["Error", "From day", "Median days to the alarm", "Within", "Runs"]
        churn = Customers("Odds x2, 5,000 customers daily, all labels 30 days late", 5000, odds=2)
        gross = Scenario("Odds x5, 10,000 a day", odds_times(5), per_day=10_000)
        shaken = replace(gross, name=f"{gross.name}, with shocks", shock_sd=0.2)
        cases = [(churn, first, first, churn.horizon, 60) for first in (0, 120)]
        cases += [(each, *onsets, 0, 2) for each in (gross, shaken) for onsets in ((0, 7), (60, 61))]
        for scenario, first, last, lag, limit in cases:
            delays = []
            for rng, fit, _ in self.runs(200, 0.1):
                onset = rng.uniform(first, last)
                alarms = daily_alarms(scenario.draw(rng, 0.1, last + 2 * limit, onset), fit)
                delays.append(_delay(np.append(np.zeros(lag, bool), alarms), onset, 1))
            in_time = _percent(np.mean(np.array(delays) <= limit))
            days = f"{first + 1} to {last}" if last > first + 1 else str(first + 1)
            yield [scenario.name, days, f"{np.median(delays):.1f}", f"{limit} days", in_time]

    def recovery(self):
        """Odds x1.5 all year: share of years in which the alarm is ever said to recover or to end"""
        yield [_percent(base_rate) for base_rate in BASE_RATES]
        years = [
            [
                any(state != "drift" for state in states_in_dips(DRIFTING[0].draw(rng, rate, YEAR, 0), fit))
                for rng, fit, _ in self.runs(100, rate)
            ]
            for rate in BASE_RATES
        ]
        yield [_percent(np.mean(each)) for each in years]

    def nannyml_false_alarms(self):
        """The first years of the same streams at a 10% base rate: years with an alarm (days a year)"""
        yield ["Scenario", "Calibrant", *VARIANTS]
        for scenario in (each for each in STEADY if each.per_day / each.days_apart <= NANNYML_ROWS):
            runs = list(self.steady_years(scenario, 0.1, 4))
            theirs = nannyml_alarms([(reference, year) for year, reference, *_ in runs])
            ours = [daily_alarms(year, fit) for year, _, fit, _ in runs]
            days = np.column_stack([np.sum(ours, axis=1), np.sum(theirs, axis=2)]).T
            yield [scenario.name, *(f"{(n > 0).sum()} of {len(n)} ({n.mean():.1f})" for n in days)]

    def nannyml_delays(self):
        """The first runs of the same streams: median labels from the onset to the alarm"""
        yield ["Drift", "Base rate", "Calibrant", *VARIANTS]
        days = slice(STEADY_DAYS, STEADY_DAYS + NANNYML_DAYS)
        for scenario in DRIFTING:
            for base_rate in BASE_RATES[1:3]:
                runs = list(self.drifting_years(scenario, base_rate, 11))
                parts = [
                    (reference, Draw(year.cases[days], year.expected[days], year.positives[days]))
                    for _, year, reference, *_ in runs
                ]
                delays = [
                    [
                        _delay(polls, onset - STEADY_DAYS, 1)
                        for polls in (daily_alarms(year, fit)[days], *theirs)
                    ]
                    for (onset, year, _, fit, _), theirs in zip(runs, nannyml_alarms(parts), strict=True)
                ]
                medians = np.median(delays, axis=0) * scenario.per_day
                yield [scenario.name, _percent(base_rate), *_mark_faster(medians)]

    def hourly(self):
        """Polled every hour: years with a false alarm, and median labels to the alarm on doubled odds"""
        yield [
            *("Base rate", "False alarms, odds x1.1", "Calibrant", "Oracle", "Ratio"),
            *("Oracle tuned on true probabilities", "Ratio"),
        ]
        for base_rate in BASE_RATES[1:]:
            years = [
                hourly_alarms(STEADY[1].draw(rng, base_rate, YEAR, 0, 24), fit).any()
                for rng, fit, _ in self.runs(50, base_rate)
            ]
            oracle, delays = self.oracle(DOUBLED, base_rate, 24), []
            for rng, fit, _ in self.runs(300, base_rate):
                onset = STEADY_DAYS + rng.random()
                draw = DOUBLED.draw(rng, base_rate, STEADY_DAYS + 20, onset, 24)
                statistic = oracle.statistic(draw)
                alarms = (
                    hourly_alarms(draw, fit, STEADY_DAYS),
                    statistic > oracle.limit,
                    statistic > oracle.lenient_limit,
                )
                delays.append([_delay(polls, onset, 24) * DOUBLED.per_day for polls in alarms])
            ours, strict, lenient = np.median(delays, axis=0)
            yield [
                *(_percent(base_rate), f"{sum(years)} of {len(years)}", _labels(ours)),
                *(_labels(strict), _ratio(ours, strict), _labels(lenient), _ratio(ours, lenient)),
            ]

    def class_runs(self, model, count):
        rng = np.random.default_rng([self.seed, 3])
        fits = [model.references(rng) for _ in range(FITS)]
        return [(rng, fits[run % FITS]) for run in range(max(round(count * self.effort), 2))]

    def class_false_alarms(self):
        """Ten calibrated classes, polled daily: years with an alarm in any stream"""
        yield ["Model", "Daily shocks, sd", "Years with an alarm"]
        for model, shock_sd in ((EVEN, 0), (SKEWED, 0), (PAIRED, 0), (SKEWED, 0.2)):
            years = [
                model.alarms(model.draw(rng, YEAR, shock_sd=shock_sd), fits).any()
                for rng, fits in self.class_runs(model, 200)
            ]
            yield [model.name, f"{shock_sd:g}", f"{sum(years)} of {len(years)}"]

    def class_delays(self):
        """Doubled odds of one class of ten: median labels until it is named, polled daily"""
        yield [
            "Model",
            "The class's share",
            "Among ten",
            "As two classes",
            "Ratio",
            "Named by the first alarm",
        ]
        for model, index in ((EVEN, 0), (SKEWED, 0), (SKEWED, 6), (SKEWED, 9), (PAIRED, 0)):
            runs = [_until_named(model, index, *run) for run in self.class_runs(model, 100)]
            named, alone, first = np.transpose(runs)
            alarmed = np.isfinite(first)
            ours, theirs = np.median([named, alone], axis=1) * model.per_day
            yield [
                *(model.name, f"{model.pool[:, index].mean():.1%}", _labels(ours), _labels(theirs)),
                *(_ratio(ours, theirs), f"{(named == first)[alarmed].sum()} of {alarmed.sum()}"),
            ]

    def late_labels(self):
        """Calibrated at a 10% base rate, default policy, polled daily for 160 days"""
        yield ["Labels", "Runs with a false alarm", "First verdict, median day"]
        for labelling in LATE_LABELS:
            alarmed, first_days = [], []
            for rng, fit, _ in self.runs(20, 0.1):
                mornings = labelling.mornings(rng, PERFECT.draw(rng, 0.1, 160, 0))
                verdicts = [assess(days, None, fit, POLICY, now, feed=feed) for now, days, feed in mornings]
                alarmed.append(any(verdict.drift.alarmed for verdict in verdicts))
                first_days.append(_delay(np.array([verdict.shortfall is None for verdict in verdicts]), 0, 1))
            yield [labelling.name, f"{sum(alarmed)} of {len(alarmed)}", f"{np.median(first_days):.0f}"]


@cache
def _fits(seed, base_rate):
    """References, each with the ECE of its fit rows. Those have no times, so overdispersion is unknown."""
    rng = np.random.default_rng([seed, 0])
    samples = [population(base_rate).fit_rows(rng) for _ in range(FITS)]
    return [(fit_reference(*rows), rivals.fitted_ece(*rows)) for rows in samples]


def _late_year(labelling, base_rate, rng, fit, ece):
    """Whether each rule alarms in a year. The simple ones see the labels that are in, as most tools do."""
    alarmed = np.zeros(len(RULES), bool)
    for now, days, feed in labelling.mornings(rng, PERFECT.draw(rng, base_rate, YEAR, 0)):
        # In the steady state a week adds little, and an alarm between two polls stays among the episodes.
        if len(days) <= DAILY_POLLS or len(days) % 7 == YEAR % 7:
            alarmed[0] |= bool(assess(days, None, fit, POLICY, now, feed=feed).drift.episodes)
            week = to_draw(days.between(days.starts[-rivals.WINDOW_DAYS :][0], None))
            alarmed[1:] |= [polls[-1] for polls in rivals.simple_alarms(week, ece)]
    return alarmed


def _until_named(model, index, rng, fits):
    """Days until the class is named, until it alarms as a two-class model, and until any stream alarms."""
    onset, days = STEADY_DAYS + rng.random(), STEADY_DAYS + CLASS_DAYS
    draws = model.draw(rng, days, odds=model.doubled(index), onset=onset)
    alarms = model.alarms(draws, fits)
    polls = (day + 1 for day in range(STEADY_DAYS, days) if alarms[index + 1, day])
    named = next((poll for poll in polls if model.named(draws, fits, poll) == index), np.inf)
    alone = daily_alarms(draws[index + 1], fits[index + 1])
    return named - onset, _delay(alone, onset, 1), _delay(alarms.any(axis=0), onset, 1)


def _delay(alarms, onset, polls_a_day):
    """Days from the onset to the first later poll that alarms."""
    waited = np.arange(1, len(alarms) + 1) / polls_a_day - onset
    return waited[alarms & (waited > 0)].min(initial=np.inf)


def _percent(share):
    return f"{100 * share:.3g}%"


_FALSE_ALARMS = ["Scenario", *(f"At {_percent(base_rate)}" for base_rate in BASE_RATES), *RULES[1:]]


def _shares(name, years):
    """Takes (base rates, years, rules). Ours is shown for each base rate, and the others' range."""
    ours, *others = np.mean(years, axis=1).T
    ranges = [" to ".join(dict.fromkeys(map(_percent, (each.min(), each.max())))) for each in others]
    return [name, *map(_percent, ours), *ranges]


def _labels(count):
    return f"{float(f'{count:.3g}'):,.0f}" if np.isfinite(count) else "missed"


def _ratio(ours, theirs):
    return f"{ours / theirs:.2f}" if np.isfinite(ours + theirs) else "-"


def _mark_faster(medians):
    ours, *others = medians
    return [_labels(ours), *(f"**{_labels(delay)}**" if delay < ours else _labels(delay) for delay in others)]


TABLES = (
    *("false_alarms", "late_years", "delays", "power", "hourly", "recovery", "late_labels"),
    *("class_false_alarms", "class_delays", "nannyml_false_alarms", "nannyml_delays"),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--effort", type=float, default=1.0, help="scales the number of runs")
    parser.add_argument("--table", action="append", choices=TABLES)
    options = parser.parse_args()
    benchmark = Benchmark(options.seed, options.effort)
    for table in (getattr(benchmark, name) for name in options.table or TABLES):
        print(f"\n### {table.__doc__}\n")
        for index, row in enumerate(table()):
            print(f"| {' | '.join(row)} |", flush=True)
            if index == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
