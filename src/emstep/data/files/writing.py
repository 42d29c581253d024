"""A table as CSV, a workbook or Parquet. No text in it can run as a formula."""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.numbers import PATTERNS
from emstep.errors import DataError

_FORMULA = r"^\s*(?:[=@＝＠]|[-+＋－](?s:.))|^[\t\r]"
_NUMBER = r"^\s*(?:" + "|".join(pattern[1:-1] for pattern in PATTERNS.values()) + r")\s*$"
_UNWRITTEN = (".xls", ".xlsm", ".ods", ".sav", ".dta", ".gz", ".zip", ".json", ".html")
_BATCH = 50_000
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 1_048_575, 16_384, 32_767


def format_of(path: str) -> str:
    """Return "csv", "tsv", "xlsx" or "parquet", by the end of the name."""
    if (suffix := Path(path).suffix.lower()) in _UNWRITTEN:
        raise DataError(f"Rows are written as .csv, .tsv, .xlsx or .parquet, not as {suffix}.")
    return suffix[1:] if suffix in (".tsv", ".xlsx", ".parquet") else "csv"


def as_text(cells: pa.ChunkedArray, decimal: str = ".") -> pa.ChunkedArray:
    """Return any column as text, with numbers in the fewest digits that give them back."""
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:
        values = [None if value is None else str(value) for value in cells.to_pylist()]
        return pa.chunked_array([values], pa.string())
    return pc.replace_substring(text, ".", decimal) if pa.types.is_floating(cells.type) else text


def delimited(tables: Iterable[pa.Table], separator: str, decimal: str) -> Iterator[bytes]:
    """Give the parts of one table as UTF-8 lines, a batch at a time."""
    for number, table in enumerate(tables):
        if not number:
            names = [pa.chunked_array([[name]]) for name in table.column_names]
            yield _lines(names, separator, decimal)
        for first in range(0, len(table), _BATCH):
            yield _lines(table.slice(first, _BATCH).columns, separator, decimal)


def workbook(table: pa.Table) -> bytes:
    import xlsxwriter

    if len(table) > _SHEET_ROWS or table.num_columns > _SHEET_COLUMNS:
        raise DataError(
            f"A worksheet holds at most {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. "
            "Write .csv or .parquet."
        )
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for at, (name, cells) in enumerate(zip(table.column_names, table.columns, strict=True)):
            for row, value in enumerate([name, *cells.to_pylist()]):
                if _fits_a_number(value):
                    sheet.write_number(row, at, value)
                elif value is not None and sheet.write_string(row, at, str(value)):
                    raise DataError(
                        f"Column {name!r:.80} has text longer than the {_CELL_LETTERS:,} letters "
                        "that a worksheet's cell holds. Write .csv or .parquet."
                    )
    return content.getvalue()


def parquet(table: pa.Table) -> bytes:
    import pyarrow.parquet

    pyarrow.parquet.write_table(table, content := io.BytesIO())
    return content.getvalue()


def _fits_a_number(value: Any) -> bool:
    """A spreadsheet keeps 15 digits, so a longer identifier must be text."""
    return (
        math.isfinite(value) if type(value) is float else type(value) is int and abs(value) < 1e15
    )


def _lines(columns: list[pa.ChunkedArray], separator: str, decimal: str) -> bytes:
    cells = [_field(column, separator, decimal) for column in columns]
    lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _field(cells: pa.ChunkedArray, separator: str, decimal: str) -> pa.ChunkedArray:
    text = as_text(cells, decimal)
    if pa.types.is_integer(cells.type) or (
        pa.types.is_floating(cells.type) and decimal != separator
    ):
        return text
    if pc.any(risky := pc.match_substring_regex(text, _FORMULA)).as_py():
        risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
        text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    # A spreadsheet may split at another separator than ours, and so begin a formula mid-cell.
    special = pc.match_substring_regex(text, rf'["\r\n\t;\{separator}]|,\s*[-+=@]')
    if not pc.any(special).as_py():
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(special, quoted, text)
