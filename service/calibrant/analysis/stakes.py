"""Actions, money and the hold-out in a window, as the replies carry them."""

import numpy as np

from calibrant.analysis.decisions import Pricing, expected_sums
from calibrant.analysis.figures import LABELLED
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import counted, percent
from calibrant.analysis.windows import Sums
from calibrant.domain.decision import Action
from calibrant.domain.stakes import Arm, Stake
from calibrant.domain.tally import State, Sum
from calibrant.schemas.reliability import RealisedErrors
from calibrant.schemas.stakes import Actions, Holdout, Loss, Money
from calibrant.stats.drift.flagged import days_to_detect
from calibrant.stats.estimates import Estimate, totals
from calibrant.values.subject import Subject

_MONTH_DAYS = 30


def count_actions(sums: Sums) -> Actions | None:
    """A case that a shadow would have passed is not held out by it."""
    if sums.stakes is None:
        return None
    passed, flagged, reviewed = totals(sums.as_served.every)[:, Stake.COUNT].round()
    held_out = round(sums.stakes[0][:, Arm.HELD_OUT, Action.FLAG, :, Stake.COUNT].sum())
    return Actions(passed=passed, flagged=flagged - held_out, reviewed=reviewed, held_out=held_out)


def errors_as_served(snapshot: Snapshot, sums: Sums) -> RealisedErrors | None:
    if sums.stakes is None or snapshot.class_name is not None:
        return None
    return Pricing(sums, snapshot.version.rule).realised(sums.as_served)


def report_money(sums: Sums) -> Money | None:
    whole = totals(sums.as_served.every).sum(axis=0)
    if not whole[Stake.WITH_AMOUNT]:
        return None
    estimate, labelled = Estimate(sums.as_served.mature, sums.weights), None
    if estimate.mature[..., LABELLED, Stake.WITH_AMOUNT].any():
        labelled = Loss(
            amount=estimate.sums[..., 1].sum(),
            expected=max(estimate.expected_loss, 0.0),
            realised=estimate.sums[:, 1, 1].sum(),
            interval=estimate.loss_interval(),
        )
    return Money(
        cases=round(whole[Stake.WITH_AMOUNT]),
        amount=whole[Stake.AMOUNT],
        expected_loss=whole[Stake.EXPECTED_LOSS],
        labelled=labelled,
    )


def report_holdout(snapshot: Snapshot, sums: Sums, days: float | None) -> Holdout:
    holdout = _measure_holdout(snapshot, sums, days)
    return holdout.model_copy(update={"summary": _describe(holdout, snapshot.subject)})


def _measure_holdout(snapshot: Snapshot, sums: Sums, days: float | None) -> Holdout:
    """Speaks of the policy's share as it is now, so it also foretells a hold-out that has just begun."""
    share, pricing = snapshot.policy.holdout, Pricing(sums, snapshot.version.rule)
    if not days:
        return Holdout(share=share)
    flagged = expected_sums(pricing.with_amounts(sums.as_served.every))[Action.FLAG]
    monthly = share * _MONTH_DAYS / days * flagged
    daily = sums.values[:, 1].sum(axis=1) * share * _share_labelled(sums) / days
    holdout = Holdout(
        share=share,
        cases_per_month=monthly[:, 0].sum(),
        positives_per_month=monthly[1, 0],
        days_to_detect=days_to_detect(
            daily[:, Sum.COUNT], daily[:, Sum.PROBABILITY], snapshot.reference, snapshot.policy.tolerance
        ),
    )
    if pricing.value is not None:
        extra = pricing.value[Action.PASS] - pricing.value[Action.FLAG]
        holdout.expected_cost_per_month = float((extra * monthly).sum())
        estimate = Estimate(pricing.with_amounts(sums.as_served.mature), sums.weights)
        if (cases := estimate.cases[Action.FLAG]) and not estimate.unchecked[Action.FLAG]:
            each = (extra * estimate.sums[Action.FLAG]).sum() / cases
            holdout.realised_cost_per_month = float(each * monthly[:, 0].sum())
    return holdout


def _share_labelled(sums: Sums) -> float:
    """Held-out cases get labels as the earlier ones did, or else as the unflagged cases do."""
    held_out = (
        np.zeros(len(State))
        if sums.stakes is None
        else sums.stakes[1][:, Arm.HELD_OUT].sum(axis=(0, 1))[:, 0]
    )
    for by_state in (held_out, sums.mature[:, 0, :, Sum.COUNT].sum(axis=0)):
        if by_state[LABELLED].any():
            return float(by_state[LABELLED].sum() / by_state.sum())
    return 1.0


def _describe(holdout: Holdout, subject: Subject) -> str:
    opening = f"The hold-out lets {percent(holdout.share)} of flagged cases through"
    if not holdout.cases_per_month:
        return f"{opening}. What that costs shows in health once cases have been flagged."
    text = (
        f"{opening}: about {counted(holdout.cases_per_month, 'case')} a month, "
        f"{holdout.positives_per_month:,.0f} of them {'right answers' if subject.many else 'positive'}."
    )
    if (cost := holdout.expected_cost_per_month) is not None:
        realised = holdout.realised_cost_per_month
        by_labels = "" if realised is None else f" ({realised:,.0f} going by the labels)"
        text += f" That is expected to cost {cost:,.0f} a month{by_labels}."
    days = (
        "over a year" if holdout.days_to_detect is None else f"about {counted(holdout.days_to_detect, 'day')}"
    )
    return f"{text} Doubled odds among the flagged would take {days} to catch, plus the wait for labels."
