import csv
import json
from pathlib import Path

import pandas as pd
import pytest

from calibrant import Client
from calibrant.operations.outcomes import import_file
from calibrant.operations.outcomes.record import Observation, record_outcomes
from calibrant.operations.predictions import predict_file
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import get_prediction, list_predictions
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.predictions import PredictItem
from tests.support.databases import on_both
from tests.support.estimators import customers
from tests.support.models import store_model
from tests.support.shared_data import data_file


@pytest.fixture(autouse=True)
def small_commits(monkeypatch):
    for module in (import_file, predict_file):
        monkeypatch.setattr(module, "COMMIT_ROWS", 2)


@pytest.fixture
def served(database):
    return store_model(database, classes=("churn", "stay"))


@pytest.fixture
def run(calibrant, served):
    """Runs a command on a file with this text. Returns its counts, or its error if it fails."""

    def command(name, text, *options):
        Path("in.csv").write_text(text)
        done = calibrant(name, "in.csv", "--model", "m", "--json", *options)
        assert done.returncode == (2 if done.stderr else 0)
        return done.stderr or {key: value for key, value in json.loads(done.stdout).items() if value}

    return command


@pytest.fixture
def stored(database):
    def predictions(model="m"):
        page = list_predictions(database, model, labelled=None, limit=1000, cursor=None)
        return {each.id: each for each in page.predictions}

    return predictions


def interrupt_second_call(monkeypatch, module, name):
    real, calls = getattr(module, name), []

    def interrupted(*arguments, **options):
        calls.append(None)
        if len(calls) == 2:
            raise OSError("interrupted")
        return real(*arguments, **options)

    monkeypatch.setattr(module, name, interrupted)


def rows_of(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


@on_both
def test_predict_stores_and_answers_each_row(run, stored):
    text = "Customer;Month;P;Region;When\n007;3;0,25;eu;14.03.2026\n"
    text += "7;3;0,1;;02.03.2026\nNA;3;0,9;us;02.03.2026\n"
    options = [
        "--id-column",
        "customer",
        "--id-column",
        "month",
        "--score-column",
        "p",
        "--time-column",
        "when",
    ]
    options += ["--segment-column", "region", "--out", "out.csv"]
    assert run("predict", text, *options) == {"model": "m", "version": 1, "rows": 3, "flagged": 2}
    answers = rows_of("out.csv")
    assert [(row["id"], row["probability"], row["decision"]) for row in answers] == [
        ("007:3", "0.25", "true"),
        ("7:3", "0.1", "false"),
        ("NA:3", "0.9", "true"),
    ]
    assert (stored()["007:3"].segments, stored()["7:3"].segments) == ({"region": "eu"}, {})
    assert stored()["7:3"].predicted_at.isoformat() == "2026-03-02T00:00:00+00:00"
    assert run("predict", text, *options)["replayed"] == 3
    assert rows_of("out.csv") == answers


def test_rows_without_ids_are_stored_once_despite_an_interruption(run, stored, monkeypatch):
    text = "score\n0.5\n0.5\n0.5\n"
    interrupt_second_call(monkeypatch, predict_file, "predict")
    assert "interrupted" in run("predict", text, "--out", "out.csv")
    assert (len(stored()), Path("out.csv").exists()) == (2, False)
    assert run("predict", text, "--out", "out.csv")["replayed"] == 2
    assert len(stored()) == len(rows_of("out.csv")) == 3
    assert "replayed" not in run("predict", text + "0.1\n")


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("d,high", "Row 5, column 'score': must be a number"),
        ("d,1.5", "Row 5, column 'score': must lie in [0, 1]"),
        ("d,", "Row 5, column 'score': a value is required"),
        ("a,0.9", "Rows 2 and 5 have the same id"),
        ("old,0.9", "Row 5: its id already names a prediction"),
    ],
)
def test_a_bad_last_row_stores_no_prediction(run, stored, last_row, message):
    run("predict", "id,score\nold,0.5\n")
    assert message in run("predict", f"id,score\na,0.1\nb,0.2\nc,0.3\n{last_row}\n")
    assert list(stored()) == ["old"]


def test_a_stored_id_is_a_conflict_for_another_version(run, stored, database):
    run("predict", "id,score\nold,0.5\n")
    store_model(database, classes=("churn", "stay"), threshold=0.9)
    text = "id,score\na,0.1\nb,0.2\nold,0.5\n"
    assert "Row 4: This id was already answered by version 1" in run("predict", text, "--version", 2)
    assert list(stored()) == ["old"]
    assert run("predict", text, "--version", 1)["replayed"] == 1
    assert {each.version for each in stored().values()} == {1}
    assert run("predict", text)["replayed"] == 3


