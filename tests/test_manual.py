"""The manual stays true: its examples run, its links lead somewhere, and it leaves nothing out."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from calibrant.api.app import create_api
from calibrant.cli.main import app_for
from calibrant.settings import Settings
from tests.support.server import Server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def commands_under(command, name):
    children = getattr(command, "commands", None)
    if children is None:
        return {name}
    return {found for word, child in children.items() for found in commands_under(child, f"{name} {word}")}


def test_the_reference_lists_exactly_the_commands():
    documented = set(re.findall(r"`(calibrant [a-z ]+)`", REFERENCE))
    assert documented == commands_under(typer.main.get_command(app_for([])), "calibrant")


def test_the_reference_lists_exactly_the_routes():
    paths = create_api(Settings()).openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert set(re.findall(r"`([A-Z]+ /\S*)`", REFERENCE)) == routes | {"GET /", "GET /docs"}


def test_the_reference_lists_exactly_the_settings():
    settings = {f"CALIBRANT_{name.upper()}" for name in [*Settings.model_fields, "secrets_dir"]}
    assert set(re.findall(r"`(CALIBRANT_[A-Z_]+)`", REFERENCE)) == settings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page.name in PAGES[0].read_text() or page == PAGES[0]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], anchor


def examples_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(example, folder, server=None):
    """Returns what an example prints. `calibrant health` exits with 2 while it has no verdict."""
    language, code = example
    if server:
        code = code.replace(":8000", f":{server.port}")
    code = re.sub(r"^(calibrant health \w+)$", r"\1 || [ $? = 2 ]", code, flags=re.MULTILINE)
    command = ["python", "-c", code] if language == "python" else ["sh", "-ec", code]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, code + done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder in which the README's model has been trained."""
    folder = tmp_path_factory.mktemp("readme")
    shutil.copytree(ROOT / "examples", folder / "examples")
    language, training = examples_of("README.md")[1]
    assert training.endswith("calibrant serve\n")
    assert "customer" in run((language, training.removesuffix("calibrant serve\n")), folder)
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "readme")


def test_the_readme_goes_from_a_csv_to_a_verdict(folder):
    calls, python, *_ = examples_of("README.md")[2:]
    with Server(f"sqlite:///{folder / 'calibrant.db'}") as server:
        replies, printed = run(calls, folder, server), run(python, folder, server)
    prediction, counts, health = json.loads(f"[{replies.replace('}{', '},{')}]")
    assert prediction["decision"] is True
    assert counts["recorded"] == 1
    assert health["status"] == "insufficient_data"
    assert printed.split()[1] == "False"


def test_the_pages_open_with_examples_that_run(folder):
    """They share one server to save time, so the page that creates a key comes last."""
    prints = {
        "outcomes": '"recorded":1',
        "health": '"status":"insufficient_data"',
        "method": '"alarm_at": 20',
        "client": "insufficient_data",
        "alerts": 'calibrant_status{model="churn"',
        "gating": "Passed",
        "models": "version 3",
        "files": "churn.parquet",
        "dashboard": "churn.html",
        "data-care": "backups",
        "reference": "--fp-cost",
        "operating": '"probability"',
    }
    with Server(f"sqlite:///{folder / 'calibrant.db'}") as server:
        features = {"tenure": 3, "plan": "basic", "tickets": 2}
        server.http.post("/predict", json={"id": "c-7:march", "features": features}).raise_for_status()
        for page, expected in prints.items():
            assert expected in run(examples_of(f"docs/{page}.md")[0], folder, server), page


def test_the_readme_checks_and_calibrates_arrays(tmp_path):
    status, calibrated = run(examples_of("README.md")[-1], tmp_path).splitlines()
    assert status == "drift"
    assert float(calibrated.strip("[]")) == pytest.approx(0.25, abs=0.02)


def test_the_fraud_example_runs_as_written(calibrant, tmp_path):
    """Its commands run in this process, which saves starting Python for each."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = examples_of("docs/decisions.md")[0][1].splitlines()
    rule, printed = lines.pop(1).split('"')[1], ""
    for line in filter(None, lines):
        program, *arguments = line.replace("$RULE", rule).split()
        if program == "python":
            run(("sh", line), tmp_path)
        else:
            done = calibrant(*arguments)
            assert done.returncode == 0, line + done.stdout + done.stderr
            printed += done.stdout
    for expected in ("held out", "for review", "weighted to all traffic", "Version 2 of fraud is now active"):
        assert expected in printed
