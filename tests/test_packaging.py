import os
import subprocess
import sys
from pathlib import Path

from tests.support.server import Server

ROOT = Path(__file__).parents[1]


def test_the_wheel_alone_trains_serves_and_answers_health(tmp_path, database_url):
    """Unpacked ahead of the checkout on the path, so a file that the wheel leaves out is missed."""

    def python(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | installed, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    installed = {"PYTHONPATH": str(tmp_path / "site"), "CALIBRANT_DATABASE_URL": database_url}
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    python("-m", "zipfile", "--extract", next(tmp_path.glob("*.whl")), "site")
    assert str(tmp_path) in python("-c", "from calibrant.storage.schema import MIGRATIONS as m; print(m)")
    python(ROOT / "examples/make_churn.py")
    python("-m", "calibrant", "train", "churn.csv", "--model=churn", "--target=churned", "--threshold=0.2")
    with Server(database_url, env=installed) as server:
        features = {"tenure": 3, "plan": "basic", "tickets": 2}
        assert server.http.post("/predict", json={"features": features}).json()["decision"] is True
        assert server.http.get("/calibration/health").json()["models"][0]["counts"]["predictions"] == 1
        assert server.http.get("/?model=churn").status_code == server.http.get("/docs").status_code == 200
