"""CatBoost's cbm file."""

import io
from typing import Any

import numpy as np

from calibrant.domain.arrays import Floats
from calibrant.errors import InvalidInput
from calibrant.estimators.formats.base import NativeModel

_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")


class Model(NativeModel):
    format = package = "catboost"
    title = "CatBoost"
    saved_with = "save_model('model.cbm')"

    def __init__(self, content: bytes) -> None:
        # Given a blob, CatBoost reads on past the end of a file that was cut off. A stream makes it fail.
        self._model = model = self.library().CatBoost().load_model(stream=io.BytesIO(content))
        names = list(model.feature_names_)
        is_unnamed = all(name in ("", str(position)) for position, name in enumerate(names))
        super().__init__(content, len(names), None if is_unnamed else names)
        loss = model.get_all_params().get("loss_function", "unknown").partition(":")[0]
        if loss not in _LOSSES:
            raise self.not_classifier(f"the loss function {loss}")
        if len(model.classes_) > 1:  # CrossEntropy names none
            self.classes_ = np.asarray(model.classes_)
        if model.get_embedding_feature_indices():
            raise InvalidInput(
                "The CatBoost model has embedding features, but a feature must be one number or one text. "
                "Register the model's scores with `score_column`."
            )
        # The file keeps only hashes of the categories. CatBoost takes no gap among them, so whoever fitted
        # it wrote some word for one, which only they can tell.
        self.text_inputs = dict.fromkeys(model.get_cat_feature_indices() + model.get_text_feature_indices())

    def respond(self, columns: list[Any]) -> Floats:
        table = np.column_stack(columns)
        answer: Floats = self._model.predict(table, prediction_type="Probability", thread_count=1)
        return answer
