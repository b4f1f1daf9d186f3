from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.datafiles.reading import ReadOptions, read_table, stream_csv_body, stream_table
from calibrant.domain.features import Feature, FeatureSchema
from calibrant.domain.model import Classes
from calibrant.domain.times import to_micros
from calibrant.errors import InvalidInput
from tests.support.shared_data import data_file


def micros(text):
    return to_micros(datetime.fromisoformat(text))


def test_ids_stay_exact(column_of):
    ids = ["007", "7", "1e5", "NA", "9007199254740993", "7.0", "'t Hooft", "null", "-5"]
    assert column_of(ids).ids(["x"]) == ids
    assert column_of(["007"]).ids(["x", "n"]) == ["007:1"]


def test_one_code_however_late_keeps_a_whole_column_of_ids_as_text(saved):
    numbers = "id\n" + "1.0\n" * 25_000
    assert next(stream_table(saved(numbers), chunk_rows=1)).ids(["id"]) == ["1"]
    for code in ("1.1", "007", "A7"):
        assert next(stream_table(saved(numbers + code), chunk_rows=1)).ids(["id"]) == ["1.0"]


@pytest.mark.parametrize("cell", ["1.23457E+11", "1.23457e+08", "9.007199254740992e+15"])
def test_a_rounded_number_is_no_id(column_of, cell):
    with pytest.raises(InvalidInput, match=r"Row 3.*lost digits"):
        column_of(["1", cell]).ids(["x"])


def test_only_a_score_may_be_a_percentage(column_of):
    table = column_of(["84,02 %", "7%", "0,5", ""], ";")
    np.testing.assert_array_equal(table.scores("x"), [0.8402, 0.07, 0.5, np.nan])
    with pytest.raises(InvalidInput, match="no unit"):
        table.numbers("x")


def test_a_bad_required_number_is_not_told_to_be_blank(column_of):
    with pytest.raises(InvalidInput, match=r"no unit or other text\.$"):
        column_of(["high"]).scores("x", required=True)


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (Classes("F", "M"), {"f": True, "1": True, "0": False, "t": None}),
        (Classes("fraud", "legit"), {"F": None, "T": None, "Y": True, "false": False}),
        (Classes("N", "Y"), {"n": True, "y": False, "t": None}),
    ],
)
def test_a_letter_that_could_be_short_for_the_other_class_is_no_label(classes, labels):
    assert {label: classes.read(label) for label in labels} == labels


