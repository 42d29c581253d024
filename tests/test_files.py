"""The file reader gives the clean file's table, or one error that names the cause."""

import csv
import gzip
import io
import random
import re
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest

from emstep.data.files import ReadOptions, read_table
from emstep.data.files.limits import LIMITS
from emstep.errors import DataError

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
CLEAN = pd.read_csv(PENGUINS).replace("Biscoe", "Île Biscoé")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read


def as_lists(frame):
    return {name: [None if pd.isna(v) else v for v in frame[name]] for name in frame}


def rows_of(frame, number="{:g}".format, gap=""):
    def cell(value):
        return value if isinstance(value, str) else gap if pd.isna(value) else number(value)

    return [list(frame), *([cell(value) for value in row] for row in frame.to_numpy())]


def joined(rows, separator=",", end="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **dialect).writerows(rows)
    return text.getvalue()


def european(value):
    return f"{value:,g}".translate(str.maketrans(",.", ".,"))


def workbook(merge=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def parquet(table):
    content = io.BytesIO()
    pyarrow.parquet.write_table(table, content)
    return content.getvalue()


FORMS = {
    "clean": lambda f: joined(rows_of(f)),
    "tabs": lambda f: joined(rows_of(f), "\t"),
    "decimal commas": lambda f: joined(rows_of(f, european), ";"),
    "quoted decimal commas": lambda f: joined(rows_of(f, european)),
    "thousands commas": lambda f: joined(rows_of(f, "{:,g}".format)),
    "thousands spaces": lambda f: joined(
        rows_of(f, lambda v: european(v).replace(".", "\u00a0")), ";"
    ),
    "windows-1252": lambda f: joined(rows_of(f)).encode("cp1252"),
    "utf-16": lambda f: joined(rows_of(f), "\t", "\r\n").encode("utf-16"),
    "byte-order mark": lambda f: joined(rows_of(f)).encode("utf-8-sig"),
    "carriage returns": lambda f: joined(rows_of(f), end="\r"),
    "doubled line ends": lambda f: joined(rows_of(f), end="\r\r\n"),
    "gzip": lambda f: gzip.compress(joined(rows_of(f)).encode()),
    "title": lambda f: "Penguins, Palmer Station\n" + joined(rows_of(f)),
    "padded title": lambda f: "Penguins,,,,,\n,,,,,\n" + joined(rows_of(f)),
    "export details": lambda f: "Rows,344\nBy,Jo\n\n" + joined(rows_of(f)),
    "stated separator": lambda f: "sep=:\n" + joined(rows_of(f), ":"),
    "empty rows": lambda f: joined(rows_of(f)).replace("\n", "\n,,,,,\n \n", 3) + ",,,,,\n\n",
    "trailing separators": lambda f: joined(rows_of(f), end=",\n"),
    "spaces": lambda f: joined([[f" {c} " for c in row] for row in rows_of(f)]),
    "spaces before quotes": lambda f: joined(rows_of(f), quoting=csv.QUOTE_ALL).replace(",", ", "),
    "row numbers": lambda f: f.to_csv(),
    "row numbers from R": lambda f: f.set_axis(f.index + 1).to_csv(index_label=False),
    "letter case": lambda f: joined(rows_of(f)).replace(",male", ",MALE", 2),
    "NA": lambda f: joined(rows_of(f, gap="NA")),
    "n/a": lambda f: joined(rows_of(f, gap="n/a")),
    "workbook": lambda f: workbook(data=[["Penguins"], [], list(f), *f.to_numpy().tolist()]),
    "workbook of text": lambda f: workbook(data=rows_of(f, gap="NA")),
    "parquet": lambda f: parquet(pa.Table.from_pandas(f, preserve_index=True)),
}


# Short and long files are split into cells by different libraries.
@pytest.mark.parametrize("rows", [25, 344])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form, rows):
    frame = read(FORMS[form](CLEAN[:rows]))
    assert as_lists(frame) == as_lists(CLEAN[:rows])
    assert list(map(str, frame.dtypes)) == 4 * ["float64"] + 2 * ["category"]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1.5,2\n3.5,4\n", {}, {"column_1": [1.5, 3.5], "column_2": [2, 4]}),
        ("7\n8\n", {}, {"column_1": [7, 8]}),
        ("NA,1\n2,3\n", {}, {"column_1": [None, 2], "column_2": [1, 3]}),
        ("1,a\n2,b\n3,a\n", {}, {"column_1": [1, 2, 3], "column_2": ["a", "b", "a"]}),
        ("1,5;2\n3,5;4\n", {}, {"column_1": [1.5, 3.5], "column_2": [2, 4]}),
        ("x\n1,5\n2\n3,25\n", {}, {"x": [1.5, 2, 3.25]}),
        ("1,5\n2,5\n", {"decimal": ","}, {"column_1": [1.5, 2.5]}),
        ("1,5\n2,6\n", {"separator": ","}, {"column_1": [1, 2], "column_2": [5, 6]}),
        ("a;b\n1,234;1\n", {"decimal": "."}, {"a": [1234], "b": [1]}),
        ("a;b\n1,234;1\n", {"decimal": ","}, {"a": [1.234], "b": [1]}),
        ("a;b\n1.234;0.5\n", {}, {"a": [1.234], "b": [0.5]}),
        ("a;b\n1.234;0,5\n", {}, {"a": [1234], "b": [0.5]}),
        ("a b\n 1  2.5\n30  4\n", {}, {"a": [1, 30], "b": [2.5, 4]}),
        ("2019,2020\n5,6\n", {"header": 1}, {"2019": [5], "2020": [6]}),
        ("Title\nx\n1\n2\n", {"header": 2}, {"x": [1, 2]}),
        ("id,1,2\n7,0.5,3\n", {}, {"id": [7], "1": [0.5], "2": [3]}),
        ("Na\n1\n2\n", {}, {"Na": [1, 2]}),
        ("pets\nNone\nCat\nNone\n", {}, {"pets": ["None", "Cat", "None"]}),
        ("region\nNA\nEU\nAS\n", {}, {"region": ["NA", "EU", "AS"]}),
        ("gene\nAA\nAa\naa\n", {}, {"gene": ["AA", "Aa", "aa"]}),
        ("allele\nA\na\nA\n", {"exact": ["allele"]}, {"allele": ["A", "a", "A"]}),
        ("n\n1\n2\n3+\n", {"text": ["n"]}, {"n": ["1", "2", "3+"]}),
        ("x\n-9.0\n?\n2\n", {"missing": ["-9", "?"]}, {"x": [None, None, 2]}),
        ("x\n+1\n−2\n", {}, {"x": [1, -2]}),
        ("a,b\n1,2\n2,oh\n3,4\n", {"columns": ["a"]}, {"a": [1, 2, 3], "b": ["2", "oh", "4"]}),
        ("a,zip\n1,007\n", {"columns": ["a"]}, {"a": [1], "zip": ["007"]}),
        ("id,x\n9007199254740993,1\n,2\n", {}, {"id": ["9007199254740993", None], "x": [1, 2]}),
        ("id,x\n1,9\nb,2\n3,3\n", {"identifiers": ["id"]}, {"id": ["1", "b", "3"], "x": [9, 2, 3]}),
        ("w,x\n9,9\n", {"missing": ["9"], "missing_in": {"w": []}}, {"w": [9], "x": [None]}),
        ("q,x\nYES,1\nNA,2\n", {"known": {"q": ["Yes", "NA"]}}, {"q": ["Yes", "NA"], "x": [1, 2]}),
        ("q\nA\na\n", {"known": {"q": ["A", "a"]}}, {"q": ["A", "a"]}),
        ("Body Mass\n1\n", {"columns": ["body_mass"]}, {"body_mass": [1]}),
        ("n\n1\n2\n\n\n3\n\n", {"series": True}, {"n": [1, 2, None, None, 3]}),
        ("a,b\n1,2\n\n3,4\n", {"series": True}, {"a": [1, 3], "b": [2, 4]}),
        ("id\n0x10\n0x1F\n", {}, {"id": ["0x10", "0x1F"]}),
        ("who,n\na,1\nb,2\nTotal,3\n", {}, {"who": ["a", "b"], "n": [1, 2]}),
        ("who,n\na,1\nb,2\nTotal,9\n", {}, {"who": ["a", "b", "Total"], "n": [1, 2, 9]}),
        ("Survey\n\nagrees\n" + 6 * "yes\nno\n", {}, {"agrees": 6 * ["yes", "no"]}),
        ("By,Jo\nOn,Monday\n\np,q\n" + 12 * "a,b\n", {}, {"p": 12 * ["a"], "q": 12 * ["b"]}),
        ("day\n4 Mar 2021\n5 Mar 2021\n", {}, {"day": ["4 Mar 2021", "5 Mar 2021"]}),
        ('Title\na,b\n1,2\n""\n3,4\n""\n""\n', {}, {"a": [1, 3], "b": [2, 4]}),
        ("a;b\n1 234,567;1\n", {}, {"a": [1234.567], "b": [1]}),
        ("x\n1\n-1e+30\n", {"missing": ["-1e30"]}, {"x": [1, None]}),
        ("a,b\n1,2\nNA,NA\n,\n", {}, {"a": [1, None], "b": [2, None]}),
        ("имя\nда\n".encode("cp1251"), {"encoding": "cp1251"}, {"имя": ["да"]}),
        ("a,b\n1,2\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, {"a": [1], "b": [2]}),
        ("°C,µg\n1,2\n".encode("cp1252"), {}, {"°C": [1], "µg": [2]}),
    ],
)
def test_small_files(read, content, options, expected):
    assert as_lists(read(content, **options)) == expected


