"""NannyML's own alarms on the detection benchmark's streams. `peers/nannyml_monitor.py` has its set-up."""

from pathlib import Path

from benchmarks.environments import run_peer
from tests.support.scenarios import FLAG_FROM

VARIANTS = ("NannyML, thresholds", "NannyML, CBPE")


def nannyml_alarms(runs, folder=Path(".benchmarks")):
    """For each (reference, analysis) pair of draws, whether each variant alarms: (variants, analysis days).

    A day without cases has no alarm. Consecutive runs with equal references share one fit.
    """
    streams = [[(draw.cases, draw.expected, draw.positives) for draw in run] for run in runs]
    return run_peer("nannyml", "nannyml_monitor.py", (FLAG_FROM, streams), folder)
