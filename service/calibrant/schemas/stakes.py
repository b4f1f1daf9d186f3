"""What health and reliability say of actions, money and the hold-out."""

from typing import Annotated

from pydantic import Field

from calibrant.schemas.base import Reply

Interval = Annotated[tuple[float, float] | None, Field(description="95%, allowing for any weights.")]


class Actions(Reply):
    """What was answered, or what a shadow would have answered. The four add up to the predictions."""

    passed: int
    flagged: int
    reviewed: int
    held_out: int


class Loss(Reply):
    """Totals over the mature cases that labels stand for, whatever was decided about them."""

    amount: float
    expected: float = Field(description="Probability times amount.")
    realised: float = Field(description="Label times amount, weighted as the base rate is.")
    interval: Interval


class Money(Reply):
    cases: int = Field(description="The window's predictions that have an amount.")
    amount: float
    expected_loss: float
    labelled: Loss | None = Field(description="Null until a case with an amount has a label that counts.")


class Holdout(Reply):
    """What the policy's share costs and tells at the window's rate of flags. A month is 30 days."""

    share: float
    summary: str = ""
    cases_per_month: float | None = None
    positives_per_month: float | None = Field(None, description="Expected among those cases.")
    expected_cost_per_month: float | None = Field(
        None, description="The positives let through, less the false positives spared. Null without costs."
    )
    realised_cost_per_month: float | None = Field(None, description="The same, going by the labels.")
    days_to_detect: int | None = Field(
        None,
        description="The median time until doubled odds among the flagged raise `drift`, not counting the "
        "wait for labels. Null if it is over a year.",
    )


class StakeFigures(Reply):
    actions: Actions | None = Field(None, description="Null with no amount, review or hold-out.")
    money: Money | None = Field(None, description="Null with no amount.")
    holdout: Holdout | None = Field(None, description="Null while the policy has none.")
