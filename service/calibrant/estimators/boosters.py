"""The pandas categories that XGBoost's and LightGBM's models were fitted with, by column position."""

from collections.abc import Iterable
from typing import Any

from calibrant.errors import InvalidInput


def xgboost_categories(model: Any) -> dict[int, list[Any]]:
    booster = model.get_booster()
    if "c" not in (booster.feature_types or ()):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    columns = [] if stored.empty() else stored.to_arrow()
    return {i: known.to_pylist() for i, (_, known) in enumerate(columns) if known is not None}


def lightgbm_categories(model: Any) -> dict[int, list[Any]]:
    """LightGBM keeps the lists in column order, but not whose they are, so the codes must tell."""
    booster = model.booster_
    vocabularies = booster.pandas_categorical
    if not vocabularies:
        return {}
    summaries = booster.dump_model(num_iteration=1)["feature_infos"]
    columns = [summaries.get(name) for name in booster.feature_name()]
    fits = [{i for i, column in enumerate(columns) if _could_encode(column, len(v))} for v in vocabularies]
    declared = sorted(booster.params.get("categorical_column", ()))
    positions = _match(fits, declared) if len(declared) == len(fits) else None
    if positions is None:
        positions = _match(fits, range(len(columns)))
        from_the_end = _match(fits[::-1], reversed(range(len(columns))))
        if positions is None or positions[::-1] != from_the_end:
            raise InvalidInput(
                "The LightGBM model does not show which of its columns were pandas categories. Fit it with "
                "unordered categories and categorical_feature='auto', or register its scores with "
                "`score_column`."
            )
    return dict(zip(positions, vocabularies, strict=True))


def _could_encode(summary: dict[str, Any] | None, categories: int) -> bool:
    if summary is None:  # a column that LightGBM found no use for
        return True
    return all(summary[end] in range(-1, categories) for end in ("min_value", "max_value"))


def _match(fits: list[set[int]], columns: Iterable[int]) -> list[int] | None:
    """Gives each list of categories the next column that fits it. Returns None if the columns run out."""
    remaining = iter(columns)
    found = [next((column for column in remaining if column in fit), -1) for fit in fits]
    return None if -1 in found else found
