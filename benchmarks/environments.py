"""Running a peer in an environment of its own, with its usage reporting off."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = {
    # NannyML does not import with today's releases of its dependencies, so it gets those of its own time.
    "nannyml": ("nannyml==0.13.1", "--exclude-newer=2025-08-01"),
    "evidently": ("evidently==0.7.23", "pandas<3"),  # it imports a function that pandas 3.1 has dropped
    "sliceline": ("sliceline==0.3.0", "pandas"),
    "mcgrad": ("mcgrad==0.1.5",),
}
_SETTINGS = {"NML_DISABLE_USAGE_LOGGING": "1", "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}


def _install(peer, folder):
    environment = folder.absolute() / "environments" / peer
    if not any(environment.glob(f"lib/*/site-packages/{peer}")):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, environment], check=True)
        subprocess.run([*uv, "pip", "install", "--python", environment, *REQUIREMENTS[peer]], check=True)
    return environment / "bin" / "python"


def run_peer(peer, script, given, folder=Path(".benchmarks")):
    """Pickles `given` to a script in `peers/`, and returns what that pickles back."""
    done = subprocess.run(
        [_install(peer, folder), "-I", Path(__file__).with_name("peers").absolute() / script],
        input=pickle.dumps(given),
        stdout=subprocess.PIPE,
        env=os.environ | _SETTINGS,
        check=True,
    )
    return pickle.loads(done.stdout)
