import json
import random
from pathlib import Path

import pytest

from calibrant.domain import times
from calibrant.domain.outcome import Report, add_report, standing_of, without_received
from calibrant.domain.times import DAY, to_datetime
from calibrant.errors import NotFound
from calibrant.operations.maintenance.check import check_database
from calibrant.operations.maintenance.undo import undo_some
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import get_prediction
from calibrant.operations.registry.options import Author
from calibrant.schemas.maintenance import UndoRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.storage import sweep
from tests.support.classes import NAMES, store_class_model
from tests.support.databases import on_both
from tests.support.models import store_model


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(sweep, "_FOUND_ROWS", 2)


def moment():
    return to_datetime(times.now()).isoformat()


def scored(database, served, ids, **fields):
    given = (
        {"scores": dict(zip(NAMES, (0.7, 0.2, 0.1), strict=True))}
        if served.model.class_names
        else {"score": 0.3}
    )
    predict(database, served, [PredictItem(id=each, **given | fields) for each in ids])


def labels(database, ids):
    return [get_prediction(database, "m", each).label for each in ids]


@on_both
@pytest.mark.parametrize(
    ("store", "right", "wrong"), [(store_model, True, False), (store_class_model, "bug", "billing")]
)
def test_undone_outcomes_leave_the_labels_that_others_sent(database, calibrant, store, right, wrong):
    served = store(database)
    scored(database, served, "abcd")
    record_outcomes(database, served.model, [Observation("a", right), Observation("d", right)])
    since = moment()
    record_outcomes(database, served.model, [Observation(each, wrong, each == "b") for each in "abcz"])
    span = ("--received-since", since, "--received-until", moment())
    record_outcomes(database, served.model, [Observation("c", wrong)])  # it says nothing new, for now

    shown = calibrant("undo", "m", "--outcomes", *span).stdout
    for expected in (
        "lose their label: 2",
        "earlier label back: 1",
        "treatment mark: 1",
        "Nothing was changed",
    ):
        assert expected in shown
    assert labels(database, "abcd") == [wrong, wrong, wrong, right]
    assert "Done. Cases changed: 4." in calibrant("undo", "m", "--outcomes", *span, "--yes").stdout
    assert labels(database, "abcd") == [right, None, wrong, right]
    scored(database, served, "z")
    assert get_prediction(database, "m", "z").outcome_history == []
    assert not get_prediction(database, "m", "b").treated
    assert check_database(database).clean
    (entry,) = json.loads(calibrant("models", "m", "--json").stdout)["audit_trail"]
    assert (entry["action"], entry["summary"].endswith("Cases changed: 4.")) == ("undo", True)


def test_a_file_can_be_imported_again_even_after_an_undo_that_was_stopped(database, calibrant):
    scored(database, store_model(database), "abcd")
    Path("labels.csv").write_text("id,label\na,1\nb,1\nc,0\nd,0\n")
    since = moment()
    calibrant("outcomes", "labels.csv", "--model", "m")
    undo_some(database, "m", UndoRequest(what="outcomes", received_since=since, apply=True), 0, Author("me"))
    assert labels(database, "abcd") == [None, None, False, False]
    assert "2 recorded" in calibrant("outcomes", "labels.csv", "--model", "m").stdout
    calibrant("undo", "m", "--outcomes", "--received-since", since, "--yes", "--json")
    assert "4 recorded" in calibrant("outcomes", "labels.csv", "--model", "m").stdout


@on_both
@pytest.mark.parametrize(("store", "label"), [(store_model, True), (store_class_model, "bug")])
def test_undone_predictions_go_by_receipt_and_their_outcomes_wait(database, calibrant, store, label):
    served = store(database)
    scored(database, served, "a", segments={"shop": "1"})
    since = moment()
    scored(database, served, "bc", predicted_at=to_datetime(times.now() - 9 * DAY), segments={"shop": "typo"})
    scored(database, served, "d")
    record_outcomes(database, served.model, [Observation(each, label) for each in "ab"])
    done = json.loads(
        calibrant("undo", "m", "--predictions", "--received-since", since, "--yes", "--json").stdout
    )
    assert (done["counts"]["cases"], done["counts"]["outcomes_kept"]) == (3, 1)
    with pytest.raises(NotFound):
        get_prediction(database, "m", "d")
    assert "typo" not in calibrant("segments", "m").stdout
    assert check_database(database).clean
    scored(database, served, "bc")
    assert labels(database, "abc") == [label, label, None]


def test_a_span_or_a_kind_that_is_unclear_is_refused(database, calibrant):
    store_model(database)
    for line, expected in {
        "--received-since 2020-01-01": "either --outcomes or --predictions",
        "--outcomes --received-since yesterday": "--received-since",
        "--outcomes --received-since 2020-01-02 --received-until 2020-01-01": "before --received-until",
    }.items():
        done = calibrant("undo", "m", *line.split())
        assert (done.returncode, expected in done.stderr) == (2, True), done.stderr


def history_of(reports):
    history = reports[:1]
    for report in reports[1:]:
        history, _ = add_report(history, report, time_stated=report.observed_at != report.received_at)
    return history


@pytest.mark.parametrize("feed", ["no times", "fixed times", "export times"])
def test_what_a_history_drops_does_not_change_an_undo(feed):
    """The truth is the standing of every report outside the span, with none dropped."""
    rng = random.Random(0)
    for _ in range(1000):
        reports, label = [], True
        for received in range(100, 100 + rng.randrange(2, 14)):
            label ^= rng.random() < 0.2
            observed = {"no times": received, "fixed times": 5 + label, "export times": received - 1}[feed]
            reports.append(Report(label, None, observed, received))
        since, until = sorted(rng.sample(range(100, 115), 2))
        others = sorted(
            (each for each in reports if not since <= each.received_at < until), key=lambda each: each[2:4]
        )
        assert (
            standing_of(without_received(history_of(reports), since, until)).label
            == standing_of(others).label
        )


def test_a_nightly_repeat_does_not_make_a_history_grow():
    assert len(history_of([Report(True, None, night - 1, night) for night in range(400)])) == 5