LONG = "a,b\n" + 200 * "1,2\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("\n,,\n", {}, "empty"),
        ("a,b\n", {}, "no rows"),
        ("a,a\n1,2\n", {}, "2 columns are named 'a'"),
        ("a,b\n1,2\n\n3,oh\n4,5\n", {}, "Column 'b', line 4: 'oh' is not a number"),
        ("x\nno\n1\n2\n", {}, "Column 'x', line 2: 'no'"),
        ("x\n1\n2\n3\nlost\nlost\nlost\nlost\n", {}, "line 5: 'lost'"),
        (LONG + "\n3,None\n", {}, "Column 'b', line 203: 'None'"),
        ("x\n" + "".join(f"{n} kg\n" for n in range(20)), {}, "line 2: '0 kg' is a number with"),
        ("a;b\n1,5;1\n2,5;1\n3.5;1\n", {}, "line 4: '3.5' is not a number with the decimal mark"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "Line 3 has 3 cell(s)"),
        ("price, €;n\n1,5\n2,5;1\n3,5;2\n", {}, "Line 2 has 1 cell(s)"),
        (LONG + "3\n", {}, "Line 202 has 1 cell(s)"),
        (LONG + '3,"x\n4,5\n', {}, "Line 202 opens a quote"),
        ("1,5\n2,5\n", {}, "--decimal , for one number, or --separator ,"),
        ("x\n1,234\n5,678\n", {}, "Column 'x', line 2: in '1,234'"),
        ("a;b\n1.234;1\n", {}, "--decimal"),
        ("0,1,2\n.5,.1,.7\n", {}, "--header 1"),
        ("land,2019,2020\nPeru,5,6\n", {}, "--header 1"),
        ("oh,2.5\n1,3.5\n2,4.5\n", {}, "--header 0"),
        ("yes,no\nno,no\nyes,yes\n", {}, "--header 0"),
        ("Bob,,\nAl,1,2\nJo,4,5\n", {}, "--header 0"),
        ("Survey\n\nagrees\nyes\nno\nno\nyes\n", {}, "line 1 ('Survey')"),
        ("Survey\nagrees\n" + 6 * "yes\nno\n", {}, "line 1 ('Survey')"),
        (LONG + "0x10,3\n", {}, "line 202: '0x10' is not a number"),
        ('a,b\n1,"x"\n2,"cut sh', {}, "Line 3 opens a quote"),
        ("a,b\n" + 200 * '1,"x"\n' + '2,"cut sh', {}, "Line 202 opens a quote"),
        ("a\n1\n", {"header": 9}, "--header names line 9"),
        ("a\n1\n", {"header": -1}, "--header"),
        ("a\n1\n", {"separator": "::"}, "--separator"),
        ("a\n1\n", {"decimal": "x"}, "--decimal"),
        ("a\n1\n", {"encoding": "morse"}, "not text in morse"),
        ("a,b\n1,2\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        ('[{"a": 1}]', {}, "JSON"),
        (gzip.compress(LONG.encode())[:-9], {}, "damaged"),
        (b"PK\x03\x04 cut short", {}, "damaged"),
        (b"PAR1\x15 cut short", {}, "damaged"),
        (b"$FL2 cut short", {}, "damaged"),
        (b"<stata_dta> cut short", {}, "damaged"),
        (random.Random(0).randbytes(2000), {}, "not text"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_errors_name_the_cause(read, content, options, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(content, **options)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(DataError, match=r"absent\.csv: .*No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="folder"):
        read_table(tmp_path)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"x\n1\n2\n"))))
    assert as_lists(read_table("-")) == {"x": [1, 2]}


