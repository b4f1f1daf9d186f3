import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import log_loss

from calibrant.analysis.gate.segments import compare_segments
from calibrant.analysis.health.assessment import UsableLabels
from calibrant.analysis.tracking.versions import with_correction
from calibrant.domain.calibrator import Calibrator
from calibrant.domain.correction import Correction
from calibrant.domain.rows import ScoredRows
from calibrant.domain.segment_offsets import SegmentOffsets, digest_of_tag
from calibrant.domain.threshold import ThresholdRule
from calibrant.domain.times import DAY
from calibrant.errors import CalibrantError
from calibrant.operations.monitoring.reports import read_segments
from calibrant.operations.predictions.predict import predict
from calibrant.operations.predictions.stored import erase_prediction, get_prediction
from calibrant.operations.registry.describe import describe_version
from calibrant.operations.registry.options import gate_limits
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.recalibrate import _start, recalibrate
from calibrant.operations.registry.serving import load_served
from calibrant.operations.registry.threshold import change_threshold
from calibrant.schemas.models import RecalibrateRequest
from calibrant.schemas.predictions import PredictItem
from calibrant.schemas.windows import WindowQuery
from calibrant.settings import Settings
from tests.support.databases import on_both
from tests.support.fits import (
    TESTER,
    register_rows,
    scored_rows,
    serve_subscribers,
    subscribers,
    train_subscribers,
)
from tests.support.models import store_model, store_shadow
from tests.support.planted import REGIONS, draw_cases
from tests.support.tagged import send_cases
from tests.support.traffic import day

WRONG = "region-3"
FOURFOLD = Calibrator("sigmoid", by_segment=SegmentOffsets("region", {digest_of_tag("region=eu"): np.log(4)}))


def refit(database, **request):
    return recalibrate(database, "m", RecalibrateRequest(**request), Settings(), "tester")


def error_of(cases, odds):
    return np.log(odds) * (cases.values["region"] == WRONG)


def with_wrong_segment(database, rows, odds, **options):
    register_rows(database, scored_rows(20_000))
    cases = draw_cases(0, rows, 10)
    cases.values["country"] = np.where(cases.values["region"] == WRONG, "de", "fr")
    return cases, send_cases(database, cases, error_of(cases, odds), **options)


def served_for(database, cases, number=None):
    tags = [{"region": each} for each in cases.values["region"]]
    return load_served(database, "m", number).version.calibrator(cases.probability, tags)


def drifting(database):
    found = read_segments(database, WindowQuery()).segments
    return {each.segment for each in found if each.status == "drift"}


def checks(gate):
    return {check.name: check for check in gate.checks}


def test_one_wrong_segment_of_eight_is_repaired_and_the_others_stay(database):
    with_wrong_segment(database, 20_000, 3, tags=["region", "country"])
    assert drifting(database) == {f"region={WRONG}", "country=de"}

    candidate = refit(database, by="region", promote=True)

    assert (candidate.promoted, checks(candidate.gate)["segments"].status) == (True, "passed")
    fresh = draw_cases(9, 50_000)
    truth, before, after = fresh.truth(error_of(fresh, 3)), *(served_for(database, fresh, n) for n in (1, 2))
    old, new, best = (
        log_loss(np.repeat([1, 0], len(p)), np.tile(p, 2), sample_weight=np.append(truth, 1 - truth))
        for p in (before, after, truth)
    )
    assert (old - new) / (old - best) > 0.9
    for region in set(REGIONS) - {WRONG}:
        moved = (logit(after) - logit(before))[fresh.values["region"] == region]
        assert abs(moved.mean()) < np.log(1.1)
    assert candidate.by_segment.odds_ratios[WRONG] == pytest.approx(3, rel=0.2)
    assert drifting(database) == set()


