import pytest

from tests.support.disks import mounted_tmpfs
from tests.support.postgres import find_binaries
from tests.support.shared_data import skip_or_fail


@pytest.fixture
def postgres_installed():
    """For tests that harm their cluster, and so start one of their own."""
    if find_binaries() is None:
        skip_or_fail("PostgreSQL's initdb and pg_ctl are not installed")


@pytest.fixture(scope="module")
def small_disk():
    with mounted_tmpfs() as disk:
        if disk is None:
            skip_or_fail("this user may not mount a tmpfs")
        yield disk