@pytest.mark.parametrize(
    ("cell", "rule"),
    [
        ("", "required"),
        ("Total", "row of totals"),
        ("..", "an id must"),
        ("a" * 129, "an id must"),
        ("9.0072E+15", "lost"),
    ],
)
def test_a_bad_id_is_refused_by_row(column_of, cell, rule):
    with pytest.raises(InvalidInput, match=f"Row 3, column 'x'.*{rule}"):
        column_of(["a", cell]).ids(["x"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", "+2", ".5", "3.", "-1.5E-2"], [1000, 2, 0.5, 3, -0.015]),
        (["1,234", "2.5", "1,23,456"], [1234, 2.5, 123456]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1\u202f234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5"], [1234.5]),
        (["(12.5)", "3-", "\u22124", "\uff11\uff12"], [-12.5, -3, -4, 12]),
        (["NA", "n/a", "NULL", "NaN", "#N/A", " ", "1"], [*[np.nan] * 6, 1]),
    ],
)
def test_numbers(column_of, cells, expected):
    np.testing.assert_array_equal(column_of(cells).numbers("x"), expected)


@given(st.lists(st.floats(-1e38, 1e38), min_size=1, max_size=8))
def test_a_float_keeps_every_bit(values):
    body = "x\n" + "\n".join(map(repr, values))
    assert next(stream_csv_body(body.encode(), ["x"], 10)).numbers("x").tolist() == values


@pytest.mark.parametrize(
    "cell", ["12x", "inf", "1e999", "1e39", "3.401e38", "true", "#DIV/0!", "1_000", "1,2,3", "2,5", "-"]
)
def test_a_bad_number_is_refused_without_repeating_it(column_of, cell):
    with pytest.raises(InvalidInput, match="Row 3, column 'x'") as caught:
        column_of(["1.5", cell]).numbers("x")
    assert caught.value.value == cell
    assert f" {cell} " not in caught.value.detail


@pytest.mark.parametrize(("cell", "separator"), [("1,234", "\t"), ("1,234", ";"), ("1.234", ";")])
def test_an_ambiguous_mark_needs_the_option(column_of, cell, separator):
    with pytest.raises(InvalidInput, match=r"ambiguous.*`decimal`"):
        column_of([cell, "12"], separator).numbers("x")
    readings = {column_of([cell], separator, decimal=mark).numbers("x")[0] for mark in ("point", "comma")}
    assert readings == {1.234, 1234}


def test_another_column_settles_the_mark(read):
    assert read("a;b\n1.234;0,5\n").numbers("a")[0] == 1234
    assert read("a;b\n1.234;0.5\n").numbers("a")[0] == 1.234


def test_a_late_row_settles_every_chunk(saved):
    path = saved("x;day\n" + "1.234;03/04/2026\n" * 25_000 + "0,5;13/04/2026\n")
    first = next(stream_table(path, chunk_rows=10))
    assert first.numbers("x")[0] == 1234
    assert first.times("day")[0] == micros("2026-04-03T00:00Z")


def test_a_later_chunk_cannot_decide_otherwise(saved):
    _, second = stream_table(saved("x;day\n0.5;13/04/2026\n0,5;04/13/2026\n"), chunk_rows=1)
    with pytest.raises(InvalidInput, match=r"Row 3.*decimal point"):
        second.numbers("x")
    with pytest.raises(InvalidInput, match=r"Row 3.*day-first"):
        second.times("day")


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2026-03-01T23:30:00-08:00", "2026-03-02T07:30Z"),
        ("2026-03-02 08:30:00+0100", "2026-03-02T07:30Z"),
        ("2026-03-02 07:30:00.123456789 UTC", "2026-03-02T07:30:00.123456Z"),
        ("2026-03-02 07:30:00+00", "2026-03-02T07:30Z"),
        ("2026-03-02 07:30", "2026-03-02T07:30Z"),
        ("2026/3/2", "2026-03-02T00:00Z"),
        ("20260302", "2026-03-02T00:00Z"),
        ("2026-03", "2026-03-01T00:00Z"),
        ("31.01.2026 7:05", "2026-01-31T07:05Z"),
        ("1/31/2026 12:05 AM", "2026-01-31T00:05Z"),
        ("1/31/2026 1:05:09 PM", "2026-01-31T13:05:09Z"),
        ("03/03/2026", "2026-03-03T00:00Z"),
        ("2-Mar-26", "2026-03-02T00:00Z"),
        ("March 2nd, 2026", "2026-03-02T00:00Z"),
        ("Mon, 02 Mar 2026 07:30:00 GMT", "2026-03-02T07:30Z"),
    ],
)
def test_times(column_of, cell, moment):
    assert column_of([cell]).times("x")[0] == micros(moment)
    among_others = column_of([cell, "1 Jan 2020", "NA"]).optional_times("x")
    assert among_others == [micros(moment), micros("2020-01-01T00:00Z"), None]


@pytest.mark.parametrize(
    ("cell", "rule"),
    [
        ("03/04/2026", "ambiguous between day-first and month-first"),
        ("26/03/14", "ambiguous"),
        ("2026-02-30", "exists"),
        ("2 Foo 2026", "exists"),
        ("46083", "serial date"),
        ("2026030210", "no whole Unix time"),
        ("1.77236E+12", "no whole Unix time"),
        ("0001-01-01", "between the years"),
        ("2026-03-02 07:30 EST", "must be a date"),
        ("", "required"),
        ("2999-01-01", "future"),
    ],
)
def test_a_bad_time_is_refused_by_row(column_of, cell, rule):
    with pytest.raises(InvalidInput, match=f"Row 3, column 'x'.*{rule}"):
        column_of(["2020-01-01", cell]).times("x", past=True)


def test_options_settle_order_and_zone(column_of):
    table = column_of(
        ["03/04/2026", "2026-07-01 12:00", "2026-07-01T12:00Z"],
        date_order="month-first",
        timezone="Europe/Paris",
    )
    assert table.times("x").tolist() == [
        *map(micros, ["2026-03-03T23:00Z", "2026-07-01T10:00Z", "2026-07-01T12:00Z"])
    ]


@pytest.mark.parametrize("cell", ["2026-03-29 02:30", "2026-10-25 02:30"])
def test_a_skipped_or_repeated_hour_is_refused(column_of, cell):
    with pytest.raises(InvalidInput, match="clocks changed"):
        column_of([cell], timezone="Europe/Paris").times("x")


