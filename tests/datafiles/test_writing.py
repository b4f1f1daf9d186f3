import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant.datafiles.formulas import guard, unguard
from calibrant.datafiles.reading import read_table
from calibrant.datafiles.spool import RepeatedIds
from calibrant.datafiles.writing import write_table
from calibrant.errors import InvalidInput

AWKWARD = [
    "=1+1",
    "+x",
    "-2+3",
    "@SUM(A1)",
    "'=x",
    "''=x",
    "'abc",
    "'",
    " =x",
    "a ",
    " ",
    "' a '",
    "-5",
    "1.2E+15",
    'a,"b',
    "é",
]


@settings(max_examples=500)
@given(st.text("'=-+ \ta1.", max_size=6))
def test_a_guard_survives_trimming_and_is_undone(text):
    assert unguard(guard(text).strip()) == text


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "OUT.PARQUET"])
def test_what_is_written_reads_back(tmp_path, name):
    with write_table(tmp_path / name, {"id": "text", "x": "number", "at": "time", "on": "boolean"}) as write:
        write([(text, 0.1 + 0.2, 1_772_436_600_000_001, True) for text in AWKWARD])
        write([])
        write([("last", None, None, None)])
    table = read_table(tmp_path / name)
    assert table.ids(["id"]) == [*AWKWARD, "last"]
    np.testing.assert_array_equal(table.numbers("x")[-2:], [0.1 + 0.2, np.nan])
    assert table.optional_times("at")[-2:] == [1_772_436_600_000_001, None]
    assert table.flags("on")[-2:] == [True, None]


def test_no_cell_or_header_is_a_formula(tmp_path):
    with write_table(tmp_path / "out.csv", {"=name": "text"}) as write:
        write([[text] for text in [*AWKWARD, "\t=x", "\r=x"]])
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert [cell for cell in cells if cell[0] in "=+-@\t\r "] == ["-5"]


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(ValueError, match="zip"), write_table(path, {"id": "text"}) as write:
        write([("a", "b")])
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(mode=0o600)
    with write_table(path, {"id": "text"}):
        pass
    assert (path.stat().st_mode & 0o777, path.read_text()) == (0o600, '"id"\n')


@pytest.mark.parametrize("name", ["out.xlsx", "absent/out.csv"])
def test_a_bad_destination_is_refused(tmp_path, name):
    with pytest.raises(InvalidInput, match="`out` must"), write_table(tmp_path / name, {"id": "text"}):
        pass


@pytest.mark.parametrize(("last_input", "rows"), [(-5, None), (6, (5, 70_000))])
def test_an_id_may_repeat_only_with_its_input(last_input, rows):
    with RepeatedIds() as seen:
        seen.add(list(map(str, range(70_000))), np.arange(70_000), range(0, -70_000, -1))
        seen.add(["5"], np.array([70_000]), [last_input])
        assert seen.conflicting_rows() == rows
