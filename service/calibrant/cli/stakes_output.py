"""Actions, money, the hold-out and review teams in the terminal."""

from collections.abc import Sequence

from calibrant.cli.console import say, show_table, table, tell
from calibrant.dashboard.formats import between, count, number, percent
from calibrant.schemas.health import ModelHealth
from calibrant.schemas.thresholds import ReviewTeam


def show_stakes(health: ModelHealth) -> None:
    if health.actions or health.holdout:
        say()
    if actions := health.actions:
        tell(
            f"Actions: {actions.passed:,} passed, {actions.flagged:,} flagged, "
            f"{actions.reviewed:,} reviewed, {actions.held_out:,} held out."
        )
    if (errors := health.as_served) and not health.provisional:
        if errors.recall is not None:
            tell(f"Recall: {percent(errors.recall)}{between(errors.recall_interval, shares=True)}.")
        if errors.cost_per_case is not None:
            tell(f"Cost per case: {number(errors.cost_per_case)}{between(errors.cost_interval)}.")
    if money := health.money:
        tell(f"Amount: {number(money.amount)}, with an expected loss of {number(money.expected_loss)}.")
        if (loss := money.labelled) and not health.provisional:
            tell(
                f"Loss in the {number(loss.amount)} that labels stand for: {number(loss.expected)} expected, "
                f"{number(loss.realised)} realised{between(loss.interval)}."
            )
    if health.holdout:
        tell(health.holdout.summary)


def show_review_teams(teams: Sequence[ReviewTeam]) -> None:
    if not teams:
        return
    rows = table(">Reviews a day", ">Expected cost a day", "")
    for each in teams:
        rows.add_row(count(each.reviews_per_day), number(each.cost_per_day), "now" * each.is_current)
    show_table(rows)