@pytest.mark.parametrize("options", [{"timezone": "Mars/Base"}, {"timezone": "../x"}, {"encoding": "base64"}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(InvalidInput, match=f"`{next(iter(options))}`"):
        ReadOptions(**options)


@pytest.mark.parametrize(
    ("cells", "positive", "classes"),
    [
        (["1.0", "0.0", "0"], None, Classes("1", "0")),
        (["1.000e+00", "0.000e+00", "0E+00"], None, Classes("1", "0")),
        (["Yes", "No", "no"], None, Classes("Yes", "No")),
        (["TRUE", "FALSE", "False"], None, Classes("TRUE", "FALSE")),
        (["t", "f", "f"], None, Classes("t", "f")),
        (["Y", "N", "n"], None, Classes("Y", "N")),
        (["WAHR", "FALSCH", "FALSCH"], None, Classes("WAHR", "FALSCH")),
        (["1", "-1", "-1"], None, Classes("1", "-1")),
        (["churn", "stay", "STAY"], "Churn", Classes("churn", "stay")),
        (["0", "1", "1"], "0", Classes("0", "1")),
        (["Fraud", "None", "None"], "fraud", Classes("Fraud", "None")),
    ],
)
def test_classes(column_of, cells, positive, classes):
    found = column_of(cells).classes("x", positive)
    labels = column_of(cells).labels("x", found)
    assert (found, labels.tolist()) == (classes, [True, False, False])


@pytest.mark.parametrize(
    ("cells", "positive", "message"),
    [
        (["churn", "stay"], None, "`positive`"),
        (["T", "C"], None, "`positive`"),
        (["1", "2"], None, "`positive`"),
        (["1", "0"], "churn", "`positive`"),
        (["1", "1"], None, "both classes"),
        (["1", "0", ""], None, "Row 4.*required"),
        (["0", "0", "0.5", "0.5", "1"], None, "Row 4.*third class"),
    ],
)
def test_doubtful_classes_are_refused(column_of, cells, positive, message):
    with pytest.raises(InvalidInput, match=message):
        column_of(cells).classes("x", positive)


def test_labels_follow_the_models_classes(column_of):
    table = column_of(["CHURN", "no", "1,0", "", "N/A"])
    assert table.optional_labels("x", Classes("churn", "stay")) == [True, False, True, None, None]
    with pytest.raises(InvalidInput, match=r"Row 5.*required"):
        table.labels("x", Classes("churn", "stay"))
    with pytest.raises(InvalidInput, match=r"Row 2.*must be '0' or '1'"):
        column_of(["true"]).labels("x", Classes("0", "1"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["US", "NA", ""], ["US", "NA", None]),
        (["02134", "10001"], ["02134", "10001"]),
        (["12345678901234567890"], ["12345678901234567890"]),
        (["007", "7", "8"], ["007", "7", "8"]),
        (["007", "7", "8"] * 2, ["007", "7", "8"] * 2),
        (["TRUE", "False"], ["true", "false"]),
        (["Paris", "paris", "Paris"], ["Paris"] * 3),
        (["Sa\u0303o Paulo", "Sa\u0303o Paulo", "SÃO PAULO"], ["São Paulo"] * 3),
        (["m", "M", "aB3", "Ab3"], ["m", "M", "aB3", "Ab3"]),
        (["36 months", "60 months"], ["36 months", "60 months"]),
    ],
)
def test_inferred_categories(column_of, cells, expected):
    column = column_of(cells).infer_frame(["x"])["x"]
    assert (column.dtype, column.tolist()) == (object, expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "12x", "4"], "Row 4.*not a number"),
        (["007", "12", "13", "14.5", "x"], "Row 6.*not a number"),
        (["5", "12", "007", "5"], "Row 4.*leading zero"),
        ([*["unknown"] * 30, *map(str, range(20))], "Row 2.*not a number"),
        ([f"{n} kg" for n in range(20)], "Row 2.*unit"),
        ([f"${n}.50" for n in range(20)], "Row 2.*unit"),
    ],
)
def test_a_column_is_never_retyped_in_silence(column_of, cells, message):
    with pytest.raises(InvalidInput, match=message):
        column_of(cells).infer_frame(["x"])
    assert column_of(cells, categories=("X",)).infer_frame(["x"])["x"].tolist() == cells


def test_a_schema_decides_kinds_and_spellings(read):
    schema = FeatureSchema(
        (Feature("zip", "category", ("7",)), Feature("Plan", "category", ("Pro",)), Feature("n", "number"))
    )
    frame = read("n,plan,zip\n007,PRO,7.0\n,team,\n").frame(schema)
    assert frame.to_dict("list") == {
        "zip": ["7", None],
        "Plan": ["Pro", "team"],
        "n": [7, pytest.approx(np.nan, nan_ok=True)],
    }


@pytest.mark.parametrize(
    ("feature", "cell"),
    [
        (Feature("x", "number", accepts_gaps=False), "NA"),
        (Feature("x", "category", ("1",), accepts_gaps=False), ""),
        (Feature("x", "category", ("1",), accepts_unseen=False), "2"),
    ],
)
def test_what_the_estimator_would_fail_on_is_refused(column_of, feature, cell):
    with pytest.raises(InvalidInput, match="Row 3, column 'x'"):
        column_of(["1", cell]).frame(FeatureSchema((feature,)))


def test_telco_total_charges_is_numeric():
    table = read_table(data_file("Telco-Customer-Churn.csv"))
    charges = table.infer_frame(["TotalCharges"])["TotalCharges"]
    assert (charges.dtype, len(charges), charges.isna().sum()) == (np.float64, 7043, 11)
