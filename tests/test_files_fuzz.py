"""However a table is spelt or damaged, the reader gives that table or one DataError."""

import csv
import datetime
import gzip
import io
import random
import re
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import pandas as pd
import pyreadstat
import pytest
from fuzzing import seeded
from hypothesis import assume, given, note
from hypothesis import strategies as st
from test_files import CLEAN, FORMS, as_lists, workbook

from emstep.data.files import ReadOptions, delimited, read_file, read_table, writing
from emstep.errors import DataError

NAMES = ["age", "body mass", "Höhe", "price, €", "q1", "a;b", "Na", "x.1", 'the "best"', "%"]
WORDS = ["yes", "no", "None", "a, b", "c;d", 'say "e"', "two\nlines", "größe", "½ €", "x y", "-"]
TITLES = [
    [["Spring survey"]],
    [["Spring survey"], []],
    [["Counts, by site"], ["Made in 2021"], []],
    [["Source", "Jo"], ["Rows", "12"], []],
    [["# exported 2021-03-04"], ["# by Jo"]],
]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y", "%Y-%m-%d %H:%M"]


def read(content, reader=read_table, **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").write_bytes(content)
        return reader(Path(folder, "data"), ReadOptions(**options))


def outcome(content, **options):
    """Return the table as lists, or the error's message."""
    try:
        return as_lists(read(content, **options))
    except DataError as error:
        return str(error).partition("data: ")[2]


def column(kind, n, rng):
    day, style = datetime.date(2021, 1, 1), rng.choice(DATES)
    words = rng.sample(WORDS, rng.randint(2, 4))
    draw = {
        "small": lambda: rng.randrange(-9, 50),
        "large": lambda: rng.randrange(10 ** rng.randint(3, 8)),
        "thousands": lambda: rng.randrange(1000, 9999),
        "real": lambda: round(rng.gauss(0, 2000), 2),
        "three places": lambda: rng.randrange(1001, 9_999_999 if n % 2 else 9999, 2) / 1000,
        "tiny": lambda: float(f"{rng.gauss(0, 1e-7):.2g}"),
        "word": lambda: rng.choice(words),
        "date": lambda: (day + datetime.timedelta(rng.randrange(400))).strftime(style),
    }[kind]
    return [draw() for _ in range(n)]


@st.composite
def tables(draw):
    """A table as lists. Short and long ones are split into cells by different libraries."""
    kinds = ["small", "large", "thousands", "real", "three places", "tiny", "word", "date"]
    kinds = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=4))
    n, rng = draw(st.sampled_from([3, 12, 40, 105, 130])), random.Random(draw(st.integers(0, 999)))
    names = rng.sample(NAMES, len(kinds))
    table = {name: column(kind, n, rng) for name, kind in zip(names, kinds, strict=True)}
    for name in names[1:] if draw(st.booleans()) else ():
        for at in rng.sample(range(n), n // 3):
            table[name][at] = None
    return table


@dataclass(frozen=True)
class Spelling:
    separator: str = ","
    decimal: str = "."
    grouper: str = ""
    gap: str = ""
    end: str = "\n"
    quoting: int = csv.QUOTE_MINIMAL
    encoding: str = "utf-8"
    title: int | None = None
    is_padded: bool = False
    has_spaces: bool = False
    has_trailing_separator: bool = False
    has_empty_rows: bool = False
    has_capitals: bool = False
    has_last_end: bool = True

    def cell(self, value):
        if value is None or isinstance(value, str):
            return self.gap if value is None else value
        return f"{value:,}".translate({ord(","): self.grouper, ord("."): self.decimal})

    def rows(self, table):
        body = [list(map(self.cell, row)) for row in zip(*table.values(), strict=True)]
        for at, values in enumerate(table.values()):
            if self.has_capitals and values[-1] in WORDS and values.count(values[-1]) > 2:
                body[-1][at] = values[-1].upper()
        title = [] if self.title is None else TITLES[self.title]
        if self.has_empty_rows:
            body = [*body[:2], [], *body[2:], [], []]
        rows = [*title, list(table), *body]
        width = max(map(len, rows)) if self.is_padded else 0
        return [row + [""] * (width - len(row)) for row in rows]

    def text(self, table):
        text, space = io.StringIO(), " " * self.has_spaces
        writer = csv.writer(text, delimiter=self.separator, quoting=self.quoting)
        for row in self.rows(table):
            cells = [f"{space}{cell}{space}" for cell in row]
            writer.writerow(cells + [""] * self.has_trailing_separator)
        lines = text.getvalue().replace("\r\n", self.end)
        return lines if self.has_last_end else lines.removesuffix(self.end)

    def saved(self, table):
        note(repr(text := self.text(table))[:600])
        return text.encode(self.encoding)


def sometimes(usual, *others):
    return st.sampled_from([usual] * (len(others) + 1) + list(others))


SPELLINGS = st.builds(
    Spelling,
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    grouper=sometimes("", ",", ".", " ", "\u00a0", "'"),
    gap=sometimes("", "NA", "n/a", "#N/A", "NaN", "NULL"),
    end=sometimes("\n", "\r\n", "\r", "\r\r\n"),
    quoting=sometimes(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    encoding=sometimes("utf-8", "utf-8-sig", "utf-16", "cp1252"),
    title=sometimes(None, *range(len(TITLES))),
    is_padded=st.booleans(),
    has_spaces=sometimes(False, True),
    has_trailing_separator=sometimes(False, True),
    has_empty_rows=sometimes(False, True),
    has_capitals=sometimes(False, True),
    has_last_end=sometimes(True, False),
).filter(lambda spelling: spelling.grouper != spelling.decimal)


def with_decimals(table):
    """Add a first column that shows the decimal mark, and where the numbers start."""
    return {"weight": [at + 0.5 for at, _ in enumerate(next(iter(table.values())))], **table}


def spells_another_table(table, spelling):
    """Whether the same bytes are how another table is usually written, so no reader can tell."""
    numbers = [v for values in table.values() for v in values if isinstance(v, (int, float))]
    cells = set(map(spelling.cell, numbers))
    # 1.234 is a decimal, and 1,234 thousands between commas, unless some cell shows otherwise.
    marked = [cell for cell in cells if "." in cell or "," in cell]
    is_unusual = spelling.grouper == "." or spelling.decimal == ","
    if is_unusual and marked and all(re.fullmatch(r"-?[1-9]\d?\d?[.,]\d{3}", c) for c in marked):
        return True
    if len(table) == 1 and "price, €" in table and spelling.separator != ",":
        return True  # Its commas are not in quotes.
    if numbers:  # If a title passes for the names, the name Na is an empty cell.
        return spelling.title is not None and "Na" in table
    # Text that never repeats does not show where the names end.
    is_varied = any(len(values) < 12 or values[0] not in WORDS for values in table.values())
    return spelling.title is not None and is_varied


@seeded(150)
@given(tables(), SPELLINGS)
def test_any_spelling_gives_the_table_or_asks_for_an_option(table, spelling):
    assume(not spells_another_table(table, spelling))
    found = outcome(spelling.saved(table))
    assert found == table or (isinstance(found, str) and "--" in found)


@seeded(50)
@given(tables(), SPELLINGS)
def test_the_options_settle_any_spelling(table, spelling):
    header = 1 if spelling.title is None else len(TITLES[spelling.title]) + 1
    header = 2 * header - 1 if spelling.end == "\r\r\n" else header
    options = {"separator": spelling.separator, "decimal": spelling.decimal, "header": header}
    assert outcome(spelling.saved(table), **options) == table


@seeded(50)
@given(tables(), SPELLINGS)
def test_an_ordinary_file_needs_no_option(table, spelling):
    table = with_decimals(table)
    assert outcome(spelling.saved(table)) == table


@seeded(15)
@given(tables(), SPELLINGS, st.booleans())
def test_a_worksheet_gives_the_table_or_asks_for_an_option(table, spelling, is_typed):
    assume(not spells_another_table(table, spelling))
    title = [] if spelling.title is None else TITLES[spelling.title]
    rows = [*title, list(table), *zip(*table.values(), strict=True)]
    found = outcome(workbook(data=spelling.rows(table) if is_typed else rows))
    assert found == table or (isinstance(found, str) and "--" in found)


@seeded(30)
@given(tables(), SPELLINGS, st.data())
def test_a_ragged_row_is_refused(table, spelling, data):
    assume(len(table) > 1 and spelling.title is None and not spelling.has_empty_rows)
    rows = spelling.rows(table)
    at = data.draw(st.integers(1, len(rows) - 1))
    rows[at] = data.draw(st.sampled_from([rows[at][:-1], [*rows[at], "7"]]))
    text = io.StringIO()
    csv.writer(text, delimiter=spelling.separator).writerows(rows)
    note(repr(text.getvalue())[:600])
    assert isinstance(outcome(text.getvalue().encode()), str)


@seeded(30)
@given(tables(), SPELLINGS, st.floats(0.7, 1))
def test_a_cut_file_keeps_its_whole_rows_or_is_refused(table, spelling, share):
    table = with_decimals(table)
    assume(len(table["weight"]) > 12 and spelling.encoding != "utf-8")
    content = spelling.saved(table)
    if isinstance(found := outcome(content[: int(share * len(content))]), dict):
        n = len(found["weight"]) - 1  # Nothing shows that the last cell was longer.
        assert [values[:n] for values in found.values()] == [v[:n] for v in table.values()]


SCRAPS = [b'"', b",", b";", b"\n", b"\r", b" ", b"\t", b"\0", b"\xff", b"1", b".", b"a", b' "', b""]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 50, 10**6]), st.sampled_from(SCRAPS)),
    min_size=1,
    max_size=3,
)


