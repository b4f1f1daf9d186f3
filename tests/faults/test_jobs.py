"""A few of the trials of benchmarks/faults.py: each kind of fault, and each kind of long job."""

import pytest

from tests.support.fault_trials import Kind, Trials
from tests.support.postgres import Cluster, find_binaries
from tests.support.shared_data import skip_or_fail


@pytest.fixture(scope="module")
def trials(small_disk):
    if find_binaries() is None:
        skip_or_fail("PostgreSQL's initdb and pg_ctl are not installed")
    with Cluster(parent=small_disk, small=True) as cluster:
        yield Trials(small_disk, cluster)


@pytest.mark.parametrize(
    "kind",
    [
        Kind("sqlite", "kill", "copy"),
        Kind("sqlite", "kill", "migrate"),
        Kind("sqlite", "kill", "backfill"),
        Kind("sqlite", "full disk", "undo outcomes"),
        Kind("postgresql", "cut", "prune"),
        Kind("postgresql", "restart", "undo predictions"),
    ],
    ids=" ".join,
)
def test_a_fault_during_a_job_loses_and_doubles_nothing(trials, kind):
    assert trials.run(kind, seed=1).job_stopped
