"""A table as CSV, a workbook or Parquet. No text in it can run as a formula."""

import io
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emstep.data.files.numbers import PATTERNS, parse
from emstep.data.files.strings import as_text, holds, joined, matches
from emstep.errors import DataError

_FORMULA = r"^\s*(?:[=@＝＠]|[-+＋－](?s:.))|^[\t\r]"
_NUMBER = r"^\s*(?:" + "|".join(pattern[1:-1] for pattern in PATTERNS.values()) + r")\s*$"
_UNWRITTEN = (".xls", ".xlsm", ".ods", ".sav", ".dta", ".gz", ".zip", ".json", ".html")
_BATCH_CELLS = 250_000
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 1_048_575, 16_384, 32_767


def format_of(path: str) -> str:
    """Return "csv", "tsv", "xlsx" or "parquet", by the end of the name."""
    if (suffix := Path(path).suffix.lower()) in _UNWRITTEN:
        raise DataError(f"Rows are written as .csv, .tsv, .xlsx or .parquet, not as {suffix}.")
    return suffix[1:] if suffix in (".tsv", ".xlsx", ".parquet") else "csv"


def delimited(tables: Iterable[pa.Table], separator: str, decimal: str) -> Iterator[bytes]:
    """Give the parts of one table as UTF-8 lines, a batch at a time."""
    lines = partial(_lines, separator=separator, decimal=decimal)
    with ThreadPoolExecutor(threads := pa.cpu_count()) as pool:
        for number, table in enumerate(tables):
            if not number:
                yield lines([pa.chunked_array([[name]]) for name in table.column_names])
            step = max(_BATCH_CELLS // table.num_columns, 1)
            batches = [table[first : first + step].columns for first in range(0, len(table), step)]
            # A few at a time, so that a slow reader of a pipe does not let them pile up.
            for first in range(0, len(batches), 4 * threads):
                yield from pool.map(lines, batches[first : first + 4 * threads])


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


def parquet(tables: Iterator[pa.Table]) -> Iterator[bytes]:
    """Give the parts of one table, which have the same types, as the blocks of a file."""
    from pyarrow.parquet import ParquetWriter

    first, block = next(tables), io.BytesIO()
    # Measurements seldom repeat, so a dictionary of them would be built only to be thrown away.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with ParquetWriter(block, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            yield block.getvalue()
            block.truncate(block.seek(0))
    yield block.getvalue()


def with_common_types(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Widen each column to hold it in all parts. They wait on disk until the last is known."""
    with TemporaryFile() as file:
        schemas = []
        for table in tables:
            schemas.append(table.schema)
            with pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_table(table)
        common = pa.schema(map(_common_field, *schemas))
        file.seek(0)
        for _ in schemas:
            yield pa.ipc.open_stream(file).read_all().cast(common, safe=False)


def _common_field(*fields: pa.Field) -> pa.Field:
    try:
        return pa.unify_schemas([pa.schema([f]) for f in fields], promote_options="permissive")[0]
    except pa.ArrowTypeError:
        return fields[0].with_type(pa.string())


def _fits_a_number(value: Any) -> bool:
    """A spreadsheet keeps 15 digits, so a longer identifier must be text."""
    return (
        math.isfinite(value) if type(value) is float else type(value) is int and abs(value) < 1e15
    )


def _lines(columns: list[pa.ChunkedArray], separator: str, decimal: str) -> bytes:
    cells = [_field(column, separator, decimal) for column in columns]
    cells[-1] = pc.binary_join_element_wise(cells[-1], "", "\n", null_handling="replace")
    lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    return b"".join(map(joined, lines.chunks))


def _field(cells: pa.ChunkedArray, separator: str, decimal: str) -> pa.ChunkedArray:
    text = as_text(cells, decimal)
    is_numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
    if not is_numeric and parse(text, decimal) is None:
        risky = pc.and_not(matches(text, _FORMULA), matches(text, _NUMBER))
        text = pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
    if not holds(text, '"\r\n\t;,'):
        return text
    # A spreadsheet may split at another separator than ours, and so begin a formula mid-cell.
    special = matches(text, rf'["\r\n\t;\{separator}]|,\s*[-+=@]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(special, quoted, text)