@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize("cell", ["one", '"two\nlines"'])
def test_the_index_holds_line_numbers(read, rows, cell):
    frame = read("Title\n\nn,word\n" + rows * "1,a\n" + f"\n2,{cell}\n3,c\n")
    assert frame.index.name == "line"
    assert list(frame.index) == [*range(4, rows + 4), rows + 5, rows + 6 + cell.count("\n")]
    assert frame["n"].dtype == np.int64


def test_notes_say_what_was_done(read):
    assert read_table(PENGUINS).attrs["notes"] == []
    notes = read("Title\n,x,y\n0,1,Yes\n1,2,yes\n2,3,yes\n").attrs["notes"]
    for note, words in zip(notes, ["title", "row numbers", "'Yes' as 'yes'"], strict=True):
        assert words in note


def test_a_large_file_keeps_a_late_change_of_type(read):
    frame = read("a,b\n" + 300_000 * "1,2\n" + "1.5,NA\n")
    assert frame.sum().tolist() == [300_001.5, 600_000]
    frame.iloc[0, 0] = 7
    assert frame.iloc[0, 0] == 7


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rows", [16_382, 40_000])
def test_a_late_first_accent(read, encoding, rows):
    frame = read(("name\n" + rows * "abc\n" + "abé\n" + 50_000 * "é\n").encode(encoding))
    assert list(frame["name"].cat.categories) == ["abc", "abé", "é"]


