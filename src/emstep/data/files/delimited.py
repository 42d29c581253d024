"""Delimited text: CSV, TSV and their kin."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from emstep.data.files.grid import Grid, Row
from emstep.data.files.header import HEAD_ROWS, Header, find_header
from emstep.data.files.limits import LIMITS, check_limit
from emstep.data.files.options import ReadOptions
from emstep.data.files.separator import find_separator, given_separator
from emstep.data.files.strings import any_match, holds
from emstep.errors import DataError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_NOT_A_TABLE = re.compile(rb'\s*(%PDF|<!doctype|<html|<\?xml|\[?\s*\{\s*")', re.IGNORECASE)


def read_delimited(content: bytes, options: ReadOptions, notes: list[str]) -> Grid:
    content = _as_utf8(content, options.encoding, notes).removeprefix(codecs.BOM_UTF8)
    _refuse_other_formats(content)
    # Excel's way to state the separator.
    stated = re.match(rb'"?sep=([ -~\t])"?[\r\n]', content)
    skip = max(int(stated is not None), (options.header or 1) - 1)
    if written := options.separator or (stated and stated[1].decode()):
        separator = given_separator(written)
    else:
        separator = find_separator(_lines(content, skip), options)

    rows = _rows(content, separator, skip)
    head = list(islice(rows, HEAD_ROWS))
    header = find_header(head, options, "line", notes)
    body = [row for row in head if row.line >= header.first_line]
    header = _allow_row_names(header, body)
    _check_widths(body, header)
    is_long = len(head) == HEAD_ROWS and body
    if is_long and (grid := _split_quickly(content, separator, header, body[0].line)):
        return grid
    width = max(len(row.cells) for row in head)
    body += islice(rows, LIMITS["cells in uneven lines"] // width + 1)
    check_limit("cells in uneven lines", width * len(body))
    _check_widths(body, header)
    return Grid.of(header.names, body, "line", separator)


def _as_utf8(content: bytes, encoding: str | None, notes: list[str]) -> bytes:
    if encoding:
        try:
            return content.decode(encoding).encode()
        except (LookupError, ValueError) as error:
            raise DataError(f"The file is not text in {encoding}. Check --encoding.") from error
    # With no sample to judge by its looks, the first encoding that fits every byte wins. By its
    # looks, a short table in UTF-8 can lose to a code page.
    text = from_bytes(content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    if text is None:
        raise DataError("The file is not text, or needs --encoding.")
    if text.encoding == "cp1252":
        notes.append("Read the text as Windows-1252; if letters look wrong, give --encoding.")
    return content if text.encoding == "utf_8" else str(text).encode()


def _refuse_other_formats(content: bytes) -> None:
    if _NOT_A_TABLE.match(content[:100]):
        raise DataError("The file holds JSON, HTML, XML or PDF, not a table. Save it as CSV.")
    if b"\0" in content:
        raise DataError(
            "The file holds zero bytes, so it is damaged, or is not text in the encoding that was "
            "tried. For UTF-16 with no byte-order mark, give --encoding utf-16-le."
        )


def _lines(content: bytes, skip: int) -> Iterator[str]:
    return islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), skip, None)


def _rows(content: bytes, separator: str, skip: int) -> Iterator[Row]:
    """Every row that is not empty, with the line on which it starts."""
    taken: list[str] = []

    def take(line: str) -> str:
        taken.append(line)
        return line

    # One more line, for a quote that the last leaves open to swallow.
    lines = map(take, chain(_lines(content, skip), ["\n"]))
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


def _split_quickly(content: bytes, separator: str, header: Header, first_line: int) -> Grid | None:
    """Let Arrow split the rows. Give None wherever its cells could differ from those of `_rows`."""
    if separator == " ":
        return None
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
    if b'"' in content and _has_odd_quotes(content, table):
        return None
    index: pd.Index = pd.RangeIndex(first_line, first_line + len(table), name="line")
    if (empty := _empty_rows(table)) is not None:
        table, index = table.filter(pc.invert(empty)), index[~empty.to_numpy()]
    return Grid(header.names, table.columns, index, separator)


def _has_odd_quotes(content: bytes, table: pa.Table) -> bool:
    """Whether a quote spans lines, is left open at the end, or follows a space."""
    if content[-10_000:].splitlines()[-1].count(b'"') % 2:
        return True
    if any(holds(cells, "\r\n") for cells in table.columns):
        return True
    return any(holds(cells, '"') and any_match(cells, '^ +"') for cells in table.columns)


def _empty_rows(table: pa.Table) -> pa.ChunkedArray | None:
    empty = True
    for cells in table.columns:
        empty = pc.and_(empty, pc.utf8_is_space(cells).fill_null(True))
        if not pc.any(empty).as_py():
            return None
    return empty
