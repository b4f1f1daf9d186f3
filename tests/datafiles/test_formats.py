import gzip
import io
import itertools
import os
import warnings
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrant.datafiles.reading import read_table, stream_csv_body, stream_table
from calibrant.datafiles.text import find_encoding
from calibrant.errors import InputWarning, InvalidInput, TooLarge
from tests.support.encodings import NEED_NAMING, OTHER_ENCODINGS, WESTERN, table_with
from tests.support.imports import modules_loaded_by

pytestmark = pytest.mark.filterwarnings("ignore::calibrant.errors.InputWarning")

CLEAN = (
    "id,label,amount,city,seen_at\n"
    "007,1,1234.5,Zürich,2026-03-14\n"
    "a2,0,,São Paulo,2026-03-02\n"
    "NA,0,-0.25,Zürich,2026-03-03\n"
)
FRAME = pd.DataFrame(
    {
        "id": ["007", "a2", "NA"],
        "label": [1, 0, 0],
        "amount": [1234.5, None, -0.25],
        "city": ["Zürich", "São Paulo", "Zürich"],
        "seen_at": pd.to_datetime(["2026-03-14", "2026-03-02", "2026-03-03"]),
    }
)
SEMICOLONS = CLEAN.replace(",", ";")


def written(write, **options):
    buffer = io.BytesIO()
    write(buffer, **options)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def parquet(**columns):
    return written(lambda buffer: pq.write_table(pa.table(columns), buffer))


VARIANTS = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal comma": SEMICOLONS.replace("1234.5", "1.234,5").replace("-0.25", "-0,25"),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "header words": CLEAN.replace("id,label", "ID,Label").replace("seen_at", "Seen At"),
    "padding": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\na2", "\n\n   \n,,,,\na2") + ",,,,\n\n",
    "title": "Churn report, March\n\nExported by,Ann\n" + CLEAN,
    "padded title": "Churn report;;;;\n;;;;\n" + SEMICOLONS,
    "group names": "Case,,Facts,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "day first": CLEAN.replace("2026-03-14", "14/03/2026").replace("2026-03-02", "2/3/2026"),
    "decomposed accent": CLEAN.replace("Zü", "Zu\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "json array": FRAME.to_json(orient="records", date_format="iso", indent=2),
    "code fence": f"```csv\n{CLEAN}```\n",
    "parquet": written(FRAME.to_parquet),
    "reversed columns": FRAME.iloc[:, ::-1].to_csv(index=False),
    "xlsx": written(FRAME.to_excel, index=False, startrow=2, startcol=1),
    "gzipped parquet": gzip.compress(written(FRAME.to_parquet)),
}


@pytest.mark.parametrize("expect", [(), ("id", "label")])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(read, variant, expect):
    table = read(VARIANTS[variant], expect)
    assert table.ids(["id"]) == ["007", "a2", "NA"]
    assert table.labels("label", table.classes("label")).tolist() == [True, False, False]
    np.testing.assert_array_equal(table.numbers("amount"), [1234.5, np.nan, -0.25])
    assert table.text("city")[1] == "São Paulo"
    assert table.times("seen_at").tolist() == FRAME.seen_at.dt.as_unit("us").astype("int64").tolist()
    assert table.dataset_hash() == read(CLEAN).dataset_hash()


@pytest.mark.parametrize(
    ("old", "new"), [("1234.5", "1234.6"), ("007", "7"), ("São", "Sao"), ("03-14", "03-15"), ("city", "town")]
)
def test_other_data_has_another_hash(read, old, new):
    assert read(CLEAN.replace(old, new)).dataset_hash() != read(CLEAN).dataset_hash()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n ,\n", "no rows|empty"),
        ("id,label\n", "a header but no rows"),
        ("id,label\na,1\nb\n", "Row 3 has 1 cell, but the header in row 1 names 2 columns"),
        ("id,label\na,1\nb,0,5\n", "Row 3 has 3 cells"),
        ("id,label\nb,0,5\n", "Row 2 has 3 cells"),
        ("id,amount,note\na,2,x\nb,1,5,\n", "Row 3 has 4 cells"),
        ("id,label,id\na,1,b\n", "Columns 1 and 3 have the same name"),
        ("id,label\na\0,1\n", "Line 2 contains NUL"),
        ('id,label\na,1\n"b,0\nc,1\n', "Line 3 has a quote that is not closed"),
        (gzip.compress(CLEAN.encode())[:-12], "gzip file that is damaged or cut short"),
        (VARIANTS["parquet"][:-20], "Parquet file is damaged"),
        (VARIANTS["xlsx"][:-200], "no whole xlsx"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "save it as plain xlsx"),
        (bytes(range(256)) * 4, "is not text"),
        ('{"id": 1}\n{"id": 2\n', "Line 2 must be one whole JSON object"),
        ('[{"id": 1}, 2]', "one whole JSON array of objects"),
        ('{"id": "\\ud800"}', "Line 1 must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content, ["id", "label"])


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("absent", "No such file"), ("pipe", "must be a file")]:
        with pytest.raises(InvalidInput, match=message):
            read_table(tmp_path / name)


