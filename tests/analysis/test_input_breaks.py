from calibrant.analysis.explain.input_breaks import describe_break, find_breaks
from calibrant.domain.inputs import InputDay, Sighting
from calibrant.domain.times import DAY, HOUR


def days_of(*moved):
    """A feature is missing from 06:00 on the first day. None is a day on which nothing was seen."""

    def seen(day, share):
        return Sighting(
            "age", "missing", 6 * HOUR, 7 * HOUR, (day + 1) * DAY, None, 100, 1.0, 0.02, None, share
        )

    return {
        day * DAY: InputDay(100, 100, () if share is None else (seen(day, share),))
        for day, share in enumerate(moved)
    }


def test_a_break_near_the_limit_is_reported_throughout_or_not_at_all():
    assert find_breaks(days_of(0.009, 0.008, 0.009)) == ()
    days = days_of(0.011, 0.006, 0.007)
    assert [len(find_breaks(days, hours * HOUR)) for hours in (7, 8, 48, 72)] == [0, 1, 1, 1]


def test_a_break_that_the_next_day_does_not_carry_on_has_ended():
    (found,) = find_breaks(days_of(0.2, 0.2, None))
    assert found.span == (6 * HOUR, 2 * DAY)
    assert describe_break(found).detail == (
        "From 06:00 UTC on 1 January 1970 to 23:59 UTC on 2 January 1970, the input 'age' was missing in "
        "100% of cases, against 2.0% before. That changed about 20% of the decisions."
    )
