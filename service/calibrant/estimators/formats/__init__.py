"""The kinds of model file, one module each, and how an estimator of any kind is stored and loaded again.

A library is imported only when a file of its kind is read, since each is an extra.
"""

import io
import json
import zipfile
from importlib import import_module, metadata
from typing import Any

from calibrant.errors import InvalidInput
from calibrant.estimators.formats.base import NativeModel

SCIKIT_LEARN = "scikit-learn"
# How each library's own file starts. JSON and UBJSON both open with a brace, and ONNX with its IR version.
_STARTS = {"xgboost": b"{", "lightgbm": b"tree", "catboost": b"CBM1", "onnx": b"\x08"}
NATIVE = tuple(_STARTS)
# The libraries whose releases a version records, under the names that each is distributed by.
_DISTRIBUTIONS = {
    "scikit-learn": ("scikit-learn",),
    "skops": ("skops",),
    "numpy": ("numpy",),
    "lightgbm": ("lightgbm",),
    "xgboost": ("xgboost", "xgboost-cpu"),
    "catboost": ("catboost",),
    "onnxruntime": ("onnxruntime",),
}


def native_format(content: bytes) -> str | None:
    """The format of a library's own model file, whatever the file is called."""
    return next((name for name, start in _STARTS.items() if content.startswith(start)), None)


def load_native(name: str, content: bytes) -> NativeModel:
    """Loads in this process, so pass a file from outside through `trial.try_loading` first."""
    model: NativeModel = import_module(f"{__name__}.{name}").Model(content)
    return model


def format_of(estimator: Any) -> str:
    return estimator.format if isinstance(estimator, NativeModel) else SCIKIT_LEARN


def to_bytes(estimator: Any) -> bytes:
    """A skops file, or a ZIP of a library's own file with what the user said of its categories."""
    if not isinstance(estimator, NativeModel):
        from calibrant.estimators.formats import skops_file

        return skops_file.to_bytes(estimator)
    blob = io.BytesIO()
    with zipfile.ZipFile(blob, "w") as archive:
        for name, part in ("model", estimator.content), ("categories.json", json.dumps(estimator.declared)):
            archive.writestr(zipfile.ZipInfo(name), part, zipfile.ZIP_DEFLATED, compresslevel=1)
    return blob.getvalue()


def from_bytes(name: str, blob: bytes) -> Any:
    """Reverses `to_bytes`. It never unpickles."""
    if name == SCIKIT_LEARN:
        from calibrant.estimators.formats import skops_file

        return skops_file.from_bytes(blob)
    content, declared = _unzipped(name, blob)
    model = load_native(name, content)
    for position, added in declared.items():
        model.declare(int(position), **added)
    return model


def check_stored(name: str, blob: bytes) -> None:
    """Raises InvalidInput for a stored estimator from outside that would crash its library."""
    from calibrant.estimators.formats.trial import try_loading

    if name != SCIKIT_LEARN:
        try_loading(name, _unzipped(name, blob)[0])


def _unzipped(name: str, blob: bytes) -> tuple[bytes, dict[str, Any]]:
    if name not in NATIVE:
        raise InvalidInput("The estimator has a format that this release does not know. Upgrade Calibrant.")
    try:
        with zipfile.ZipFile(io.BytesIO(blob)) as archive:
            return archive.read("model"), dict(json.loads(archive.read("categories.json")))
    except Exception:  # a damaged archive can raise many things
        raise InvalidInput("The stored estimator is damaged. Register the model again.") from None


def packages_of(estimator: Any) -> dict[str, str]:
    """The installed release of each library that the estimator's scores depend on."""
    if isinstance(estimator, NativeModel):
        used = {"numpy", estimator.package}
    else:
        from calibrant.estimators.columns import library_of
        from calibrant.estimators.parts import parts_of

        used = {"scikit-learn", "skops", "numpy"} | {library_of(part) for part in parts_of(estimator)}
    return {name: installed(name) for name in _DISTRIBUTIONS if name in used}


def installed(library: str) -> str:
    names = _DISTRIBUTIONS.get(library, ())
    found = (each for name in names for each in metadata.distributions(name=name))
    return next((each.version for each in found), "(not installed)")