def test_rows_are_numbered_as_in_a_spreadsheet(read):
    assert read("Title\n\nid,label\na,1\n\nb,0\n").rows.tolist() == [4, 6]


def test_a_value_is_not_taken_for_the_header(read):
    table = read("name,age,status\nann,31,stay\nbob,45,churn\ncy,28,stay\n", ["churn"])
    with pytest.raises(InvalidInput, match="no column 'churn'") as caught:
        table.find("churn")
    assert caught.value.value == "name, age, status"


def test_an_exact_name_wins_and_a_doubtful_one_is_refused(read):
    table = read("Age,age\n1,2\n")
    assert table.numbers("age").tolist() == [2]
    with pytest.raises(InvalidInput, match="Several columns could be 'AGE'"):
        table.find("AGE")


def test_an_unnamed_index_is_kept(read):
    assert read(FRAME.to_csv()).columns == ("column 1", *FRAME.columns)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(saved, encoding):
    path = saved(("id,city\n" + "a,Paris\n" * 30_000 + "b,Besançon\n").encode(encoding))
    assert list(stream_table(path))[-1].text("city")[-1] == "Besançon"


def test_a_change_of_encoding_is_refused(read):
    with pytest.raises(InvalidInput, match="stops being utf-8 text"):
        read(("id,city\né,Paris\n" + "a,Paris\n" * 30_000).encode() + "b,Besançon\n".encode("cp1252"))


@pytest.mark.parametrize("text", ["Таги", "靶恭插姜", "꽹융욜", "👨‍🔧 ✅", "46 ℃, № 68", "é", "£€"])
def test_utf_8_is_never_taken_for_anything_else(read, text):
    for rows in (1, 9000):
        assert set(read("x\ty\n" + f"{text}\t1\n" * rows).text("x")) == {text}


def words_read(read, words, codec, rows, **options):
    return read(table_with(words, rows).encode(codec), **options).text("group")[: len(words)]


@pytest.mark.parametrize("name", WESTERN)
def test_windows_1252_is_read_and_named(read, name):
    for rows in (len(WESTERN[name]), 40, 3000):
        with pytest.warns(InputWarning, match="as cp1252"):
            assert words_read(read, WESTERN[name], "cp1252", rows) == WESTERN[name]


@pytest.mark.parametrize("name", OTHER_ENCODINGS)
def test_another_windows_encoding_is_read_and_named(read, name):
    encoding, words = OTHER_ENCODINGS[name]
    for rows in (len(words), 3000):
        with pytest.warns(InputWarning, match="`encoding`"):
            assert words_read(read, words, encoding, rows) == words


@pytest.mark.parametrize("name", NEED_NAMING)
def test_an_encoding_that_passes_for_another_can_be_named(read, name):
    encoding, words = NEED_NAMING[name]
    with warnings.catch_warnings(action="error", category=InputWarning):
        assert words_read(read, words, encoding, 40, encoding=encoding) == words


def test_valid_utf_8_is_never_taken_for_anything_else():
    random = np.random.default_rng(0)
    for width in (0x100, 0x800, 0xD800):
        for _ in range(50):
            word = "".join(map(chr, random.integers(0x80, width, random.integers(1, 4))))
            text = f'<meta charset="windows-1251">,{word}|~{{+AGE-\n' * random.choice([1, 2000])
            assert find_encoding(io.BytesIO(text.encode())) == "utf-8"
    # Each length cuts another character of the long word at the end of the sample.
    for padding in range(3):
        assert find_encoding(io.BytesIO(("," * padding + "語" * 30_000).encode())) == "utf-8"


