"""Estimators to bytes and back, with no pickle: only allowed types are ever built."""

import zipfile
from collections.abc import Collection
from importlib import import_module
from typing import Any

import skops.io
from skops.io.exceptions import UntrustedTypesFoundException

from calibrant.errors import InvalidInput
from calibrant.estimators.formats.allowlist import ALLOWED_TYPES
from calibrant.estimators.parts import has_sound_trees
from calibrant.settings import load_settings


def to_bytes(estimator: Any) -> bytes:
    blob: bytes = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    return blob


def from_bytes(blob: bytes, also_allowed: Collection[str] = ()) -> Any:
    allowed = [*ALLOWED_TYPES, *also_allowed]
    try:
        estimator = skops.io.loads(blob, trusted=allowed)
    except UntrustedTypesFoundException:
        foreign = sorted(set(skops.io.get_untrusted_types(data=blob)) - set(allowed))
        if refused := [name for name in foreign if not _is_trusted(name)]:
            raise _refusal(refused) from None
        estimator = skops.io.loads(blob, trusted=allowed + foreign)
    if not has_sound_trees(estimator):
        raise InvalidInput("The estimator file is damaged: a tree points outside itself. Save it again.")
    return estimator


def is_trusted_module(module: str) -> bool:
    return any(f"{module}.".startswith(f"{each}.") for each in load_settings().trusted_modules)


def _is_trusted(name: str) -> bool:
    """Whether a trusted module defines the name. What it only imports, such as os.system, does not count."""
    module, _, attribute = name.rpartition(".")
    if not is_trusted_module(module):
        return False
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise not_installed(name, error) from None
    return is_trusted_module(getattr(found, "__module__", None) or "")


def not_installed(name: str, error: Exception) -> InvalidInput:
    return InvalidInput(
        f"The estimator uses {name}, which CALIBRANT_TRUSTED_MODULES allows, but it cannot be imported here "
        f"({error}). Install the release of it that the estimator was fitted with."
    )


def _refusal(foreign: list[str]) -> InvalidInput:
    if any(name.startswith("scipy.stats.") for name in foreign):
        return InvalidInput(
            "The estimator holds a randomised search's SciPy distributions, which are not safe to load. "
            "Save the search's best_estimator_ instead.",
            code="untrusted_estimator",
        )
    if all(name.startswith(("pandas.", "pyarrow.")) for name in foreign):
        return InvalidInput(
            "The estimator holds pandas objects, which are not safe to load from a skops file. Give it "
            "columns and categories as plain lists, or save it with joblib and add `trust_pickle`.",
            code="untrusted_estimator",
        )
    return foreign_code(", ".join(foreign), {name.rpartition(".")[0] for name in foreign})


def foreign_code(names: str, modules: Collection[str]) -> InvalidInput:
    if "__main__" in modules:
        cure = "move it from the script into a module, fit again, and name that in CALIBRANT_TRUSTED_MODULES"
    else:
        listed = ",".join(sorted(modules))
        cure = f"install it here and on the server, and add {listed} to CALIBRANT_TRUSTED_MODULES"
    return InvalidInput(
        f"The estimator uses code that Calibrant does not run: {names}. If it is your own, {cure}. Or score "
        "the rows where that code lives, and register the scores with `score_column`.",
        code="untrusted_estimator",
    )
