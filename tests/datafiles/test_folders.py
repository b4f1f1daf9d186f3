"""Folders and globs, laid out as Spark and Hive write them."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrant.datafiles.reading import ReadOptions, read_table, stream_table
from calibrant.errors import InvalidInput


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def put(lake):
    def write(name, content=None, int96=False, **columns):
        (lake / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            pq.write_table(pa.table(columns), lake / name, use_deprecated_int96_timestamps=int96)
        else:
            (lake / name).write_text(content)

    return write


def texts(path, name):
    """Checks on the way that streaming and reading whole agree."""
    whole = read_table(path).text(name)
    chunks = stream_table(path, expect=[name], chunk_rows=2, only_expected=True)
    assert [text for chunk in chunks for text in chunk.text(name)] == whole
    return whole


def test_partitions_become_columns_with_their_values_as_written(lake):
    shops = ["007", "a/b=c", "São Paulo", "50%+", None]
    rows = pa.table({"n": range(5), "shop": shops, "_day": [date(2026, 3, n + 1) for n in range(5)]})
    pq.write_to_dataset(rows, lake, partition_cols=["_day", "shop"])
    assert (lake / "_day=2026-03-05" / "shop=__HIVE_DEFAULT_PARTITION__").is_dir()
    assert texts(lake, "shop") == shops
    pq.write_table(rows, lake.parent / "one.parquet")
    assert read_table(lake).dataset_hash() == read_table(lake.parent / "one.parquet").dataset_hash()


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*", "day=*", "*/*", "day=[12]/0*"])
def test_only_the_files_with_data_are_read_and_each_once(lake, put, pattern):
    put("day=1/000000_0", id=["a", "b"])
    put("day=1/000001_0", id=pa.array([], pa.string()))
    put("day=1/000002_0", "")
    put("day=2/000000_0", id=["c"])
    put("_temporary/0/day=3/000000_0", id=["unfinished"])
    for name in ("_SUCCESS", "_metadata", "day=1/_committed_1", "day=1/.000000_0.crc"):
        put(name, "no data")
    assert read_table(lake / pattern).ids(["day", "id"]) == ["1:a", "1:b", "2:c"]


def test_a_column_in_the_file_counts_before_its_folder(lake, put):
    put("day=1/a", day=["01"])
    assert (read_table(lake).columns, texts(lake, "day")) == (("day",), ["01"])


def test_parts_may_differ_in_columns_order_spelling_and_types(lake, put):
    put("a", id=[2**53 + 1], score=pa.array([0.1], pa.float32()), tags=[[1]])
    put("b", Score=[0.25], id=["007"], label=[True])
    assert texts(lake, "id") == ["9007199254740993", "007"]
    assert texts(lake, "label") == [None, "true"]
    assert read_table(lake).scores("score").tolist() == [0.1, 0.25]
    with pytest.raises(InvalidInput, match="'tags' must hold text"):
        read_table(lake).text("tags")


def test_int96_times_are_utc_whatever_the_other_parts_hold(lake, put):
    def hours():
        table = read_table(lake, ReadOptions(timezone="Asia/Tokyo"))
        return (table.times("at") // 3_600_000_000).tolist()

    noon = datetime(1970, 1, 1, 12, tzinfo=UTC)
    put("a", int96=True, at=[noon])
    assert hours() == [12]
    put("b", at=[noon])
    put("c", at=[noon.replace(tzinfo=None)])
    assert hours() == [12, 12, 3]


def test_a_fault_is_placed_in_its_file(lake, put):
    put("day=1/a", score=["0.1", "0.2"])
    put("day=1/b", score=pa.array([], pa.string()))
    put("day=2/a", score=["high", "0.3"])
    with pytest.raises(InvalidInput, match="In day=2/a: Row 1, column 'score'"):
        read_table(lake).scores("score")
    put("day=3/a", "PAR1 cut short")
    with pytest.raises(InvalidInput, match="In day=3/a: The Parquet file is damaged"):
        read_table(lake)


def test_a_column_that_is_not_expected_is_not_read(lake, put):
    put("a", notes=["x" * 100] * 3, id=["a", "b", "c"])
    with (lake / "a").open("r+b") as file:
        file.seek(4)
        file.write(bytes(20))
    assert next(stream_table(lake, expect=["ID"], only_expected=True)).ids(["id"]) == ["a", "b", "c"]
    with pytest.raises(InvalidInput, match="damaged"):
        read_table(lake)


def test_csv_files_are_one_table_if_they_have_one_header(lake, put):
    put("1.csv", "id,day\na,01/02/2026\n")
    put("2.csv", "Day,ID\n13/02/2026,b\n")
    put("notes.txt", "written,by\nthe,job\n")
    assert texts(lake / "*.csv", "id") == ["a", "b"]
    assert read_table(lake / "*.csv").times("day")[0] == datetime(2026, 2, 1, tzinfo=UTC).timestamp() * 1e6
    with pytest.raises(InvalidInput, match=r"In notes.txt: Its format or header differs from that of 1.csv"):
        read_table(lake)


def test_a_name_that_exists_is_no_glob(lake, put):
    for name in ("a[1]", "a1", "*", "b[1]/c"):
        put(name, id=[name])
    assert [texts(lake / name, "id") for name in ("a[1]", "*", "b[1]/*")] == [["a[1]"], ["*"], ["b[1]/c"]]


def test_a_linked_folder_is_followed(lake, put):
    put("old/a", id=["a"])
    (lake / "new").mkdir()
    (lake / "new" / "day=1").symlink_to(lake / "old")
    assert read_table(lake / "new").ids(["day", "id"]) == ["1:a"]


@pytest.mark.parametrize("pattern", ["", "data/day=1", "**/*.parquet"])
@pytest.mark.parametrize(
    ("kind", "log"),
    [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/a")],
)
def test_a_table_with_a_log_is_refused(lake, put, kind, log, pattern):
    put("data/day=1/a.parquet", id=["deleted"])
    put(log, "{}")
    with pytest.raises(InvalidInput, match=f"{kind}'s format, whose files can include replaced and deleted"):
        read_table(lake / pattern)


@pytest.mark.parametrize("pattern", ["", "*.parquet", "absent/*"])
def test_finding_no_file_is_said(lake, put, pattern):
    put("_SUCCESS", "")
    with pytest.raises(InvalidInput, match="Found no file with data"):
        read_table(lake / pattern)
