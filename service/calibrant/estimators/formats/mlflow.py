"""An MLflow model's folder, whose MLmodel file points to a file of one of the other formats."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from calibrant.errors import InvalidInput

MANIFEST = "MLmodel"
# Each flavour, and the key under which it names the model's file.
_FLAVOURS = {
    "xgboost": "data",
    "lightgbm": "data",
    "catboost": "data",
    "onnx": "data",
    "sklearn": "pickled_model",
}


class Logged(NamedTuple):
    file: Path
    columns: tuple[str, ...]  # of the signature, if it names them


def read_folder(folder: Path) -> Logged:
    manifest = _inside(folder, MANIFEST)
    if not manifest.is_file():
        raise InvalidInput(
            f"The folder {folder} has no {MANIFEST} file. Give an MLflow model's folder, or the model's file."
        )
    try:
        described = yaml.safe_load(manifest.read_bytes())
        flavours = described["flavors"]
        flavour = next((name for name in _FLAVOURS if name in flavours), None)
        if flavour is None:
            raise InvalidInput(
                f"The MLflow model has none of the flavours that Calibrant runs: {', '.join(_FLAVOURS)}. "
                "Log it in one of them, or register its scores with `score_column`."
            )
        return Logged(_inside(folder, flavours[flavour][_FLAVOURS[flavour]]), _columns(described))
    except (OSError, yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InvalidInput(
            f"The file {manifest} is damaged ({type(error).__name__}). Download the model's folder again."
        ) from None


def _inside(folder: Path, name: str) -> Path:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise InvalidInput(
            f"The MLflow model's file {name!r} lies outside its folder. Copy it in, or give that file itself."
        )
    return folder / name


def _columns(described: dict[str, Any]) -> tuple[str, ...]:
    inputs = json.loads((described.get("signature") or {}).get("inputs") or "[]")
    # A tensor's name is not that of a column, and a bare array's columns are numbered.
    are_columns = all(each["type"] != "tensor" and isinstance(each.get("name"), str) for each in inputs)
    return tuple(each["name"] for each in inputs) if are_columns else ()
