"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from dataclasses import replace
from typing import Any

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from emstep.data.files.grid import Grid, Row
from emstep.data.files.header import HEAD_ROWS, find_header
from emstep.data.files.limits import check_limit
from emstep.data.files.numbers import looks_numeric
from emstep.data.files.options import ReadOptions
from emstep.data.files.source import damage_reported
from emstep.errors import DataError

_POINTED = re.compile(r"\s*[-+−]?[1-9][0-9]{0,2}\.[0-9]{3}\s*")
_PROSE_LINES = 30
_Corner = tuple[int, int]
_Sheet = tuple[CalamineSheet, list[tuple[_Corner, _Corner]]]
"""A worksheet and its merged ranges."""


def read_workbook(content: bytes, options: ReadOptions, notes: list[str]) -> Grid:
    with damage_reported("Excel or OpenDocument"):
        if content.startswith(b"PK"):
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            check_limit("bytes", sum(part.file_size for part in parts))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet, merged = _choose_sheet(book, options, notes)
        last_row, last_column = sheet.end or (0, 0)
        check_limit("worksheet cells", (last_row + 1) * (last_column + 1))
        values: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        # A cell merged down a column shows its value beside every row that it spans.
        for (top, left), (bottom, right) in merged:
            if left == right <= last_column:
                for cells in values[top + 1 : bottom + 1]:
                    cells[left] = values[top][left]
    mark = options.decimal or "."
    rows = [Row(n, [_text(value, mark) for value in cells]) for n, cells in enumerate(values, 1)]
    rows = [row for row in rows if any(row.cells) and row.line >= (options.header or 1)]
    header = find_header(rows[:HEAD_ROWS], options, "row", notes)
    body = [row for row in rows if row.line >= header.first_line]
    typed = (value for cells in values for value in cells if isinstance(value, str))
    has_points = any(map(_POINTED.fullmatch, typed))
    return replace(Grid.of(header.names, body, "row", None), has_typed_points=has_points)


def _choose_sheet(book: CalamineWorkbook, options: ReadOptions, notes: list[str]) -> _Sheet:
    names = book.sheet_names
    if options.sheet is not None:
        by_position = {str(at): name for at, name in enumerate(names, 1)}
        name = options.sheet if options.sheet in names else by_position.get(options.sheet)
        if name is None:
            raise DataError(f"There is no sheet {options.sheet!r}. The sheets are {names}.")
        return _load(book, name)
    visible = (
        _load(book, sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    )
    filled = [(sheet, merged) for sheet, merged in visible if sheet.height]
    if not filled:
        raise DataError("The workbook's visible sheets are empty.")
    filled = [(sheet, merged) for sheet, merged in filled if not _is_prose(sheet)] or filled
    if len(filled) > 1:
        listed = ", ".join(f"{sheet.name!r} ({sheet.height:,} rows)" for sheet, _ in filled)
        raise DataError(f"The workbook has several sheets: {listed}. Choose one with --sheet.")
    if len(names) > 1:
        notes.append(
            f"Read the sheet {filled[0][0].name!r}; the others are empty, hidden or notes."
        )
    return filled[0]


def _is_prose(sheet: CalamineSheet) -> bool:
    """Whether the sheet is a few lines of text, such as notes on the data."""
    if sheet.width > 1 or sheet.height > _PROSE_LINES:
        return False
    lines = [value for (value,) in sheet.to_python() if value != ""]
    is_text = all(isinstance(line, str) and not looks_numeric(line) for line in lines)
    return is_text and len(set(lines)) == len(lines)


def _load(book: CalamineWorkbook, name: str) -> _Sheet:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges or []


def _text(value: object, mark: str) -> str:
    """A cell as text that gives back the same value, so that one set of rules reads both."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    return value.value if isinstance(value, CellError) else str(value).strip()
