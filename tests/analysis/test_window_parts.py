from hypothesis import given
from hypothesis import strategies as st

from calibrant.analysis.windows import Part, Window
from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection

TIMES = st.integers(0, 20)
BOUNDS = st.none() | TIMES
SPANS = st.lists(st.tuples(TIMES, TIMES).map(sorted), max_size=3).map(sorted)


def holds(selection, time):
    since, until = selection.since, selection.until
    return (since is None or since <= time) and (until is None or time < until)


@given(BOUNDS, BOUNDS, BOUNDS, SPANS)
def test_each_moment_of_a_window_lies_in_exactly_one_part(since, until, cutoff, spans):
    window = Window(Selection(1, since=since, until=until), cutoff, spans, False, Policy(), now=20)
    for time in range(-1, 22):
        expected = Part.INCOMPLETE if any(start <= time < end for start, end in spans) else Part.COUNTED
        if cutoff is not None and time >= cutoff:
            expected = Part.IMMATURE
        found = [part for part, stretch in window.parts() if holds(stretch, time)]
        assert found == ([expected] if holds(window.selection, time) else [])