def damaged(content, edits):
    for share, length, scrap in edits:
        at = int(share * len(content))
        content = content[:at] + scrap + content[at + length :]
    return content


@seeded(50)
@given(tables(), SPELLINGS, EDITS)
def test_arrow_splits_a_damaged_file_as_python_does(table, spelling, edits):
    table = {name: values * (150 // len(values) + 1) for name, values in table.items()}
    content = damaged(spelling.saved(table), edits)
    with mock.patch.object(delimited, "_split_quickly", return_value=None):
        expected = outcome(content)
    assert outcome(content) == expected


@cache
def whole_file(form):
    if form in FORMS:
        return FORMS[form](CLEAN[:110])
    with tempfile.TemporaryDirectory() as folder:
        getattr(pyreadstat, f"write_{form}")(CLEAN[:110], Path(folder, "data"))
        return Path(folder, "data").read_bytes()


@pytest.mark.parametrize("form", ["gzip", "workbook", "parquet", "sav", "dta"])
@seeded(15)
@given(edits=EDITS)
def test_a_damaged_binary_file_gives_a_table_or_a_data_error(form, edits):
    found = outcome(damaged(whole_file(form), edits))
    if form in ("gzip", "workbook") and isinstance(found, dict) and len(found) > 1:
        assert found == as_lists(CLEAN[:110])  # These have checksums.


@seeded(100)
@given(st.binary(max_size=60) | st.lists(st.sampled_from(SCRAPS), max_size=30).map(b"".join))
def test_any_bytes_give_a_table_or_a_data_error(content):
    for form in content, gzip.compress(content):
        found = outcome(form)
        assert found
        assert isinstance(found, str) or all(found.values())


@seeded(15)
@given(tables(), SPELLINGS)
def test_rows_that_are_written_out_read_back(table, spelling):
    table = with_decimals(table)
    contents = read(spelling.saved(table), read_file)
    for as_written in True, False:
        lines = writing.delimited(contents.cells(as_written), ";", contents.decimal)
        pd.testing.assert_frame_equal(
            read(b"".join(lines)).reset_index(drop=True), contents.frame.reset_index(drop=True)
        )