def test_later_versions_keep_the_offsets_and_hold_a_cap_with_them(database):
    cases, _ = with_wrong_segment(database, 4000, 8)
    refit(database, by="region", calibration="isotonic")
    assert promote(database, "m", 2, TESTER, Settings()).active_version == 2

    capped = change_threshold(database, "m", ThresholdRule(max_flag_rate=0.1), TESTER, Settings())

    flagged = served_for(database, cases, capped.version) >= capped.threshold
    assert [capped.workload.flag_rate, flagged.mean()] == pytest.approx([0.1, 0.1], abs=0.01)
    assert refit(database).by_segment.odds_ratios[WRONG] == pytest.approx(8, rel=0.3)
    dropped = refit(database, overall=True)
    assert dropped.by_segment is None
    assert checks(dropped.gate)["segments"].z > 2


@on_both
def test_the_fit_starts_where_the_segments_drift_did(database):
    register_rows(database, scored_rows(20_000))
    cases = draw_cases(3, 6000, 20)
    send_cases(database, cases, error_of(cases, 6) * (cases.days >= 10))
    assert refit(database, by="region").by_segment.odds_ratios[WRONG] == pytest.approx(6, rel=0.3)


def test_a_file_for_the_gate_needs_the_tag(database, calibrant):
    with_wrong_segment(database, 4000, 8)
    refit(database, by="region")
    cases = draw_cases(5, 4000)
    frame = pd.DataFrame({"score": cases.probability, "label": cases.labels().astype(int)})
    frame.to_csv("untagged.csv", index=False)
    frame["segments.region"] = cases.values["region"]
    frame.to_csv("sound.csv", index=False)
    frame.assign(label=cases.labels(error_of(cases, 8)).astype(int)).to_csv("wrong.csv", index=False)

    untagged, sound, wrong = (
        calibrant("promote", "m", 2, "--data", f"{name}.csv") for name in ("untagged", "sound", "wrong")
    )

    assert (untagged.returncode, sound.returncode, wrong.returncode) == (2, 1, 0)
    assert "'region'" in untagged.stderr
    assert f"Segments: Worse by more than 2% in region={WRONG}." in sound.stdout


def test_the_gate_refuses_a_loss_in_one_segment_but_not_luck_in_small_ones():
    cases, limits = draw_cases(4, 8000), gate_limits(Settings())

    def status(values, moved):
        tags = np.array([json.dumps({"k": str(each)}) for each in values], object)
        rows = ScoredRows(cases.labels(), cases.probability, cases.probability, segments=tags)
        return compare_segments(cases.probability, cases.truth(moved), rows, None, ["k"], limits).status

    assert status(cases.values["region"], error_of(cases, 2.5)) == "failed"
    assert status(np.arange(8000) % 250, 0.15) == "passed"


def test_the_tag_is_applied_in_serving_retries_files_and_the_shadow(database, calibrant):
    served = store_model(database, calibrator=FOURFOLD)
    tags = [{"region": "eu"}, {"region": "us"}, {"shop": "eu"}, None]
    items = [PredictItem(id=n, score=0.2, segments=each) for n, each in enumerate(tags)]
    for _ in range(2):
        answers = predict(database, served, items)
        assert [each["probability"] for each in answers] == pytest.approx([0.5, 0.2, 0.2, 0.2])
        assert [each["decision"] for each in answers] == [True, False, False, False]

    Path("tagged.csv").write_text("id,score,Region\na,0.2,eu\nb,0.2,\n")
    Path("untagged.csv").write_text("id,score\nc,0.2\n")
    calibrant("predict", "tagged.csv", "--model", "m", "--out", "out.csv")
    assert pd.read_csv("out.csv").probability.tolist() == pytest.approx([0.5, 0.2])
    assert "no correction" in calibrant("predict", "untagged.csv", "--model", "m").stderr

    store_model(database, "other")
    shadowed = store_shadow(database, "other", calibrator=FOURFOLD, scores_of=1)
    predict(database, shadowed, items)
    assert get_prediction(database, "other", "0").shadow.probability == pytest.approx(0.5)


def test_tracking_corrects_on_top_of_the_offsets(database):
    active = store_model(database, calibrator=FOURFOLD).version
    tracked = with_correction(active, Correction(level=np.log(3)), None).calibrator
    assert tracked(np.full(2, 0.2), [{"region": "eu"}, None]) == pytest.approx([3 / 4, 3 / 7])