def test_sheets(read):
    content = workbook(first=[["a"], [1]], second=[[], [None, "b"], [None, 1 / 3]])
    with pytest.raises(DataError, match=r"'first'.*'second'.*--sheet"):
        read(content)
    with pytest.raises(DataError, match="no sheet 'third'"):
        read(content, sheet="third")
    for sheet in ("second", "3"):
        frame = read(content, sheet=sheet)
        assert as_lists(frame) == {"b": [1 / 3]}
        assert (frame.index.name, list(frame.index)) == ("row", [3])


def test_a_sheet_of_notes_is_passed_over(read):
    frame = read(workbook(notes=[["Read me"], [], ["Counted in May."]], data=[["a"], [1]]))
    assert as_lists(frame) == {"a": [1]}
    assert "'data'" in frame.attrs["notes"][0]


def test_worksheet_cells(read):
    rows = [["site", "x", "typed"], ["north", 1.234, "1,5"], [None, 2.345, "2,5"]]
    frame = read(workbook(merge="A2:A3", data=rows))
    assert as_lists(frame) == {"site": 2 * ["north"], "x": [1.234, 2.345], "typed": [1.5, 2.5]}
    with pytest.raises(DataError, match="row 3: '#DIV/0!'"):
        read(workbook(data=[["x"], [1], ["#DIV/0!"], [2]]))


def test_thousands_points_typed_beside_decimal_commas_are_not_guessed(read):
    content = workbook(data=[["bill", "mass"], ["39,1", "3.750"], ["40,25", "4.100"]])
    with pytest.raises(DataError, match="--decimal"):
        read(content)
    assert list(read(content, decimal=",")["mass"]) == [3750, 4100]


def test_a_cell_in_a_worksheets_far_corner_is_refused(read):
    rows = [["x"], [1], *(10_000 * [[]]), {"XFD": 1}]
    with pytest.raises(DataError, match="limit"):
        read(workbook(data=rows))


def test_parquet_types(read):
    table = pa.table({"n": pa.array([1, 2], "int8"), "ok": [True, None], "lists": [[1], [2]]})
    with pytest.raises(DataError, match="Column 'lists'"):
        read(parquet(table))
    frame = read(parquet(table), columns=["n", "ok"], text=["n"])
    assert as_lists(frame) == {"n": ["1", "2"], "ok": ["True", None], "lists": ["[1]", "[2]"]}


def test_a_code_is_rounded_as_its_column_was(read):
    table = pa.table({"x": pa.array([-9.99, 1.5], "float32")})
    assert as_lists(read(parquet(table), missing=["-9.99"])) == {"x": [None, 1.5]}


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_value_labels_and_missing_codes(tmp_path, kind):
    path = tmp_path / f"survey.{kind}"
    labels = {"view": {1: "Low", 2: "High", 8: "Refused"}, "age": {99: "99 or more"}}
    gap = -9 if kind == "sav" else "a"
    survey = pd.DataFrame({"view": [2, 1, 8, gap], "age": [30, 99, gap, 41]})
    codes = {name: [gap] for name in survey}
    if kind == "sav":
        pyreadstat.write_sav(survey, path, variable_value_labels=labels, missing_ranges=codes)
    else:
        pyreadstat.write_dta(survey, path, variable_value_labels=labels, missing_user_values=codes)
    frame = read_table(path)
    assert as_lists(frame) == {"view": ["High", "Low", "Refused", None], "age": [30, 99, None, 41]}
    assert list(frame["view"].cat.categories) == ["Low", "High", "Refused"]
    assert "99 or more" in frame.attrs["notes"][0]
    for code in ("8", "Refused"):
        frame = read_table(path, ReadOptions(missing=[code]))
        assert as_lists(frame)["view"] == ["High", "Low", None, None]


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("bytes", LONG),
        ("bytes", gzip.compress(LONG.encode())),
        ("columns", 101 * "1,"),
        ("cells", LONG),
        ("cells", parquet(pa.table({"a": range(200)}))),
        ("worksheet cells", workbook(data=101 * [[1]])),
        ("cells in uneven lines", LONG + " \n"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_limits(read, monkeypatch, limit, content):
    monkeypatch.setitem(LIMITS, limit, 100)
    with pytest.raises(DataError, match=f"limit of 100 {limit}"):
        read(content)
