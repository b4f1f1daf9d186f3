"""Public data sets, which live beside the checkout and are never committed."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("TEST_DATA_DIR", Path(__file__).parents[3] / "shared" / "data"))


def skip_or_fail(reason):
    """A missing prerequisite skips a test on a laptop and fails it in CI."""
    if os.environ.get("TEST_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def data_file(name):
    path = FOLDER / name
    if not path.exists():
        skip_or_fail(f"{name} is not in the public data folder; set TEST_DATA_DIR")
    return path
