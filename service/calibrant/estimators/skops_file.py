"""Estimators to bytes and back, with no pickle: only allowed types are ever built."""

import zipfile
from typing import Any

import skops.io
from skops.io.exceptions import UntrustedTypesFoundException

from calibrant.errors import InvalidInput
from calibrant.estimators.allowlist import ALLOWED_TYPES


def to_bytes(estimator: Any) -> bytes:
    blob: bytes = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    return blob


def from_bytes(blob: bytes) -> Any:
    try:
        return skops.io.loads(blob, trusted=list(ALLOWED_TYPES))
    except UntrustedTypesFoundException:
        foreign = sorted(set(skops.io.get_untrusted_types(data=blob)) - set(ALLOWED_TYPES))
        if any(name.startswith("scipy.stats.") for name in foreign):
            raise InvalidInput(
                "The estimator holds a randomised search's SciPy distributions, which are not safe to load. "
                "Save the search's best_estimator_ instead.",
                code="untrusted_estimator",
            ) from None
        if all(name.startswith(("pandas.", "pyarrow.")) for name in foreign):
            raise InvalidInput(
                "The estimator holds pandas objects, which are not safe to load from a skops file. Give it "
                "columns and categories as plain lists, or save it with joblib and add `trust_pickle`.",
                code="untrusted_estimator",
            ) from None
        raise foreign_code(", ".join(foreign)) from None


def foreign_code(names: str) -> InvalidInput:
    return InvalidInput(
        f"The estimator uses code that Calibrant does not run: {names}. Score the rows where that code "
        "lives, and register the scores with `score_column`.",
        code="untrusted_estimator",
    )