@pytest.mark.parametrize("out", ["in.csv", "absent/out.csv", "out.txt"])
def test_a_bad_destination_stores_nothing(run, stored, out):
    assert "--out must" in run("predict", "score\n0.5\n", "--out", out)
    assert stored() == {}


def test_a_file_scores_as_its_rows_do_over_http_and_outlives_a_promotion(calibrant, api, stored):
    frame, labels = customers(gaps=0.1)
    frame.assign(y=labels.astype(int)).to_csv("data.csv", index=False)
    train = [
        "train",
        "data.csv",
        "--model",
        "c",
        "--target",
        "y",
        "--threshold",
        0.3,
        "--estimator",
        "logistic",
    ]
    assert calibrant(*train).returncode == 0
    assert calibrant("predict", "data.csv", "--model", "c", "--out", "out.parquet").returncode == 0
    answers = pd.read_parquet("out.parquet")
    items = [{"features": row} for row in json.loads(frame.to_json(orient="records", double_precision=15))]
    replies = api.post("/predict/batch", json={"model": "c", "items": items}).json()["predictions"]
    assert answers.probability.tolist() == pytest.approx([each["probability"] for each in replies])
    assert "y" not in stored("c")[answers.id[0]].features

    calibrant(*train, "--drop", "amount")
    assert calibrant("promote", "c", 2, "--force", "--reason", "test").returncode == 0
    again = calibrant("predict", "data.csv", "--model", "c", "--out", "out.parquet")
    assert "version 2: 300 (0 new, 300 already stored)" in again.stdout
    assert pd.read_parquet("out.parquet").equals(answers)


@on_both
def test_importing_again_changes_nothing_and_undoes_no_correction(run, stored):
    run("predict", "id,score\na,0.1\nb,0.2\n")
    text = "id,label\na,churn\nb,0\na,stay\nearly,1\nopen,\n"
    assert run("outcomes", text) == {"received": 4, "recorded": 2, "corrected": 1, "pending": 1, "skipped": 1}
    assert run("outcomes", "id,label\nb,1\n")["corrected"] == 1
    before = stored()
    for same in (text, text.replace(",", ";").replace("\n", "\r\n")):
        assert run("outcomes", same) == {"received": 4, "unchanged": 4, "already_imported": 4, "skipped": 1}
    assert stored() == before
    assert (before["a"].label, before["b"].label) == (False, True)


def test_an_interrupted_import_resumes(run, stored, monkeypatch):
    run("predict", "id,score\na,0.1\nb,0.2\nc,0.3\n")
    interrupt_second_call(monkeypatch, import_file, "record_outcomes")
    text = "id,label\na,1\nb,1\nc,1\n"
    assert "interrupted" in run("outcomes", text)
    assert run("outcomes", text) == {"received": 3, "recorded": 1, "unchanged": 2, "already_imported": 2}
    assert [len(each.outcome_history) for each in stored().values()] == [1, 1, 1]


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("a,maybe,", "Row 5, column 'label': must be 'churn' or 'stay'"),
        ("a,1,03/04/2026", "Row 5, column 'observed_at': is ambiguous"),
        ("a,1,2999-01-01", "Row 5, column 'observed_at': is more than 5 minutes in the future"),
        (",1,", "Row 5, column 'id': a value is required"),
    ],
)
def test_a_bad_last_row_stores_no_outcome(run, stored, last_row, message):
    run("predict", "id,score\na,0.1\n")
    assert message in run("outcomes", "id,label,observed_at\n" + "a,1,\n" * 3 + last_row)
    assert stored()["a"].label is None


def test_times_and_treatment_are_taken_from_the_usual_columns(run, stored):
    run("predict", "id,score\na,0.1\nb,0.2\nc,0.3\n")
    text = "id,label,Observed At,treated\na,1,2026-03-02,0\na,0,2026-03-01,0\nb,,,yes\nc,,,no\n"
    assert run("outcomes", text, "--timezone", "Asia/Tokyo")["skipped"] == 1
    a, b, c = stored().values()
    assert (a.label, a.outcome_history[-1].observed_at.isoformat()) == (True, "2026-03-01T15:00:00+00:00")
    assert (b.treated, b.label, c.outcome_history) == (True, None, [])
    assert run("outcomes", "id,treated\nb,no\n")["corrected"] == 1


def test_an_import_in_which_nothing_matches_fails_but_keeps_its_outcomes(calibrant, run, stored):
    run("predict", "id,score\n7,0.1\n")
    Path("early.csv").write_text("id,label\n007,1\n")
    for _ in range(2):
        done = calibrant("outcomes", "early.csv", "--model", "m")
        assert (done.returncode, "No id matches a stored prediction" in done.stderr) == (1, True)
    assert calibrant("outcomes", "early.csv", "--model", "m", "--allow-pending").returncode == 0
    run("predict", "id,score\n007,0.1\n")
    assert {key: each.label for key, each in stored().items()} == {"7": None, "007": True}


