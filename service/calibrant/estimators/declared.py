"""What the user must tell of a model's categories where its file does not."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.domain.features import category_text
from calibrant.errors import InvalidInput
from calibrant.estimators.formats.base import NativeModel
from calibrant.estimators.layout import BOOLEANS

_CODES = "codes"  # said of a column that already holds the codes


def read_categories(path: Path) -> dict[str, Any]:
    try:
        given = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read the `categories` file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InvalidInput(f"The `categories` file {path} is not JSON: {error}.") from None
    if not isinstance(given, dict):
        raise InvalidInput('The `categories` file must hold one object, such as {"plan": ["basic", "pro"]}.')
    return given


def declare(model: Any, names: list[str], given: dict[str, Any]) -> None:
    """`names` are the model's columns, in its order."""
    if not isinstance(model, NativeModel):
        raise InvalidInput("A scikit-learn estimator holds its own categories, so leave out `categories`.")
    for name, entry in given.items():
        if name not in names:
            raise InvalidInput(f"`categories` names {name!r}, which is not an input of the model.")
        position = names.index(name)
        if position in model.text_inputs:
            model.declare(position, **_of_text(name, entry))
        elif position in model.categories:
            raise InvalidInput(
                f"The model lists the categories of {name!r}, so leave it out of `categories`."
            )
        else:
            model.declare(position, None if entry == _CODES else _distinct(name, entry))


def class_names(target: str, entry: Any) -> list[str]:
    if not isinstance(entry, list):
        raise InvalidInput(f"In `categories`, give {target!r} a list of its classes in the model's order.")
    return [category_text(each) for each in _distinct(target, entry)]


def _of_text(name: str, entry: Any) -> dict[str, Any]:
    if isinstance(entry, list):
        entry = {"categories": entry}
    if not isinstance(entry, dict) or entry.keys() - {"categories", "gap"} or not entry:
        raise InvalidInput(
            f'The model takes {name!r} as text, so in `categories` give it a list, or {{"gap": "unknown"}}.'
        )
    if "categories" in entry:
        entry = entry | {"categories": [str(each) for each in _distinct(name, entry["categories"])]}
    if not isinstance(entry.get("gap", ""), str):
        raise InvalidInput(f"In `categories`, the gap of {name!r} must be text.")
    return dict(entry)


def _distinct(name: str, entry: Any) -> list[Any]:
    if not isinstance(entry, list) or not entry or not all(isinstance(e, str | int | float) for e in entry):
        raise InvalidInput(
            f"In `categories`, give {name!r} a list of texts or numbers in the order of their codes, or "
            f'"{_CODES}" if the column holds the codes.'
        )
    if len(set(map(category_text, entry))) < len(entry):
        raise InvalidInput(f"In `categories`, the list for {name!r} has a category twice.")
    return entry


def complete(model: NativeModel, frame: pd.DataFrame) -> None:
    """Asks for what the rows show to be missing. `frame` is a typed frame of the model's columns."""
    unlisted, gappy = [], []
    for position, (name, column) in enumerate(frame.items()):
        texts = [] if column.dtype.kind == "f" else column.dropna().unique().tolist()
        are_booleans = all(text.casefold() in BOOLEANS for text in texts)
        if position in model.text_inputs:
            if model.text_inputs[position] is None and column.isna().any():
                gappy.append(name)
            if texts and are_booleans and position not in model.categories:
                model.declare(position, sorted(texts))  # or JSON's true would never match a learnt "True"
        elif position in model.unnamed_codes or not (are_booleans or position in model.categories):
            unlisted.append(name)
    if unlisted:
        raise InvalidInput(
            f"The {model.title} file does not list the categories of {', '.join(map(repr, unlisted))}. Give "
            "`categories` a JSON file with each column's categories in the order of their codes, as "
            f'{{"{unlisted[0]}": ["first", "second"]}}, or with "{_CODES}" for one that holds the codes.',
            code="categories_unknown",
        )
    if gappy:
        raise InvalidInput(
            f"{model.title} takes no gap in a category, but there are some in {', '.join(map(repr, gappy))}. "
            "Give `categories` a JSON file with the text that stood for a gap in training, as "
            f'{{"{gappy[0]}": {{"gap": "unknown"}}}}.',
            code="categories_unknown",
        )
