"""Delimited text: CSV, TSV and their kin."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from emstep.data.files.encoding import to_utf8
from emstep.data.files.grid import Grid, Row, columns_of
from emstep.data.files.header import HEAD_ROWS, Header, find_header
from emstep.data.files.limits import LIMITS, check_limit
from emstep.data.files.options import ReadOptions
from emstep.data.files.separator import find_separator, given_separator
from emstep.errors import DataError

_NOT_A_TABLE = re.compile(rb'\s*(%PDF|<!doctype|<html|<\?xml|\[?\s*\{\s*")', re.IGNORECASE)


def read_delimited(content: bytes, options: ReadOptions, notes: list[str]) -> Grid:
    content = to_utf8(content, options.encoding, notes)
    if _NOT_A_TABLE.match(content[:100]):
        raise DataError("The file holds JSON, HTML, XML or PDF, not a table. Save it as CSV.")
    # Excel's way to state the separator.
    stated = re.match(rb'"?sep=([ -~\t])"?[\r\n]', content)
    skip = max(int(stated is not None), (options.header or 1) - 1)
    if written := options.separator or (stated and stated[1].decode()):
        separator = given_separator(written)
    else:
        try:
            lines = list(islice(_lines(content, skip), HEAD_ROWS))
            separator = find_separator(lines, options)
        except csv.Error as error:
            raise DataError(f"A quote is not closed, or a cell is too long: {error}.") from error

    rows = _rows(content, separator, skip)
    head = list(islice(rows, HEAD_ROWS))
    header = find_header(head, options, "line", notes)
    body = [row for row in head if row.line >= header.first_line]
    header = _allow_row_names(header, body)
    _check_widths(body, header)
    if (
        len(head) == HEAD_ROWS
        and body
        and (grid := _read_regular(content, separator, header, body))
    ):
        return grid
    width = max(len(row.cells) for row in head)
    body += islice(rows, LIMITS["cells in uneven lines"] // width + 1)
    check_limit("cells in uneven lines", width * len(body))
    _check_widths(body, header)
    index = pd.Index([row.line for row in body], dtype="int64", name="line")
    return Grid(header.names, columns_of(body, len(header.names or ())), index, separator)


def _lines(content: bytes, skip: int) -> Iterator[str]:
    return islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), skip, None)


def _rows(content: bytes, separator: str, skip: int) -> Iterator[Row]:
    """Every row that is not empty, with the line on which it starts."""
    taken: list[str] = []

    def take(line: str) -> str:
        taken.append(line)
        return line

    lines = map(take, _lines(content, skip))
    line = skip + 1
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            if len(taken) > 1:
                # A stray quote swallows the rows below it, which only strict parsing notices.
                next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(line, stripped)
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise DataError(f"Line {line} opens a quote that is not closed: {error}.") from error


def _allow_row_names(header: Header, body: list[Row]) -> Header:
    """R's write.table numbers the rows, and gives that column no cell in the header."""
    if header.names is None or len(body) < 2 or not any(row.cells[-1] for row in body):
        return header
    width = len(header.names) + 1
    numbered = enumerate(body, 0 if body[0].cells[0] == "0" else 1)  # pandas counts from 0.
    if all(len(row.cells) == width and row.cells[0] == str(n) for n, row in numbered):
        return replace(header, names=["", *header.names])
    return header


def _check_widths(body: list[Row], header: Header) -> None:
    if not body:
        return
    model = header.names or body[0].cells
    needed = max(at for at, cell in enumerate(model, 1) if cell)
    for line, cells in body:
        if len(cells) < needed or any(cells[len(model) :]):
            raise DataError(
                f"Line {line} has {len(cells)} cell(s), but the table has {needed} column(s): "
                f"{' | '.join(cells)[:60]!r}. Correct or remove the line, put quotes round cells "
                "that hold the separator, or give --separator or --header."
            )
        del cells[len(model) :]


def _read_regular(content: bytes, separator: str, header: Header, body: list[Row]) -> Grid | None:
    """Read with Arrow, which is far quicker, if every row has one line and the same width."""
    if separator == " ":
        return None
    first_line = body[0].line
    text = "".join(islice(_lines(content, first_line - 1), 1))
    width = len(next(csv.reader([text], delimiter=separator)))
    keys = [str(at) for at in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(skip_rows=first_line - 1, column_names=keys),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    check_limit("cells", width * len(table))
    named = len(header.names or keys)
    if width < named or any(cells.null_count < len(table) for cells in table.columns[named:]):
        return None
    if b'"' in content:
        # Arrow takes a quote after a space as part of the text.
        left = _bytes_in_cells(table, b'\r\n"')
        if left - set(b'"') or (left and b' "' in content):
            return None
    index: pd.Index = pd.RangeIndex(first_line, first_line + len(table), name="line")
    if (empty := _empty_rows(table)) is not None:
        table, index = table.filter(pc.invert(empty)), index[~empty.to_numpy()]
    return Grid(header.names, table.columns, index, separator)


def _bytes_in_cells(table: pa.Table, sought: bytes) -> set[int]:
    texts = (chunk.buffers()[2].to_pybytes() for cells in table.columns for chunk in cells.chunks)
    return {byte for text in texts for byte in sought if byte in text}


def _empty_rows(table: pa.Table) -> pa.ChunkedArray | None:
    empty = True
    for cells in table.columns:
        empty = pc.and_(empty, pc.utf8_is_space(cells).fill_null(True))
        if not pc.any(empty).as_py():
            return None
    return empty
