from calibrant.domain.model import Policy
from calibrant.domain.times import DAY
from calibrant.operations.outcomes.record import Observation, record_outcomes
from tests.support.models import store_model
from tests.support.traffic import START, draw, health_of, score


def test_silence_is_negative_in_a_history_whose_positives_all_came_early(database):
    served = store_model(database, policy=Policy(label_maturity=30 * DAY, missing_label="negative"))
    batch = draw(days=1, per_day=1000)
    score(database, served, batch)
    positives = [Observation(each, True, None, START + 3 * DAY) for each in batch.ids[batch.labels].tolist()]
    record_outcomes(database, served.model, positives)
    health = health_of(database)
    assert (health.status, health.counts.labelled, health.provisional) == ("ok", 1000, False)