def test_english_columns_do_not_outweigh_polish_ones(read):
    header = "customer,gender,partner,contract,payment method,paperless billing,city\n"
    cities = ["Łódź", "Gdańsk", "Wrocław", "Białystok"]
    rows = [f"{n},Female,Yes,Month-to-month,Electronic check,without,{cities[n % 4]}" for n in range(50)]
    assert read((header + "\n".join(rows)).encode("cp1250")).text("city")[:4] == cities


def test_most_tables_of_russian_in_capitals_are_recognised():
    words = [
        word.upper() for name in ("Russian cities", "Russian plans") for word in OTHER_ENCODINGS[name][1]
    ]
    tables = [table_with(chosen, 20).encode("cp1251") for chosen in itertools.combinations(words, 4)]
    assert sum(find_encoding(io.BytesIO(table)) == "cp1251" for table in tables) >= 0.8 * len(tables)


def test_unicode_needs_no_notice(read):
    with warnings.catch_warnings(action="error", category=InputWarning):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            assert words_read(read, ["Łódź", "Казань"], encoding, 2) == ["Łódź", "Казань"]


@pytest.mark.parametrize(
    "content",
    [
        '"score"\t"y"\n"1"\t0.8\t1\n"2"\t0.1\t0\n',
        '"score" "y"\n"1" 0.8 1\n"2" 0.1 0\n',
        '"score","y"\n"1",0.8,1\n"2",0.1,0\n',
        '"score";"y"\n"Mazda RX4";0,8;1\n"Valiant";0,1;0\n',
        "score\ty\n7\t0.8\t1\n12\t0.1\t0\n",
        "score y\n1 0.8 1\n2 0.1 0\n",
        '"","score","y"\n"1",0.8,1\n"2",0.1,0\n',
    ],
)
def test_r_writes_a_name_before_each_row(read, content):
    table = read(content, ["score", "y"])
    assert table.columns == ("column 1", "score", "y")
    assert (table.numbers("score").tolist(), table.text("y")) == ([0.8, 0.1], ["1", "0"])


def test_an_unquoted_decimal_comma_is_no_row_name(read):
    with pytest.raises(InvalidInput, match="Row 2 has 3 cells"):
        read("id,score\n1,0,8\n2,0,1\n", ["id", "score"])


def test_a_space_in_the_only_column_separates_nothing(read):
    assert read("case id\nAnn Lee\nBo Ek\n", ["case id"]).columns == ("case id",)
    assert read("case id\nAnn Lee\nBo Ek\n").columns == ("case id",)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (r'"a \"b\", c"', 'a "b", c'),
        (r'"15\""', '15"'),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"{""a"": ""\""""}"', r'{"a": "\""}'),
    ],
)
def test_a_quote_may_be_escaped_as_spark_and_r_do(read, cell, text):
    assert read(f"x,y\n{cell},1\nb,0\n").text("x") == [text, "b"]


@pytest.mark.parametrize("store_schema", [False, True])
def test_sparks_times_are_instants_of_any_year(read, store_schema):
    moments = pa.array([datetime(2026, 3, 1, 10, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)])
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    content = written(
        lambda to: pq.write_table(pa.table({"at": moments.cast("timestamp[us]")}), to, **options)
    )
    table = read(content, timezone="Asia/Tokyo")
    assert table.ids(["at"]) == ["2026-03-01 10:00:00", "9999-12-31"]
    assert table.take(np.array([0, 0])).times("at").tolist() == [1_772_359_200_000_000] * 2
    with pytest.raises(InvalidInput, match=r"Row 2.*between the years"):
        table.times("at")


def test_chunks_cover_the_file_and_report_progress(saved):
    chunks = list(stream_table(saved("id\n" + "".join(f"{n}\n" for n in range(50_000))), chunk_rows=7000))
    assert [each for chunk in chunks for each in chunk.ids(["id"])] == list(map(str, range(50_000)))
    assert max(map(len, chunks)) == 7000
    assert 0 < chunks[0].progress < chunks[-1].progress == 1


