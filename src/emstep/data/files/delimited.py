"""Delimited text: CSV, TSV and their kin."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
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


def read_blocks(blocks: Iterable[bytes], options: ReadOptions, notes: list[str]) -> Iterator[Grid]:
    """Split a file that comes as blocks of whole rows. The first one holds its head."""
    above, model, were_utf8 = 0, list[str](), set[bool]()
    for number, block in enumerate(blocks):
        content = _as_utf8(block, options.encoding, notes)
        if not block.isascii():
            were_utf8.add(content is block)
        if len(were_utf8) > 1:
            raise DataError(
                f"The encoding changes from line {above + 1} on: part of the file is UTF-8, and "
                "part is not. Save it in one encoding, or give --encoding."
            )
        if not number:
            content = content.removeprefix(codecs.BOM_UTF8)
        _refuse_other_formats(content, not number)
        if not number:
            separator, skip = _separator(content, options)
        rows = _rows(content, separator, 0 if number else skip, above)
        body = list(islice(rows, HEAD_ROWS))
        is_long = len(body) == HEAD_ROWS
        if not number:
            header = find_header(body, options, "line", notes)
            body = [row for row in body if row.line >= header.first_line]
            header = _allow_row_names(header, body)
        model = model or header.names or (list(body[0].cells) if body else [])
        _check_widths(body, model)
        is_long = is_long and bool(body)
        grid = _split_quickly(content, separator, len(model), body[0], above) if is_long else None
        if grid is None:
            body += islice(rows, LIMITS["cells in uneven lines"] // max(len(model), 1) + 1)
            check_limit("cells in uneven lines", len(model) * len(body))
            _check_widths(body, model)
            grid = Grid.of(model, body, "line", separator)
        if body or not number:
            yield replace(grid, names=header.names)
        above += content.count(b"\n")
        if b"\r" in content:
            above += content.count(b"\r") - content.count(b"\r\n")


def _separator(content: bytes, options: ReadOptions) -> tuple[str, int]:
    """Return the separator, and how many lines to skip."""
    # Excel's way to state the separator.
    stated = re.match(rb'"?sep=([ -~\t])"?[\r\n]', content)
    skip = max(int(stated is not None), (options.header or 1) - 1)
    if written := options.separator or (stated and stated[1].decode()):
        return given_separator(written), skip
    return find_separator(_lines(content, skip), options), skip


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


def _refuse_other_formats(content: bytes, is_start: bool) -> None:
    if is_start and _NOT_A_TABLE.match(content[:100]):
        raise DataError("The file holds JSON, HTML, XML or PDF, not a table. Save it as CSV.")
    if b"\0" in content:
        raise DataError(
            "The file holds zero bytes, so it is damaged, or is not text in the encoding that was "
            "tried. For UTF-16 with no byte-order mark, give --encoding utf-16-le."
        )


def _lines(content: bytes, skip: int) -> Iterator[str]:
    return islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), skip, None)


def _rows(content: bytes, separator: str, skip: int, above: int) -> Iterator[Row]:
    """Every row that is not empty, with the line on which it starts, after `above` others."""
    taken: list[str] = []

    def take(line: str) -> str:
        taken.append(line)
        return line

    # One more line, for a quote that the last leaves open to swallow.
    lines = map(take, chain(_lines(content, skip), ["\n"]))
    line = above + skip + 1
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
        return header._replace(names=["", *header.names])
    return header


def _check_widths(body: list[Row], model: list[str]) -> None:
    """`model` is the names, or else the first row."""
    if not body:
        return
    needed = max(at for at, cell in enumerate(model, 1) if cell)
    for line, cells in body:
        if len(cells) < needed or any(cells[len(model) :]):
            raise DataError(
                f"Line {line} has {len(cells)} cell(s), but the table has {needed} column(s): "
                f"{' | '.join(cells)[:60]!r}. Correct or remove the line, put quotes round cells "
                "that hold the separator, or give --separator or --header."
            )
        del cells[len(model) :]


def _split_quickly(
    content: bytes, separator: str, named: int, first: Row, above: int
) -> Grid | None:
    """Let Arrow split the rows. Give None wherever its cells could differ from those of `_rows`."""
    if separator == " ":
        return None
    skip = first.line - above - 1
    text = "".join(islice(_lines(content, skip), 1))
    width = len(next(csv.reader([text], delimiter=separator)))
    keys = [str(at) for at in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(skip_rows=skip, column_names=keys),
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
    if width < named or any(cells.null_count < len(table) for cells in table.columns[named:]):
        return None
    if b'"' in content and _has_odd_quotes(content, table):
        return None
    index: pd.Index = pd.RangeIndex(first.line, first.line + len(table), name="line")
    if (empty := _empty_rows(table)) is not None:
        table, index = table.filter(pc.invert(empty)), index[~empty.to_numpy()]
    return Grid(None, table.columns[:named], index, separator)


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
