"""Slices beside sliceline's, and the repair by segment beside MCGrad's, as Markdown tables.

python -m benchmarks.explain [--runs 100] [--peer-runs 3] [--folder .benchmarks]
"""

import argparse
import math
from pathlib import Path

import numpy as np
from scipy.special import logit

from benchmarks.environments import run_peer
from calibrant.stats.calibrators import fit_calibrator
from calibrant.stats.metrics import log_losses
from calibrant.stats.segment_offsets import fit_offsets
from calibrant.stats.slices import find_slices
from tests.support.planted import REGIONS, draw_cases

FIRST_SEED = 1000  # the methods were tuned on the first 30
PLANTED = "A slice with tripled odds"
SAME_SLICE = 0.75  # the share of the rows in either that must be in both


def _shocks(cases):
    regions = np.searchsorted(REGIONS, cases.values["region"].astype(str))
    return (
        cases.random.normal(0, 0.3, 30)[cases.days]
        + cases.random.normal(0, 0.5, (30, 8))[cases.days, regions]
    )


SHIFTS = {
    PLANTED: lambda cases: math.log(3) * cases.planted,
    "No shift": lambda _: 0.0,
    "All odds doubled": lambda _: math.log(2),
    "Daily shocks, overall and by segment": _shocks,
}


def _counts(scenario, cases, rows):
    """Whether the planted slice came first or, where there is none, whether any slice was given."""
    if rows is None or scenario != PLANTED:
        return rows is not None
    return (cases.planted & rows).sum() >= SAME_SLICE * (cases.planted | rows).sum()


def compare_slices(seeds, peer_runs, folder):
    print(
        "| Scenario | Counted | Calibrant | sliceline | With `alpha=0.95, max_l=2` |\n|---|---|---|---|---|"
    )
    for scenario, shift in SHIFTS.items():
        ours, drawn, given = 0, [], []
        for seed in seeds:
            cases = draw_cases(seed)
            labels = cases.labels(shift(cases))
            found = find_slices(cases.columns, cases.probability, labels, days=cases.days)
            ours += _counts(scenario, cases, found[0].rows if found else None)
            if len(drawn) < peer_runs:
                drawn.append(cases)
                values = {name: each.tolist() for name, each in cases.values.items()}
                given.append((values, log_losses(cases.probability, labels).tolist()))
        tops = run_peer("sliceline", "sliceline_slices.py", given, folder) if given else []
        counts = [
            [_counts(scenario, cases, rows) for rows in top] for cases, top in zip(drawn, tops, strict=True)
        ]
        theirs = " | ".join(f"{sum(each)} of {len(drawn)}" for each in zip(*counts, strict=True))
        counted = "It comes first" if scenario == PLANTED else "Any slice"
        print(f"| {scenario} | {counted} | {ours} of {len(seeds)} | {theirs} |", flush=True)


def _judged(cases, odds, repaired):
    """The share of the possible gain in log loss, and the largest move in a sound segment's odds."""
    regions = cases.values["region"]
    truth = cases.truth(math.log(odds) * (regions == REGIONS[0]))
    before, after, best = (
        -np.mean(truth * np.log(each) + (1 - truth) * np.log1p(-each))
        for each in (cases.probability, repaired, truth)
    )
    moves = logit(repaired) - logit(cases.probability)
    return (before - after) / (before - best), max(
        math.expm1(abs(moves[regions == r].mean())) for r in REGIONS[1:]
    )


def _columns(cases, **more):
    return {"probability": cases.probability.tolist(), "segment": cases.values["region"].tolist(), **more}


def compare_repairs(seeds, peer_runs, folder):
    print("| Odds in the wrong segment | Repair | Mean share of the gain | Runs with 90% of it |", end="")
    print(" Runs in which no sound segment moves by 10% |\n|---|---|---|---|---|")
    for odds in (3, 2):
        results, given, new = {"Overall only": [], "By segment": []}, [], draw_cases(0)
        for seed in seeds:
            cases = draw_cases(seed)
            labels = cases.labels(math.log(odds) * (cases.values["region"] == REGIONS[0]))
            overall = fit_calibrator("sigmoid", cases.probability, labels, bounded=True)
            offsets = fit_offsets(overall(cases.probability), labels, cases.values["region"], days=cases.days)
            results["Overall only"].append(_judged(new, odds, overall(new.probability)))
            results["By segment"].append(
                _judged(new, odds, offsets(overall(new.probability), new.values["region"]))
            )
            if len(given) < peer_runs:
                given.append((_columns(cases, label=labels.astype(int).tolist()), _columns(new)))
        if given:
            answers = run_peer("mcgrad", "mcgrad_repair.py", given, folder)
            results["MCGrad"] = [_judged(new, odds, np.array(each)) for each in answers]
        for name, runs in results.items():
            gains, moves = np.array(runs).T
            counts = (f"{np.sum(each)} of {len(runs)}" for each in (gains >= 0.9, moves < 0.1))
            print(f"| {odds} times | {name} | {gains.mean():.0%} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--peer-runs", type=int, default=3, help="0 installs no peer")
    parser.add_argument(
        "--folder", type=Path, default=Path(".benchmarks"), help="for the peers' environments"
    )
    arguments = parser.parse_args()
    for compare in (compare_slices, compare_repairs):
        compare(range(FIRST_SEED, FIRST_SEED + arguments.runs), arguments.peer_runs, arguments.folder)
        print()