def test_a_stray_first_line_of_json_lines_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('// March\n{"id": "a", "label": 1}\n')
    with pytest.raises(InvalidInput, match="Line 1 must be one whole JSON object"):
        read_table(tmp_path / "a.jsonl")


def test_a_json_key_may_come_late(saved):
    chunks = stream_table(
        saved('{"id": 1}\n{"id": 123456789012345678901234, "treated": true}\n'), chunk_rows=1
    )
    read = [(chunk.ids(["id"]), chunk.flags("treated")) for chunk in chunks]
    assert read == [(["1"], [None]), (["123456789012345678901234"], [True])]


def test_parquet_types_read_as_their_text_would(read):
    table = read(
        parquet(
            whole=[7.0, 2.0**52],
            long=[9007199254740993, 1],
            rounded=[2.0**60, 1.0],
            money=[Decimal("1.250"), None],
            day=[date(1970, 1, 2), None],
            zoned=pa.array([datetime(1970, 1, 1, 1, tzinfo=UTC)] * 2, pa.timestamp("ns", "Asia/Tokyo")),
            plan=pa.array(["a", "b"]).dictionary_encode(),
            nested=[[1], [2]],
        ),
        decimal="comma",
    )
    assert table.ids(["whole", "long", "plan"]) == ["7:9007199254740993:a", "4503599627370496:1:b"]
    assert table.numbers("money")[0] == 1.25
    assert table.optional_times("day") == [86_400_000_000, None]
    assert table.times("zoned")[0] == 3_600_000_000
    assert len(table.dataset_hash()) == 64
    with pytest.raises(InvalidInput, match=r"Row 1, column 'rounded'.*lost digits"):
        table.ids(["rounded"])
    with pytest.raises(InvalidInput, match="Column 'nested' must hold text"):
        table.text("nested")


def test_the_sheet_with_the_columns_is_chosen(read):
    content = workbook(Notes=[["Read me"]], March=[["id", "label"], ["a", 1]])
    assert read(content, ["id", "label"]).ids(["id"]) == ["a"]


def test_two_fitting_sheets_need_a_choice(read):
    content = workbook(March=[["id"], ["a"]], April=[["id"], ["b"]])
    with pytest.raises(InvalidInput, match="`sheet`"):
        read(content, ["id"])
    assert read(content, ["id"], sheet="april").ids(["id"]) == ["b"]


def test_a_workbook_id_is_what_the_sheet_shows(read):
    book = openpyxl.Workbook()
    for row in (["id", "card"], [7, 4111111111111110]):
        book.active.append(row)
    book.active["A2"].number_format = "000"
    table = read(written(book.save))
    assert table.ids(["id"]) == ["007"]
    with pytest.raises(InvalidInput, match="lost digits"):
        table.ids(["card"])


def test_a_stored_number_is_never_read_as_thousands(read):
    with pytest.raises(InvalidInput, match=r"Row 3.*decimal comma"):
        read(workbook(Data=[["x"], ["2,5"], [1.234]])).numbers("x")


@pytest.mark.parametrize(
    "body",
    [b"id\n" + b"a\n" * 11, b"id\n" + b"\n" * 1000, b"id" + b"," * 2_000_000, str([*range(501)]).encode()],
    ids=len,
)
def test_a_body_has_limits(body):
    assert len(next(stream_csv_body(b"id\n" + b"a\n" * 10, ["id"], max_rows=10))) == 10
    with pytest.raises(TooLarge):
        next(stream_csv_body(body, ["id"], max_rows=10))


def test_reading_a_body_does_not_load_openpyxl():
    code = "from calibrant.datafiles.reading import stream_csv_body\n"
    code += "next(stream_csv_body(b'id\\na', ['id'], 1)).ids(['id'])"
    assert "openpyxl" not in modules_loaded_by(code)


def test_a_formula_that_was_never_calculated_is_not_a_gap(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "total"], ["a", None], ["b", 5]):
        book.active.append(row)
    book.active["B2"].number_format = "0.00"  # a blank that is stored, as a formula's is
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").text("total") == [None, "5"]
    book.active.append(["c", "=B3*2"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InvalidInput, match="Cell B4 has a formula"):
        read_table(tmp_path / "a.xlsx")
