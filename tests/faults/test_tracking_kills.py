import os
import signal
import subprocess
import sys

from calibrant.domain import times
from calibrant.domain.model import Policy
from calibrant.domain.times import DAY
from tests.support.databases import on_both
from tests.support.models import store_model
from tests.support.network import eventually, free_port
from tests.support.receiver import SECRET, FakeReceiver
from tests.support.traffic import START, draw, send

# The real server, which kills itself once the version and its promotion are written but not committed.
DYING_SERVER = """
import os, signal
from calibrant.cli.main import main
from calibrant.operations.tracking import steps
steps._event = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@on_both
def test_a_kill_during_a_step_loses_nothing_and_doubles_nothing(database, database_url, serve):
    served = store_model(database, policy=Policy(auto_recalibrate=True))
    send(database, served, draw(14, 300, first_day=(times.now() - START) // DAY - 14, odds=3))
    with FakeReceiver() as receiver:
        env = {
            "CALIBRANT_ALERT_INTERVAL": "0.2",
            "CALIBRANT_WEBHOOK_URL": receiver.url,
            "CALIBRANT_WEBHOOK_SECRET": SECRET,
        }
        died = subprocess.run(
            [sys.executable, "-c", DYING_SERVER, "serve", "--port", str(free_port())],
            env=os.environ | env | {"CALIBRANT_DATABASE_URL": database_url},
            capture_output=True,
            timeout=120,
        )
        assert died.returncode == -signal.SIGKILL, died.stderr

        def steps_announced():
            return {
                each["data"]["version"] for each in receiver.events() if each["type"] == "model.recalibrated"
            }

        server = serve(workers=2, env=env)
        eventually(steps_announced, seconds=90)
        eventually(lambda: server.http.post("/predict", json={"score": 0.2}).json()["version"] == 2)
        model = server.http.get("/models/m", params={"all": True}).json()
        assert (model["active_version"], model["latest_version"], steps_announced()) == (2, 2, {2})
        assert [each["action"] for each in model["audit_trail"]] == ["track", "promote"]
        assert 'calibrant_tracking_odds_ratio{model="m"} 1.99' in server.http.get("/metrics").text
        assert "Tracking is on" in server.http.get("/", params={"model": "m"}).text
