"""What the models that come in a library's own file have in common."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import Response
from calibrant.errors import InvalidInput


class NativeModel(ABC):
    """A classifier that runs in its own library. It describes itself under scikit-learn's names."""

    format: ClassVar[str]  # also the name of its extra
    title: ClassVar[str]
    package: ClassVar[str]
    saved_with: ClassVar[str]  # the call that writes such a file

    def __init__(self, content: bytes, width: int, names: list[str] | None) -> None:
        self.content = content
        self.n_features_in_ = width
        self.feature_names_in_ = names or []
        self.classes_ = np.array([0, 1])
        self.response: Response = "predict_proba"
        # Each of these is by the column's position.
        self.categories: dict[int, list[Any]] = {}  # in the order of their codes
        self.unnamed_codes: set[int] = set()  # columns of categories that the file does not list
        self.text_inputs: dict[int, str | None] = {}  # columns taken as text, and the text of a gap if known
        self.declared: dict[int, dict[str, Any]] = {}  # what was added, which is stored beside the file

    @abstractmethod
    def respond(self, columns: list[Any]) -> Floats:
        """A column of scores for each class, or for the second of two alone.

        `columns` has an array for each input: of text, or of numbers or codes.
        """

    def answer(self, columns: list[Any]) -> Floats:
        """As `respond`, but in scikit-learn's shape, and with ValueError for input that is refused."""
        try:
            table = self.respond(columns)
        except Exception as refusal:  # each library refuses input with exceptions of its own
            raise ValueError(str(refusal)) from refusal
        if len(self.classes_) > 2:
            return table
        scores = table[:, -1]
        return np.column_stack([1 - scores, scores]) if self.response == "predict_proba" else scores

    def declare(self, position: int, categories: list[Any] | None = None, gap: str | None = None) -> None:
        """Adds what the file does not say of a column. With nothing, says that it holds its codes."""
        declared = self.declared.setdefault(position, {})
        if categories is not None:
            self.categories[position] = declared["categories"] = categories
        if gap is not None:
            self.text_inputs[position] = declared["gap"] = gap
        self.unnamed_codes.discard(position)

    @classmethod
    def library(cls, module: str | None = None) -> Any:
        try:
            return import_module(module or cls.package)
        except ModuleNotFoundError:
            raise missing_extra(cls.format) from None
        except Exception as error:  # without a system library, such as OpenMP, each fails in its own way
            cause = " ".join(str(error).split())[:300]
            raise InvalidInput(
                f"The estimator needs {cls.title}, which cannot be imported here ({cause}). Install what it "
                f"lacks, or install the extra calibrant[{cls.format}] again.",
                code="missing_extra",
            ) from None

    @classmethod
    def damaged(cls, cause: str) -> InvalidInput:
        return InvalidInput(
            f"The {cls.title} file is cut off or damaged ({cause}). Copy it again, or save the model again "
            f"with {cls.saved_with}.",
            code="damaged_estimator",
        )

    @classmethod
    def not_classifier(cls, found: str) -> InvalidInput:
        return InvalidInput(
            f"The {cls.title} model has {found}, so it gives no probabilities of classes. Fit a classifier, "
            "or register the model's scores with `score_column`."
        )


def missing_extra(extra: str) -> InvalidInput:
    return InvalidInput(
        f"The estimator needs the extra calibrant[{extra}]. In Calibrant's clone: pip install '.[{extra}]'.",
        code="missing_extra",
    )
