"""A slice as the reply carries it, and in words."""

from collections.abc import Sequence

from calibrant.analysis.health.wording import counted, seen_and_expected
from calibrant.schemas.explanation import ErrorSlice, SliceCondition
from calibrant.stats.slice_search import Condition
from calibrant.stats.slices import Slice
from calibrant.values.subject import TWO_CLASSES, Subject, quoted

_VALUES_NAMED = 4


def report_slice(found: Slice, subject: Subject = TWO_CLASSES) -> ErrorSlice:
    ratio = found.odds_ratio
    totals = seen_and_expected(found.observed, found.expected)
    return ErrorSlice(
        where=[
            SliceCondition(
                feature=each.name,
                segment=each.is_segment,
                among=list(each.among) or None,
                at_least=each.at_least,
                below=each.below,
                missing=each.missing,
            )
            for each in found.where
        ],
        labelled=found.labelled,
        observed=found.observed,
        expected=found.expected,
        odds_ratio=ratio,
        detail=f"Where {_all_of(found.where)}, the odds are {ratio:.{1 if ratio > 1 else 2}f} times those of "
        f"like scores elsewhere ({subject.positives} in {counted(found.labelled, 'label')}: {totals}).",
    )


def _all_of(conditions: Sequence[Condition]) -> str:
    return " and ".join(
        f"{'the tag ' * each.is_segment}{quoted(each.name)} is {_values(each)}" for each in conditions
    )


def _values(condition: Condition) -> str:
    choices = list(map(quoted, condition.among[:_VALUES_NAMED]))
    if (others := len(condition.among) - _VALUES_NAMED) > 0:
        choices.append(counted(others, "other"))
    low, high = condition.at_least, condition.below
    if low is not None and high is not None:
        choices.append(f"from {low:,.12g} to under {high:,.12g}")
    elif low is not None:
        choices.append(f"at least {low:,.12g}")
    elif high is not None:
        choices.append(f"under {high:,.12g}")
    return " or ".join(choices + ["missing"] * condition.missing)
