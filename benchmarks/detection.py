"""False alarms and delays of the drift detector beside simpler rules and an oracle, as Markdown tables.

python -m benchmarks.detection [--seed N] [--effort 0.1] [--table NAME]...
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks import detection_rivals as rivals
from benchmarks.detection_labels import EARLY_POSITIVES, LATE_LABELS
from benchmarks.detection_polling import daily_alarms, hourly_alarms
from benchmarks.detection_scenarios import DOUBLED, DRIFTING, PERFECT, STEADY, population, to_draw
from calibrant.domain.model import Policy
from calibrant.stats.drift.assessment import assess
from calibrant.stats.drift.reference import cell_band, fit_reference

BASE_RATES = (0.003, 0.02, 0.1, 0.4)
YEAR = 365
GRACE_DAYS = 30  # under shocks or late labels, the first weeks have no history to learn from
STEADY_DAYS = 60  # before a drift begins
DAILY_POLLS = 100  # of a year with early positives; weekly after that
FITS = 10  # for each base rate; the runs take them in turn
POLICY = Policy()
RULES = ("Calibrant", "ECE > 0.05", "ECE > fitted + 0.02", "Spiegelhalter", "3 sigma")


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

    def false_alarms(self):
        """Share of years with an alarm, polled daily"""
        yield ["Scenario", "Base rate", "Years", *RULES]
        for scenario in STEADY:
            for base_rate in BASE_RATES:
                years = []
                for rng, fit, ece in self.runs(200, base_rate):
                    draw = scenario.draw(
                        rng, base_rate, YEAR, onset=YEAR / 2 if scenario.mix_factor != 1 else 0
                    )
                    usual = replace(scenario, mix_factor=1).draw(rng, base_rate, rivals.REFERENCE_CHUNKS, 0)
                    alarms = [daily_alarms(draw, fit), *rivals.simple_alarms(draw, usual, ece)]
                    years.append(
                        np.any(np.array(alarms)[:, GRACE_DAYS if scenario.shock_sd else 0 :], axis=1)
                    )
                yield _shares(scenario.name, base_rate, years)
        for base_rate in BASE_RATES:
            years = [_early_positives(base_rate, *run) for run in self.runs(25, base_rate)]
            yield _shares("Early positives", base_rate, years)

    def delays(self):
        """Median labels from the onset to the alarm, polled daily"""
        yield ["Drift", "Base rate", *RULES, "Oracle", "Calibrant / oracle"]
        for scenario in DRIFTING:
            for base_rate in BASE_RATES:
                oracle, delays = self.oracle(scenario, base_rate), []
                for rng, fit, ece in self.runs(400 if scenario is DOUBLED else 100, base_rate):
                    onset = STEADY_DAYS + rng.random()
                    draw = scenario.draw(rng, base_rate, YEAR, onset)
                    usual = PERFECT.draw(rng, base_rate, rivals.REFERENCE_CHUNKS, 0)
                    alarms = [daily_alarms(draw, fit), *rivals.simple_alarms(draw, usual, ece)]
                    alarms.append(oracle.statistic(draw) > oracle.limit)
                    delays.append([_delay(polls, onset, 1) * scenario.per_day for polls in alarms])
                medians = np.median(delays, axis=0)
                yield [
                    scenario.name,
                    _percent(base_rate),
                    *_mark_faster(medians),
                    _ratio(medians[0], medians[-1]),
                ]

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

    def late_labels(self):
        """Calibrated at a 10% base rate, default policy, polled daily for 130 days"""
        yield ["Labels", "Runs with a false alarm", "First verdict, median day"]
        for labelling in LATE_LABELS:
            alarmed, first_days = [], []
            for rng, fit, _ in self.runs(20, 0.1):
                mornings = labelling.mornings(rng, PERFECT.draw(rng, 0.1, 130, 0))
                verdicts = [assess(days, None, fit, POLICY, now, feed=feed) for now, days, feed in mornings]
                alarmed.append(any(verdict.drift.alarmed for verdict in verdicts))
                first_days.append(_delay(np.array([verdict.shortfall is None for verdict in verdicts]), 0, 1))
            yield [labelling.name, f"{sum(alarmed)} of {len(alarmed)}", f"{np.median(first_days):.0f}"]


@cache
def _fits(seed, base_rate):
    """References, each with the ECE of its fit rows. Those have no times, so nothing is known of swing."""
    rng = np.random.default_rng([seed, 0])
    samples = [population(base_rate).fit_rows(rng) for _ in range(FITS)]
    return [(fit_reference(*rows), rivals.fitted_ece(*rows)) for rows in samples]


def _early_positives(base_rate, rng, fit, ece):
    """Whether each rule alarms in a year. The simple ones see the labels that are in, as most tools do."""
    usual = PERFECT.draw(rng, base_rate, rivals.REFERENCE_CHUNKS, 0)
    alarmed = np.zeros(len(RULES), bool)
    for now, days, feed in EARLY_POSITIVES.mornings(rng, PERFECT.draw(rng, base_rate, YEAR, 0)):
        # In the steady state a week adds little, and an alarm between two polls stays among the episodes.
        if len(days) > GRACE_DAYS and (len(days) <= DAILY_POLLS or len(days) % 7 == YEAR % 7):
            alarmed[0] |= bool(assess(days, None, fit, POLICY, now, feed=feed).drift.episodes)
            week = to_draw(days.between(days.starts[-rivals.WINDOW_DAYS], None))
            alarmed[1:] |= [polls[-1] for polls in rivals.simple_alarms(week, usual, ece)]
    return alarmed


def _delay(alarms, onset, polls_a_day):
    """Days from the onset to the first later poll that alarms."""
    waited = np.arange(1, len(alarms) + 1) / polls_a_day - onset
    return waited[alarms & (waited > 0)].min(initial=np.inf)


def _percent(share):
    return f"{100 * share:.3g}%"


def _shares(name, base_rate, years):
    return [name, _percent(base_rate), str(len(years)), *map(_percent, np.mean(years, axis=0))]


def _labels(count):
    return f"{float(f'{count:.3g}'):,.0f}" if np.isfinite(count) else "missed"


def _ratio(ours, theirs):
    return f"{ours / theirs:.2f}" if np.isfinite(ours + theirs) else "-"


def _mark_faster(medians):
    ours, *simple, oracle = medians
    marked = [f"**{_labels(delay)}**" if delay < ours else _labels(delay) for delay in simple]
    return [_labels(ours), *marked, _labels(oracle)]


TABLES = ("false_alarms", "delays", "hourly", "late_labels")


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
