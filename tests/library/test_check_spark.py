"""`calibrant.check` on a real Spark. Each query takes a while, so these cases are few."""

import json
import shutil
import subprocess
import sys
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrant import check
from tests.support import checks
from tests.support.checks import CASES, NAMES
from tests.support.shared_data import skip_or_fail

pytestmark = pytest.mark.xdist_group("spark")

RANKED = ("/metrics/roc_auc", "/metrics/average_precision", "/decomposition")


@pytest.fixture
def frame_of(spark, tmp_path):
    """Goes through Parquet, which keeps a time's lack of a zone. The session's own zone is far from UTC."""

    def read(columns):
        path = tmp_path / f"{uuid.uuid4()}.parquet"
        pq.write_table(pa.table(columns), path)
        return spark.read.parquet(str(path))

    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Pacific/Auckland")
    yield read
    spark.conf.set("spark.sql.session.timeZone", before)


@pytest.mark.parametrize("case", ["weighted", "many with gaps in their ids"])
def test_spark_gives_the_report_of_pandas(frame_of, case):
    make, options, _ = CASES[case]
    rows = make()
    expected = check(rows, **NAMES, **options).model_dump(mode="json")
    checks.assert_alike(check(frame_of(rows), **NAMES, **options), expected)


@pytest.mark.parametrize("times", ["naive", "local dates", "text"])
def test_the_sessions_zone_changes_no_day(frame_of, times):
    checks.assert_days(frame_of, *checks.TIMES[times])


def test_float32_scores_and_awkward_names_are_read_as_elsewhere(frame_of):
    checks.assert_edges(frame_of, checks.SCORES[1])
    checks.assert_names(frame_of)


def test_bad_input_is_refused_as_elsewhere(frame_of):
    for refusal in checks.REFUSALS[:5:2]:
        checks.assert_refused(frame_of, *refusal)


def test_two_executors_give_the_report_of_pandas(tmp_path):
    if shutil.which("java") is None:
        skip_or_fail("Java is not installed, and PySpark needs it")
    rows = checks.with_times(checks.scored(51_000))  # just too many to leave the engine
    rows["at"] = rows["at"].dt.as_unit("us")
    for half in (0, 1):
        rows[half::2].to_parquet(tmp_path / f"{half}.parquet", index=False)
    program = """
import sys, calibrant
from tests.support.spark import spark_session
spark = spark_session("local-cluster[2,1,1024]")
frame = spark.read.parquet(sys.argv[1])
assert frame._jdf.rdd().getNumPartitions() == 2
print(calibrant.check(frame, score="p", target="y", time="at").model_dump_json())
assert spark._jsc.sc().getExecutorMemoryStatus().size() == 3  # the driver is one
spark.stop()
"""
    command = [sys.executable, "-c", program, tmp_path]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=900).stdout)
    expected = check(rows, **NAMES, time="at")
    checks.assert_alike(expected, found, but=RANKED)
    assert found["metrics"]["roc_auc"] == pytest.approx(expected.metrics.roc_auc, abs=1e-4)