@on_both
def test_an_id_that_is_stored_with_its_zero_fraction_keeps_it(run, stored, database, served):
    predict(database, served, [PredictItem(id=each, score=0.5) for each in ("1.0", "1", "2")])
    assert run("predict", "id,score\n1.0,0.5\n2.0,0.5\n3.0,0.5\n")["replayed"] == 2
    assert run("outcomes", "id,label\n1.0,1\n2.0,1\n3.0,0\n")["recorded"] == 3
    assert {key: each.label for key, each in stored().items()} == {
        "1.0": True,
        "1": None,
        "2": True,
        "3": False,
    }


def test_a_legacy_encoding_is_named_beside_the_result(calibrant, served, stored):
    Path("in.csv").write_bytes("id,score,city\na,0.1,Москва\nb,0.2,Казань\n".encode("cp1251"))
    done = calibrant("predict", "in.csv", "--model", "m", "--segment-column", "city", "--json")
    assert (json.loads(done.stdout)["rows"], stored()["a"].segments) == (2, {"city": "Москва"})
    assert done.stderr.startswith("Read in.csv as cp1251.")


def test_labels_under_another_name_are_not_passed_over(run):
    assert "no column 'label'" in run("outcomes", "id,churned,treated\na,1,0\n")
    assert run("outcomes", "id,churned,treated\na,1,0\n", "--label-column", "churned")["pending"] == 1


@on_both
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_export_imports_again(calibrant, database, served, stored, name):
    ids = ["007", "7", "1e5", "NA", "=1+1", "'=1+1", "'a", " padded ", "open"]
    items = [PredictItem(id=each, score=0.5) for each in ids]
    predict(database, served, items)
    outcomes = [{"id": each, "label": n % 2, "treated": n == 2 or None} for n, each in enumerate(ids[:-1])]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, outcomes)))
    calibrant("outcomes", "in.jsonl", "--model", "m")
    assert "Predictions: 9; labelled: 8" in calibrant("export", "m", "--out", name).stdout

    before = stored()
    assert "8 unchanged" in calibrant("outcomes", name, "--model", "m").stdout
    assert stored() == before

    store_model(database, "copy", classes=("churn", "stay"))
    calibrant("predict", name, "--model", "copy")
    assert "no label: 1" in calibrant("outcomes", name, "--model", "copy").stdout
    for each in ids:
        copy, original = get_prediction(database, "copy", each), before[each]
        assert (copy.label, copy.treated, copy.predicted_at) == (
            original.label,
            original.treated,
            original.predicted_at,
        )


def test_an_old_export_does_not_mark_again_a_case_whose_mark_was_lifted(calibrant, database, served):
    predict(database, served, [PredictItem(id="a", score=0.5)])
    record_outcomes(database, served.model, [Observation("a", None, treated=True)])
    calibrant("export", "m", "--out", "old.csv")
    record_outcomes(database, served.model, [Observation("a", None, treated=False)])
    assert "1 unchanged" in calibrant("outcomes", "old.csv", "--model", "m").stdout
    assert not get_prediction(database, "m", "a").treated


def test_an_export_has_features_as_typed_columns(calibrant, database, served):
    first = {"age": 30, "Label": "=cmd", "code": 1, "vip": True}
    second = {"age": 0.5, "code": "x", "tags": ["a"]}
    items = [
        PredictItem(score=0.5, features=first, segments={"region": "eu"}),
        PredictItem(score=0.1, features=second),
    ]
    predict(database, served, items)
    calibrant("export", "m", "--out", "out.parquet")
    assert json.loads(pd.read_parquet("out.parquet").iloc[:, 9:].to_json(orient="values")) == [
        ["eu", 30.0, "=cmd", "1", True, None],
        [None, 0.5, None, "x", None, '["a"]'],
    ]
    calibrant("export", "m", "--out", "out.csv")
    assert rows_of("out.csv")[0]["features.Label"] == "'=cmd"


def test_features_past_the_limit_share_a_column(calibrant, database, served):
    predict(database, served, [PredictItem(score=0.5, features={f"f{n}": n for n in range(2001)})])
    calibrant("export", "m", "--out", "out.csv")
    assert rows_of("out.csv")[0]["others"] == '{"f2000":2000}'


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_file_with_no_rows_is_no_error(calibrant, served, name):
    assert "Predictions: 0" in calibrant("export", "m", "--out", name).stdout
    assert "received: 0" in calibrant("outcomes", name, "--model", "m").stdout
    assert "version 1: 0" in calibrant("predict", name, "--model", "m").stdout


