"""The figures of a model of more than two classes, wherever a reply carries them."""

from typing import Annotated

from pydantic import ConfigDict, Field

from calibrant.schemas.base import Reply

# `class` is a keyword in Python, so the field is `class_name` there.
BY_ALIAS = ConfigDict(validate_by_name=True, serialize_by_alias=True)
ClassName = Annotated[str | None, Field(alias="class")]


class ClassRow(Reply):
    """One class against the rest."""

    name: str
    cases: int = Field(description="The labelled cases of this class.")
    fitted_rate: float | None = Field(None, description="Its share of the fit rows.")
    predicted_rate: float | None = Field(None, description="Its mean probability.")
    observed_rate: float | None = None
    observed_over_expected: float | None = None
    ece: float | None = None
    ece_noise_floor: float | None = None


class CoveragePoint(Reply):
    """What acting on the top class from this probability up would give."""

    threshold: float
    coverage: float = Field(description="The share of cases that would be acted on.")
    accuracy: float | None = Field(description="Among those; null if they lack labels.")
    expected_accuracy: float | None = Field(description="If the probabilities are true.")


class ClassMetrics(Reply):
    """The metrics are null without labels."""

    labelled: int = 0
    unknown: int = Field(0, description="Labels of a class that the version does not have.")
    unchecked: float = Field(
        0.0, description="The share of mature cases that no label stands for, and that the metrics leave out."
    )
    accuracy: float | None = Field(None, description="How often the top class was right.")
    top_label_ece: float | None = None
    top_label_ece_noise_floor: float | None = None
    classwise_ece: float | None = Field(None, description="The mean of the classes' ECEs.")
    classwise_ece_noise_floor: float | None = None
    log_loss: float | None = Field(None, description="Without the `unknown` labels, whose loss is infinite.")
    brier: float | None = Field(None, description="Summed over the classes, so from 0 to 2.")
    by_class: list[ClassRow] = []
    by_coverage: list[CoveragePoint] = Field(
        [], description="Accuracy against coverage, by rising threshold."
    )