def test_the_routes_take_the_tag(database, api):
    with_wrong_segment(database, 4000, 8)
    candidate = api.post("/models/m/recalibrate", json={"by": "region"}).json()
    assert next(iter(candidate["by_segment"]["odds_ratios"])) == WRONG
    cases = draw_cases(5, 2000)
    columns = cases.probability.tolist(), cases.labels(error_of(cases, 8)).tolist(), cases.values["region"]
    rows = [
        {"score": score, "baseline_score": score, "label": int(label), "segments": {"region": region}}
        for score, label, region in zip(*columns, strict=True)
    ]
    untagged = api.post("/models/m/promote", json={"version": 2, "rows": [rows[0] | {"segments": {}}]})
    assert (untagged.status_code, untagged.json()["code"]) == (422, "segments_needed")
    assert api.post("/models/m/promote", json={"version": 2, "rows": rows}).json()["active_version"] == 2
    answer = api.post("/predict", json={"score": 0.1, "segments": {"region": WRONG}}).json()
    assert answer["probability"] == pytest.approx(8 / 17, abs=0.08)


def test_an_erased_tag_is_left_nowhere_in_the_database(database, database_url):
    register_rows(database, scored_rows(20_000))
    cases, name = draw_cases(6, 2500, 5), "ada@example.org"
    cases.values["region"][:] = "eu"
    cases.values["region"][::20] = name
    ids = send_cases(database, cases, 4.0 * (cases.values["region"] == name))
    assert refit(database, by="region", promote=True).promoted
    assert name in checks(refit(database, overall=True).gate)["segments"].detail
    assert list(describe_version(database, "m", 2).by_segment.odds_ratios) == [name]

    for case_id in ids[::20]:
        erase_prediction(database, "m", case_id)

    described = describe_version(database, "m", 2).by_segment
    assert (described.odds_ratios, described.unnamed) == ({}, 1)
    assert name.encode() not in Path(database_url.removeprefix("sqlite:///")).read_bytes()


def test_a_request_that_cannot_work_is_refused_and_stores_nothing(database):
    with_wrong_segment(database, 2000, 3)
    refused = {
        "No labelled case in the window has the tag": {"by": "Region"},
        "move the level": {"by": "region", "calibration": "temperature"},
        "not both": {"by": "region", "overall": True},
    }
    for message, request in refused.items():
        with pytest.raises(CalibrantError, match=message):
            refit(database, **request)
    assert load_served(database, "m").model.latest_version == 1


def test_inputs_that_break_together_lengthen_the_window_once():
    usable = UsableLabels(100 * DAY, None, (), (True, True), 1.0)
    broken = usable.without(((80 * DAY, 90 * DAY), (80 * DAY, 90 * DAY), (85 * DAY, 95 * DAY)))
    assert _start(RecalibrateRequest(window="30d"), broken, 100 * DAY)[0] == 55 * DAY


def test_a_broken_input_teaches_nothing_and_holds_promotion_until_it_is_mended(database):
    train_subscribers(database, subscribers(4000), rule=ThresholdRule(max_flag_rate=0.2))

    def serve(days, factor):
        for number in days:
            frame = subscribers(500, seed=number + 1)
            serve_subscribers(database, frame.assign(age=frame.age * factor), day(number))

    serve(range(4), 1)
    serve(range(4, 8), 12)

    held = refit(database, promote=True)

    assert (held.promoted, held.gate.verdict) == (False, "no_verdict")
    assert "'age' is broken" in held.gate.summary
    assert held.fit.data.rows + held.gate.rows == 2000
    assert held.threshold == pytest.approx(held.previous_threshold, abs=0.08)
    assert promote(database, "m", 2, TESTER, Settings()).active_version == 1
    with pytest.raises(CalibrantError, match="broken input"):
        refit(database, since=day(4))
    serve(range(8, 10), 1)
    mended = promote(database, "m", 2, TESTER, Settings())
    assert (mended.active_version, mended.gate.rows) == (2, held.gate.rows + 1000)
