"""Any window from rollups equals the same window from the cases, whatever order things arrived in."""

import contextlib
import itertools

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from calibrant.domain.cells import cell_of
from calibrant.domain.selection import Selection
from calibrant.domain.tally import DELAYS_SHAPE, TALLY_SHAPE, State
from calibrant.domain.times import DAY, HOUR, MINUTE, to_datetime
from calibrant.errors import NotFound
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import segments, windows
from calibrant.storage.feed import read_feed
from tests.support.databases import on_both
from tests.support.models import store_model

START = 20_000 * DAY
NAMES = (f"model-{n}" for n in itertools.count())

moments = st.builds(
    lambda day, hour, rest: START + day * DAY + hour * HOUR + rest,
    st.integers(0, 3),
    st.sampled_from([0, 1, 12, 23]),
    st.sampled_from([0, 1, 30 * MINUTE, HOUR - 1]),
)
scores = st.sampled_from([0.0, 0.2, 0.25, 1.0]) | st.floats(0, 1)
predictions = st.tuples(moments, scores, st.sampled_from([1, 2]), st.booleans())
reports = st.lists(st.tuples(st.booleans(), st.sampled_from([None, None, True, False])), max_size=3)


@st.composite
def histories(draw):
    cases = draw(st.lists(st.tuples(st.none() | predictions, reports), min_size=3, max_size=12))
    events = [(n, None) for n, (prediction, _) in enumerate(cases) if prediction]
    events += [(n, k) for n, (_, said) in enumerate(cases) for k in range(len(said))]
    erased = draw(st.sets(st.integers(0, len(cases) - 1), max_size=1))
    return cases, draw(st.permutations(events * 2)), erased


def observed_at(k):
    return START + (2 + 3 * k) * DAY


def play(database, cases, events, erased):
    name = next(NAMES)
    served = {number: store_model(database, name) for number in (1, 2)}
    for n, k in events:
        prediction, said = cases[n]
        if k is None:
            at, score, version, tagged = prediction
            tags = {"region": "eu"} if tagged else None
            item = PredictItem(id=n, score=score, predicted_at=to_datetime(at), segments=tags)
            predict(database, served[version], [item])
        else:
            record_outcomes(database, served[1].model, [Observation(str(n), *said[k], observed_at(k))])
    for n in erased:
        with contextlib.suppress(NotFound):
            erase_prediction(database, name, str(n))
    return served[1].model.id


def direct_sums(chosen):
    sums, delays = np.zeros(TALLY_SHAPE), np.zeros(DELAYS_SHAPE)
    for (at, p, _, _), said in chosen:
        marks = [treated for _, treated in said if treated is not None]
        state = State.NEGATIVE + said[-1][0] if said else State.UNLABELLED
        state = State.TREATED if marks and marks[-1] else state
        likelihood = np.clip(p if state == State.POSITIVE else 1 - p, 1e-15, 1)
        sums[cell_of(p), int(p >= 0.25), state] += [1, p, p * p, -np.log(likelihood)]
        if state in (State.NEGATIVE, State.POSITIVE):
            delays[int(said[-1][0]), max(0, (observed_at(0) - at) // DAY)] += 1
    return sums, delays


@on_both
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    histories(),
    st.lists(
        st.tuples(st.none() | moments, st.none() | moments, st.sampled_from([None, (1,)]), st.booleans()),
        min_size=6,
        max_size=6,
    ),
)
def test_windows_from_rollups_equal_direct_sums(database, history, asked):
    cases, events, erased = history
    model_id = play(database, cases, events, erased)
    kept = [case for n, case in enumerate(cases) if n not in erased]
    with database.read() as connection:
        region = segments.monitored(connection, model_id).get("region=eu", 99)
        for since, until, versions, by_segment in asked:
            chosen = [
                (made, said)
                for made, said in kept
                if made
                and (since or 0) <= made[0] < (until or 2 * START)
                and made[2] in (versions or (1, 2))
                and (made[3] or not by_segment)
            ]
            selection = Selection(model_id, versions, region if by_segment else 0, since, until)
            tally = windows.read_tally(connection, selection)
            sums, delays = direct_sums(chosen)
            np.testing.assert_allclose(tally.sums, sums, atol=1e-8, rtol=0)
            np.testing.assert_array_equal(tally.delays, delays)
            moments_chosen = [made[0] for made, _ in chosen]
            assert windows.newest_prediction(connection, selection) == max(moments_chosen, default=None)
            assert windows.oldest_prediction(connection, selection) == min(moments_chosen, default=None)
        feed = read_feed(connection, model_id)
    assert feed.matched.sum() == sum(bool(made and said) for made, said in kept)
    assert feed.pending.sum() == sum(bool(said and not made) for made, said in kept)
