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
from calibrant.cli.main import app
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
    assert documented == commands_under(typer.main.get_command(app), "calibrant")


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


def test_the_readme_goes_from_a_csv_to_a_verdict(tmp_path):
    _, training, calls, python = re.findall(r"```\w+\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert training.endswith("calibrant serve\n")
    assert "customer" in run("sh", "-ec", training.removesuffix("calibrant serve\n"))
    with Server(f"sqlite:///{tmp_path / 'calibrant.db'}") as server:
        replies = run("sh", "-ec", calls.replace(":8000", f":{server.port}"))
        printed = run("python", "-c", python.replace(":8000", f":{server.port}"))
    prediction, counts, health = json.loads(f"[{replies.replace('}{', '},{')}]")
    assert prediction["decision"] is True
    assert counts["recorded"] == 1
    assert health["status"] == "insufficient_data"
    assert printed.split()[1] == "False"
