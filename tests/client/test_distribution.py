"""calibrant-client in environments of its own. Dependencies are linked from this one, so none is fetched."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
USE_THE_CLIENT = """
import sys
from calibrant import *

with Client(sys.argv[1], model="risk") as client:
    assert 0 < client.predict(score=0.8, id="a").probability < 1
    assert client.outcome("a", True).received == 1
    print(client.health().models[0].counts.predictions)
"""


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def needed_by(requirements):
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            yield (found := distribution(requirement.name))
            yield from needed_by(found.requires or [])


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """With no --wheel, the client's wheel is built from its sdist."""
    out = tmp_path_factory.mktemp("wheels")
    for arguments in ([ROOT / "client"], [ROOT, "--wheel"]):
        built = run(sys.executable, "-m", "build", "--no-isolation", "--outdir", out, *arguments, cwd=out)
        assert built.returncode == 0, built.stderr
    return {wheel.name.split("-")[0].replace("_", "-"): wheel for wheel in out.glob("*.whl")}


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.uv("venv", "--python", sys.executable)
        self.site = next(folder.glob(".venv/lib/*/site-packages"))
        for each in needed_by(project(ROOT / "client")["dependencies"]):
            for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
                if not (self.site / name).exists():
                    (self.site / name).symlink_to(each.locate_file(name))

    def uv(self, *arguments):
        if arguments[0] == "pip":
            arguments += ("--python", ".venv")
        done = run(sys.executable, "-m", "uv", "--offline", "--no-cache", *arguments, cwd=self.folder)
        assert done.returncode == 0, done.stderr

    def install(self, wheel):
        self.uv("pip", "install", "--no-deps", wheel)

    def python(self, *arguments):
        return run(self.folder / ".venv/bin/python", *arguments, cwd=self.folder)

    def add_servers_dependencies(self):
        (self.site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def parts_that_work(self):
        tried = {
            "client": ("-c", "from calibrant import Client; Client().close()"),
            "library": ("-c", "from calibrant import Report"),
        }
        working = {part for part, arguments in tried.items() if self.python(*arguments).returncode == 0}
        return working | (
            {"commands"} if "serve" in self.python("-m", "calibrant", "--help").stdout else set()
        )


def test_the_client_alone_is_small_and_uses_a_real_server(wheels, tmp_path, calibrant, serve):
    alone = Environment(tmp_path)
    alone.install(wheels["calibrant-client"])
    files = [Path(at, name) for at, _, names in os.walk(alone.site, followlinks=True) for name in names]
    assert 5e6 < sum(file.stat().st_size for file in files) < 30e6
    assert "No module named 'numpy'" in alone.python("-c", "import numpy").stderr

    scores = np.linspace(0.01, 0.99, 400)
    pd.DataFrame({"p": scores, "y": np.random.default_rng(0).random(400) < scores}).to_csv("rows.csv")
    options = ("--score-column=p", "--target=y", "--model=risk", "--threshold=0.5")
    assert calibrant("register", "rows.csv", *options).returncode == 0
    used = alone.python("-c", USE_THE_CLIENT, serve().url)
    assert used.stdout == "1\n", used.stderr

    for code in ("import calibrant; calibrant.check", "from calibrant import calibrate"):
        assert "is not in calibrant-client; install the package calibrant" in alone.python("-c", code).stderr


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        ("calibrant", "calibrant-client", {"client"}),
        ("calibrant-client", "calibrant", {"client", "library", "commands"}),
    ],
)
def test_both_work_together_and_either_survives_the_others_removal(wheels, tmp_path, first, second, left):
    both = Environment(tmp_path)
    both.add_servers_dependencies()
    both.install(wheels[first])
    both.install(wheels[second])
    assert both.parts_that_work() == {"client", "library", "commands"}
    both.uv("pip", "uninstall", first)
    assert both.parts_that_work() == left


def test_the_client_does_not_hide_an_editable_install(wheels, tmp_path):
    both = Environment(tmp_path)
    both.add_servers_dependencies()
    (both.site / "editable.pth").write_text(str(ROOT / "service"))  # as pip's --editable writes it
    both.install(wheels["calibrant-client"])
    assert both.parts_that_work() == {"client", "library", "commands"}


def test_the_two_share_their_source_version_and_requirements_but_no_file(wheels):
    client, server = project(ROOT / "client"), project(ROOT)
    assert client["version"] == server["version"]
    assert {each for each in client["dependencies"] if ";" not in each} < set(server["dependencies"])
    with zipfile.ZipFile(wheels["calibrant-client"]) as small, zipfile.ZipFile(wheels["calibrant"]) as whole:
        assert not set(small.namelist()) & set(whole.namelist())
        source = "calibrant/client/clients.py"
        assert small.read(f"calibrant_client/{source}") == whole.read(source)
