import pytest

from tests.support.imports import modules_loaded_by


@pytest.mark.parametrize(
    "code", ["from calibrant.cli.main import run; run(['--help'])", "from calibrant import Client"]
)
def test_help_and_the_client_load_no_numerical_library(code):
    assert not {"numpy", "pandas", "pyarrow", "scipy", "sklearn"} & modules_loaded_by(code)


@pytest.mark.parametrize("arguments", [["nonsense"], ["serve", "--port", "many"], ["keys", "create", "x"]])
def test_a_usage_error_is_one_line(calibrant, arguments):
    done = calibrant(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_a_bad_setting_is_named(calibrant, monkeypatch):
    monkeypatch.setenv("CALIBRANT_QUEUE_LIMIT", "lots")
    assert "CALIBRANT_QUEUE_LIMIT" in calibrant("keys", "list").stderr


def test_serve_loads_no_other_command():
    loaded = modules_loaded_by("from calibrant.cli.main import run; run(['serve', '--help'])")
    assert "calibrant.cli.serve" in loaded
    assert not {"calibrant.cli.fitting", "calibrant.cli.registry"} & loaded
