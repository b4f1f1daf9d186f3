"""LightGBM's text file."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.errors import InvalidInput
from calibrant.estimators.formats.base import NativeModel
from calibrant.estimators.formats.trees import Tree

ZERO = float(np.float32(1e-35))  # LightGBM reads any number this close to 0 as 0
LOGISTIC = ("binary", "cross_entropy")
MANY_CLASSES = ("multiclass", "multiclassova")
_ENDING = re.compile(r"\nend of parameters\s*(?P<categories>pandas_categorical:.+)?\s*\Z")
# A split's decision_type holds two flags, and above them what the split takes for a gap.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_IS_MISSING, _ZERO_IS_MISSING = 0, 1


class Model(NativeModel):
    format = package = "lightgbm"
    title = "LightGBM"
    saved_with = "Booster.save_model('model.txt')"

    def __init__(self, content: bytes) -> None:
        library = self.library()
        # The file counts each tree's bytes, so Windows line ends from a checkout would break it.
        text = content.decode().replace("\r\n", "\n")
        # LightGBM itself loads a file that stops after its trees, and so forgets its categories.
        if not (ending := _ENDING.search(text)):
            raise self.damaged("its last lines are missing")
        header = header_of(text)
        objective, classes = header.get("objective", "custom").split()[0], int(header["num_class"])
        if objective not in (MANY_CLASSES if classes > 2 else (*LOGISTIC, "multiclass")):
            raise self.not_classifier(f"the objective {objective}")
        width, coded = int(header["max_feature_idx"]) + 1, set()
        for tree in trees_of(text):
            tree.reachable(width)
            coded |= {int(tree.column[node]) for node in tree.right_codes}
        self.booster = library.Booster(model_str=text)
        super().__init__(content, width, own_names(self.booster.feature_name()))
        self.classes_ = np.arange(max(classes, 2))
        self.categories = categories_of(self.booster)
        if not ending["categories"]:  # with that line, a column that it has no list for was given as codes
            self.unnamed_codes = coded

    def respond(self, columns: list[Any]) -> Floats:
        answer: Floats = self.booster.predict(np.column_stack(columns), num_threads=1)
        return answer.reshape(len(answer), -1)


def own_names(names: list[str]) -> list[str] | None:
    """None for the names that LightGBM makes up for a bare array."""
    return None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names


def header_of(text: str) -> dict[str, str]:
    return _fields(text.partition("\nTree=")[0].partition("\nend of trees")[0])


def _fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def trees_of(text: str) -> list[Tree]:
    blocks = text.partition("\nend of trees")[0].split("\nTree=")[1:]
    return [_tree(_fields(block)) for block in blocks]


def _tree(fields: dict[str, str]) -> Tree:
    def read(name: str, dtype: type = np.float64) -> Any:
        return np.array(fields.get(name, "").split(), dtype)

    leaves = read("leaf_value")
    splits = len(leaves) - 1

    def of_splits(values: Any, for_leaves: float = 0) -> Any:
        if len(values) != splits:
            raise ValueError("a tree lacks some of its nodes")
        return np.append(values, np.full(len(leaves), for_leaves, values.dtype))

    # The leaves follow the splits here. The file counts them apart, with leaf i written as ~i.
    left, right = (read(f"{side}_child", np.int64) for side in ("left", "right"))
    left, right = (np.where(child < 0, splits + ~child, child) for child in (left, right))
    kind, threshold = read("decision_type", np.int64), read("threshold")
    missing = kind >> 2 & 3
    # Where a split knows no gaps, NaN is read as 0.
    gaps_go_left = np.where(missing == _NOTHING_IS_MISSING, threshold >= 0, kind & _DEFAULT_LEFT != 0)
    bounds, bits, right_codes = read("cat_boundaries", np.int64), read("cat_threshold", np.uint32), {}
    for node in np.flatnonzero(kind & _CATEGORICAL).tolist():
        words = bits[bounds[int(threshold[node])] : bounds[int(threshold[node]) + 1]].astype("<u4")
        right_codes[node] = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
        # LightGBM sends the listed codes left and all else right, gaps included, so the sides change places.
        left[node], right[node], gaps_go_left[node] = right[node], left[node], True
    return Tree(
        left=of_splits(left, -1),
        right=of_splits(right, -1),
        column=of_splits(read("split_feature", np.int64)),
        threshold=of_splits(threshold),
        gaps_go_left=of_splits(gaps_go_left),
        value=np.append(np.zeros(splits), leaves),
        weight=of_splits(read("internal_count")),
        zero_is_gap=of_splits(missing == _ZERO_IS_MISSING),
        right_codes=right_codes,
    )


def categories_of(booster: Any) -> dict[int, list[Any]]:
    """LightGBM keeps the lists in column order, but not whose they are, so the codes must tell."""
    vocabularies = booster.pandas_categorical
    if not vocabularies:
        return {}
    summaries = booster.dump_model(num_iteration=1)["feature_infos"]
    columns = [summaries.get(name) for name in booster.feature_name()]
    fits = [{i for i, column in enumerate(columns) if _could_encode(column, len(v))} for v in vocabularies]
    # A booster names the setting one way when it is fitted, and another when it is read from a file.
    setting = booster.params.get("categorical_column") or booster.params.get("categorical_feature") or ()
    declared = sorted(each for each in setting if isinstance(each, int))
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
