"""Any window from rollups equals the same window from the cases, whatever order things arrived in."""

import contextlib
import itertools
from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from calibrant.domain.cells import cell_of
from calibrant.domain.decision import Action
from calibrant.domain.model import Policy
from calibrant.domain.selection import Selection
from calibrant.domain.stakes import STAKES_SHAPE, Arm
from calibrant.domain.tally import DELAYS_SHAPE, TALLY_SHAPE, State
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY, HOUR, MINUTE, to_datetime
from calibrant.errors import NotFound
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import recount, segments, windows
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
amounts = st.none() | st.sampled_from([0.0, 1e12]) | st.floats(0, 1e6)
# A case's time, score and version, whether it has a tag, its amount,
# the hold-out's share and the shadow's score.
predictions = st.tuples(
    moments,
    scores,
    st.sampled_from([1, 2]),
    st.booleans(),
    amounts,
    st.sampled_from([0, 0.5, 0.9]),
    st.none() | scores,
)
# Both rules flag from 0.25. The second one reviews from 0.125, and the shadow flags from 0.5.
RULES = {1: ThresholdRule(fixed=0.25), 2: ThresholdRule(fp_cost=1, fn_cost=6, review_cost=0.75)}
SHADOW = -3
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
    served = {number: store_model(database, name, rule=rule) for number, rule in RULES.items()}
    shadow, held_out = store_model(database, name, threshold=0.5), {}
    for n, k in events:
        prediction, said = cases[n]
        if k is None:
            at, score, version, tagged, amount, share, shadow_score = prediction
            tags = {"region": "eu"} if tagged else None
            item = PredictItem(
                id=n,
                score=score,
                predicted_at=to_datetime(at),
                segments=tags,
                amount=amount,
                shadow_score=shadow_score,
            )
            model = replace(served[version].model, policy=Policy(holdout=share))
            (answer,) = predict(database, replace(served[version], model=model, shadow=shadow), [item])
            held_out[n] = answer.get("holdout")
        else:
            record_outcomes(database, served[1].model, [Observation(str(n), *said[k], observed_at(k))])
    for n in erased:
        with contextlib.suppress(NotFound):
            erase_prediction(database, name, str(n))
    return served[1].model.id, held_out


def direct_sums(chosen, as_shadow, flagged_are_treated):
    sums, delays, stakes = np.zeros(TALLY_SHAPE), np.zeros(DELAYS_SHAPE), np.zeros(STAKES_SHAPE)
    for (at, served, version, _, amount, share, shadow_score), said, held_out in chosen:
        p, flagged = shadow_score if as_shadow else served, served >= 0.25
        arm = Arm(flagged) if not (flagged and share) else Arm.HELD_OUT if held_out else Arm.BLOCKED
        action = Action.REVIEW if version == 2 and 0.125 <= p < 0.25 else Action(flagged)
        action = Action(p >= 0.5) if as_shadow else action
        marks = [treated for _, treated in said if treated is not None]
        state = State.NEGATIVE + said[-1][0] if said else State.UNLABELLED
        state = State.TREATED if (marks and marks[-1]) or arm == Arm.BLOCKED else state
        likelihood = np.clip(p if state == State.POSITIVE else 1 - p, 1e-15, 1)
        if state in (State.NEGATIVE, State.POSITIVE):
            delays[int(said[-1][0]), max(0, (observed_at(0) - at) // DAY)] += 1
        state = State.TREATED if flagged_are_treated and arm == Arm.FLAGGED else state
        sums[cell_of(p), int(flagged), state] += [1, p, p * p, -np.log(likelihood)]
        if amount is not None or arm > Arm.FLAGGED or action != flagged:
            for each, w in [(arm, 1), (Arm.WEIGHTED, 1 / share)] if held_out else [(arm, 1)]:
                a = w * (amount or 0)
                stakes[cell_of(p), each, action, state] += [
                    w,
                    w * p,
                    w * w,
                    w * (amount is not None),
                    a,
                    a * p,
                    a * a,
                ]
    return sums, delays, stakes


@on_both
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    histories(),
    st.lists(
        st.tuples(
            st.none() | moments,
            st.none() | moments,
            st.sampled_from([None, (1,), (SHADOW,)]),
            st.booleans(),
            st.booleans(),
        ),
        min_size=6,
        max_size=6,
    ),
)
def test_windows_from_rollups_equal_direct_sums(database, history, asked):
    cases, events, erased = history
    model_id, held_out = play(database, cases, events, erased)
    kept = [(*case, held_out.get(n)) for n, case in enumerate(cases) if n not in erased]
    with database.read() as connection:
        region = segments.monitored(connection, model_id).get("region=eu", 99)
        for since, until, versions, by_segment, flagged_are_treated in asked:
            as_shadow = versions == (SHADOW,)
            chosen = [
                (made, said, held)
                for made, said, held in kept
                if made
                and (since or 0) <= made[0] < (until or 2 * START)
                and (made[6] is not None if as_shadow else made[2] in (versions or (1, 2)))
                and (made[3] or not by_segment)
            ]
            selection = Selection(
                model_id, versions, region if by_segment else 0, since, until, flagged_are_treated
            )
            tally = windows.read_tally(connection, selection)
            sums, delays, stakes = direct_sums(chosen, as_shadow, flagged_are_treated)
            np.testing.assert_allclose(tally.sums, sums, atol=1e-8, rtol=0)
            np.testing.assert_array_equal(tally.delays, delays)
            np.testing.assert_allclose(
                0 if tally.stakes is None else tally.stakes, stakes, atol=1e-8, rtol=1e-12
            )
            moments_chosen = [made[0] for made, *_ in chosen]
            assert windows.newest_prediction(connection, selection) == max(moments_chosen, default=None)
            assert windows.oldest_prediction(connection, selection) == min(moments_chosen, default=None)
        assert not list(recount.rollup_gaps(connection, model_id))
        feed = read_feed(connection, model_id)
    assert feed.matched.sum() == sum(bool(made and said) for made, said, _ in kept)
    assert feed.pending.sum() == sum(bool(said and not made) for made, said, _ in kept)