def test_the_telco_file_trains_as_it_is(calibrant, database):
    path = data_file("Telco-Customer-Churn.csv")
    done = calibrant("train", path, "--model", "t", "--target", "Churn", "--threshold", 0.3, "--out", "fit")
    assert done.returncode == 0
    assert json.loads(Path("fit/run_metrics.json").read_text())["metrics"]["roc_auc"] >= 0.82
    kinds = {each.name: each.kind for each in load_served(database, "t").version.estimator.schema.features}
    assert kinds["TotalCharges"] == "number"
    assert "customerID" not in kinds


def test_a_csv_body_is_read_as_a_file_is(api, served):
    def post(text):
        return api.post(
            "/outcomes", content=text.encode("utf-16"), headers={"Content-Type": "text/csv"}
        ).json()

    assert post("Export\n\nID;Label\n007;1\n7;0\n1e5;1\nNA;0\n9007199254740993;1\n")["pending"] == 5
    for row, place in [("a,secret,", "label"), ("a,1,secret", "observed_at"), ("a,,", "label")]:
        problem = post(f"id,label,observed_at\n\n{row}\n")
        assert problem["detail"].startswith(f"Row 3, column {place!r}")
        assert "secret" not in str(problem)
    assert post("id,label\n" + "a,1\n" * 10_001)["code"] == "too_large"


def test_a_file_without_times_gets_one_time(run, stored):
    run("predict", "id,score\n" + "".join(f"{n},0.{n}\n" for n in range(7)))
    assert len({each.predicted_at for each in stored().values()}) == 1


def test_typed_dates_and_booleans_are_spelt_alike_from_every_source(calibrant, served, stored, serve):
    moments = pd.to_datetime(["2026-03-01 00:00", "2026-03-01 07:30"])
    client = Client(serve().url)
    for row, times in enumerate([moments[:1], moments[1:], moments[1:].tz_localize("UTC")]):
        frame = pd.DataFrame({"id": f"c{row}", "at": times, "score": 0.5, "vip": True})
        writers = {"a.csv": frame.to_csv, "a.parquet": frame.to_parquet}
        if times.tz is None:  # a workbook has no zones
            writers["a.xlsx"] = frame.to_excel
        for name, write in writers.items():
            write(name, index=False)
            options = ("--id-column", "id", "--id-column", "at", "--segment-column", "vip")
            assert calibrant("predict", name, "--model", "m", *options).returncode == 0
        client.predict_batch(frame, id_column=["id", "at"], score_column="score", segment_columns=["vip"])
    assert set(stored()) == {"c0:2026-03-01", "c1:2026-03-01 07:30:00", "c2:2026-03-01 07:30:00+00:00"}
    assert [case.segments for case in stored().values()] == [{"vip": "true"}] * 3


def test_a_folder_that_has_grown_stores_only_its_new_files(calibrant, served, stored):
    def add_day(day):
        Path(f"lake/predicted_at={day}").mkdir(parents=True)
        pd.DataFrame({"score": [0.1, 0.9]}).to_parquet(f"lake/predicted_at={day}/part-0")
        return json.loads(calibrant("predict", "lake", "--model", "m", "--json").stdout)

    assert add_day("2026-03-02")["replayed"] == 0
    assert add_day("2026-03-01")["replayed"] == 2
    assert sorted(each.predicted_at.day for each in stored().values()) == [1, 1, 2, 2]
    assert "being scored" in calibrant("predict", "lake", "--model", "m", "--out", "lake/a.csv").stderr


def test_a_glob_that_the_shell_expanded_is_explained(calibrant):
    assert "a glob in quotes" in calibrant("outcomes", "a.csv", "b.csv", "--model", "m").stderr


@on_both
def test_an_export_takes_a_half_open_window_of_prediction_time(calibrant, run, monkeypatch):
    def exported(*options):
        assert calibrant("export", "m", "--out", "out.csv", *options).returncode == 0
        return "".join(row["id"] for row in rows_of("out.csv"))

    monkeypatch.setattr("calibrant.operations.predictions.export._PAGE_ROWS", 1)
    run("predict", "id,score,predicted_at\n" + "".join(f"{day},0.5,2026-03-0{day}\n" for day in range(1, 6)))
    assert exported("--since", "2026-03-02", "--until", "2026-03-05") == "234"
    assert exported("--since", "2026-03-04T01:00+01:00") == "45"
    assert exported("--until", "2026-03-02") == "1"
    assert exported("--since", "2026-04-01") == ""
    for options in (["--since", "soon"], ["--since", "2026-03-02", "--until", "2026-03-01"]):
        refused = calibrant("export", "m", "--out", "out.csv", *options)
        assert refused.returncode == 2
        assert "since" in refused.stderr
