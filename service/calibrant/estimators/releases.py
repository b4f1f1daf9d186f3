"""Estimators that another release of their library saved."""

import bz2
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sklearn
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.tree._tree import Tree

from calibrant.errors import CalibrantError, InvalidInput
from calibrant.estimators.columns import library_of
from calibrant.estimators.parts import parts_of

# How a pickle of protocol 2 or later starts, and joblib's zlib, gzip, bzip2, xz, lzma and lz4 around one.
PICKLE_STARTS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x80": bytes,
    b"\x78": zlib.decompress,
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\x5d\x00": lzma.decompress,
    b"\x04\x22\x4d\x18": bytes,
}
_STAMP = re.compile(rb"_sklearn_version.{1,400}?(\d+\.\d+\.(?:dev)?\d+)", re.DOTALL)
_LIBRARY_CODE = re.compile(r"does not run: (?:the module )?(?:sklearn|_loss|numpy)\b")
_MISMATCHES = (AttributeError, ImportError, KeyError, TypeError)  # of a class that has changed
_SHARES_IN_LEAVES = (1, 4)  # before it a tree's leaves held counts, which later releases take for shares
_REMEDY = "or score the rows where it was made and register the scores with `score_column`."


def other_release(content: bytes) -> str | None:
    """The scikit-learn that saved a file, unless it is the installed one. Nothing in the file is run."""
    try:
        if content.startswith(b"PK"):
            text = zipfile.ZipFile(io.BytesIO(content)).read("schema.json")
        else:
            unpack = next(each for start, each in PICKLE_STARTS.items() if content.startswith(start))
            text = unpack(content)
    except Exception:  # loading it will say what is wrong with the file
        return None
    stamp = _STAMP.search(text)
    return stamp[1].decode() if stamp and _minor(stamp[1].decode()) != _minor(sklearn.__version__) else None


def _minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


@contextmanager
def blaming(release: str | None) -> Iterator[None]:
    """Names the other release as the cause of failures that come from inside scikit-learn."""
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        try:
            yield
        except Exception as error:
            if release is None or (isinstance(error, CalibrantError) and not _is_the_librarys(error)):
                raise
            raise _unreadable(release) from None


def _is_the_librarys(error: CalibrantError) -> bool:
    cause = error.__cause__
    is_mismatch = isinstance(cause, _MISMATCHES) or "incompatible dtype" in str(cause)
    return is_mismatch or bool(_LIBRARY_CODE.search(error.detail))


def _unreadable(release: str) -> InvalidInput:
    return InvalidInput(
        f"The estimator was saved by scikit-learn {release}, and scikit-learn {sklearn.__version__}, which "
        f"is installed here, cannot run it. Fit it again with this release, {_REMEDY}",
        code="library_version",
    )


def refuse_misread(estimator: Any, release: str | None) -> None:
    """Refuses an old estimator that would load with no error and then score wrongly."""
    for part in parts_of(estimator):
        if isinstance(part, Tree) and release and _minor(release) < _SHARES_IN_LEAVES:
            raise _unreadable(release)
        if library_of(part) == "xgboost" and hasattr(part, "get_booster") and (fault := _xgboost_fault(part)):
            raise InvalidInput(
                f"The estimator was saved by {fault}. Fit it again with the installed one, {_REMEDY}",
                code="library_version",
            )


def _xgboost_fault(model: Any) -> str | None:
    try:
        model.get_params()
    except AttributeError:
        return "an older XGBoost, and lacks settings that this one needs"
    if not model.__sklearn_is_fitted__():
        return None
    booster = model.get_booster()
    took_codes = booster.feature_names is None and model.feature_types is not None
    if "c" in (booster.feature_types or ()) and not took_codes and booster.get_categories().empty():
        return "an XGBoost before 3.1, which kept no list of its categories, so they would be confused"
    return None
