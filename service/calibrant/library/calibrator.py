"""The calibrator that `calibrant.calibrate` returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Literal, Self, TypeVar, cast

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from calibrant.domain.arrays import Bools, Floats
from calibrant.domain.calibrator import Calibrator as Curve
from calibrant.errors import InvalidInput
from calibrant.library.apply_classes import apply_classes, predict_classes
from calibrant.library.expressions import calibrated, with_copies
from calibrant.library.frames import FrameColumns, as_floats, as_frame, in_library_words, not_numbers
from calibrant.library.reduction import collect
from calibrant.schemas.fitting import Method

FrameT = TypeVar("FrameT")


class _File(BaseModel):
    """A saved calibrator. A release that changes what any field means must raise `version`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    format: Literal["calibrant.calibrator"]
    version: Literal[1]
    curve: Curve

    @field_validator("curve")
    @classmethod
    def _gives_probabilities(cls, curve: Curve) -> Curve:
        scores, probabilities = curve.knot_scores, curve.knot_probabilities
        if len(scores) != len(probabilities) or (curve.method == "isotonic") != bool(scores):
            raise ValueError("only isotonic has knots, and each needs a score and a probability")
        if any(a >= b for a, b in pairwise(scores)) or not all(0 <= each <= 1 for each in probabilities):
            raise ValueError("knot scores must rise, and knot probabilities lie between 0 and 1")
        if not 0 < curve.clip[0] <= curve.clip[1] < 1 or curve.offset < 0:
            raise ValueError("clip must lie strictly between 0 and 1, and offset must not be below 0")
        classes = curve.classes
        if curve.correction is not None or curve.by_segment is not None or (classes and classes.corrections):
            raise ValueError("a correction belongs to a stored version, and cannot be loaded")
        if classes:
            count = len(set(classes.names))
            if count < max(len(classes.names), 2) or {len(classes.scales), len(classes.offsets)} - {0, count}:
                raise ValueError("the classes must differ, and each needs a scale and an offset if any has")
            if min(classes.temperature, *classes.scales, 1) <= 0 or classes.floor < 0:
                raise ValueError("temperature and scales must be above 0, and floor must not be below")
        elif curve.method == "vector":
            raise ValueError("the method vector needs classes")
        elif curve.method == "none" and not curve.bounded:
            raise ValueError("the method none needs bounded scores")
        return curve


@dataclass(frozen=True, repr=False)
class Calibrator:
    """Turns scores into probabilities. If it was fitted on scores from 0 to 1, it takes no others."""

    curve: Curve

    @property
    def method(self) -> Method:
        return self.curve.method

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the columns that `predict` takes and returns. Empty for one column of scores."""
        return self.curve.classes.names if self.curve.classes else ()

    def predict(self, scores: ArrayLike) -> Floats:
        """Returns an array with a probability for each score, and NaN for a missing one."""
        if self.classes:
            with in_library_words():
                return predict_classes(self.curve, scores)
        values = as_floats(scores, "`scores=`")
        self._refuse_outside(values, "`scores=`")
        return np.where(np.isnan(values), np.nan, self.curve(values))

    def apply(
        self,
        frame: FrameT,
        score: str | Iterable[str] = "score",
        *,
        name: str = "probability",
        class_column: str = "class",
        validate: bool = True,
    ) -> FrameT:
        """Returns the same kind of frame with the probabilities in the column `name`. A lazy one stays lazy.

        The score column is read once, to refuse a score that is out of range. With `validate=False`
        nothing is read, and such a score gets a null, as a missing one does.

        For many classes, `score` lists their columns, unless those are named for them. The top class goes in
        `class_column`, its probability in `name`, and each class's in a column like `probability_spam`.
        """
        rows = as_frame(frame)
        if self.classes:
            with in_library_words():
                applied = apply_classes(self.curve, rows, score, name, class_column, validate=validate)
            return cast(FrameT, applied.to_native())
        labels = {str(label): label for label in rows.collect_schema()}
        column = labels[FrameColumns(labels).find(str(score))]
        holder = f"Column {column!r}"
        if isinstance(rows, nw.DataFrame):
            values = as_floats(rows.get_column(column).to_native(), holder)
            if validate:
                self._refuse_outside(values, holder)
            values = self.predict(np.where(self._takes(values), values, np.nan))
            probability = nw.new_series(name, values, backend=rows.implementation).fill_nan(None)
            return cast(FrameT, rows.with_columns(probability).to_native())
        if not (kind := rows.collect_schema()[column]).is_numeric():
            raise not_numbers(holder, kind)
        own = nw.generate_temporary_column_name(8, [*labels])
        scores = nw.col(own)
        # Each step is apart, because the engine would otherwise copy it into every branch of the next.
        rows = with_copies(rows, {own: column})
        if validate:
            ends = collect(rows.select(low=scores.min(), high=scores.max()))
            self._refuse_outside(np.array([end[0].as_py() for end in ends.columns], np.float64), holder)
        in_range = scores.is_between(0.0, 1.0) if self.curve.bounded else scores.is_finite()
        rows = calibrated(rows.with_columns(nw.when(in_range).then(scores).alias(own)), own, self.curve)
        return cast(FrameT, rows.with_columns(scores.alias(name)).drop(own).to_native())

    def to_json(self) -> str:
        return _File(format="calibrant.calibrator", version=1, curve=self.curve).model_dump_json(
            indent=2, exclude_none=True
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            return cls(_File.model_validate_json(text).curve)
        except ValidationError as error:
            faults = {".".join(map(str, each["loc"])): each for each in error.errors()}
        if faults.keys() & {"", "format"}:
            raise InvalidInput(
                "This is not a saved calibrator; give the JSON that `save` or `to_json` wrote."
            )
        if "version" in faults:
            raise InvalidInput("The calibrator is not in format version 1; upgrade Calibrant to read it.")
        field, fault = next(iter(faults.items()))
        raise InvalidInput(f"The saved calibrator is damaged; save it again. At {field}: {fault['msg']}.")

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the calibrator as JSON, which `Calibrator.load` reads."""
        Path(path).expanduser().write_text(self.to_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        # An editor on Windows may have put a byte order mark in front.
        return cls.from_json(Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace"))

    def __repr__(self) -> str:
        if self.classes:
            kind = "probabilities" if self.curve.bounded else "logits"
            return f"<Calibrator {self.method}, for the {kind} of {len(self.classes)} classes>"
        return (
            f"<Calibrator {self.method}, for {'scores from 0 to 1' if self.curve.bounded else 'any score'}>"
        )

    def _takes(self, scores: Floats) -> Bools:
        return (scores >= 0) & (scores <= 1) if self.curve.bounded else np.isfinite(scores)

    def _refuse_outside(self, scores: Floats, holder: str) -> None:
        if len(outside := scores[~self._takes(scores) & ~np.isnan(scores)]):
            rule = "lie from 0 to 1, as those of the fit did" if self.curve.bounded else "be finite"
            raise InvalidInput(f"{holder} holds {outside[0]}, but this calibrator's scores must {rule}.")
