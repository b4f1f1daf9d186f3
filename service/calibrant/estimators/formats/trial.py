"""Loads a library's own file in a child process first, because a damaged one can crash the library."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

import numpy as np

from calibrant.errors import InvalidInput
from calibrant.estimators import formats

_SECONDS = 300
_ROWS = 64
_VERDICT = "\nverdict: "  # the libraries print too
# What the libraries put before the cause: a time, an error's number, or a place in their source.
_PREAMBLE = re.compile(r"^.*(?:\.(?:cc|cpp|h):\d+:|ONNXRuntimeError\] : \d+ :)\s*")


def try_loading(name: str, content: bytes) -> None:
    """Raises InvalidInput unless the file holds a classifier that its library survives."""
    model = import_module(f"{formats.__name__}.{name}").Model
    # -P keeps a script in the current folder, such as xgboost.py, from standing in for the library.
    command = [sys.executable, "-P", "-m", __name__, name]
    try:
        child = subprocess.run(command, input=content, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise model.damaged(f"{model.title} did not load it in {_SECONDS} seconds") from None
    _, found, verdict = child.stdout.decode(errors="replace").rpartition(_VERDICT)
    if child.returncode or not found:
        raise model.damaged(f"{model.title} crashed on it")
    if refusal := json.loads(verdict.partition("\n")[0]):
        raise InvalidInput(refusal["detail"], code=refusal["code"])


def refusal_of(name: str, content: bytes) -> InvalidInput | None:
    """Loads and scores in this process."""
    kind = import_module(f"{formats.__name__}.{name}").Model
    try:
        model = kind(content)
    except InvalidInput as refusal:
        return refusal
    except Exception as error:  # each library refuses a file with exceptions of its own
        cause = _PREAMBLE.sub("", str(error).partition("\n")[0])[:200].strip(" .")
        return kind.damaged(cause or type(error).__name__)  # type: ignore[no-any-return]
    numbers = np.random.default_rng(0).exponential(size=(model.n_features_in_, _ROWS)).round()
    columns = [np.full(_ROWS, "", object) if i in model.text_inputs else row for i, row in enumerate(numbers)]
    with suppress(Exception):  # it may refuse made-up rows, and only a crash matters here
        model.respond(columns)
    return None


if __name__ == "__main__":
    found = refusal_of(sys.argv[1], sys.stdin.buffer.read())
    print(_VERDICT + json.dumps(found and {"detail": found.detail, "code": found.code}), flush=True)
