"""With many classes too, any window of any stream from rollups equals the same window from the cases."""

import contextlib
import itertools
from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from calibrant.domain.cells import cell_of
from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection, class_stream
from calibrant.domain.tally import TALLY_SHAPE, State
from calibrant.domain.times import DAY, HOUR, to_datetime
from calibrant.errors import NotFound
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import labelled, recount, windows
from tests.support.classes import store_class_model
from tests.support.databases import on_both

START = 20_000 * DAY
MODELS = (f"model-{n}" for n in itertools.count())
# The second version and the shadow have gained a class.
NAMES = ("a", "b", "c", "d")
CLASSES = {1: 3, 2: 4, -3: 4}

moments = st.builds(lambda day, hour: START + day * DAY + hour * HOUR, st.integers(0, 2), st.integers(0, 23))
weights = st.permutations([0, 1, 2, 4]) | st.permutations([0, 1, 2, 40])
predictions = st.tuples(
    moments, weights, st.sampled_from([1, 2]), st.sampled_from([0, 0.5]), st.none() | weights
)
reports = st.lists(
    st.tuples(st.sampled_from([*NAMES, "new"]), st.sampled_from([None, None, True])), max_size=2
)


@st.composite
def histories(draw):
    cases = draw(st.lists(st.tuples(predictions, reports), min_size=4, max_size=10))
    events = [(n, k) for n, (_, said) in enumerate(cases) for k in (None, *range(len(said)))]
    return cases, draw(st.permutations(events * 2)), draw(st.sets(st.integers(0, len(cases) - 1), max_size=1))


def shares(given, version):
    kept = np.array(given[: CLASSES[version]], float)
    return kept / kept.sum()


def play(database, cases, events, erased):
    """Each version is added only when it is first needed, so an outcome can come before its class."""
    name, served, held_out = next(MODELS), {}, {}

    def version(number):
        for each in list(CLASSES)[len(served) : abs(number)]:
            served[each] = store_class_model(database, name, NAMES[: CLASSES[each]])
        return served[number]

    for n, k in events:
        (at, scores, number, share, shadow_scores), said = cases[n]
        if k is not None:
            record_outcomes(
                database, version(1).model, [Observation(str(n), *said[k], START + (3 + k) * DAY)]
            )
            continue
        item = PredictItem(
            id=n,
            scores=dict(zip(NAMES, shares(scores, number), strict=False)),
            shadow_scores=shadow_scores and dict(zip(NAMES, shares(shadow_scores, -3), strict=True)),
            predicted_at=to_datetime(at),
        )
        model = replace(version(number).model, policy=Policy(holdout=share))
        shadow = version(-3) if shadow_scores else None
        (answer,) = predict(database, replace(version(number), model=model, shadow=shadow), [item])
        held_out[n] = answer.get("holdout")
    for n in erased:
        with contextlib.suppress(NotFound):
            erase_prediction(database, name, str(n))
    return version(1).model.id, held_out


def direct(cases, index, as_shadow):
    """Yields each case's probability, decision and state, for a class or else for the top one."""
    for (_, scores, number, share, shadow_scores), said, held_out in cases:
        if as_shadow and shadow_scores is None:
            continue
        p, flagged = (
            shares(shadow_scores, -3) if as_shadow else shares(scores, number),
            shares(scores, number).max() >= 0.8,
        )
        place = p.argmax() if index is None else index
        if place < len(p):
            state = State.NEGATIVE + (said[-1][0] == NAMES[place]) if said else State.UNLABELLED
            treated = any(mark for _, mark in said) or (flagged and share and not held_out)
            yield p[place], int(flagged), State.TREATED if treated else state


@on_both
@settings(
    max_examples=12, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(histories(), st.none() | moments, st.none() | moments)
def test_each_stream_from_rollups_equals_direct_sums(database, history, since, until):
    cases, events, erased = history
    model_id, held_out = play(database, cases, events, erased)
    chosen = [
        (*case, held_out[n])
        for n, case in enumerate(cases)
        if n not in erased and (since or 0) <= case[0][0] < (until or 2**62)
    ]
    with database.read() as connection:
        assert not list(recount.rollup_gaps(connection, model_id))
        for index, as_shadow in itertools.product([None, 0, 2, 3], [False, True]):
            stream = 0 if index is None else class_stream(index)
            selection = Selection(model_id, (-3,) if as_shadow else None, stream, since, until)
            sums, pairs = np.zeros(TALLY_SHAPE), []
            for p, flagged, state in direct(chosen, index, as_shadow):
                likelihood = np.clip(p if state == State.POSITIVE else 1 - p, 1e-15, 1)
                sums[cell_of(p), flagged, state] += [1, p, p * p, -np.log(likelihood)]
                pairs += [(p, state == State.POSITIVE)] * (state in (State.NEGATIVE, State.POSITIVE))
            found = windows.read_tally(connection, selection).sums
            np.testing.assert_allclose(found.sum(axis=0), sums.sum(axis=0), atol=1e-2)
            np.testing.assert_array_equal(found[..., 0], sums[..., 0])
            rows = labelled.scan(connection, labelled.Labelled(selection, Policy()), ascending=True)
            read = [pair for chunk in rows for pair in zip(*chunk, strict=True)]
            np.testing.assert_allclose([p for p, _ in read], sorted(p for p, _ in pairs), atol=1e-12)
            assert sum(label for _, label in read) == sum(label for _, label in pairs)
