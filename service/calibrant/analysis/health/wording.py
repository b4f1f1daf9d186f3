"""Numbers, dates and deviations as a sentence quotes them."""

import math
from collections.abc import Sequence

from calibrant.domain.times import DAY, format_duration, to_datetime
from calibrant.stats.drift.calibration import ENOUGH_INFORMATION, SUSPICION, Drift
from calibrant.stats.drift.deviation import Deviation
from calibrant.stats.drift.evidence import ALARM
from calibrant.values.subject import TWO_CLASSES, Subject, quoted

_NARROW = 1.5  # a range of scores whose ends are within this ratio is "near" its mean


def listed(words: Sequence[str], most: int = 3) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def percent(share: float) -> str:
    """Gives two significant digits of the share or its complement, so that 0.31% and 99.7% are readable."""
    nearest_end = 100 * min(share, 1 - share)
    digits = min(1 - math.floor(math.log10(nearest_end)), 4) if nearest_end > 0 else 0
    return f"{share:.{digits}%}"


def date(time: int) -> str:
    moment = to_datetime(time)
    return f"{moment.day} {moment:%B %Y}"


def moment(time: int) -> str:
    """Names the start of a day, or of an hour of one."""
    return date(time) if time % DAY == 0 else f"{to_datetime(time):%H:%M} UTC on {date(time)}"


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def duration(micros: int) -> str:
    return counted(micros // DAY, "day") if micros % DAY == 0 else format_duration(micros)


def seen_and_expected(observed: float, expected: float) -> str:
    return f"{observed:,.0f} seen, {expected:,.{0 if expected >= 10 else 1}f} expected"


def version_range(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"version {numbers[0]}"
    return f"versions {numbers[0]} {'and' if len(numbers) == 2 else 'to'} {numbers[-1]}"


def describe(deviation: Deviation, subject: Subject = TWO_CLASSES, *, lower_bound: bool = False) -> str:
    """Returns a clause like "cases scored near 30% happened 11% of the time (212 seen, 570 expected)"."""
    lowest, highest = deviation.score_range
    mean = percent(deviation.mean_score)
    if (lowest, highest) == (0, 1):
        scored = f"{mean} on average"
    elif lowest == 0:
        scored = f"up to {percent(highest)} ({mean} on average)"
    elif highest == 1:
        scored = f"above {percent(lowest)} ({mean} on average)"
    elif highest <= _NARROW * lowest:
        scored = f"near {mean}"
    else:
        scored = f"{percent(lowest)} to {percent(highest)} ({mean} on average)"
    rate = "at least " * lower_bound + percent(deviation.observed_rate)
    totals = seen_and_expected(deviation.observed, deviation.expected)
    what = f"cases scored {scored} happened"
    if subject.class_name is not None:
        what = f"cases in which {quoted(subject.class_name)} scored {scored} were of that class"
    elif subject.many:
        what = f"cases whose top class scored {scored} had it right"
    return f"{'flagged ' * deviation.flagged_only}{what} {rate} of the time ({totals})"


def diagnose(deviation: Deviation) -> str:
    """Returns what is wrong with the probabilities, as "too low across the range"."""
    if deviation.overconfident is not None:
        if deviation.overconfident:
            return "too extreme: high ones too high, or low ones too low"
        return "too timid: high ones too low, or low ones too high"
    way = "too low" if deviation.direction == "higher" else "too high"
    everywhere = "among the flagged cases" if deviation.flagged_only else "overall"
    return f"{way} {everywhere if deviation.pattern == 'level' else 'in that range'}"


def may_be_chance(drift: Drift) -> str:
    if drift.evidence < SUSPICION * drift.alarm_at / ALARM:
        return "That is more than chance explains, but it takes more days to tell it from a passing shock."
    return (
        f"That may still be chance or a passing burst: the evidence is {drift.evidence:.1f}, and it takes "
        f"{drift.alarm_at:.0f} at the end of a day to alarm."
    )


def too_few(labelled: float, information: float) -> str:
    sentence = f"Too few labels for a verdict: {labelled:,.0f}."
    if information < 1e-9 * labelled:  # the probabilities are all 0 or 1, and no number would do
        return sentence
    needed = max(float(f"{labelled * ENOUGH_INFORMATION / information:.2g}"), labelled + 1)
    return f"{sentence} At these probabilities it takes about {needed:,.0f}."


def capitalised(clause: str) -> str:
    return clause[0].upper() + clause[1:]
