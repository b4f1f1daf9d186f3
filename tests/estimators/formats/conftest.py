import pytest

from calibrant.estimators.formats import trial
from tests.support.model_files import load_in_this_process


@pytest.fixture(autouse=True)
def no_child_process(request, monkeypatch):
    if "child_process" not in request.node.name:
        monkeypatch.setattr(trial, "try_loading", load_in_this_process)
