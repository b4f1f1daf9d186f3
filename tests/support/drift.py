"""Traffic whose verdict is not in doubt."""

from calibrant.domain import times
from calibrant.domain.times import DAY, to_datetime
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.schemas.predictions import PredictItem


def add_labelled_days(database, served, *, positives_in_100, days_ago=range(2, 8), segments=None):
    """A hundred cases a day, all scored 0.1 and labelled an hour later."""
    today = times.floor_to(times.now(), DAY)
    cases = [(f"{positives_in_100}/{ago}/{n}", today - ago * DAY, n) for ago in days_ago for n in range(100)]
    items = [
        PredictItem(id=case_id, score=0.1, predicted_at=to_datetime(at), segments=segments)
        for case_id, at, _ in cases
    ]
    labels = [Observation(case_id, n < positives_in_100, None, at + times.HOUR) for case_id, at, n in cases]
    # Labels first, so that the verdict changes in one commit.
    record_outcomes(database, served.model, labels)
    predict(database, served, items)
