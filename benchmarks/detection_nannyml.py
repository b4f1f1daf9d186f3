"""NannyML's own alarms on the detection benchmark's streams. `peers/nannyml_monitor.py` has its set-up."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

from tests.support.scenarios import FLAG_FROM

VARIANTS = ("NannyML, thresholds", "NannyML, CBPE")

_MONITOR = Path(__file__).with_name("peers").absolute() / "nannyml_monitor.py"
# NannyML does not import with today's releases of its dependencies, so it gets those of its own time.
_REQUIREMENTS = ("nannyml==0.13.1", "--exclude-newer=2025-08-01")


def _install(folder):
    environment = folder.absolute() / "environments" / "nannyml"
    if not (environment / "bin" / "nml").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, environment], check=True)
        subprocess.run([*uv, "pip", "install", "--python", environment, *_REQUIREMENTS], check=True)
    return environment / "bin" / "python"


def nannyml_alarms(runs, folder=Path(".benchmarks")):
    """For each (reference, analysis) pair of draws, whether each variant alarms: (variants, analysis days).

    A day without cases has no alarm. Consecutive runs with equal references share one fit.
    """
    streams = [[(draw.cases, draw.expected, draw.positives) for draw in run] for run in runs]
    done = subprocess.run(
        [_install(folder), "-I", _MONITOR],
        input=pickle.dumps((FLAG_FROM, streams)),
        stdout=subprocess.PIPE,
        env=os.environ | {"NML_DISABLE_USAGE_LOGGING": "1", "OMP_NUM_THREADS": "1"},
        check=True,
    )
    return pickle.loads(done.stdout)
